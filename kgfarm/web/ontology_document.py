"""The ontology's modules merged into one document, with its terms and its class diagram."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any

import pyoxigraph as ox
from rdflib import DCTERMS, OWL, RDF, RDFS, SH, BNode, Graph, URIRef
from rdflib.paths import MulPath

from kgfarm.utils.resources import ONTOLOGY_DIRECTORY
from kgfarm.web.content_negotiation import N_TRIPLES, RDF_FORMATS, TURTLE
from kgfarm.web.graph_layout import Diagram, DiagramEdge, DiagramNode, compute_layout
from kgfarm.web.urls import ONTOLOGY_NAMESPACES, abbreviate_iri
from kglids_ingest.rdf import PREFIXES

# The classes of a constraint: its own, or the alternatives of the shape that it names.
_CLASS_PATH = SH["class"] | SH.node / SH["or"] / MulPath(RDF.rest, "*") / RDF.first / SH["class"]
_ONTOLOGY_IRI = URIRef(PREFIXES["farm"])
_CATEGORIES = {
    OWL.Class: "Classes",
    OWL.ObjectProperty: "Object properties",
    OWL.DatatypeProperty: "Data properties",
    OWL.AnnotationProperty: "Annotation properties",
    OWL.NamedIndividual: "Individuals",
}


@dataclass(frozen=True)
class OntologyTerm:
    """A class, property or individual. `name`, `parents`, `domain` and `range` are prefixed names."""

    name: str
    iri: str
    category: str
    label: str
    definition: str
    parents: list[str]
    domain: list[str]
    range: list[str]


class OntologyDocument:
    def __init__(self) -> None:
        self._triples = _merge_modules()
        self._graph = graph = Graph(bind_namespaces="none").parse(data=self.serialize_rdf(N_TRIPLES), format="nt")
        for prefix, namespace in PREFIXES.items():
            graph.bind(prefix, namespace)
        self.iri = str(_ONTOLOGY_IRI)
        self.title = str(graph.value(_ONTOLOGY_IRI, DCTERMS.title))
        self.description = str(graph.value(_ONTOLOGY_IRI, DCTERMS.description))
        self.license = str(graph.value(_ONTOLOGY_IRI, DCTERMS.license))
        self.version_iri = str(graph.value(_ONTOLOGY_IRI, OWL.versionIRI))
        self.version = self.version_iri.rstrip("/").rpartition("/")[2]
        self.credits = sorted(map(str, graph.objects(_ONTOLOGY_IRI, RDFS.comment)))
        self.terms = {
            term.name: term
            for rdf_type, category in _CATEGORIES.items()
            for node in sorted(graph.subjects(RDF.type, rdf_type), key=lambda node: abbreviate_iri(str(node)).lower())
            if (term := self._read_term(node, category)).name.partition(":")[0] in ONTOLOGY_NAMESPACES
        }

    def serialize_rdf(self, media_type: str) -> bytes:
        """Serialize deterministically. rdflib's Turtle is the more readable, but its other formats vary in order."""
        if media_type == TURTLE:
            return self._graph.serialize(format="turtle", encoding="utf-8")
        return ox.serialize(self._triples, format=RDF_FORMATS[media_type], prefixes=PREFIXES) or b""

    def _read_term(self, node: Any, category: str) -> OntologyTerm:
        return OntologyTerm(
            name=abbreviate_iri(str(node)),
            iri=str(node),
            category=category,
            label=str(self._graph.value(node, RDFS.label) or ""),
            definition=" ".join(sorted(map(str, self._graph.objects(node, RDFS.comment)))),
            parents=self._get_object_names(node, RDFS.subClassOf | RDFS.subPropertyOf),
            domain=self._get_object_names(node, RDFS.domain),
            range=self._get_object_names(node, RDFS.range),
        )

    def _get_object_names(self, subject: Any, path: Any) -> list[str]:
        """Return the prefixed names of the objects of `path`, expanding each union to its members."""
        members: list[Any] = []
        for node in self._graph.objects(subject, path):
            union = self._graph.value(node, OWL.unionOf)
            members += self._graph.items(union) if union else [node]
        return sorted(abbreviate_iri(str(member)) for member in members if not isinstance(member, BNode))

    def find_properties(self, attribute: str, class_name: str) -> list[str]:
        """Return the properties whose `attribute`, "domain" or "range", includes `class_name`."""
        return [term.name for term in self.terms.values() if class_name in getattr(term, attribute)]

    @cached_property
    def diagram(self) -> Diagram:
        """The classes, with an edge for each property and each subclass relation between them."""
        nodes = {name: DiagramNode(name, f"#{name}") for name, term in self.terms.items() if term.category == "Classes"}
        shape_pairs = _read_shape_class_pairs()
        edges = []
        for name, term in self.terms.items():
            for source, target in list(product(term.domain, term.range)) or sorted(shape_pairs[name]):
                if source in nodes and target in nodes:
                    title = f"{source} {name} {target}"
                    edges.append(DiagramEdge(nodes[source], name.partition(":")[2], nodes[target], None, title))
            for parent in term.parents:
                if name in nodes and parent in nodes:
                    title = f"{name} is a subclass of {parent}"
                    edges.append(DiagramEdge(nodes[name], None, nodes[parent], None, title, is_dashed=True))
        return compute_layout(edges)


def _read_shape_class_pairs() -> dict[str, set[tuple[str, str]]]:
    """Return the classes that each property connects in the SHACL shapes, which cover generic ones like isPartOf."""
    shapes, class_pairs = Graph().parse(ONTOLOGY_DIRECTORY / "shapes.ttl"), defaultdict(set)
    for shape, constraint in shapes.subject_objects(SH.property):
        name = abbreviate_iri(str(shapes.value(constraint, SH.path)))
        targets = shapes.objects(constraint, _CLASS_PATH)
        for source, target in product(shapes.objects(shape, SH.targetClass), targets):
            class_pairs[name].add((abbreviate_iri(str(source)), abbreviate_iri(str(target))))
    return class_pairs


def _merge_modules() -> list[ox.Triple]:
    """Return one ontology that has no imports, so that it loads offline, and that keeps each module's attribution."""
    triples = [quad.triple for name in ("kgfarm.ttl", "lids.ttl") for quad in ox.parse(path=ONTOLOGY_DIRECTORY / name)]
    root = ox.NamedNode(_ONTOLOGY_IRI)
    modules = {triple.subject for triple in triples if triple.object == ox.NamedNode(OWL.Ontology)} - {root}
    blank_nodes: dict[object, ox.BlankNode] = defaultdict(lambda: ox.BlankNode(f"b{len(blank_nodes)}"))

    def renumber_blank_node(node: Any) -> Any:
        return blank_nodes[node] if isinstance(node, ox.BlankNode) else node

    merged = []
    for subject, predicate, value in triples:
        if subject in modules:
            if predicate.value == str(DCTERMS.description):
                merged.append(ox.Triple(root, ox.NamedNode(RDFS.comment), value))
        elif not (predicate.value == str(OWL.imports) and value in modules):
            merged.append(ox.Triple(renumber_blank_node(subject), predicate, renumber_blank_node(value)))
    return sorted(dict.fromkeys(merged), key=lambda triple: triple.subject != root)


load_ontology = cache(OntologyDocument)
