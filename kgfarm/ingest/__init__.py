"""Synchronizes the graph with source directories, and exports and imports it."""

from kgfarm.ingest.import_export import export_graph, import_graph
from kgfarm.ingest.report import IngestReport
from kgfarm.ingest.runner import compact_workspace, ingest_paths, remove_source
from kgfarm.ingest.sources import move_source

__all__ = [
    "IngestReport",
    "compact_workspace",
    "export_graph",
    "import_graph",
    "ingest_paths",
    "move_source",
    "remove_source",
]
