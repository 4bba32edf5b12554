"""A real Oxigraph server, behind a proxy that simulates authentication, row limits and failures."""

import json
import pickle
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen

import pytest

from kgfarm import KGFarm, KGFarmError
from tests.support.graphs import get_quads
from tests.support.processes import find_free_port, run_oxigraph_server


class ProxyHandler(BaseHTTPRequestHandler):
    """Forwards GraphDB's URL paths to Oxigraph."""

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        service = {"/repositories/lids": "query", "/repositories/lids/statements": "update"}[self.path]
        if self.headers["Authorization"] != server.authorization:
            return self.send_error(401)
        if status := server.get_error_status(service):
            return self.send_error(status)
        headers = {name: self.headers[name] for name in ("Accept", "Content-Type")}
        response_body = urlopen(Request(server.target.replace("query", service), body, headers)).read()
        if server.limit_rows and b'"bindings"' in response_body:
            results = json.loads(response_body)
            results["results"]["bindings"] = server.limit_rows(results["results"]["bindings"])
            response_body = json.dumps(results).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(response_body)
        return None

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(monkeypatch):
    monkeypatch.setattr("kgfarm.graph.http_client._RETRY_DELAYS", (0, 0))
    with (
        run_oxigraph_server("--union-default-graph") as target,
        ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as server,
    ):
        server.target = target
        server.authorization = server.limit_rows = None
        server.get_error_status = lambda service: None
        server.url = f"http://127.0.0.1:{server.server_port}/repositories/lids"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


NUMBERS_QUERY = f"SELECT ?n {{ VALUES ?n {{ {' '.join(map(str, range(50)))} }} }} ORDER BY DESC(?n)"


def test_result_over_the_server_row_limit_is_paginated(proxy, tmp_path):
    proxy.limit_rows = lambda rows: rows[:7]
    assert KGFarm(tmp_path, endpoint=proxy.url).query(NUMBERS_QUERY)["n"].tolist() == list(range(49, -1, -1))


def test_inconsistent_pages_raise(proxy, tmp_path):
    proxy.limit_rows = lambda rows: rows[:1] * len(rows[:7])
    with pytest.raises(KGFarmError, match="7 rows per request"):
        KGFarm(tmp_path, endpoint=proxy.url).query(NUMBERS_QUERY)


def test_transient_failures_are_retried(proxy, tmp_path):
    statuses = iter([503, 502])
    proxy.get_error_status = lambda service: next(statuses, None)
    assert len(KGFarm(tmp_path, endpoint=proxy.url).query(NUMBERS_QUERY)) == 50


@pytest.mark.parametrize("successful_update_count", [2, 5, 7])
def test_interrupted_ingest_is_completed_by_a_retry(
    proxy, tmp_path, demo_data_directory, demo_farm, successful_update_count
):
    statuses = iter([None] * successful_update_count)
    proxy.get_error_status = lambda service: service == "update" and next(statuses, 500)
    farm = KGFarm(tmp_path, endpoint=proxy.url)
    with pytest.raises(KGFarmError, match="status 500"):
        farm.ingest(demo_data_directory)
    proxy.get_error_status = lambda service: None
    farm.ingest(demo_data_directory)
    assert get_quads(farm) == get_quads(demo_farm)


def test_credentials_are_sent_but_never_exposed(proxy, tmp_path, monkeypatch):
    proxy.authorization = "Basic YW5uOmh1bnRlcjI="
    farm = KGFarm(tmp_path, endpoint=proxy.url.replace("//", "//ann:hunter2@"))
    assert len(farm.query(NUMBERS_QUERY)) == 50
    proxy.authorization = "GDB token"
    with pytest.raises(KGFarmError, match="401.*KGFARM_USER") as error_info:
        farm.query(NUMBERS_QUERY)
    exposed_text = f"{farm!r} {error_info.value} {pickle.dumps(farm)}"
    assert "hunter2" not in exposed_text and "YW5u" not in exposed_text
    monkeypatch.setenv("KGFARM_AUTHORIZATION", "GDB token")
    assert len(KGFarm(tmp_path, endpoint=proxy.url).query(NUMBERS_QUERY)) == 50


def test_unresponsive_or_unreachable_server_raises(proxy, tmp_path):
    proxy.get_error_status = lambda service: threading.Event().wait(0.5)
    for url in (proxy.url, f"http://127.0.0.1:{find_free_port()}/query"):
        with pytest.raises(KGFarmError, match="does not respond"):
            KGFarm(tmp_path, endpoint=url, timeout=0.05).get_tables()


def test_store_without_a_union_default_graph_is_rejected(tmp_path, demo_data_directory):
    with run_oxigraph_server() as url, pytest.raises(KGFarmError, match="--union-default-graph"):
        KGFarm(tmp_path, endpoint=url).ingest(demo_data_directory)
