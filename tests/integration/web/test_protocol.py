import json
import shutil
import subprocess
from urllib.parse import urlencode

import pyoxigraph as ox
import pytest
import rdflib
import SPARQLWrapper
from rdflib.plugins.stores.sparqlstore import SPARQLStore

from kgfarm.graph.named_queries import list_query_names
from kgfarm.web.content_negotiation import RDF_FORMATS, SOLUTION_FORMATS
from tests.support.web_server import FORM_HEADERS, MARKUP_TABLE_NAME

TABLE_CLASS, NAME_PROPERTY = "<http://kglids.org/ontology/Table>", "<http://schema.org/name>"
SELECT_QUERY = f"SELECT ?name {{ ?table a {TABLE_CLASS} ; {NAME_PROPERTY} ?name }} ORDER BY ?name"
CONSTRUCT_QUERY = f"CONSTRUCT {{ ?table {NAME_PROPERTY} ?name }} {{ ?table a {TABLE_CLASS} ; {NAME_PROPERTY} ?name }}"
TABLE_NAMES = [MARKUP_TABLE_NAME, "shop/customers.csv", "shop/orders.csv"]


def get_csv_rows(response):
    assert response.status == 200, response.text
    return response.text.splitlines()[1:]


def test_get_form_post_and_direct_post_return_the_same_result(server):
    query = 'SELECT ?type { ?column schema:name "größe" ; data:hasDataType ?type }'
    responses = [
        server.send_request("/sparql", query=query),
        server.send_request("/sparql", "POST", urlencode({"query": query}), FORM_HEADERS),
        server.send_query(query, accept="*/*"),
    ]
    for response in responses:
        assert response.media_type == "application/sparql-results+json"
        assert json.loads(response.text)["results"]["bindings"] == [{"type": {"type": "literal", "value": "float"}}]


@pytest.mark.parametrize("media_type", [media_type for media_type in SOLUTION_FORMATS if media_type != "text/csv"])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT * { ?s ?p ?o } ORDER BY ?s ?p ?o",
        r"""SELECT * { VALUES (?a ?b) { ("a\tb\nc\\\"" "x"@en) (UNDEF 1e0) ("" 1.5) (UNDEF UNDEF) } }""",
        "SELECT ?a { VALUES ?a { UNDEF 1 UNDEF } }",
        "SELECT * { }",
        "SELECT ?a { FILTER (false) }",
        "ASK { ?s a kglids:Table }",
        "ASK { ?s a <urn:nothing> }",
    ],
)
def test_solutions_equal_the_store_serialization_in_every_format(server, markup_farm, query, media_type):
    response = server.send_query(query, media_type)
    assert (response.media_type, response.getheader("vary")) == (media_type, "Accept")
    assert response.content == markup_farm.workspace.read().execute_query(query).serialize(
        format=SOLUTION_FORMATS[media_type]
    )


def test_endpoint_csv_does_not_escape_formulas(server):
    assert server.send_query('SELECT ("=1+1" AS ?a) ("x,y" AS ?b) {}').text == 'a,b\r\n=1+1,"x,y"\r\n'


@pytest.mark.parametrize("media_type", RDF_FORMATS)
def test_construct_result_is_served_in_every_rdf_format(server, media_type):
    response = server.send_query(CONSTRUCT_QUERY, media_type)
    assert response.media_type == media_type
    assert sorted(quad.object.value for quad in ox.parse(response.content, RDF_FORMATS[media_type])) == TABLE_NAMES


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("text/csv;q=0.5, application/sparql-results+xml;q=0.9", "application/sparql-results+xml"),
        ("text/turtle, text/csv;q=0.1", "text/csv"),
        ("TEXT/CSV; charset=utf-8", "text/csv"),
        ("application/sparql-results+json;q=0, */*", "application/sparql-results+xml"),
        ("text/html, image/gif, *; q=.2, */*; q=.2", "application/sparql-results+json"),
    ],
)
def test_content_negotiation_respects_quality_values(server, accept, expected):
    assert server.send_query(SELECT_QUERY, accept).media_type == expected


def test_dataset_parameters_override_from_which_overrides_the_union(server, markup_farm):
    _, customers, orders = markup_farm.named_query("tables").sort_values("name")["iri"]
    from_orders = SELECT_QUERY.replace("{", f"FROM <{orders}> {{", 1)
    graphs_query = "SELECT DISTINCT ?g { GRAPH ?g { ?s ?p ?o } }"
    assert get_csv_rows(server.send_query(SELECT_QUERY)) == TABLE_NAMES
    assert get_csv_rows(server.send_query(from_orders)) == ["shop/orders.csv"]
    assert get_csv_rows(server.send_query(from_orders, **{"default-graph-uri": customers})) == ["shop/customers.csv"]
    assert (
        get_csv_rows(server.send_query(SELECT_QUERY, **{"default-graph-uri": [customers, orders]})) == TABLE_NAMES[1:]
    )
    assert get_csv_rows(server.send_query(graphs_query, **{"named-graph-uri": orders})) == [orders]
    assert get_csv_rows(server.send_query(SELECT_QUERY, **{"named-graph-uri": orders})) == []


