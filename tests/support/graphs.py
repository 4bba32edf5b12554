"""Graph contents in a form that tests can compare."""


def get_quads(farm):
    """Return every quad of `farm`'s graph, except a remote store's revision token."""
    query = "SELECT ?g ?s ?p ?o { GRAPH ?g { ?s ?p ?o } FILTER (?p != farm:hasRevision) }"
    return {tuple(map(str, row)) for row in farm.workspace.read().execute_query(query)}
