"""Resolves the table and pipeline names among the parameters of a named query."""

from collections.abc import Mapping

from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.tables import get_pipelines
from kgfarm.graph import Graph
from kgfarm.graph.named_queries import Parameter, load_named_query
from kglids_ingest.rdf import Iri

_KEY_PARAMETERS = ("fk_table", "pk_table")
"""Keys belong to a group and not to its members, so a member's name resolves to its group in these."""


def resolve_parameters(graph: Graph, query: str, parameters: Mapping[str, object]) -> dict[str, object]:
    """Return the `parameters` of the named `query`, with table and pipeline names replaced by IRIs."""
    resolved = dict(parameters)
    for parameter in load_named_query(query).parameters.values():
        if parameter.type in ("table", "pipeline") and (value := resolved.get(parameter.name)) is not None:
            names = value if isinstance(value, list | tuple) else [value]
            resolved[parameter.name] = [_resolve_name(graph, parameter, name) for name in names]
    return resolved


def _resolve_name(graph: Graph, parameter: Parameter, name: object) -> Iri:
    if parameter.type == "pipeline":
        return get_pipelines(graph).find(name).iri
    tables = get_logical_tables(graph)
    return (tables.find(name) if parameter.name in _KEY_PARAMETERS else tables.find_exact(name)).iri


def render_named_query(graph: Graph, query: str, parameters: Mapping[str, object]) -> str:
    return load_named_query(query).render(**resolve_parameters(graph, query, parameters))
