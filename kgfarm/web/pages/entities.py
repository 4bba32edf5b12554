"""The pages of entities and feature views."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.keys.profiles import Catalog
from kgfarm.catalog.times.availability import (
    describe_row_time,
    get_effective_times,
    get_status,
    list_column_availability,
)
from kgfarm.catalog.views.model import FeatureView, find_entity, find_view, get_entities, get_feature_views
from kgfarm.web.pages.request_context import RequestContext, register_page
from kgfarm.web.pages.tables import get_column_profiles
from kglids_ingest.rdf import Iri


def _describe_views(context: RequestContext, views: Sequence[FeatureView]) -> dict[str, dict[Iri, Any]]:
    catalog = Catalog.from_graph(context.farm.workspace, context.graph)
    views = [replace(view, times=get_effective_times(catalog, view.table)) for view in views]
    return {
        "feature_names": {view.table: view.get_features(catalog[view.table]) for view in views},
        "row_times": {
            view.table: "unresolved" if view.times.unresolved else describe_row_time(catalog, view.table)
            for view in views
        },
    }


@register_page("/entities", "entities.html", "Entities")
def list_entities(context: RequestContext) -> dict[str, Any]:
    entities = sorted(get_entities(context.graph).values(), key=lambda entity: -len(entity.columns))
    return {"entities": context.paginate_items(entities)}


@register_page("/entity", "entity.html", "Entities")
def show_entity(context: RequestContext) -> dict[str, Any]:
    graph, iri, all_views = context.graph, Iri(context.get_parameter("iri")), get_feature_views(context.graph)
    entity = get_entities(graph).get(iri) or find_entity(graph, context.get_parameter("name") or str(iri))
    tables = dict.fromkeys([entity.table, *(table for table, _ in entity.columns)])
    views = context.paginate_items([all_views[table] for table in tables if table in all_views])
    return {"entity": entity, "views": views, **_describe_views(context, views.items)}


@register_page("/views", "views.html", "Entities")
def list_feature_views(context: RequestContext) -> dict[str, Any]:
    views = context.paginate_items(list(get_feature_views(context.graph).values()))
    return {"views": views, **_describe_views(context, views.items)}


@register_page("/view", "view.html", "Entities")
def show_feature_view(context: RequestContext) -> dict[str, Any]:
    view = find_view(context.graph, context.get_parameter("name"))
    feature_names = set(_describe_views(context, [view])["feature_names"][view.table])
    table = get_logical_tables(context.graph)[view.table]
    features = [row for row in get_column_profiles(context, table) if row.column in feature_names]
    catalog = Catalog.from_graph(context.farm.workspace, context.graph)
    times = get_effective_times(catalog, view.table)
    return {
        "view": view,
        "table": table,
        "features": context.paginate_items(features),
        "times": times,
        "time_status": get_status(times),
        "row_time": describe_row_time(catalog, view.table),
        "availability": {row.column: row for row in list_column_availability(catalog, view.table)},
    }
