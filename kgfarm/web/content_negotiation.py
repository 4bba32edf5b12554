"""Result formats, and the selection of one by a request's Accept header."""

from functools import lru_cache

import mimeparse
from pyoxigraph import QueryResultsFormat, RdfFormat

from kgfarm.web.limits import HttpError

JSON = "application/sparql-results+json"
TSV = "text/tab-separated-values"
HTML = "text/html"
TURTLE = "text/turtle"
N_TRIPLES = "application/n-triples"
RDF_XML = "application/rdf+xml"
JSON_LD = "application/ld+json"

NEGOTIATION_HEADERS = {"Vary": "Accept", "Cache-Control": "no-cache"}

# The first entry of each mapping is the default.
SOLUTION_FORMATS = {
    JSON: QueryResultsFormat.JSON,
    "application/sparql-results+xml": QueryResultsFormat.XML,
    "text/csv": QueryResultsFormat.CSV,
    TSV: QueryResultsFormat.TSV,
    "application/json": QueryResultsFormat.JSON,
    "application/xml": QueryResultsFormat.XML,
}
RDF_FORMATS = {
    TURTLE: RdfFormat.TURTLE,
    N_TRIPLES: RdfFormat.N_TRIPLES,
    RDF_XML: RdfFormat.RDF_XML,
    JSON_LD: RdfFormat.JSON_LD,
    "application/n-quads": RdfFormat.N_QUADS,
    "application/trig": RdfFormat.TRIG,
    "application/json": RdfFormat.JSON_LD,
    "application/xml": RdfFormat.RDF_XML,
    "text/plain": RdfFormat.N_TRIPLES,
}


@lru_cache(maxsize=256)
def negotiate_media_type(accept: str, *media_types: str) -> str:
    """Return the one of `media_types` that `accept` ranks highest. Ties go to the earliest."""
    try:
        best_match = mimeparse.best_match(media_types[::-1], accept.lower() or "*/*")
    except ValueError:
        raise HttpError("The Accept header must be a list of media types.") from None
    if not best_match:
        raise HttpError(f"The Accept header must allow one of {', '.join(media_types)}.", 406)
    return best_match
