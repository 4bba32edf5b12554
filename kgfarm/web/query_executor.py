"""Executes an untrusted query and serializes its result. This can hang or crash, so only workers execute one."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyoxigraph as ox

from kgfarm.catalog.query_parameters import render_named_query
from kgfarm.graph import Graph
from kgfarm.graph.embedded import OxigraphGraph
from kgfarm.graph.remote import RemoteGraph
from kgfarm.graph.results import to_values
from kgfarm.utils.csv_escaping import escape_formula
from kgfarm.web.content_negotiation import N_TRIPLES, RDF_FORMATS, SOLUTION_FORMATS, TSV, negotiate_media_type
from kgfarm.web.limits import HttpError, QueryLimits
from kglids_ingest.rdf import PREFIXES

READ_ONLY_MESSAGE = "This endpoint is read-only. Change the graph with `kgfarm ingest`."

_EMPTY_STORE = ox.Store()
_SERVICE_WORD = re.compile("service", re.IGNORECASE)
# SPARQL allows an escape sequence for any character. Only letters can be part of a keyword.
_ESCAPED_LETTER = re.compile(r"\\\\|\\(?:u|U0000)00([46][1-9A-Fa-f]|[57][0-9Aa])")
# These two patterns only select the error message for a query that is already rejected.
_SERVICE_CLAUSE = re.compile(r"(?<![?$:/])service[^{}]*\{", re.IGNORECASE)
_UPDATE_OPERATION = re.compile(
    r"(?:\s|#.*\n|(?:PREFIX|BASE)[^<]*<[^>]*>)*+(INSERT|DELETE|LOAD|CLEAR|CREATE|DROP|COPY|MOVE|ADD|WITH)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class QueryRequest:
    query: str
    """SPARQL text, or the name of a named query if `parameters` is not None."""
    accept: str = ""
    default_graphs: Sequence[str] = ()
    named_graphs: Sequence[str] = ()
    parameters: Mapping[str, list[str]] | None = None
    for_spreadsheet: bool = False


@dataclass(frozen=True)
class QueryResponse:
    media_type: str
    content: bytes = field(repr=False)
    row_count: int

    def parse_content(self) -> Any:
        """Return the solutions, boolean or triples, parsed lazily."""
        if self.media_type in SOLUTION_FORMATS:
            return ox.parse_query_results(self.content, SOLUTION_FORMATS[self.media_type])
        return (quad.triple for quad in ox.parse(self.content, RDF_FORMATS[self.media_type], lenient=True))


def execute_request(graph: Graph, request: QueryRequest, limits: QueryLimits) -> QueryResponse:
    """Return the complete response, or raise `KGFarmError`."""
    sparql = request.query
    if request.parameters is not None:
        sparql = render_named_query(graph, request.query, request.parameters)
    try:
        return _serialize_results(_execute_sparql(graph, sparql, request), request, limits)
    except SyntaxError as error:
        if _UPDATE_OPERATION.match(sparql):
            raise HttpError(READ_ONLY_MESSAGE, 403) from None
        location = re.sub(r"^error at (\d+):(\d+)", r"see line \1, column \2", str(error).split(": expected")[0])
        raise HttpError(f"This is not a valid SPARQL query: {location}.") from None
    except RuntimeError as error:
        raise HttpError(f"The query cannot be evaluated: {error}") from None
    except OSError as error:
        raise HttpError(f"The graph cannot be read: {error}", 500) from None


def _execute_sparql(graph: Graph, sparql: str, request: QueryRequest) -> Any:
    _reject_service_clause(sparql)
    try:
        default_graphs: list[Any] = [ox.NamedNode(iri) for iri in request.default_graphs]
        named_graphs: list[Any] = [ox.NamedNode(iri) for iri in request.named_graphs]
    except ValueError as error:
        raise HttpError(f"default-graph-uri and named-graph-uri must be absolute IRIs: {error}.") from None
    if isinstance(graph, RemoteGraph):
        _reject_nonstandard_syntax(sparql)
        return graph.execute_query(sparql, request.default_graphs, request.named_graphs)
    if isinstance(graph, OxigraphGraph) and (default_graphs or named_graphs):
        return graph.store.query(sparql, prefixes=PREFIXES, default_graph=default_graphs, named_graphs=named_graphs)
    return graph.execute_query(sparql)


def _reject_nonstandard_syntax(sparql: str) -> None:
    """Allow only plain SPARQL: a remote store runs it with our credentials, so it must parse it as we do."""
    _EMPTY_STORE.query(sparql, prefixes=PREFIXES)
    if "\\u" in sparql.replace("\\\\", "").lower():
        raise HttpError("\\u escapes are not allowed, because stores parse them differently. Write the character.")


def _reject_service_clause(sparql: str) -> None:
    """Misspell every "service" and parse the query, which then fails only if one of them was the keyword."""
    unescaped = _ESCAPED_LETTER.sub(lambda match: chr(int(match[1], 16)) if match[1] else match[0], sparql)
    if not _SERVICE_WORD.search(unescaped):
        return
    try:
        _EMPTY_STORE.query(_SERVICE_WORD.sub(lambda match: f"{match[0][:-1]}q", unescaped), prefixes=PREFIXES)
    except SyntaxError:
        if not _SERVICE_CLAUSE.search(unescaped):
            raise
        raise HttpError("SERVICE is not allowed: this endpoint sends no outbound requests.", 403) from None


class _BoundedBuffer(io.BytesIO):
    """Receives a result with one row per line, and aborts the query as soon as it exceeds a limit."""

    def __init__(self, limits: QueryLimits, header_line_count: int) -> None:
        super().__init__()
        self._limits = limits
        self.row_count = -header_line_count

    def write(self, chunk: Any) -> int:
        hint = "Narrow the query, paginate it with ORDER BY, LIMIT and OFFSET, or raise"
        self.row_count += chunk.count(b"\n")
        if self.row_count > self._limits.max_rows:
            raise HttpError(f"The result has more than {self._limits.max_rows:,} rows. {hint} --max-rows.", 422)
        if self.tell() > self._limits.max_result_mb << 20:
            raise HttpError(f"The result exceeds {self._limits.max_result_mb} MB. {hint} --max-memory.", 422)
        return super().write(chunk)


def _serialize_results(results: Any, request: QueryRequest, limits: QueryLimits) -> QueryResponse:
    # Rows are counted in a line-based format, so that no row is converted to Python objects.
    is_graph = not isinstance(results, ox.QuerySolutions | ox.QueryBoolean)
    formats: Mapping[str, Any] = RDF_FORMATS if is_graph else SOLUTION_FORMATS
    media_type = negotiate_media_type(request.accept, *formats)
    buffer = _BoundedBuffer(limits, header_line_count=isinstance(results, ox.QuerySolutions))
    if is_graph:
        ox.serialize(results, buffer, ox.RdfFormat.N_TRIPLES)
    else:
        results.serialize(buffer, ox.QueryResultsFormat.TSV)
    response = QueryResponse(N_TRIPLES if is_graph else TSV, buffer.getvalue(), buffer.row_count)
    if request.for_spreadsheet:
        return QueryResponse("text/csv", _serialize_spreadsheet_csv(response.parse_content()), response.row_count)
    if media_type == response.media_type:
        return response
    if is_graph:
        content = ox.serialize(response.parse_content(), format=formats[media_type], prefixes=PREFIXES)
    else:
        content = response.parse_content().serialize(format=formats[media_type])
    return QueryResponse(media_type, content or b"", response.row_count)


def _serialize_spreadsheet_csv(results: Any) -> bytes:
    column_names, rows = to_values(results)
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(escape_formula, row) for row in [column_names, *rows])
    return buffer.getvalue().encode("utf-8-sig")  # Without the BOM, Excel reads UTF-8 as a legacy encoding.
