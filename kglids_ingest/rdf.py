"""IRIs, literals and triples, serialized in the syntax that Turtle and SPARQL have in common."""

import math
from collections.abc import Mapping
from datetime import date, datetime
from json.encoder import encode_basestring
from numbers import Integral, Real
from urllib.parse import quote

PREFIXES = {
    "kglids": "http://kglids.org/ontology/",
    "data": "http://kglids.org/ontology/data/",
    "pipeline": "http://kglids.org/ontology/pipeline/",
    "farm": "http://kgfarm.com/ontology/",
    "csvw": "http://www.w3.org/ns/csvw#",
    "dcat": "http://www.w3.org/ns/dcat#",
    "dcterms": "http://purl.org/dc/terms/",
    "mls": "http://www.w3.org/ns/mls#",
    "owl": "http://www.w3.org/2002/07/owl#",
    "prov": "http://www.w3.org/ns/prov#",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "schema": "http://schema.org/",
    "xsd": "http://www.w3.org/2001/XMLSchema#",
}


class Iri(str):
    """A string that is serialized as an IRI, whereas a plain `str` is serialized as a literal."""

    __slots__ = ()

    def __truediv__(self, segment: object) -> Iri:
        """Append `segment`, percent-encoded so that distinct segments produce distinct, valid IRIs."""
        encoded = quote(str(segment), safe="", errors="surrogatepass")
        # Parsers would normalize the dot segments "." and "..".
        return Iri(f"{self}/{encoded if encoded.strip('.') else encoded.replace('.', '%2E')}")

    def join_path(self, path: str) -> Iri:
        """Append each non-empty segment of the slash-separated `path`."""
        iri = self
        for segment in filter(None, path.split("/")):
            iri /= segment
        return iri


RESOURCE = Iri("http://kglids.org/resource")


def format_term(value: object) -> str:
    """Serialize `value` as an IRI or a literal. Every value in a graph or a query is escaped by this function."""
    if isinstance(value, str):
        return f"<{value}>" if isinstance(value, Iri) else encode_basestring(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | Integral):
        return str(value)
    if isinstance(value, float | Real):
        number = float(value)
        text = repr(number) if math.isfinite(number) else {math.inf: "INF", -math.inf: "-INF"}.get(number, "NaN")
        return f'"{text}"^^xsd:double'
    if isinstance(value, date):
        return f'"{value.isoformat()}"^^xsd:{"dateTime" if isinstance(value, datetime) else "date"}'
    raise TypeError(f"value must be an Iri, a string, a boolean, a number or a date, got {value!r}")


class TripleBuffer:
    """The triples of one named graph as Turtle lines, which use `PREFIXES`."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, subject: Iri, types: str = "", properties: Mapping[str, object] | None = None) -> None:
        """Add the triples for the space-separated `types` and the `properties` of `subject`.

        A value of None adds no triple; a list, tuple or set adds one for each item.
        """
        append = self.lines.append
        for rdf_type in types.split():
            append(f"<{subject}> a {rdf_type} .")
        for predicate, value in (properties or {}).items():
            if isinstance(value, list | tuple | set | frozenset):
                self.lines += sorted(f"<{subject}> {predicate} {format_term(item)} ." for item in value)
            elif value is not None:
                append(f"<{subject}> {predicate} {format_term(value)} .")
