"""The overview page, the search page, and the generic page of any resource."""

from typing import Any

from starlette.responses import RedirectResponse, Response

from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.keys.model import get_joins
from kgfarm.catalog.tables import get_pipelines, get_sources, get_tables
from kgfarm.catalog.views.model import get_entities
from kgfarm.graph import Graph
from kgfarm.training.registry import get_models
from kgfarm.web.pages.request_context import PAGE_SIZE, RequestContext, group_by, register_page, to_records
from kgfarm.web.pages.tables import build_join_diagram, get_datasets
from kgfarm.web.urls import make_url
from kglids_ingest.rdf import Iri


@register_page("/", "overview.html")
def show_overview(context: RequestContext) -> dict[str, Any]:
    graph = context.graph
    tables, datasets = get_tables(graph), list(get_datasets(graph).values())
    # Internal keys take priority, because keys to copies of a table in other datasets would outnumber them.
    featured = max(datasets, key=lambda dataset: (len(dataset.internal_keys), len(dataset.keys)), default=None)
    return {
        "sources": get_sources(graph),
        "datasets": context.paginate_items(datasets),
        "table_count": len(tables),
        "column_count": sum(table.column_count for table in tables),
        "key_count": sum(map(len, get_joins(graph).values())) // 2,
        "entity_count": len(get_entities(graph)),
        "pipeline_count": len(get_pipelines(graph)),
        "featured_dataset": featured,
        "diagram": featured and build_join_diagram(graph, featured.tables, featured.internal_keys or featured.keys),
    }


@register_page("/search", "search.html")
def show_search_results(context: RequestContext) -> dict[str, Any]:
    search_text = context.get_parameter("q")
    matches = to_records(context.farm.search(search_text[:1000], PAGE_SIZE))
    # A match identifies an entity by name and table, which two entities can have in common.
    entities = group_by(
        get_entities(context.graph).values(), lambda entity: (entity.name, context.get_label(entity.table))
    )

    def make_match_url(match: Any) -> str:
        if match.kind == "column":
            return f"{make_url('table', name=match.table, column=match.name)}#column"
        if match.kind == "entity" and (candidates := entities.get((match.name, match.table))):
            return make_url("entity", iri=candidates.pop(0).iri)
        return make_url(match.kind, name=match.name)

    results = [(match, make_match_url(match)) for match in matches]
    return {"search_text": search_text, "results": results, "is_truncated": len(matches) == PAGE_SIZE}


@register_page("/resource", "resource.html")
def show_resource(context: RequestContext) -> dict[str, Any] | Response:
    graph, iri = context.graph, Iri(context.get_parameter("iri"))
    detail_url = _find_detail_url(graph, iri)
    if detail_url and not context.get_parameter("facts"):
        return RedirectResponse(detail_url, 303)
    outgoing = context.paginate_items(graph.select_rows("node_facts", node=iri))
    incoming = sorted(graph.select_rows("node_mentions", node=iri), key=lambda row: (row.property, row.subject))
    return {"iri": iri, "detail_url": detail_url, "outgoing_triples": outgoing, "incoming_triples": incoming}


def _find_detail_url(graph: Graph, iri: Iri) -> str | None:
    if iri in get_tables(graph) or iri in get_logical_tables(graph):
        return make_url("table", name=get_logical_tables(graph).get_label(iri))
    if iri in get_pipelines(graph):
        return make_url("pipeline", name=get_pipelines(graph).get_label(iri))
    if dataset := get_datasets(graph).get(iri):
        return dataset.url
    if iri in get_entities(graph):
        return make_url("entity", iri=iri)
    return next((make_url("model", name=model.label) for model in get_models(graph) if model.iri == iri), None)
