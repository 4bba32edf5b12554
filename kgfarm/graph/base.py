"""The interfaces that every store implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, wraps
from operator import attrgetter
from typing import Any

lazy import pandas as pd

from kgfarm.graph.named_queries import load_named_query
from kgfarm.graph.results import QueryResults, ResultValues, to_frame, to_named_tuples, to_values
from kglids_ingest.errors import InputError, KGFarmError
from kglids_ingest.rdf import RESOURCE, Iri, TripleBuffer

_CATALOG_GRAPH_PREFIXES = (f"{RESOURCE}/source/", f"{RESOURCE}/table/")


class Graph(ABC):
    """A readable revision of the graph. Its default graph is the union of its named graphs."""

    is_placeholder = False
    """Whether this is the empty graph of an embedded store that does not exist yet."""

    @abstractmethod
    def execute_query(self, sparql: str) -> QueryResults:
        """Return the result as pyoxigraph terms, which must be consumed immediately and in this thread."""

    def execute_cacheable_query(self, sparql: str) -> QueryResults:
        """Execute a query whose result depends only on the graph, as that of every named query does."""
        return self.execute_query(sparql)

    def select_values(self, sparql: str, cacheable: bool = False) -> ResultValues:
        """Return the column names and all rows of the result, or raise `KGFarmError`."""
        try:
            return to_values(self.execute_cacheable_query(sparql) if cacheable else self.execute_query(sparql))
        except SyntaxError as error:
            location = str(error).split(": expected")[0]
            raise InputError(f"This is not a valid SPARQL query (updates are not accepted): {location}") from None
        except (OSError, RuntimeError, UnicodeError) as error:
            raise KGFarmError(f"The query failed: {error}") from error

    def query(self, sparql: str) -> pd.DataFrame:
        return to_frame(*self.select_values(sparql))

    def select_frame(self, query_name: str, /, **parameters: object) -> pd.DataFrame:
        """Return the result of a named query as a typed frame."""
        return to_frame(*self.select_values(load_named_query(query_name).render(**parameters), cacheable=True))

    def select_rows(self, query_name: str, /, **parameters: object) -> list[Any]:
        """Return the result of a named query as named tuples, with `Iri` for nodes and None for unbound variables."""
        return to_named_tuples(*self.select_values(load_named_query(query_name).render(**parameters), cacheable=True))

    def list_graphs(self) -> list[Iri]:
        return [row.graph for row in self.select_rows("graphs")]

    @cached_property
    def revision_cache(self) -> dict[object, Any]:
        """The results of `cache_per_revision` functions."""
        return {}

    @cached_property
    def catalog_cache(self) -> dict[object, Any]:
        """The results of `cache_per_catalog` functions."""
        return {}


class GraphWriter(Graph):
    """Replaces entire named graphs. Its queries see its own writes."""

    BATCH_SIZE = 300_000
    """Triples to buffer before writing to the store. Loading takes about 2 KB of memory per triple."""

    def __init__(self) -> None:
        self._pending_graphs: dict[Iri, list[str]] = {}
        self._pending_triple_count = 0

    @abstractmethod
    def _write_graphs(self, graphs: dict[Iri, list[str]]) -> None:
        """Replace each graph with its Turtle lines, in order. Drop a graph that has no lines."""

    def select_values(self, sparql: str, cacheable: bool = False) -> ResultValues:
        self.flush()  # First, so that a failed write is not reported as a failed query.
        return super().select_values(sparql, cacheable)

    def replace_graph(self, graph: Iri, triples: TripleBuffer) -> bool:
        """Replace the content of `graph`. Return False if it is known to equal `triples` already."""
        self._pending_graphs.pop(graph, None)
        self._pending_graphs[graph] = triples.lines
        self._pending_triple_count += len(triples.lines)
        self.revision_cache.clear()
        if graph.startswith(_CATALOG_GRAPH_PREFIXES):
            self.catalog_cache.clear()
        if self._pending_triple_count >= self.BATCH_SIZE:
            self.flush()
        return True

    def drop_graph(self, graph: Iri) -> None:
        self.replace_graph(graph, TripleBuffer())

    def compact_store(self) -> None:
        """Reclaim the space of deleted triples, if the store does not do so itself. Call this before any write."""

    def flush(self) -> None:
        graphs, self._pending_graphs, self._pending_triple_count = self._pending_graphs, {}, 0
        if graphs:
            self._write_graphs(graphs)


class Store(ABC):
    @abstractmethod
    def read(self) -> Graph:
        """Return the latest revision, which is the same object until the next write."""

    @abstractmethod
    def write(self) -> AbstractContextManager[GraphWriter]:
        """Wait for the exclusive write lock, and keep it for the `with` block."""


def cache_per_revision[T](function: Callable[[Graph], T]) -> Callable[[Graph], T]:
    """Cache the result of `function` for each revision of the graph. Callers must not mutate it."""
    return _memoize_in_graph(function, attrgetter("revision_cache"))


def cache_per_catalog[T](function: Callable[[Graph], T]) -> Callable[[Graph], T]:
    """Cache a `function` that reads only source and table graphs. Writes to other graphs keep its result valid."""
    return _memoize_in_graph(function, attrgetter("catalog_cache"))


def _memoize_in_graph[T](function: Callable[[Graph], T], get_cache: Callable[[Graph], dict]) -> Callable[[Graph], T]:
    @wraps(function)
    def get_cached_result(graph: Graph) -> T:
        if function not in (cache := get_cache(graph)):
            cache[function] = function(graph)
        return cache[function]

    return get_cached_result
