import re
import shutil

import pyshacl
import pytest
import rdflib
from rdflib import OWL, RDF, RDFS

from kgfarm import KGFarm
from kgfarm.graph.named_queries import list_query_names, load_named_query
from kgfarm.utils.resources import ONTOLOGY_DIRECTORY
from kglids_ingest.rdf import PREFIXES
from tests.support.files import write_files

PROJECT_NAMESPACES = ("http://kglids.org/ontology/", "http://kgfarm.com/ontology/")
TERM_CLASSES = (OWL.Class, OWL.ObjectProperty, OWL.DatatypeProperty, OWL.AnnotationProperty, OWL.NamedIndividual)


ontology = rdflib.Graph().parse(ONTOLOGY_DIRECTORY / "lids.ttl").parse(ONTOLOGY_DIRECTORY / "kgfarm.ttl")
shapes = rdflib.Graph().parse(ONTOLOGY_DIRECTORY / "shapes.ttl")
declared_terms = {
    term for kind in TERM_CLASSES for term in ontology.subjects(RDF.type, kind) if isinstance(term, rdflib.URIRef)
}


@pytest.fixture(scope="module")
def ingested_graph(tmp_path_factory, demo_data_directory):
    """A graph with as many kinds of triple as the product writes."""
    directory = tmp_path_factory.mktemp("ontology")
    extra_files = {
        "kgfarm.toml": '[operations.count]\nkind = "transformation"\ncalls = ["category_encoders.CountEncoder"]\n',
        "broken.parquet": "",
        "dates.csv": "day,x\n03/04/2024,inf\n05/06/2024,1\n",
        "notebooks/kernel-metadata.json": '{"code_file": "returns.ipynb", "keywords": ["shop"]}',
        **{f"days/{n}.csv": f"x,y\n1,{n}\n2,{n}\n3,7\n" for n in range(15)},
        **{
            f"visits_{n}.csv": f"visit_id,customer_id,day\n{n}1,1,2024-0{n}-20\n{n}2,1,2024-0{n}-21\n"
            for n in (1, 2, 3)
        },
    }
    farm = KGFarm(directory / "workspace")
    farm.ingest(write_files(shutil.copytree(demo_data_directory, directory / "data"), extra_files))
    farm.reject_key("orders", "product_id", "products", "product_id")
    farm.declare_key("visits", "customer_id", "customers", "customer_id")
    farm.ungroup_table("visits_3")
    farm.model_operator("mean", "days", "y", fraction=0.5)
    farm.synthesize_features(farm.create_labels("customer", "orders", "any", 30, cutoffs=2), "label", name="orders")
    farm.export_graph(directory / "graph.nq")
    dataset = rdflib.Dataset()
    dataset.parse(directory / "graph.nq", format="nquads")
    triples = [quad[:3] for quad in dataset.quads()]
    assert len(triples) == len(set(triples)), "Each triple has one named graph."
    graph = rdflib.Graph()
    graph += triples
    return graph


def test_ingested_graph_conforms_to_the_shapes(ingested_graph):
    conforms, _, report = pyshacl.validate(ingested_graph, shacl_graph=shapes)
    assert conforms, report


def test_shapes_reject_an_invalid_graph(ingested_graph):
    invalid_graph = rdflib.Graph()
    invalid_graph += ingested_graph.triples(
        (next(ingested_graph.subjects(RDF.type, rdflib.URIRef(PROJECT_NAMESPACES[0] + "Column"))), None, None)
    )
    assert not pyshacl.validate(invalid_graph, shacl_graph=shapes)[0]


def test_every_term_written_is_declared_and_used_as_declared(ingested_graph):
    used_terms = {*ingested_graph.predicates(), *ingested_graph.objects(None, RDF.type)}
    used_terms |= {
        node
        for node in ingested_graph.objects()
        if isinstance(node, rdflib.URIRef) and str(node).startswith(PROJECT_NAMESPACES)
    }
    assert {term for term in used_terms - declared_terms if not str(term).startswith((str(RDF), str(RDFS)))} == set()
    for predicate, value in ingested_graph.predicate_objects():
        wrong_class = OWL.ObjectProperty if isinstance(value, rdflib.Literal) else OWL.DatatypeProperty
        assert (predicate, RDF.type, wrong_class) not in ontology


def test_every_term_queried_is_declared():
    for name in list_query_names():
        for prefix, term in re.findall(r"\b(kglids|data|pipeline|farm):(\w+)", load_named_query(name).body):
            assert rdflib.URIRef(PREFIXES[prefix] + term) in declared_terms, f"{name} uses {prefix}:{term}"


def test_every_term_has_one_label_and_one_definition():
    for term in filter(lambda term: str(term).startswith(PROJECT_NAMESPACES), declared_terms):
        assert [len(list(ontology.objects(term, predicate))) for predicate in (RDFS.label, RDFS.comment)] == [1, 1], (
            term
        )
