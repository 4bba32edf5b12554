import csv
import io
import json
import re
from html.parser import HTMLParser
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest

from kgfarm import KGFarm
from kgfarm.catalog.tables import get_tables
from kgfarm.graph.named_queries import list_query_names
from kgfarm.web.pages import ROUTES
from kgfarm.web.pages.embedding_plot import compute_points
from kgfarm.web.pages.request_context import PAGE_SIZE
from kglids_ingest.rdf import TripleBuffer
from tests.support.files import write_files
from tests.support.web_server import MARKUP_TABLE_NAME, SCRIPT_TAG, run_server

BROWSER_HEADERS = {"Accept": "text/html,*/*;q=0.8"}


class ParsedPage(HTMLParser):
    def __init__(self, server, path, status=200, **parameters):
        super().__init__()
        self.tags, self.texts = [], []
        response = server.send_request(path, headers=BROWSER_HEADERS, **parameters)
        while response.status == 303:
            response = server.send_request(response.getheader("location").partition("#")[0], headers=BROWSER_HEADERS)
        assert (response.status, response.media_type) == (status, "text/html"), f"{path}: {response.text[-600:]}"
        self.feed(response.text)
        self.text = " ".join(" ".join(self.texts).split())
        self.links = [attributes["href"] for tag, attributes in self.tags if tag == "a"]
        self.ids = {attributes.get("id") for _, attributes in self.tags}

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def crawl_pages(server, *start_paths):
    """Return every page reachable from `start_paths`, with at most 25 of the many /resource pages."""
    pages, queue, resource_page_count = {}, list(start_paths), 0
    while queue:
        path, _, anchor = queue.pop(0).partition("#")
        if path not in pages:
            resource_page_count += path.startswith("/resource")
            if path.startswith("/ontology/") or (path.startswith("/resource") and resource_page_count > 25):
                continue
            pages[path] = ParsedPage(server, path)
            queue += [link for link in pages[path].links if link.startswith("/")]
        assert not anchor or anchor in pages[path].ids, f"{path} has no #{anchor}"
    return pages


def test_every_route_is_reachable_and_no_link_is_broken(demo_server):
    pages = crawl_pages(demo_server, "/", "/search?q=customer")
    assert {urlsplit(path).path for path in pages} == {route.path for route in ROUTES} | {"/ontology"}


def test_names_are_escaped_on_every_page(server):
    pages = crawl_pages(server, "/", f"/search?{urlencode({'q': SCRIPT_TAG})}")
    for path, page in pages.items():
        assert [attributes for tag, attributes in page.tags if tag in ("script", "i")] == [
            {"src": "/static/explorer.js", "defer": None}
        ], path
    paths_with_markup = {urlsplit(path).path for path, page in pages.items() if SCRIPT_TAG in page.text}
    assert paths_with_markup >= {"/table", "/pipeline", "/search", "/view"}
    assert any(MARKUP_TABLE_NAME in page.text for page in pages.values())


def test_table_page_shows_profile_keys_and_pipelines(server):
    orders = ParsedPage(server, "/table", name="orders")
    assert "200 rows and 3 columns" in orders.text
    assert "total float 0% 200 0 149.2 298.5" in orders.text
    assert "orders.csv references customers.csv" in orders.text
    assert "No ingested notebook or script reads this table" in orders.text
    assert f"clean.py shop fillna {SCRIPT_TAG}" in ParsedPage(server, "/table", name=MARKUP_TABLE_NAME).text


def test_pipeline_page_shows_leaks_and_operations(demo_server, demo_farm):
    leak = demo_farm.find_leaks().iloc[0]
    page = ParsedPage(demo_server, "/pipeline", name=leak["pipeline"])
    assert leak["reason"] in page.text
    assert ("tr", {"id": f"line-{leak.cell}-{leak.line}", "class": "leak"}) in page.tags
    assert set(demo_farm.get_operations(leak["pipeline"])["operation"]) <= set(page.texts)


@pytest.mark.parametrize("path", ["/table", "/dataset", "/pipeline", "/entity", "/view", "/model", "/nowhere"])
def test_unknown_name_returns_404_page(server, path):
    assert re.search("There is no|Not Found", ParsedPage(server, path, 404, name=f"no{SCRIPT_TAG}").text)


def test_results_link_only_to_this_server(server):
    query = 'SELECT * { VALUES ?a { <javascript:alert(1)> "http://other.example/" kglids:Table } }'
    page = ParsedPage(server, "/query", query=query)
    assert "3 rows" in page.text
    assert [link for link in page.links if not link.startswith(("/", "#"))] == []
    assert {"/resource?iri=javascript:alert%281%29", "/ontology#kglids:Table"} <= set(page.links)


@pytest.mark.parametrize("form", ["SELECT *", "CONSTRUCT { [] <urn:p> ?a }"])
def test_long_result_is_truncated_on_the_page_and_complete_in_the_download(server, form):
    query = f"{form} {{ VALUES ?a {{ {' '.join(map(str, range(1234)))} }} }}"
    page = ParsedPage(server, "/query", query=query)
    assert re.search("1,234 (row|triple)s The first 500 are shown", page.text)
    assert sum(tag == "tr" for tag, _ in page.tags) == 501
    assert len(server.send_request("/query", query=query, download="csv").text.splitlines()) == 1235


def test_invalid_query_stays_in_the_editor(server):
    page = ParsedPage(server, "/query", 400, query="SELECT </textarea> {")
    assert "SELECT </textarea> {" in page.text
    assert "not a valid SPARQL query" in page.text


