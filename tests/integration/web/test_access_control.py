"""Requests that the server rejects. A query that could send a request targets only a port that the test has bound."""

import socket
from base64 import b64encode
from urllib.parse import urlencode

import pytest
from click.testing import CliRunner

from kgfarm.cli import main
from kgfarm.web.auth import AccessPolicy
from kgfarm.web.limits import HttpError
from tests.support.graphs import get_quads
from tests.support.web_server import FORM_HEADERS, run_server

TOKEN = "a-secret-for-this-test"


@pytest.fixture
def forbidden_url():
    """The URL of a socket that must receive no connection."""
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        yield f"http://127.0.0.1:{server_socket.getsockname()[1]}/"
        server_socket.setblocking(False)
        with pytest.raises(BlockingIOError):
            server_socket.accept()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * { SERVICE <URL> { ?s ?p ?o } }",
        "ASK{sErViCe<URL>{?s ?p ?o}}",
        "ASK { SERVICE SILENT <URL> { ?s ?p ?o } }",
        "ASK{SERVICESILENT<URL>{?s ?p ?o}}",
        "PREFIX : <URL> ASK { SERVICE:a { ?s ?p ?o } }",
        "ASK { BIND (<URL> AS ?u) SERVICE ?u { ?s ?p ?o } }",
        "ASK { ?s farm:hasPosition 1SERVICE <URL> { } }",
        "ASK { ?s ?p ?o.SERVICE # a comment\n <URL> { } }",
        "ASK { FILTER EXISTS { SELECT * { SERVICE <URL> { ?s ?p ?o } } } }",
        "ASK { BIND (1<2 AS ?a) BIND ('#' AS ?b) SERVICE <URL> { } }",
        r"ASK { \u0053ERVI\U00000043E <URL> { ?s ?p ?o } }",
    ],
)
def test_service_clause_is_rejected_in_every_syntax(server, forbidden_url, query):
    response = server.send_query(query.replace("URL", forbidden_url))
    assert response.status == 403
    assert "SERVICE is not allowed" in response.text
    assert server.send_request("/query", query=query.replace("URL", forbidden_url)).status == 403


def test_service_is_allowed_outside_keyword_position(server):
    query = """PREFIX service: <urn:service:> # SERVICE <urn:a> { }
        SELECT ?service ?Service { BIND ("SERVICE <urn:a> { }" AS ?service) BIND (service:service AS ?Service) }"""
    assert server.send_query(query).text == "service,Service\r\nSERVICE <urn:a> { },urn:service:service\r\n"
    assert server.send_query("SELECT ?service { ?service a }").status == 400


def test_from_clause_sends_no_request(server, forbidden_url):
    assert server.send_query(f"SELECT ?s FROM <{forbidden_url}> {{ ?s ?p ?o }}").text == "s\r\n"


@pytest.mark.parametrize("update", ["LOAD <URL>", "DROP ALL", "PREFIX a: <urn:> # first\nINSERT DATA { a:a a:b a:c }"])
def test_updates_are_rejected(server, markup_farm, forbidden_url, update):
    update, original_quads = update.replace("URL", forbidden_url), get_quads(markup_farm)
    for response in (
        server.send_query(update),
        server.send_request("/sparql", update=update),
        server.send_request("/sparql", "POST", urlencode({"update": update}), FORM_HEADERS),
        server.send_request("/sparql", "POST", update, {"Content-Type": "application/sparql-update"}),
    ):
        assert response.status == 403
        assert "read-only" in response.text
    assert get_quads(markup_farm) == original_quads


def test_server_listens_only_on_loopback(server):
    assert {connection.laddr.ip for connection in server.process.net_connections()} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("LOCALHOST", 200),
        ("[::1]:8000", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("127.0.0.1.other.example:80", 403),
        ("other.example@localhost", 403),
        ("", 403),
    ],
)
def test_host_header_is_checked_on_every_path(server, host, status):
    for path in ("/sparql", "/", "/ontology", "/static/style.css"):
        assert server.send_request(path, headers={"Host": host}).status == status


def test_cross_origin_requests_are_allowed_only_for_navigation(server):
    cors_headers = {"Origin": "http://other.example", "Access-Control-Request-Method": "POST"}
    for method in ("GET", "OPTIONS"):
        response = server.send_request("/sparql", method, headers=cors_headers, query="ASK {}")
        assert not [name for name, _ in response.getheaders() if name.lower().startswith("access-control")]
    for destination, status in [("image", 403), ("empty", 403), ("iframe", 403), ("document", 200)]:
        headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}
        assert server.send_request("/sparql", headers=headers, query="ASK {}").status == status


@pytest.mark.parametrize("path", ["/", "/sparql", "/nowhere"])
def test_security_headers_are_set_on_every_response(server, path):
    response = server.send_request(path)
    assert response.getheader("content-security-policy").startswith("default-src 'none'; ")
    assert "unsafe" not in response.getheader("content-security-policy")
    assert response.getheader("x-content-type-options") == "nosniff"


@pytest.mark.parametrize("path", ["/static/../server.py", "/static/%2e%2e/server.py", "/ontology/../README.md"])
def test_path_traversal_returns_404(server, path):
    assert server.send_request(path).status == 404


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["--host", "0.0.0.0"], "requires a token"),
        (["--host", ""], "requires a token"),
        (["--allow-host", "graph.example"], "requires a token"),
        (["--host", "0.0.0.0", "--token", ""], "requires a token"),
        (["--token", "short"], "16 characters"),
    ],
)
def test_public_address_requires_a_long_token(tmp_path, options, expected_text):
    result = CliRunner().invoke(main, ["-w", tmp_path, "serve", *options], env={"KGFARM_SERVE_TOKEN": None})
    assert result.exit_code == 1
    assert expected_text in result.stderr


def test_port_in_use_is_reported(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        result = CliRunner().invoke(main, ["-w", tmp_path, "serve", "--port", str(bound_socket.getsockname()[1])])
    assert result.exit_code == 1
    assert "Choose another --port" in result.stderr


def test_public_server_accepts_any_host_unless_hosts_are_listed():
    headers = {b"host": b"other.example", b"authorization": f"Bearer {TOKEN}".encode()}
    AccessPolicy("0.0.0.0", TOKEN).check_request(headers)
    with pytest.raises(HttpError, match="Host header"):
        AccessPolicy("0.0.0.0", TOKEN, ["graph.example"]).check_request(headers)


def test_token_is_required_on_every_path_and_no_workspace_is_created(tmp_path):
    basic_authorization = f"Basic {b64encode(f'anyone:{TOKEN}'.encode()).decode()}"
    with run_server(tmp_path / "new", "--token", TOKEN, "--allow-host", "Graph.example", "--workers", "1") as server:
        for path in ("/sparql?query=ASK{}", "/queries/tables", "/tables", "/", "/map", "/static/style.css"):
            for invalid_authorization in ("", "Bearer", f"Bearer {TOKEN}x", "Basic !", "Basic é", TOKEN):
                response = server.send_request(path, headers={"Authorization": invalid_authorization})
                assert (response.status, response.getheader("www-authenticate")[:5]) == (401, "Basic")
            for valid_authorization in (f"Bearer {TOKEN}", basic_authorization):
                assert (
                    server.send_request(
                        path, headers={"Authorization": valid_authorization, "Host": "graph.example"}
                    ).status
                    == 200
                )
    assert not (tmp_path / "new").exists()