@pytest.mark.parametrize(
    ("request_options", "status", "expected_text"),
    [
        ({"query": "SELECT ?a WHERE {"}, 400, "not a valid SPARQL query: see line 1, column"),
        ({"query": ""}, 400, "not a valid"),
        ({"query": [SELECT_QUERY, SELECT_QUERY]}, 400, "exactly one"),
        ({"other": "1"}, 400, "exactly one"),
        ({"query": b"\xff"}, 400, "UTF-8"),
        ({"query": "SELECT (<urn:f>(1) AS ?a) {}"}, 400, "urn:f"),
        ({"query": SELECT_QUERY, "default-graph-uri": "no iri"}, 400, "absolute IRIs"),
        ({"query": SELECT_QUERY, "headers": {"Accept": "nonsense"}}, 400, "Accept"),
        ({"query": SELECT_QUERY, "headers": {"Accept": "text/turtle"}}, 406, "text/csv"),
        ({"query": CONSTRUCT_QUERY, "headers": {"Accept": "text/csv"}}, 406, "text/turtle"),
        ({"method": "POST", "body": "", "headers": FORM_HEADERS}, 400, "exactly one"),
        ({"method": "POST", "body": SELECT_QUERY, "headers": {"Content-Type": "text/plain"}}, 415, "sparql-query"),
        ({"method": "PUT"}, 405, "Not Allowed"),
        ({"method": "DELETE"}, 405, "Not Allowed"),
    ],
)
def test_invalid_request_returns_status_and_message(server, request_options, status, expected_text):
    response = server.send_request("/sparql", **request_options)
    assert (response.status, response.media_type) == (status, "text/plain")
    assert expected_text in response.text


def test_service_description_lists_endpoint_language_and_formats(server):
    graph = rdflib.Graph().parse(f"{server.url}/sparql")
    sd = rdflib.Namespace("http://www.w3.org/ns/sparql-service-description#")
    service = graph.value(predicate=rdflib.RDF.type, object=sd.Service)
    assert str(graph.value(service, sd.endpoint)) == f"{server.url}/sparql"
    assert graph.value(service, sd.supportedLanguage) == sd.SPARQL11Query
    assert (service, sd.resultFormat, rdflib.URIRef("http://www.w3.org/ns/formats/Turtle")) in graph
    assert server.send_request("/sparql", headers={"Accept": "text/html"}).getheader("location") == "/query"


def test_named_queries_are_listed_and_served_by_url(server):
    descriptions = json.loads(server.send_request("/queries").text)
    assert [query["url"] for query in descriptions] == [f"{server.url}/queries/{name}" for name in list_query_names()]
    rows = json.loads(server.send_request("/queries/columns", table="orders").text)["results"]["bindings"]
    assert {row["column"]["value"] for row in rows} == {"order_id", "customer_id", "total"}
    source = server.send_request("/queries/columns.rq").text
    assert "# version: " in source
    assert len(get_csv_rows(server.send_query(source))) == 9


@pytest.mark.parametrize(
    ("path", "status", "expected_text"),
    [
        ("/queries/colums", 404, "Did you mean 'columns'"),
        ("/queries/..%2Fpyproject.rq", 404, "Not Found"),
        ("/queries/columns?table=ordres", 400, "no table 'ordres'"),
        ("/queries/columns?tabel=orders", 400, "Did you mean 'table'"),
        ("/queries/triples", 400, "requires the parameter 'graph'"),
        ("/queries/triples?graph=urn:a%3E%20%7D", 400, "must be of type iri"),
    ],
)
def test_named_query_rejects_invalid_names_and_values(server, path, status, expected_text):
    response = server.send_request(path)
    assert response.status == status
    assert expected_text in response.text


@pytest.mark.parametrize("method", [SPARQLWrapper.GET, SPARQLWrapper.POST])
def test_sparqlwrapper_client_reads_results(server, method):
    client = SPARQLWrapper.SPARQLWrapper(f"{server.url}/sparql")
    client.setMethod(method)
    client.setQuery(CONSTRUCT_QUERY)
    assert sorted(map(str, client.queryAndConvert().objects())) == TABLE_NAMES
    client.setQuery(SELECT_QUERY)
    assert len(client.queryAndConvert().getElementsByTagName("result")) == 3
    client.setReturnFormat(SPARQLWrapper.JSON)
    assert [row["name"]["value"] for row in client.queryAndConvert()["results"]["bindings"]] == TABLE_NAMES


@pytest.mark.parametrize("name", [None, rdflib.graph.DATASET_DEFAULT_GRAPH_ID])
@pytest.mark.parametrize("method", ["GET", "POST", "POST_FORM"])
def test_rdflib_store_reads_results(server, method, name):
    graph = rdflib.Graph(SPARQLStore(f"{server.url}/sparql", method=method), name)
    assert [str(row.name) for row in graph.query(SELECT_QUERY)] == TABLE_NAMES
    assert len(graph.query(CONSTRUCT_QUERY).graph) == 3
    assert len(list(graph.subjects(rdflib.RDF.type, rdflib.URIRef(TABLE_CLASS[1:-1])))) == 3


@pytest.mark.skipif(not shutil.which("curl"), reason="requires curl")
def test_curl_reads_csv_results(server):
    command = ["curl", "-sf", "--noproxy", "*", "-H", "Accept: text/csv", "--data-urlencode", f"query={SELECT_QUERY}"]
    assert subprocess.check_output([*command, f"{server.url}/sparql"], text=True).splitlines()[1:] == TABLE_NAMES