def test_examples_accept_names_as_parameters(server):
    page = ParsedPage(server, "/query", example="columns", table="orders")
    assert re.search(r"VALUES \?table \{ <\S+/shop/orders.csv> \}", page.text)
    assert {f"/query?example={name}" for name in list_query_names()} <= set(page.links)


def test_csv_download_escapes_formulas_and_json_download_is_exact(server):
    query = 'SELECT ?name (-2 AS ?number) { ?column schema:name ?name FILTER (?name IN ("=1+1", "größe")) }'
    query += " ORDER BY ?name"
    response = server.send_request("/query", query=query, download="csv")
    assert response.getheader("content-disposition") == 'attachment; filename="results.csv"'
    rows = list(csv.reader(io.StringIO(response.content.decode("utf-8-sig"))))
    assert rows == [["name", "number"], ["'=1+1", "-2"], ["größe", "-2"]]
    results = json.loads(server.send_request("/query", query=query, download="exact").text)
    assert results["results"]["bindings"][0]["name"]["value"] == "=1+1"


def test_search_links_to_entities_and_overview_shows_internal_keys(tmp_path):
    rides = "".join(f"{1000 + i},D{i % 30},ZONE{i % 25},{i * 1.5}\n" for i in range(90))
    zones = "zone,area\n" + "".join(f"ZONE{i},{i / 7}\n" for i in range(25))
    visits = "zone,count\n" + "".join(f"ZONE{i % 25},{i % 4}\n" for i in range(90))
    files = {"taxi/rides.csv": f"ride_id,driver_id,zone,fare\n{rides}", "taxi/zones.csv": zones}
    farm = KGFarm(tmp_path / "workspace")
    farm.ingest(write_files(tmp_path / "data", files | {"other/visits.csv": visits}), workers=1)
    farm.drop_feature_view("zones")
    with run_server(farm.workspace.directory, "--workers", "1") as server:
        for name in ("driver", "zone"):
            (link,) = [href for href in ParsedPage(server, "/search", q=name).links if href.startswith("/entity?")]
            assert f"Entity {name} Identified by" in ParsedPage(server, link).text
        overview = ParsedPage(server, "/").text
        assert "rides.csv references zones.csv" in overview and "visits.csv" not in overview
        assert "other/visits.csv references zones.csv" in ParsedPage(server, "/dataset", name="taxi").text


def test_plot_labels_do_not_overlap_markers(demo_farm):
    tables = get_tables(demo_farm.workspace.read())
    coordinates = {"surveys": (0.5, 0.53), "orders": (0.5, 0.5), "customers": (0, 0), "products": (1, 1)}
    points = compute_points(list(map(tables.find, coordinates)), np.array(list(coordinates.values())))
    assert [point.label for point in points if not point.is_labeled] == ["surveys.csv"]


def test_pages_render_before_and_after_ingest_and_paginate_a_wide_table(tmp_path):
    column_count = PAGE_SIZE + 5
    lines = [",".join(f"{row}{i}" for i in range(column_count)) for row in ("c", "1", "2")]
    with run_server(tmp_path / "workspace", "--workers", "1") as server:
        assert "Nothing has been ingested" in ParsedPage(server, "/").text
        for path in (
            "/tables",
            "/pipelines",
            "/entities",
            "/views",
            "/models",
            "/map",
            "/search?q=a",
            "/search",
        ):
            ParsedPage(server, path)
        data_directory = write_files(tmp_path / "data", {"wide.csv": "\n".join(lines)})
        KGFarm(tmp_path / "workspace").ingest(data_directory, workers=1)
        assert f"1 to {PAGE_SIZE} of {column_count}" in ParsedPage(server, "/table", name="wide", page="x").text
        for parameters in ({"page": 99}, {"column": f"c{column_count - 1}"}):
            assert (
                f"{PAGE_SIZE + 1} to {column_count} of {column_count}"
                in ParsedPage(server, "/table", name="wide", **parameters).text
            )
        assert "wide.csv" in ParsedPage(server, "/map").text


def test_pages_of_table_groups_and_descriptions(tmp_path):
    files = {
        f"visits_{year}.csv": "visit_id,customer_id,day,fee\n"
        + "".join(f"{year}{n:02},{n % 9},{year}-01-{n + 1:02},{n / 4}\n" for n in range(30))
        for year in (2023, 2024)
    }
    files["customers.csv"] = "customer_id,age\n" + "".join(f"{n},{20 + n % 4}\n" for n in range(9))
    farm = KGFarm(tmp_path / "workspace")
    farm.ingest(write_files(tmp_path / "data", files), workers=1)
    with farm.workspace.write() as graph:
        table, triples = get_tables(graph).find("customers").iri, TripleBuffer()
        triples.add(table, "", {"dcterms:description": "People who visited."})
        triples.add(table / "age", "", {"dcterms:description": f"In years {SCRIPT_TAG}"})
        graph.replace_graph(table / "descriptions", triples)
    with run_server(farm.workspace.directory) as server:
        crawl_pages(server, "/", "/search?q=visit")
        group, member, customers = (
            ParsedPage(server, "/table", name=n) for n in ("visits", "visits_2023", "customers")
        )
        assert "Table group visits_*.csv 60 rows and 4 columns" in group.text and "visits_2024.csv 30" in group.text
        assert "Member of visits_*.csv" in member.text and "visits_*.csv references customers.csv" in member.text
        assert "People who visited." in customers.text and f"age In years {SCRIPT_TAG} int" in customers.text
