import re
import shutil

import pyoxigraph as ox
import pytest
import rdflib
from click.testing import CliRunner
from rdflib import DCTERMS, OWL, RDF, RDFS
from rdflib.compare import isomorphic
lazy import owlready2

from kgfarm.cli import main
from kgfarm.utils.resources import ONTOLOGY_DIRECTORY
from kgfarm.web.ontology_document import load_ontology
from kglids_ingest.rdf import PREFIXES

SUFFIXES_BY_MEDIA_TYPE = {"text/turtle": "ttl", "application/rdf+xml": "rdf", "application/ld+json": "jsonld"}
NAMESPACES = (PREFIXES["kglids"], PREFIXES["farm"])


@pytest.fixture(scope="module")
def declared_terms():
    """The terms that the files of ontology/ declare in KGFarm's namespaces."""
    graph = rdflib.Graph()
    for path in ONTOLOGY_DIRECTORY.glob("*.ttl"):
        if "shapes" not in path.name:
            graph.parse(path)
    return {
        node
        for node, rdf_type in graph.subject_objects(RDF.type)
        if rdf_type != OWL.Ontology and str(node).startswith(NAMESPACES)
    }


def test_all_syntaxes_are_isomorphic_and_define_every_term(server, declared_terms):
    graphs = []
    for media_type in SUFFIXES_BY_MEDIA_TYPE:
        response = server.send_request("/ontology", headers={"Accept": media_type})
        assert (response.media_type, response.getheader("vary")) == (media_type, "Accept")
        graphs.append(rdflib.Graph().parse(data=response.text, format=media_type))
    graph = graphs[0]
    assert all(isomorphic(graph, other) for other in graphs[1:])
    (ontology,) = graph.subjects(RDF.type, OWL.Ontology)
    assert isinstance(graph.value(ontology, OWL.versionIRI), rdflib.URIRef)
    assert isinstance(graph.value(ontology, DCTERMS.license), rdflib.URIRef)
    assert not graph.value(ontology, OWL.imports)
    assert len(declared_terms) > 80
    assert [term for term in declared_terms if not graph.value(term, RDFS.comment)] == []


def test_html_page_defines_every_term_and_draws_the_classes(server, declared_terms):
    page = server.send_request("/ontology", headers={"Accept": "text/html,application/xml;q=0.9,*/*;q=0.8"}).text
    assert [term for term in declared_terms if f'title="{term}"' not in page] == []
    assert "kglids:Column kglids:isPartOf kglids:Table" in page
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r'id="([^"]+)"', page))


def test_term_and_version_urls_resolve(server):
    assert server.send_request("/ontology/Entity").getheader("location") == "/ontology#farm:Entity"
    assert server.send_request(f"/ontology/{load_ontology().version}").media_type == "application/rdf+xml"
    assert server.send_request("/ontology/Nothing").status == 404
    assert server.send_request("/ontology", headers={"Accept": "image/png"}).status == 406


def test_static_site_matches_the_server_and_is_self_contained(server, tmp_path):
    command = ["ontology", str(tmp_path), "--base-url", "https://example.org/a/b"]
    for _ in range(2):
        assert CliRunner().invoke(main, command).exit_code == 0
    for directory, url in [
        (tmp_path, "/a/b/"),
        (tmp_path / load_ontology().version, f"/a/b/{load_ontology().version}/"),
    ]:
        for suffix in SUFFIXES_BY_MEDIA_TYPE.values():
            assert (directory / f"ontology.{suffix}").read_bytes() == server.send_request(
                f"/ontology/ontology.{suffix}"
            ).content
        page = (directory / "index.html").read_text("utf-8")
        assert f'<link rel="canonical" href="https://example.org{url}">' in page
        assert f"RewriteBase {url}\n" in (directory / ".htaccess").read_text()
        relative_links = re.findall(r'(?:href|src)="(?!#|https:)([^"]+)"', page)
        assert "style.css" in relative_links
        assert [name for name in relative_links if name.startswith("/") or not (directory / name).exists()] == []


def test_static_site_rejects_invalid_url_and_foreign_directory(tmp_path):
    result = CliRunner().invoke(main, ["ontology", str(tmp_path), "--base-url", "example.org/a b"])
    assert "--base-url must be a URL" in result.stderr
    (tmp_path / "index.html").write_text("existing page")
    assert "belongs to another site" in CliRunner().invoke(main, ["ontology", str(tmp_path)]).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing page"]


def test_owlready2_loads_the_ontology_from_the_server(server):
    world = owlready2.World()
    world.get_ontology(f"{server.url}/ontology").load()
    assert world[PREFIXES["data"] + "hasDataType"].domain == [world[PREFIXES["kglids"] + "Column"]]


def find_unsatisfiable_classes(path, triples):
    """Return the classes that HermiT finds unsatisfiable, given the ontology and `triples`."""
    path.write_bytes(
        load_ontology().serialize_rdf("application/n-triples") + ox.serialize(triples, format=ox.RdfFormat.N_TRIPLES)
    )
    world = owlready2.World()
    world.get_ontology(path.as_uri()).load()
    owlready2.sync_reasoner_hermit(world, debug=0)
    return list(world.inconsistent_classes())


@pytest.mark.skipif(not shutil.which("java"), reason="HermiT requires Java")
def test_reasoner_accepts_the_demo_graph_and_rejects_a_contradiction(demo_farm, tmp_path):
    assert (
        find_unsatisfiable_classes(tmp_path / "demo.nt", [quad.triple for quad in demo_farm.workspace.read().store])
        == []
    )
    contradiction = ox.Store().query(
        "CONSTRUCT { <urn:a> a kglids:Table ; data:hasDataType 'int' } {}", prefixes=PREFIXES
    )
    with pytest.raises(owlready2.OwlReadyInconsistentOntologyError):
        find_unsatisfiable_classes(tmp_path / "contradiction.nt", contradiction)
