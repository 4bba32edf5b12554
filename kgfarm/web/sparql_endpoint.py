"""The SPARQL 1.1 Protocol endpoint, and a URL for each named query."""

from dataclasses import asdict
from urllib.parse import parse_qs

import pyoxigraph as ox
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from kgfarm.graph.named_queries import NamedQuery, list_query_names, load_named_query
from kgfarm.graph.query_text import add_prefix_declarations
from kgfarm.utils.resources import SPARQL_DIRECTORY
from kgfarm.web.content_negotiation import (
    HTML,
    NEGOTIATION_HEADERS,
    RDF_FORMATS,
    SOLUTION_FORMATS,
    negotiate_media_type,
)
from kgfarm.web.limits import HttpError
from kgfarm.web.query_executor import READ_ONLY_MESSAGE, QueryRequest, QueryResponse
from kglids_ingest.errors import InputError
from kglids_ingest.rdf import PREFIXES, Iri, TripleBuffer

_FORM_TYPE = "application/x-www-form-urlencoded"
_QUERY_TYPE = "application/sparql-query"
_DEFAULT_GRAPH_ALIASES = ("", "urn:x-rdflib:default")
"""What an HTML form and rdflib send for the store's own default graph."""
_SD_NAMESPACE = "http://www.w3.org/ns/sparql-service-description#"


async def read_parameters(request: Request) -> dict[str, list[str]]:
    """Return the parameters in the URL of `request` and in either kind of POST body."""
    try:
        parameters = parse_qs(request.scope["query_string"].decode(), keep_blank_values=True, errors="strict")
        if request.method == "POST":
            for name, values in (await _read_body(request)).items():
                parameters.setdefault(name, []).extend(values)
    except UnicodeError:
        raise HttpError("The request must be encoded in UTF-8.") from None
    return parameters


async def _read_body(request: Request) -> dict[str, list[str]]:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "application/sparql-update":
        raise HttpError(READ_ONLY_MESSAGE, 403)
    if media_type not in (_FORM_TYPE, _QUERY_TYPE):
        raise HttpError(f"The Content-Type of a POST must be {_QUERY_TYPE} or {_FORM_TYPE}, got {media_type!r}.", 415)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        request.state.query_pool.limits.check_query_size(len(body) // 4)  # Percent-encoding can triple the size.
    text = body.decode("utf-8-sig")
    return {"query": [text]} if media_type == _QUERY_TYPE else parse_qs(text, keep_blank_values=True, errors="strict")


async def run_query(request: Request, query_request: QueryRequest) -> QueryResponse:
    return await request.state.query_pool.run_query(query_request, request.is_disconnected)


async def handle_sparql_request(request: Request) -> Response:
    parameters = await read_parameters(request)
    accept = request.headers.get("accept", "")
    if "update" in parameters:
        raise HttpError(READ_ONLY_MESSAGE, 403)
    if not parameters and request.method != "POST":
        return _describe_service(request, accept)
    if len(queries := parameters.get("query", [])) != 1:
        raise HttpError(f"The request must have exactly one `query` parameter, got {len(queries)}.")
    default_graphs = [iri for iri in parameters.get("default-graph-uri", []) if iri not in _DEFAULT_GRAPH_ALIASES]
    named_graphs = [iri for iri in parameters.get("named-graph-uri", []) if iri not in _DEFAULT_GRAPH_ALIASES]
    result = await run_query(request, QueryRequest(queries[0], accept, default_graphs, named_graphs))
    return Response(result.content, headers=NEGOTIATION_HEADERS, media_type=result.media_type)


def _describe_service(request: Request, accept: str) -> Response:
    media_type = negotiate_media_type(accept, *RDF_FORMATS, HTML)
    if media_type == HTML:
        return RedirectResponse("/query", 303, NEGOTIATION_HEADERS)
    endpoint, triples = Iri(request.url.replace(query="")), TripleBuffer()
    result_formats: list[ox.QueryResultsFormat | ox.RdfFormat] = [*SOLUTION_FORMATS.values(), *RDF_FORMATS.values()]
    properties = {
        "sd:endpoint": endpoint,
        "sd:supportedLanguage": Iri(f"{_SD_NAMESPACE}SPARQL11Query"),
        "sd:feature": Iri(f"{_SD_NAMESPACE}UnionDefaultGraph"),
        "sd:defaultEntailmentRegime": Iri("http://www.w3.org/ns/entailment/Simple"),
        "sd:resultFormat": sorted({Iri(result_format.iri) for result_format in result_formats}),
    }
    triples.add(endpoint, "sd:Service", properties)
    quads = ox.parse("\n".join([f"PREFIX sd: <{_SD_NAMESPACE}>", *triples.lines]), ox.RdfFormat.TURTLE)
    content = ox.serialize(quads, format=RDF_FORMATS[media_type], prefixes={"sd": _SD_NAMESPACE, **PREFIXES})
    return Response(content, headers=NEGOTIATION_HEADERS, media_type=media_type)


def get_query_or_404(name: str) -> NamedQuery:
    try:
        return load_named_query(name)
    except InputError as error:
        raise HttpError(str(error), 404) from None


async def list_named_queries(request: Request) -> Response:
    descriptions = [
        {
            "name": query.name,
            "version": query.version,
            "description": query.description,
            "parameters": [asdict(parameter) for parameter in query.parameters.values()],
            "url": f"{request.base_url}queries/{query.name}",
        }
        for query in map(load_named_query, list_query_names())
    ]
    return JSONResponse(descriptions)


async def show_named_query(request: Request) -> Response:
    name = get_query_or_404(request.path_params["name"]).name
    return PlainTextResponse(add_prefix_declarations((SPARQL_DIRECTORY / f"{name}.rq").read_text("utf-8"), "\n"))


async def run_named_query(request: Request) -> Response:
    name = get_query_or_404(request.path_params["name"]).name
    query_request = QueryRequest(name, request.headers.get("accept", ""), parameters=await read_parameters(request))
    result = await run_query(request, query_request)
    return Response(result.content, headers=NEGOTIATION_HEADERS, media_type=result.media_type)


ROUTES = [
    Route("/sparql", handle_sparql_request, methods=["GET", "POST"]),
    Route("/queries", list_named_queries),
    Route("/queries/{name}.rq", show_named_query),
    Route("/queries/{name}", run_named_query, methods=["GET", "POST"]),
]
