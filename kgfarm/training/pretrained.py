"""Rebuilds the bundled graph from a workspace, and the pretrained models from the bundled graphs."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from kgfarm.catalog.tables import get_pipelines, get_tables
from kgfarm.graph import Graph
from kgfarm.training.datasets.column_features import load_table_features
from kgfarm.training.pretrained_graph import PRETRAINED_DIRECTORY, load_pretrained_graph, save_pretrained_graph
from kgfarm.training.registry import ModelRecord
from kgfarm.training.trainer import get_trainable_specs, train_pretrained_models
from kglids_ingest.embeddings.exclusion import is_benchmark_table
from kglids_ingest.errors import InputError, KGFarmError
from kglids_ingest.rdf import RESOURCE, Iri, TripleBuffer, format_term
from kglids_ingest.tables import profile_frame

PIPELINES_GRAPH = "pipelines"
MAX_COLUMNS = 100
"""A wider table would have no more sample weight than a narrow one, and would take far more space."""


def select_training_tables(graph: Graph) -> set[Iri]:
    """Return the labeled tables, except wide ones, benchmark tables, and those with a benchmark table's header."""
    labeled = {row.table for query in ("training_operations", "training_selection") for row in graph.select_rows(query)}
    records = get_tables(graph)
    tables = load_table_features(graph, (iri for iri in labeled if records[iri].column_count <= MAX_COLUMNS)).values()
    excluded_headers = {
        table.header_hash
        for table in {table.value_hash: table for table in tables}.values()
        if is_benchmark_table(profile_frame(records[table.iri].load(), embed=False, sample=5000))
    }
    excluded_value_hashes = {table.value_hash for table in tables if table.header_hash in excluded_headers}
    return {table.iri for table in tables if table.value_hash not in excluded_value_hashes}


def export_training_triples(graph: Graph, output_directory: Path) -> None:
    """Write the triples that the training queries need, from a `graph` of public notebooks and their tables."""
    if not (tables := select_training_tables(graph)):
        raise InputError("The workspace has no table that a notebook prepared. Ingest tables with their notebooks.")
    nodes = tables | {*table.index_by_iri for table in load_table_features(graph, tables).values()}
    nodes |= {row.pipeline for row in graph.select_rows("training_selection") if row.table in tables}
    nodes |= {row.use for row in graph.select_rows("training_operations") if row.table in tables and row.use}
    nodes |= {row.study for row in graph.select_rows("training_gains") if row.table in tables}
    # File names are prefixed with their source's name, which the evidence cites as attribution.
    file_names = {file.iri: f"{file.source.name}:{file.name}" for file in (*get_tables(graph), *get_pipelines(graph))}
    triples, visited = TripleBuffer(), set[Iri]()
    while frontier := sorted(nodes - visited):
        visited.update(frontier)
        for node, predicate, value in graph.select_rows("starter_facts", node=frontier):
            if isinstance(value, Iri):
                is_excluded_column = value.startswith(RESOURCE / "table") and value not in nodes
                if is_excluded_column or (node in file_names and predicate.endswith("isPartOf")):
                    continue
                nodes.add(value)
            elif node in file_names and predicate.endswith("/name"):
                value = file_names[node]
            triples.add(node, "", {format_term(predicate): value})
    triples.lines.sort()
    save_pretrained_graph(PIPELINES_GRAPH, {RESOURCE / "starter": triples}, output_directory)


def rebuild_pretrained_models(
    names: Iterable[str],
    output_directory: Path | None,
    source_graph: Graph | None,
    save_usage_history: Callable[[Graph, Path], None],
) -> list[ModelRecord]:
    """Train the pretrained models, and save the usage history that their evidence cites, from the bundled graphs.

    If `source_graph` is not None, the bundled graph of pipelines is first exported from it.
    """
    specs, directory = get_trainable_specs(names), output_directory or PRETRAINED_DIRECTORY

    @cache
    def load_graph(name: str) -> Graph:
        is_exported = source_graph and name == PIPELINES_GRAPH
        return load_pretrained_graph(name, directory if is_exported else PRETRAINED_DIRECTORY)

    try:
        if source_graph:
            export_training_triples(source_graph, directory)
        save_usage_history(load_graph(PIPELINES_GRAPH), directory)
        return train_pretrained_models([spec.name for spec in specs], directory, load_graph)
    except OSError as error:
        raise KGFarmError(f"{directory} cannot be written ({error}). Specify another output directory.") from error
