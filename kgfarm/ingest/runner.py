"""The write transactions that ingest paths, remove a source and compact a workspace."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kgfarm.catalog.changes import Changes
from kgfarm.catalog.tables import find_source, get_sources
from kgfarm.graph import Graph, GraphWriter
from kgfarm.ingest.derivation import is_derivation_stale, update_derived_triples
from kgfarm.ingest.report import IngestReport
from kgfarm.ingest.scanner import ScanResult
from kgfarm.ingest.sources import resolve_readable_path, resolve_source, scan_path, write_source
from kgfarm.ingest.synchronizer import SourceSynchronizer
from kgfarm.training.registry import publish_pretrained_models
from kgfarm.utils.executors import Executor
from kgfarm.workspace import Workspace
from kglids_ingest.errors import InputError
lazy from kgfarm.catalog.times.store import read_time_notes


def ingest_paths(
    workspace: Workspace, paths: Sequence[str | os.PathLike[str]], name: str | None, executor: Executor, progress: bool
) -> IngestReport:
    resolved_paths = [resolve_readable_path(path) for path in paths]
    if not paths or (name is not None and len(paths) > 1):
        raise InputError(f"Pass at least one path to ingest, and exactly one with `name`, got {len(paths)}.")
    report = IngestReport()
    with _open_transaction(workspace, report) as (graph, changes):
        for path in resolved_paths:
            source = resolve_source(graph, path, name)
            if source not in get_sources(graph):
                write_source(graph, source)
            for other, scan in scan_path(workspace, graph, source, path):
                SourceSynchronizer(workspace, graph, changes, other, scan, executor, report, progress).sync_files()
    return report


def remove_source(workspace: Workspace, name: str) -> None:
    """Remove the triples of the source `name`, by synchronizing it with an empty scan. Its files are not modified."""
    find_source(workspace.read(), name)  # An unknown name must raise before a write creates the workspace.
    with _open_transaction(workspace) as (graph, changes):
        source = find_source(graph, name)
        SourceSynchronizer(workspace, graph, changes, source, ScanResult()).sync_files()
        graph.drop_graph(source.make_iri())


def compact_workspace(workspace: Workspace) -> None:
    """Reclaim the disk space of deleted triples, unreferenced sketches and caches."""
    if not workspace.directory.exists():
        return
    with workspace.write() as graph:
        graph.compact_store()
        referenced_sketches = _get_sketch_names(graph)
        for path in workspace.sketch_directory.glob("*"):
            if path.name not in referenced_sketches:
                path.unlink()
        shutil.rmtree(workspace.cache_directory, ignore_errors=True)


@contextmanager
def _open_transaction(
    workspace: Workspace, report: IngestReport | None = None
) -> Iterator[tuple[GraphWriter, Changes]]:
    """Yield a writer and its change set. On exit, update the datasets, derived triples and sketches that it affects."""
    with workspace.write() as graph:
        is_stale, changes = is_derivation_stale(graph), Changes()
        previous_sketches = _get_sketch_names(graph)
        publish_pretrained_models(graph)
        yield graph, changes
        if not (changes.has_writes or is_stale):
            return
        for source in get_sources(graph):
            if is_stale or any(f"{iri}/".startswith(f"{source.make_iri('dataset')}/") for iri in changes.datasets):
                write_source(graph, source)
        update_derived_triples(workspace, graph, changes, rebuild=is_stale)
        if report is not None and changes.tables:
            report.note_rows += read_time_notes(graph, changes.tables)
        unreferenced_sketches = previous_sketches - _get_sketch_names(graph)
    for name in unreferenced_sketches:
        (workspace.sketch_directory / name).unlink(missing_ok=True)


def _get_sketch_names(graph: Graph) -> set[str]:
    return {row.fingerprint for row in graph.select_rows("table_fingerprints")}
