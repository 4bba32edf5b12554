"""Query limits, and the isolation of a query that exceeds one."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlsplit

import pytest

from kgfarm import KGFarm
from kgfarm.workspace import Workspace
from kglids_ingest.rdf import Iri, TripleBuffer
from tests.support.polling import is_terminated, wait_until
from tests.support.processes import run_oxigraph_server
from tests.support.web_server import run_server

HUNDRED_VALUES = " ".join(map(str, range(100)))
CROSS_PRODUCT = " ".join(f"VALUES ?{name} {{ {HUNDRED_VALUES} }}" for name in "abcdef")
SLOW_QUERY = f"SELECT (COUNT(*) AS ?n) {{ {CROSS_PRODUCT} }}"
COUNT_QUERY = "SELECT (COUNT(*) AS ?n) { ?s schema:name ?name }"


def write_names(workspace, count):
    triples = TripleBuffer()
    triples.add(Iri("urn:thing"), "", {"schema:name": list(map(str, range(count)))})
    with workspace.write() as graph:
        graph.replace_graph(Iri("urn:graph"), triples)


def wait_for_busy_worker(server):
    """Return the worker that runs the query just sent."""
    initial_cpu_times = {worker: worker.cpu_times().user for worker in server.process.children()}

    def find_busy_workers():
        return [worker for worker, cpu_time in initial_cpu_times.items() if worker.cpu_times().user > cpu_time + 0.1]

    wait_until(find_busy_workers)
    return find_busy_workers()[0]


def send_slow_query(server):
    client = socket.create_connection(("127.0.0.1", urlsplit(server.url).port))
    client.sendall(f"GET /sparql?query={quote(SLOW_QUERY)} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return client


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    options = "--max-rows 100 --max-memory 160 --max-query-size 128 --workers 2"
    with run_server(tmp_path_factory.mktemp("limits") / "workspace", *options.split()) as server:
        yield server


@pytest.mark.parametrize("form", ["SELECT *", "CONSTRUCT { [] <urn:p> ?a }"])
def test_result_over_the_row_limit_is_rejected_not_truncated(limited_server, form):
    accepted = limited_server.send_query(f"{form} {{ {CROSS_PRODUCT} }} LIMIT 100", "text/csv, application/n-triples")
    assert len(accepted.text.splitlines()) == 100 + form.startswith("SELECT")
    for limit in ("LIMIT 101", ""):
        rejected = limited_server.send_query(f"{form} {{ {CROSS_PRODUCT} }} {limit}", "*/*")
        assert rejected.status == 422
        assert "more than 100 rows" in rejected.text


def make_doubling_binds(count):
    """Return BIND clauses in which ?sN is a string of 2**N characters."""
    return 'BIND ("a" AS ?s0) ' + " ".join(f"BIND (CONCAT(?s{i}, ?s{i}) AS ?s{i + 1})" for i in range(count))


@pytest.mark.parametrize(
    ("query", "status", "expected_text"),
    [
        (f"SELECT ?s20 {{ VALUES ?a {{ {HUNDRED_VALUES} }} {make_doubling_binds(20)} }}", 422, "exceeds 40 MB"),
        (f"SELECT * {{ {CROSS_PRODUCT} }} ORDER BY ?a", 422, "memory limit of 160 MB"),
        ("ASK { FILTER (" + "(" * 50_000 + "1" + ")" * 50_000 + ") }", 500, "crashed"),
        ("ASK {}" + " " * 140_000, 413, "exceeds 128 kB"),
        ("ASK {}" + " " * 600_000, 413, "exceeds 128 kB"),
    ],
    ids=["bytes", "memory", "crash", "length", "body"],
)
def test_query_over_a_limit_does_not_affect_the_next(limited_server, query, status, expected_text):
    response = limited_server.send_query(query)
    assert response.status == status
    assert expected_text in response.text
    assert limited_server.send_query("ASK {}").text == "true"


def test_long_url_is_rejected_with_a_hint(limited_server):
    assert limited_server.send_request("/sparql", query="ASK {}" + " " * 60_000).status == 200
    response = limited_server.send_request("/sparql", query="ASK {}" + " " * 70_000)
    assert response.status == 400
    assert "by POST" in response.text


def test_query_is_canceled_on_disconnect_and_blocks_no_other(server):
    with send_slow_query(server):
        worker = wait_for_busy_worker(server)
        assert server.send_query("ASK {}").text == "true"
        assert not is_terminated(worker.pid)
    wait_until(lambda: is_terminated(worker.pid))


def test_worker_is_replaced_after_timeout_or_kill(tmp_path):
    with run_server(tmp_path, "--timeout", "0.5", "--workers", "1") as server:
        response = server.send_query(SLOW_QUERY)
        assert response.status == 504
        assert "time limit of 0.5 s" in response.text
        wait_until(lambda: server.send_query("ASK {}").status == 200)
        (worker,) = server.process.children()
        worker.kill()
        wait_until(lambda: server.send_query("ASK {}").status == 200)


@pytest.mark.parametrize("stop_method", ["terminate", "kill"])
def test_workers_exit_with_the_server(tmp_path, stop_method):
    with run_server(tmp_path) as server, send_slow_query(server):
        wait_for_busy_worker(server)
        workers = server.process.children()
        getattr(server.process, stop_method)()
        wait_until(lambda: all(is_terminated(worker.pid) for worker in workers))


def test_workers_load_neither_pandas_nor_the_working_directory(server):
    for worker in server.process.children():
        assert "-P" in worker.cmdline()
        assert not [mapping for mapping in worker.memory_maps() if f"{os.sep}pandas{os.sep}" in mapping.path]


def test_writes_are_atomic_for_clients_and_old_revisions_are_released(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    with run_server(workspace.directory, "--workers", "3") as server, ThreadPoolExecutor(16) as clients:
        assert server.send_query(COUNT_QUERY).text.split() == ["n", "0"]
        for count in (10, 20, 30):
            futures = [clients.submit(server.send_query, COUNT_QUERY) for _ in range(48)]
            write_names(workspace, count)
            assert {int(future.result().text.split()[1]) for future in futures} <= {count - 10, count}
            assert server.send_query(COUNT_QUERY).text.split() == ["n", str(count)]
        assert server.send_request("/tables").status == 200
        write_names(workspace, 40)

        def has_one_revision():
            with workspace.write():  # A writer deletes the revisions that no reader has locked.
                pass
            return sum(path.is_dir() for path in (workspace.directory / "graph").iterdir()) == 1

        wait_until(has_one_revision)


def test_remote_store_is_served_with_the_same_restrictions(tmp_path, markup_farm):
    with run_oxigraph_server("--union-default-graph") as url:
        KGFarm(tmp_path, endpoint=url).ingest(markup_farm.get_sources()["path"][0], workers=1)
        with run_server(tmp_path, "--workers", "1", global_options=["--endpoint", url]) as server:
            count_query = "SELECT (COUNT(*) AS ?n) { ?table a kglids:Table }"
            assert server.send_query(count_query).text.split() == ["n", "3"]
            assert server.send_query(count_query, **{"default-graph-uri": "urn:none"}).text.split() == ["n", "0"]
            assert server.send_query("DESCRIBE ?t { ?t a kglids:Table }", "text/turtle").text.count("kglids:Table") == 3
            assert "customer_id" in server.send_request("/table", name="orders").text
            assert server.send_query("DROP ALL").status == 403
            assert server.send_query(f"ASK {{ SERVICE <{url}> {{ }} }}").status == 403
            assert server.send_query("ASK { FILTER (<urn:extension>(1)) }").status == 400
            assert server.send_query(r'ASK { FILTER ("\u0022") }').status == 400


def test_request_gets_503_when_no_worker_is_idle_within_the_time_limit(tmp_path):
    with run_server(tmp_path, "--timeout", "1", "--workers", "1") as server, ThreadPoolExecutor(3) as clients:
        statuses = [response.status for response in clients.map(server.send_query, [SLOW_QUERY] * 3)]
        assert set(statuses) == {503, 504}
        wait_until(lambda: server.send_query("ASK {}").status == 200)


def test_pool_grows_while_queries_wait(tmp_path):
    with run_server(tmp_path, "--workers", "3") as server, send_slow_query(server), send_slow_query(server):
        wait_for_busy_worker(server)
        assert server.send_query("ASK {}").text == "true"
        assert len(server.process.children()) == 3
