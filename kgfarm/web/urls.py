"""Builds the explorer's URLs, and abbreviates IRIs for display."""

from urllib.parse import unquote, urlencode

from kglids_ingest.rdf import PREFIXES, RESOURCE

ONTOLOGY_NAMESPACES = {prefix: PREFIXES[prefix] for prefix in ("kglids", "data", "pipeline", "farm")}

_PREFIXES_LONGEST_FIRST = sorted(PREFIXES.items(), key=lambda item: -len(item[1]))


def make_url(page: str, /, **parameters: object) -> str:
    """Pass `parameters` in the query string, because browsers would resolve their dots and slashes in a path."""
    parameters = {name: value for name, value in parameters.items() if value is not None}
    return f"/{page}?{urlencode(parameters, doseq=True, safe='/:')}".rstrip("?")


def abbreviate_iri(iri: str) -> str:
    """Return a prefixed name, or the decoded path of a KGFarm resource, or else `iri`."""
    for prefix, namespace in _PREFIXES_LONGEST_FIRST:
        if iri.startswith(namespace):
            return f"{prefix}:{iri.removeprefix(namespace)}"
    return unquote(iri.removeprefix(f"{RESOURCE}/")) if iri.startswith(f"{RESOURCE}/") else iri


def make_iri_url(iri: str) -> str:
    """Return the page of this server that describes `iri`. An IRI from the graph is never a link target itself."""
    is_ontology_term = iri.startswith(tuple(ONTOLOGY_NAMESPACES.values()))
    return f"/ontology#{abbreviate_iri(iri)}" if is_ontology_term else make_url("resource", iri=iri)
