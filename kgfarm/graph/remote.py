"""Any SPARQL 1.1 store whose default graph is the union of its named graphs."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyoxigraph as ox

from kgfarm.graph.base import Graph, GraphWriter, Store
from kgfarm.graph.http_client import SparqlClient
from kgfarm.graph.query_text import add_prefix_declarations, get_query_form, split_query
from kgfarm.graph.results import QueryResults
from kgfarm.utils.atomic_io import lock_exclusively
from kglids_ingest.errors import KGFarmError
from kglids_ingest.rdf import PREFIXES, RESOURCE, Iri, TripleBuffer

REVISION_GRAPH = RESOURCE / "revision"
"""A graph that changes with every write, so that readers know when to invalidate their caches."""

_PROLOGUE = "".join(f"PREFIX {prefix}: <{iri}>\n" for prefix, iri in PREFIXES.items())
_TRIPLES_PER_INSERT = 500
"""Also the approximate size of a request. Virtuoso rejects a few thousand triples in one INSERT DATA."""


class RemoteGraph(Graph):
    def __init__(self, store: RemoteStore) -> None:
        self._store = store

    def execute_query(
        self, sparql: str, default_graphs: Sequence[str] = (), named_graphs: Sequence[str] = ()
    ) -> QueryResults:
        dataset_parameters = [("default-graph-uri", iri) for iri in default_graphs]
        dataset_parameters += [("named-graph-uri", iri) for iri in named_graphs]
        return self._store.fetch_results(add_prefix_declarations(sparql), dataset_parameters)


class RemoteWriter(GraphWriter):
    BATCH_SIZE = 20_000

    def __init__(self, store: RemoteStore) -> None:
        super().__init__()
        self._store = store
        self.has_written = False

    def execute_query(self, sparql: str) -> QueryResults:
        self.flush()
        return RemoteGraph(self._store).execute_query(sparql)

    def _write_graphs(self, graphs: dict[Iri, list[str]]) -> None:
        """Send each graph within one request, so that a store with atomic requests replaces it atomically."""
        if not self.has_written:
            self.has_written = True
            self.update_revision_token()
        operations: list[str] = []
        request_size = 0
        for graph, lines in graphs.items():
            operations.append(f"DROP SILENT GRAPH <{graph}>")
            for batch in batched(lines, _TRIPLES_PER_INSERT, strict=False):
                operations.append(f"INSERT DATA {{ GRAPH <{graph}> {{\n{'\n'.join(batch)}\n}} }}")
            request_size += 10 + len(lines)
            if request_size >= _TRIPLES_PER_INSERT or graph == next(reversed(graphs)):
                self._store.client.send_request(_PROLOGUE + " ;\n".join(operations), "INSERT")
                operations, request_size = [], 0

    def update_revision_token(self) -> None:
        triples = TripleBuffer()
        triples.add(REVISION_GRAPH, "", {"farm:hasRevision": uuid4().hex})
        self._write_graphs({REVISION_GRAPH: triples.lines})


class RemoteStore(Store):
    def __init__(self, client: SparqlClient, lock_path: Path) -> None:
        self.client = client
        self._lock_path = lock_path
        self._revision: tuple[object, RemoteGraph] = (None, RemoteGraph(self))
        """The latest revision tokens, and the graph whose caches are valid for them."""
        self._min_row_limit = 1
        """A lower bound on the server's row limit. A result with fewer rows is complete."""

    def __deepcopy__(self, memo: object) -> RemoteStore:
        return self

    def __reduce__(self) -> tuple[type, tuple[SparqlClient, Path]]:
        return RemoteStore, (self.client, self._lock_path)

    def read(self) -> RemoteGraph:
        rows = self._revision[1].select_rows("revision")
        if any(row.in_union is None for row in rows):
            raise KGFarmError(
                f"The default graph of {self.client.endpoint} must be the union of its named graphs. "
                "Set --union-default-graph for Oxigraph, or tdb2:unionDefaultGraph for Fuseki."
            )
        if (tokens := [row.revision for row in rows]) != self._revision[0]:
            self._revision = (tokens, RemoteGraph(self))
        return self._revision[1]

    @contextmanager
    def write(self) -> Iterator[RemoteWriter]:
        """Flushed writes remain if the block raises, so callers order their graphs such that a retry is safe."""
        with lock_exclusively(self._lock_path):
            writer = RemoteWriter(self)
            if not writer.select_rows("revision"):
                writer.update_revision_token()
            self.read()  # Rejects a misconfigured store before any triples are written.
            yield writer
            writer.flush()
            if writer.has_written:
                writer.update_revision_token()

    def fetch_results(self, sparql: str, dataset_parameters: Sequence[tuple[str, str]]) -> QueryResults:
        if (form := get_query_form(sparql)) is None:
            raise SyntaxError("it does not start with SELECT, ASK, CONSTRUCT or DESCRIBE")

        def send_query(query: str) -> bytes:
            return self.client.send_request(query, form, dataset_parameters)

        try:
            if form in ("CONSTRUCT", "DESCRIBE"):
                return [quad.triple for quad in ox.parse(send_query(sparql), ox.RdfFormat.TURTLE)]
            response = json.loads(send_query(sparql))
            if form == "ASK" and "boolean" not in response:  # Virtuoso responds with a row that contains 1 or 0.
                values = [term["value"] for row in response["results"]["bindings"] for term in row.values()]
                response = {"head": {}, "boolean": values == ["1"]}
            if form == "SELECT" and len(response["results"]["bindings"]) >= self._min_row_limit:
                response["results"]["bindings"] = self._fetch_all_rows(sparql, response, send_query)
            return ox.parse_query_results(json.dumps(response), ox.QueryResultsFormat.JSON)
        except (SyntaxError, ValueError, LookupError, TypeError) as error:
            raise KGFarmError(
                f"{self.client.endpoint} did not respond with SPARQL results ({error}). Check the endpoint URL."
            ) from None

    def _fetch_all_rows(self, sparql: str, response: dict[str, Any], send_query: Callable[[str], bytes]) -> list[Any]:
        """Paginate if the server truncated `response` at its row limit, which most servers do silently."""
        prologue, from_clauses, body = split_query(sparql)
        variables = " ".join(f"?{name}" for name in response["head"]["vars"])

        def fetch_rows(projection: str, subquery: str, modifiers: str = "") -> list[Any]:
            query = f"{prologue} SELECT {projection} {from_clauses} WHERE {{ {subquery}\n}} {modifiers}"
            return json.loads(send_query(query))["results"]["bindings"]

        def count_rows(subquery: str) -> int:
            return int(fetch_rows("(COUNT(*) AS ?_rows)", subquery)[0]["_rows"]["value"])

        if (row_count := count_rows(body)) <= (page_size := len(response["results"]["bindings"])):
            self._min_row_limit = page_size
            return response["results"]["bindings"]
        offsets = range(0, row_count, page_size)
        rows = [*fetch_rows(variables, body, f"LIMIT {page_size} OFFSET {offset}") for offset in offsets]
        # Pages of an unordered result may overlap, and the store may change between requests.
        distinct_count = len({json.dumps(row, sort_keys=True) for row in rows})
        if len(rows) != row_count or distinct_count != count_rows(f"SELECT DISTINCT {variables} WHERE {{ {body}\n}}"):
            raise KGFarmError(
                f"{self.client.endpoint} returns {page_size} rows per request, and the pages of this result do not "
                f"match its {row_count} rows. Raise the store's row limit, or retry when no write is in progress."
            )
        return rows
