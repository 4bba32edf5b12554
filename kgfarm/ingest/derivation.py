"""Derived triples, which are recomputed from the ingested triples at the end of an ingest."""

import json

from kgfarm.catalog.changes import DERIVED_GRAPH, Changes, get_derived_graph
from kgfarm.catalog.tables import get_tables
from kgfarm.graph import Graph, GraphWriter
from kgfarm.workspace import Workspace
from kglids_ingest.operations import BUILTIN_OPERATIONS, parse_operations
from kglids_ingest.pipelines import build_library_triples
from kglids_ingest.rdf import TripleBuffer
lazy from kgfarm.catalog.group_discovery.derivation import write_groups
lazy from kgfarm.catalog.similarity import link_similar_columns
lazy from kgfarm.ingest.keys import update_keys
lazy from kgfarm.training.datasets.gain_labels import drop_orphaned_studies

DERIVATION_VERSION = "4"
"""Increment it when a derivation changes, so that the next ingest recomputes all derived triples."""


def is_derivation_stale(graph: Graph) -> bool:
    """Return whether the derived triples come from another `DERIVATION_VERSION`, or from an interrupted ingest."""
    return [row.version for row in graph.select_rows("derived_version")] != [DERIVATION_VERSION]


def mark_derivation_stale(graph: GraphWriter) -> None:
    graph.drop_graph(DERIVED_GRAPH)


def preload_key_discovery() -> object:
    """Resolve the lazy import of `update_keys`, which loads NumPy and pandas."""
    return update_keys


def update_derived_triples(workspace: Workspace, graph: GraphWriter, changes: Changes, rebuild: bool) -> None:
    """Recompute the derived triples that `changes` affect, or all of them if `rebuild`."""
    if rebuild:
        for graph_iri in graph.list_graphs():
            if graph_iri.startswith(f"{DERIVED_GRAPH}/"):
                graph.drop_graph(graph_iri)
        tables = get_tables(graph)
        changes = Changes({table.iri for table in tables}, {table.dataset for table in tables}, library_changed=True)
    if changes.library_changed:
        write_library_graph(graph)
    _write_applied_edges(graph, changes)
    if changes.tables:
        link_similar_columns(workspace, graph, changes)
        update_keys(workspace, graph, write_groups(workspace, graph, changes))
        drop_orphaned_studies(graph)
    triples = TripleBuffer()
    triples.add(DERIVED_GRAPH, "", {"farm:hasDerivationVersion": DERIVATION_VERSION})
    graph.replace_graph(DERIVED_GRAPH, triples)


def write_library_graph(graph: GraphWriter) -> None:
    calls: set[tuple[str, str]] = set()
    operations = dict(BUILTIN_OPERATIONS)
    for row in graph.select_rows("library_inputs"):
        calls.update(map(tuple, json.loads(row.calls or "[]")))
        operations |= parse_operations(json.loads(row.operations or "{}"))
    graph.replace_graph(DERIVED_GRAPH / "library", build_library_triples(sorted(calls), operations.values()))


def _write_applied_edges(graph: GraphWriter, changes: Changes) -> None:
    edges_by_dataset = {dataset: TripleBuffer() for dataset in changes.datasets | changes.pipeline_datasets}
    for row in graph.select_rows("applied_edges", dataset=edges_by_dataset):
        edges_by_dataset[row.dataset].add(row.callable, "", {"farm:isAppliedTo": row.column})
    for dataset, triples in edges_by_dataset.items():
        graph.replace_graph(get_derived_graph("applied", dataset), triples)
