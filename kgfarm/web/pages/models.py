"""The pages of the model registry."""

from typing import Any

from kgfarm.graph.named_queries import list_query_names, load_named_query
from kgfarm.training.registry import find_model, get_models
from kgfarm.web.pages.request_context import RequestContext, register_page


@register_page("/models", "models.html", "Models")
def list_models(context: RequestContext) -> dict[str, Any]:
    return {"models": context.paginate_items(get_models(context.graph))}


@register_page("/model", "model.html", "Models")
def show_model(context: RequestContext) -> dict[str, Any]:
    model = find_model(context.graph, context.get_parameter("name"))
    versions = [version for version in get_models(context.graph) if version.name == model.name]
    query = load_named_query(model.query) if model.query in list_query_names() else None
    return {"model": model, "versions": versions, "query": query}
