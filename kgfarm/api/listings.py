"""Result frames about named queries, tables, columns, entities, feature views and times."""

from dataclasses import replace

import pandas as pd

from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.tables import get_tables
from kgfarm.graph import Graph
from kgfarm.graph.named_queries import list_query_names, load_named_query
from kgfarm.graph.results import to_frame
from kgfarm.workspace import Workspace
lazy from kgfarm.catalog.column_store import get_column_store
lazy from kgfarm.catalog.keys.profiles import Catalog
lazy from kgfarm.catalog.times.availability import (
    ColumnAvailability,
    get_effective_times,
    get_status,
    list_column_availability,
)
lazy from kgfarm.catalog.times.model import TimeColumn
lazy from kgfarm.catalog.times.store import preload_table_times
lazy from kgfarm.catalog.unionability import find_unionable_tables
lazy from kgfarm.catalog.views.model import get_entities, get_feature_views


def list_queries() -> pd.DataFrame:
    rows = []
    for query in map(load_named_query, list_query_names()):
        names = [f"[{name}]" if parameter.optional else name for name, parameter in query.parameters.items()]
        rows.append((query.name, query.version, " ".join(names), query.description))
    return to_frame(["name", "version", "parameters", "description"], rows)


def list_tables(graph: Graph) -> pd.DataFrame:
    logical_tables, rows = get_logical_tables(graph), []
    for table in get_tables(graph):
        group = logical_tables.group_by_member.get(table.iri)
        location = table.name, table.source.name, table.dataset_name, str(table.path)
        rows.append((*location, table.row_count, table.column_count, group and logical_tables.get_label(group.iri)))
    return to_frame(["table", "source", "dataset", "path", "rows", "columns", "group"], rows)


def list_columns(graph: Graph, table_name: str | None) -> pd.DataFrame:
    tables = get_tables(graph)
    if table_name is None:
        columns = graph.select_frame("all_columns")
    else:
        columns = graph.select_frame("columns", table=tables.find(table_name).iri)
    columns["table"] = columns["table"].map(tables.get_label)
    return columns.sort_values(["table", "position"], ignore_index=True).drop(columns="position")


def list_similar_columns(graph: Graph, table_name: str) -> pd.DataFrame:
    tables = get_tables(graph)
    links = graph.select_frame("similar_columns", table=tables.find(table_name).iri).drop(columns="table")
    return links.assign(other_table=links["other_table"].map(tables.get_label))


def list_unionable_tables(workspace: Workspace, graph: Graph, table_name: str, k: int) -> pd.DataFrame:
    tables = get_tables(graph)
    matches = find_unionable_tables(get_column_store(workspace, graph), tables.find(table_name).iri, k)
    rows = [(tables.get_label(table_iri), score, matched_columns) for table_iri, score, matched_columns in matches]
    return to_frame(["table", "score", "matched_columns"], rows)


def list_entities(catalog: Catalog) -> pd.DataFrame:
    """Return one row per column of each entity, with the column that defines the entity first."""
    get_label = catalog.tables.get_label
    rows = [
        (entity.name, get_label(table_iri), column, get_label(entity.table))
        for entity in get_entities(catalog.graph).values()
        for table_iri, column in sorted(entity.columns, key=lambda pair: pair != (entity.table, entity.column))
    ]
    return to_frame(["entity", "table", "column", "home"], rows)


def list_feature_views(catalog: Catalog) -> pd.DataFrame:
    preload_table_times(catalog)
    rows = []
    for stored in get_feature_views(catalog.graph).values():
        times, label = get_effective_times(catalog, stored.table), catalog.tables.get_label(stored.table)
        view, period = replace(stored, times=times), times.event_time and times.event_time.period
        features = view.get_features(catalog[view.table])
        names = map(_get_time_names, (times.event_time, times.recorded_at, times.valid_to))
        details = period and str(period), get_status(times), times.unresolved or times.evidence
        rows.append((view.name, label, view.entity_names, features, *names, *details))
    time_columns = ["event_time", "recorded_at", "valid_to", "period", "status", "evidence"]
    return to_frame(["feature_view", "table", "entities", "features", *time_columns], rows)


def _get_time_names(time: TimeColumn | None) -> str | list[str] | None:
    if time is None:
        return None
    return time.columns[0] if len(time.columns) == 1 else list(time.columns)


def list_availability(catalog: Catalog, table_name: str | None) -> pd.DataFrame:
    if table_name is None:
        preload_table_times(catalog)
    tables = catalog.tables if table_name is None else [catalog.tables.find(table_name)]
    return to_frame(ColumnAvailability._fields, [*list_column_availability(catalog, table.iri) for table in tables])
