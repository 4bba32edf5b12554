"""The query editor page, and the downloads of its results."""

from dataclasses import replace
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from kgfarm.catalog.query_parameters import render_named_query
from kgfarm.graph.named_queries import NamedQuery, list_query_names, load_named_query
from kgfarm.graph.query_text import add_prefix_declarations
from kgfarm.graph.results import to_values
from kgfarm.web.content_negotiation import JSON, N_TRIPLES, TSV, TURTLE
from kgfarm.web.pages.request_context import ROUTES, RequestContext
from kgfarm.web.query_executor import QueryRequest, QueryResponse
from kgfarm.web.render import get_http_status, render_page
from kgfarm.web.sparql_endpoint import get_query_or_404, read_parameters, run_query
from kglids_ingest.errors import KGFarmError
from kglids_ingest.rdf import PREFIXES

_MAX_PREVIEW_ROWS = 500
_DEFAULT_EXAMPLE = "columns"


async def show_query_editor(request: Request) -> Response:
    parameters = {name: values[0] for name, values in (await read_parameters(request)).items() if values[0]}
    sparql = parameters.get("query", "")
    example = None if sparql else get_query_or_404(parameters.get("example", _DEFAULT_EXAMPLE))
    variables: dict[str, Any] = {"sparql": sparql, "selected_example": example, "parameters": parameters}
    status = 200
    try:
        if example:
            arguments = {name: parameters[name] for name in example.parameters if name in parameters}
            variables["sparql"] = await run_in_threadpool(_render_example, RequestContext(request), example, arguments)
        elif "download" in parameters:
            return await _download_results(request, sparql, for_spreadsheet=parameters["download"] == "csv")
        else:
            response = await run_query(request, QueryRequest(sparql, f"{TSV}, {N_TRIPLES}"))
            variables["result"] = await run_in_threadpool(_build_preview, response)
    except KGFarmError as error:
        status, variables["error"] = get_http_status(error), str(error)
    variables["examples"] = list(map(load_named_query, list_query_names()))
    return await run_in_threadpool(render_page, "query.html", status, section="Query", prefixes=PREFIXES, **variables)


def _render_example(context: RequestContext, query: NamedQuery, arguments: dict[str, str]) -> str:
    """Return `query` with `arguments` bound, or unbound if a required argument is missing."""
    if all(parameter.optional or name in arguments for name, parameter in query.parameters.items()):
        return render_named_query(context.graph, query.name, arguments)
    return add_prefix_declarations(query.body, "\n")


def _build_preview(response: QueryResponse) -> dict[str, Any]:
    if is_truncated := response.row_count > _MAX_PREVIEW_ROWS:
        line_count = _MAX_PREVIEW_ROWS + 1  # One line per row, and one for the header.
        response = replace(response, content=b"\n".join([*response.content.split(b"\n", line_count)[:line_count], b""]))
    column_names, rows = to_values(response.parse_content())
    return {
        "column_names": column_names,
        "rows": rows[:_MAX_PREVIEW_ROWS],
        "row_count": response.row_count if is_truncated else len(rows),
        "is_graph": response.media_type == N_TRIPLES,
    }


async def _download_results(request: Request, sparql: str, for_spreadsheet: bool) -> Response:
    result = await run_query(request, QueryRequest(sparql, f"{JSON}, {TURTLE}", for_spreadsheet=for_spreadsheet))
    suffix = {"text/csv": "csv", JSON: "json", TURTLE: "ttl"}[result.media_type]
    headers = {"Content-Disposition": f'attachment; filename="results.{suffix}"'}
    return Response(result.content, headers=headers, media_type=result.media_type)


ROUTES.append(Route("/query", show_query_editor, methods=["GET", "POST"]))
