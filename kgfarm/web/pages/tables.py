"""The pages of datasets and tables, with their join diagrams."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from kgfarm.catalog.groups.model import LogicalTable, TableGroup, get_logical_tables, get_members
from kgfarm.catalog.keys.model import Key, get_joins
from kgfarm.catalog.tables import TableRecord, get_tables
from kgfarm.catalog.views.model import get_feature_views
from kgfarm.graph import Graph, cache_per_revision
from kgfarm.web.graph_layout import Diagram, DiagramEdge, DiagramNode, compute_layout
from kgfarm.web.pages.request_context import RequestContext, group_by, register_page, to_records
from kgfarm.web.urls import make_url
from kglids_ingest.errors import make_unknown_name_error
from kglids_ingest.rdf import Iri

_MAX_DIAGRAM_KEYS = 120
_MAX_SIMILAR_TABLES = 15


@dataclass(frozen=True)
class DatasetSummary:
    iri: Iri
    name: str
    source_name: str
    tables: list[LogicalTable]
    """The groups, and the tables that are in no group."""
    keys: list[Key]
    """The keys whose child or parent is one of `tables`."""

    @property
    def members(self) -> list[TableRecord]:
        """The tables, with each group replaced by its members."""
        return [*get_members(table) for table in self.tables]

    @property
    def internal_keys(self) -> list[Key]:
        """The keys whose child and parent are both in `tables`."""
        table_iris = {table.iri for table in self.tables}
        return [key for key in self.keys if {key.columns.child, key.columns.parent} <= table_iris]

    @property
    def url(self) -> str:
        return make_url("dataset", name=self.name, source=self.source_name)


@cache_per_revision
def get_datasets(graph: Graph) -> dict[Iri, DatasetSummary]:
    return {
        iri: DatasetSummary(iri, tables[0].dataset_name, tables[0].source.name, tables, _get_keys(graph, tables))
        for iri, tables in group_by(get_logical_tables(graph), attrgetter("dataset")).items()
    }


def _get_keys(graph: Graph, tables: Sequence[LogicalTable]) -> list[Key]:
    return list(dict.fromkeys(key for table in tables for _, key in get_joins(graph).get(table.iri, [])))


def build_join_diagram(graph: Graph, tables: Sequence[LogicalTable], keys: Sequence[Key]) -> Diagram:
    """Lay out the most confident `keys`, titled relative to the dataset of `tables`. Cross-dataset keys are dashed."""
    all_tables = get_logical_tables(graph)
    top_keys = set(sorted(keys, key=lambda key: -key.confidence)[:_MAX_DIAGRAM_KEYS])
    nodes: dict[Iri, DiagramNode] = {}

    def get_node(table: LogicalTable) -> DiagramNode:
        title = table.name.removeprefix(f"{table.dataset_name}/")
        if table.dataset != tables[0].dataset:
            title = f"{table.dataset_name}/{title}"
        url = make_url("table", name=all_tables.get_label(table.iri))
        return nodes.setdefault(table.iri, DiagramNode(title, url, is_current=[table] == tables))

    def make_edge(key: Key) -> DiagramEdge:
        child, parent = all_tables[key.columns.child], all_tables[key.columns.parent]
        source, target = get_node(child), get_node(parent)
        source_row, target_row = " + ".join(key.columns.child_columns), " + ".join(key.columns.parent_columns)
        title = f"{source.title} references {target.title}"
        return DiagramEdge(source, source_row, target, target_row, title, is_dashed=child.dataset != parent.dataset)

    return compute_layout([make_edge(key) for key in keys if key in top_keys])


@register_page("/tables", "tables.html", "Tables")
def list_tables(context: RequestContext) -> dict[str, Any]:
    return {
        "tables": context.paginate_items(list(get_tables(context.graph))),
        "datasets": get_datasets(context.graph),
        "group_by_member": get_logical_tables(context.graph).group_by_member,
    }


@register_page("/dataset", "dataset.html", "Tables")
def show_dataset(context: RequestContext) -> dict[str, Any]:
    graph, name, source_name = context.graph, context.get_parameter("name"), context.get_parameter("source")
    candidates = [dataset for dataset in get_datasets(graph).values() if dataset.name == name]
    dataset = next((candidate for candidate in candidates if source_name in ("", candidate.source_name)), None)
    if dataset is None:
        raise make_unknown_name_error("dataset", name, map(attrgetter("name"), get_datasets(graph).values()))
    reads = graph.select_rows("table_reads", table=[table.iri for table in dataset.members])
    return {
        "dataset": dataset,
        "same_name_datasets": [candidate for candidate in candidates if candidate is not dataset],
        "tables": context.paginate_items(dataset.tables),
        "reads": group_by(sorted(reads), attrgetter("pipeline")),
        "keys": dataset.keys,
        "diagram": build_join_diagram(graph, dataset.tables, dataset.keys),
    }


def get_column_profiles(context: RequestContext, table: LogicalTable) -> list[Any]:
    """Return the rows of `get_columns`. The columns of a group have no median and no classification."""
    if not isinstance(table, TableGroup):
        return to_records(context.farm.get_columns(table.iri))
    columns = context.graph.select_frame("column_vectors", table=table.iri).sort_values("position")
    return to_records(columns.assign(column=columns["name"], median=None, identifier=False, categorical=False))


def _describe_usage(context: RequestContext, table: TableRecord) -> dict[str, Any]:
    """Return the template variables that only a table has, and not a group."""
    farm, graph = context.farm, context.graph
    return {
        "notes": [row.note for row in graph.select_rows("reading_notes", table=table.iri)],
        "similar_columns": group_by(to_records(farm.get_similar_columns(table.iri)), attrgetter("column")),
        "pipeline_iris": sorted(row.pipeline for row in graph.select_rows("table_reads", table=table.iri)),
        "operations": group_by(to_records(farm.get_operations(table=table.iri)), attrgetter("pipeline")),
        "feature_usage": group_by(to_records(farm.get_feature_usage(table=table.iri)), attrgetter("pipeline")),
    }


@register_page("/table", "table.html", "Tables")
def show_table(context: RequestContext) -> dict[str, Any]:
    graph, selected_column = context.graph, context.get_parameter("column")
    table = get_logical_tables(graph).find_exact(context.get_parameter("name"))
    logical_table = get_logical_tables(graph).find(table.iri)
    columns, keys = get_column_profiles(context, table), _get_keys(graph, [logical_table])
    selected_index = next((index for index, row in enumerate(columns) if row.column == selected_column), 0)
    return {
        "table": table,
        "dataset": get_datasets(graph)[table.dataset],
        "group": logical_table if isinstance(logical_table, TableGroup) else None,
        "view": get_feature_views(graph).get(logical_table.iri),
        "columns": context.paginate_items(columns, selected_index),
        "selected_column": selected_column,
        "descriptions": {row.column: row.description for row in graph.select_rows("descriptions", table=table.iri)},
        "keys": keys,
        "diagram": build_join_diagram(graph, [logical_table], keys),
        **({} if isinstance(table, TableGroup) else _describe_usage(context, table)),
    }


@register_page("/similar", "similar.html", "Tables")
def show_similar_tables(context: RequestContext) -> dict[str, Any]:
    # This is separate from the table's page, because the first request to a revision reads every embedding.
    table = get_tables(context.graph).find(context.get_parameter("name"))
    return {
        "table": table,
        "unionable_tables": to_records(context.farm.recommend_unionable_tables(table.iri, _MAX_SIMILAR_TABLES)),
        "nearest_tables": to_records(context.farm.similar_tables(table.iri, _MAX_SIMILAR_TABLES)),
    }
