"""The pages of notebooks and scripts."""

from collections import Counter
from operator import attrgetter
from typing import Any

from kgfarm.catalog.tables import get_pipelines
from kgfarm.graph import Graph, cache_per_revision
from kgfarm.web.pages.request_context import RequestContext, group_by, register_page, to_records
from kgfarm.web.urls import abbreviate_iri
from kglids_ingest.rdf import Iri

_METADATA_LABELS = {
    "pipeline:isWrittenBy": "Author",
    "pipeline:isWrittenOn": "Date",
    "pipeline:hasVotes": "Votes",
    "pipeline:hasScore": "Score",
    "pipeline:hasTag": "Tags",
    "pipeline:hasSourceURL": "Source URL",
}


@cache_per_revision
def _get_reads_by_pipeline(graph: Graph) -> dict[Iri, list[Any]]:
    return group_by(sorted(graph.select_rows("table_reads")), attrgetter("pipeline"))


@register_page("/pipelines", "pipelines.html", "Pipelines")
def list_pipelines(context: RequestContext) -> dict[str, Any]:
    return {
        "pipelines": context.paginate_items(list(get_pipelines(context.graph))),
        "reads": _get_reads_by_pipeline(context.graph),
        "leak_counts": Counter(context.farm.find_leaks()["pipeline"]),
    }


@register_page("/pipeline", "pipeline.html", "Pipelines")
def show_pipeline(context: RequestContext) -> dict[str, Any]:
    farm, graph = context.farm, context.graph
    pipeline = get_pipelines(graph).find(context.get_parameter("name"))
    get_location = attrgetter("cell", "line")
    triples = group_by(graph.select_rows("node_facts", node=pipeline.iri), lambda row: abbreviate_iri(row.property))
    return {
        "pipeline": pipeline,
        "metadata": {_METADATA_LABELS[name]: rows for name, rows in triples.items() if name in _METADATA_LABELS},
        "reads": _get_reads_by_pipeline(graph).get(pipeline.iri, []),
        "statements": group_by(graph.select_rows("statements", pipeline=pipeline.iri), get_location),
        "operations": group_by(to_records(farm.get_operations(pipeline.iri)), get_location),
        "leaks": group_by(to_records(farm.find_leaks(pipeline.iri)), get_location),
        "feature_usage": group_by(to_records(farm.get_feature_usage(pipeline.iri)), attrgetter("role")),
    }
