"""Result frames about notebooks and scripts."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from kgfarm.catalog.name_resolver import NameResolver
from kgfarm.catalog.query_parameters import resolve_parameters
from kgfarm.catalog.tables import get_pipelines, get_tables
from kgfarm.graph import Graph
from kgfarm.graph.results import to_frame
from kglids_ingest.errors import InputError, find_similar_names, make_unknown_name_error
from kglids_ingest.rdf import Iri
from kglids_ingest.tasks import Source

_ROLE_ORDER = {"target": 0, "selected": 1, "discarded": 2}


class _DatasetRecord(NamedTuple):
    iri: Iri
    name: str
    source: Source


def list_pipelines(graph: Graph, library: str | None, tag: str | None) -> pd.DataFrame:
    matches = []
    if library is not None:
        matches.append(_find_library_users(graph, library))
    if tag is not None:
        matches.append({row.pipeline for row in graph.select_rows("pipelines_by_tag", tag=tag)})
    return _describe_pipelines(graph, sorted(set.intersection(*matches)) if matches else None)


def list_best_pipelines(graph: Graph, dataset: str, k: int) -> pd.DataFrame:
    pipeline_iris = _find_dataset_readers(graph, dataset)[:k]
    descriptions = _describe_pipelines(graph, pipeline_iris).set_index("pipeline")
    return descriptions.loc[[get_pipelines(graph).get_label(iri) for iri in pipeline_iris]].reset_index()


def list_estimators(graph: Graph, dataset: str | None) -> pd.DataFrame:
    pipeline_iris = None if dataset is None else _find_dataset_readers(graph, dataset)
    return select_with_labels(graph, "estimators", pipeline=pipeline_iris)


def list_column_users(graph: Graph, table: str, column: str | None) -> pd.DataFrame:
    if column is not None:
        column_names = [row.column for row in graph.select_rows("columns", table=get_tables(graph).find(table).iri)]
        if column not in column_names:
            raise make_unknown_name_error(f"column of {table!r} named", column, column_names)
    return select_with_labels(graph, "column_users", table=table, column=column)


def list_feature_usage(graph: Graph, pipeline: str | None, table: str | None) -> pd.DataFrame:
    usage = select_with_labels(graph, "feature_usage", pipeline=pipeline, table=table)
    order = usage.assign(role=usage["role"].map(_ROLE_ORDER)).sort_values(["pipeline", "role"]).index
    return usage.loc[order].reset_index(drop=True)


def select_with_labels(graph: Graph, query_name: str, **parameters: Any) -> pd.DataFrame:
    """Return the sorted result of a named query, with labels in place of pipeline and table IRIs."""
    pipelines, name = get_pipelines(graph), parameters.get("pipeline")
    # Methods that take both have `pipeline` as the first positional parameter, so callers pass tables to it.
    if name and "table" in parameters and not _can_resolve(pipelines, name) and _can_resolve(get_tables(graph), name):
        raise InputError(f"{name!r} is a table, not a pipeline. Pass it as `table`.")
    frame = graph.select_frame(query_name, **resolve_parameters(graph, query_name, parameters))
    frame["pipeline"] = frame["pipeline"].map(pipelines.get_label).astype(str)
    if "table" in frame:
        frame["table"] = frame["table"].map(get_tables(graph).get_label).astype(str)
    return frame.sort_values(list(frame.columns), ignore_index=True)


def _can_resolve(resolver: NameResolver[Any], name: str) -> bool:
    try:
        resolver.find(name)
    except InputError:
        return False
    return True


def _find_library_users(graph: Graph, library: str) -> set[Iri]:
    pipeline_iris = {row.pipeline for row in graph.select_rows("pipelines_by_library", library=library)}
    # An empty result is valid, so a probable misspelling is a warning and not an error.
    if not pipeline_iris:
        package = str(library).partition(".")[0]
        imported_packages = [row.library for row in graph.select_rows("top_libraries")]
        if package not in imported_packages and (suggestions := find_similar_names(package, imported_packages, 70)):
            warnings.warn(f"No pipeline imports {package!r}. Did you mean {suggestions[0]!r}?", stacklevel=4)
    return pipeline_iris


def _find_dataset_readers(graph: Graph, name: str) -> list[Iri]:
    """Return the pipelines that read the dataset `name`, or else the table `name`, ordered by votes and score."""
    tables = get_tables(graph)
    datasets = {_DatasetRecord(table.dataset, table.dataset_name, table.source) for table in tables}
    try:
        dataset_iri = NameResolver("dataset", datasets).find(name).iri
        table_iris = [table.iri for table in tables if table.dataset == dataset_iri]
    except InputError as dataset_error:
        try:
            table_iris = [tables.find(name).iri]
        except InputError as table_error:
            raise InputError(f"{dataset_error} {table_error}") from None
    return [row.pipeline for row in graph.select_rows("best_pipelines", table=table_iris)]


def _describe_pipelines(graph: Graph, pipeline_iris: Iterable[Iri] | None) -> pd.DataFrame:
    """Return one row per pipeline in `pipeline_iris`, or per pipeline of the graph if it is None."""
    tables, pipelines = get_tables(graph), get_pipelines(graph)
    dataset_names = {table.dataset: table.dataset_name for table in tables}
    # The query has one row per combination of a pipeline's tables and tags.
    rows_by_pipeline: dict[str, list[Any]] = defaultdict(list)
    for row in graph.select_rows("pipelines", pipeline=pipeline_iris):
        rows_by_pipeline[pipelines.get_label(row.pipeline)].append(row)

    records = []
    for label, rows in sorted(rows_by_pipeline.items()):
        table_labels = sorted({tables.get_label(row.table) for row in rows if row.table in tables})
        tags = sorted({row.tag for row in rows} - {None})
        first = rows[0]
        dataset = dataset_names.get(first.dataset)
        records.append((label, dataset, first.statements, table_labels, first.author, first.votes, first.score, tags))
    return to_frame(["pipeline", "dataset", "statements", "tables", "author", "votes", "score", "tags"], records)
