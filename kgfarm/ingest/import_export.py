"""Export and import of a workspace's graph, corrections and models as one RDF file."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import pyoxigraph as ox

from kgfarm.catalog.changes import DERIVED_GRAPH
from kgfarm.graph import Graph
from kgfarm.graph.embedded import OxigraphGraph
from kgfarm.graph.named_queries import load_named_query
from kgfarm.graph.remote import REVISION_GRAPH
from kgfarm.ingest.derivation import write_library_graph
from kgfarm.training.registry import get_pretrained_models, publish_pretrained_models
from kgfarm.utils.atomic_io import open_atomic, write_atomically
from kgfarm.workspace import Workspace
from kglids_ingest.errors import InputError, KGFarmError
from kglids_ingest.rdf import PREFIXES, RESOURCE, Iri, TripleBuffer

EXPORT_VERSION = 1
_RDF_FORMATS = {".nq": ox.RdfFormat.N_QUADS, ".nquads": ox.RdfFormat.N_QUADS, ".trig": ox.RdfFormat.TRIG}
_METADATA_GRAPH = ox.NamedNode(RESOURCE / "export")
"""The named graph that only an export has. It contains the format version and the bytes of model artifacts."""
_HAS_FORMAT, _HAS_BYTES, _HAS_PATH = (
    ox.NamedNode(PREFIXES["farm"] + name) for name in ("hasExportFormat", "hasArtifactBytes", "hasPath")
)


def export_graph(workspace: Workspace, path: Path) -> None:
    """Write KGFarm's named graphs to `path`. Sketches, and other applications' graphs in the store, are omitted."""
    rdf_format, graph = _get_rdf_format(path), workspace.read()
    if not (graph_iris := sorted(filter(_is_kgfarm_graph, graph.list_graphs()))):
        raise InputError(f"There is nothing to export from {workspace.directory}. Ingest a directory first.")

    def generate_quads() -> Iterator[ox.Quad]:
        for artifact in sorted(workspace.model_directory.glob("*.safetensors")):
            node = ox.NamedNode(Iri(_METADATA_GRAPH.value) / artifact.name)
            yield ox.Quad(node, _HAS_PATH, ox.Literal(artifact.name), _METADATA_GRAPH)
            yield ox.Quad(node, _HAS_BYTES, ox.Literal(b64encode(artifact.read_bytes()).decode()), _METADATA_GRAPH)
        for graph_iri in graph_iris:
            yield from _select_quads(graph, graph_iri)
        # The version comes last, so that its absence reveals a truncated file.
        yield ox.Quad(_METADATA_GRAPH, _HAS_FORMAT, ox.Literal(EXPORT_VERSION), _METADATA_GRAPH)

    try:
        with open_atomic(path) as file:
            ox.serialize(generate_quads(), file, rdf_format, prefixes=PREFIXES)
    except OSError as error:
        raise KGFarmError(f"{path} cannot be written ({error}). Choose another path.") from error


def import_graph(workspace: Workspace, path: Path) -> None:
    """Add the export at `path` to `workspace`. Raise before any write if that would remove an existing triple."""
    with TemporaryDirectory(prefix="kgfarm-", ignore_cleanup_errors=True) as store_directory:
        export = _load_export(path, Path(store_directory))
        with workspace.write() as graph:
            graph_iris = {Iri(node.value) for node in export.named_graphs() if node != _METADATA_GRAPH}
            pretrained_iris = {model.iri for model in get_pretrained_models().values()}
            graph_iris = set(filter(_is_kgfarm_graph, graph_iris)) - pretrained_iris
            for iri in sorted(graph_iris.intersection(graph.list_graphs())):
                if not iri.startswith(DERIVED_GRAPH) and set(_select_quads(graph, iri)) - set(_scan_quads(export, iri)):
                    raise InputError(
                        f"{path} conflicts with this workspace in the graph <{iri}>, so nothing was imported. "
                        "Import into a new workspace, or first remove that graph's source with `kgfarm forget`."
                    )
            for row in OxigraphGraph(export).select_rows("export_artifacts"):
                artifact = workspace.model_directory / Path(row.path).with_suffix(".safetensors").name
                if not artifact.exists():
                    write_atomically(artifact, b64decode(row.content))
            # Sources come first, since a table cannot be listed without its source.
            for iri in sorted(graph_iris, key=lambda iri: (not iri.startswith(RESOURCE / "source"), iri)):
                triples = TripleBuffer()
                triples.lines = [f"{quad.triple} ." for quad in _scan_quads(export, iri)]
                graph.replace_graph(iri, triples)
            write_library_graph(graph)
            publish_pretrained_models(graph)


def _load_export(path: Path, store_directory: Path) -> ox.Store:
    rdf_format, export = _get_rdf_format(path), ox.Store(store_directory)
    try:
        export.bulk_load(path=path, format=rdf_format)
    except (OSError, SyntaxError) as error:
        raise InputError(f"{path} cannot be read as {rdf_format.name} ({error}). Export it again.") from error
    versions = [row.format for row in OxigraphGraph(export).select_rows("export_format")]
    if not versions:
        raise InputError(f"{path} is not a complete KGFarm export. Create one with `kgfarm export`.")
    if versions != [EXPORT_VERSION]:
        raise InputError(f"{path} has format {versions[0]}, and this release reads {EXPORT_VERSION}. Upgrade KGFarm.")
    return export


def _get_rdf_format(path: Path) -> ox.RdfFormat:
    if path.suffix.lower() not in _RDF_FORMATS:
        raise InputError(f"path must end in .nq for N-Quads or .trig for TriG, got {str(path)!r}.")
    return _RDF_FORMATS[path.suffix.lower()]


def _is_kgfarm_graph(graph_iri: Iri) -> bool:
    return graph_iri.startswith(f"{RESOURCE}/") and graph_iri != REVISION_GRAPH


def _select_quads(graph: Graph, graph_iri: Iri) -> Iterator[ox.Quad]:
    rows = cast(ox.QuerySolutions, graph.execute_query(load_named_query("triples").render(graph=graph_iri)))
    return (ox.Quad(*row) for row in rows)


def _scan_quads(store: ox.Store, graph_iri: Iri) -> Iterator[ox.Quad]:
    return store.quads_for_pattern(None, None, None, ox.NamedNode(graph_iri))
