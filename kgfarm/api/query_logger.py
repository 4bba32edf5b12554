"""The implementation of `show_query`."""

import sys
from copy import copy

from kgfarm.graph import Graph
from kgfarm.graph.results import QueryResults
from kgfarm.workspace import Workspace


class QueryLogger(Graph):
    """A graph that prints each query before it runs. Its caches start empty, so that no query is skipped."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def execute_query(self, sparql: str) -> QueryResults:
        sys.stdout.write(f"{sparql}\n\n")
        return self._graph.execute_query(sparql)


def with_query_logger(workspace: Workspace) -> Workspace:
    """Return a copy of `workspace` whose `read` returns a `QueryLogger`, for code that opens the graph itself."""
    logging_workspace = copy(workspace)
    logging_workspace.read = lambda: QueryLogger(workspace.read())  # type: ignore[method-assign]
    return logging_workspace
