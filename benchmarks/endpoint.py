"""Compares the latency of `kgfarm serve` with the Oxigraph server's, and load-tests it during an ingest.

    python -m benchmarks.endpoint DIRECTORY [--requests N]

DIRECTORY contains tables and notebooks. The load test ingests a copy of it.
"""

import argparse
import json
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from kgfarm import KGFarm
from kgfarm.catalog.tables import get_tables
from kgfarm.graph.named_queries import load_named_query

BIN = Path(sys.executable).parent
HEADERS = {"Content-Type": "application/sparql-query", "Accept": "application/sparql-results+json"}
SLOW_QUERY = "SELECT (COUNT(*) AS ?n) { ?a ?b ?c . ?d ?e ?f . ?g ?h ?i }"
CLIENT_COUNT = 16


@contextmanager
def run_server(*command):
    """Run `command` with a free port in place of "{port}", and yield that port once it accepts connections."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(argument).replace("{port}", str(port)) for argument in command]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield port
        finally:
            process.terminate()


def send_query(connection, query):
    """Return the status, body and latency in seconds of one request. Both servers have an endpoint at /sparql."""
    start_time = time.perf_counter()
    connection.request("POST", "/sparql", query.encode(), HEADERS)
    response = connection.getresponse()
    return response.status, response.read(), time.perf_counter() - start_time


def build_selective_queries(farm):
    """Return each type of query for every table, so that no request repeats the previous one."""
    iris = [table.iri for table in get_tables(farm.workspace.read())]
    return {
        "a table's column profiles": [load_named_query("columns").render(table=iri) for iri in iris],
        "a table's similar columns": [load_named_query("similar_columns").render(table=iri) for iri in iris],
        "one triple": [f"SELECT ?name {{ <{iri}> <http://schema.org/name> ?name }}" for iri in iris],
    }


def parse_sorted_rows(body):
    return sorted(json.dumps(row, sort_keys=True) for row in json.loads(body)["results"]["bindings"])


def compare_latency(kgfarm_port, oxigraph_port, queries_by_type, request_count):
    """Print the median, and the 10th percentile, which scheduling delays on a busy machine affect less."""
    print(f"{'ms':40}{'median':>26}{'10th percentile':>26}")
    print(f"{'':28}{'connection':>12}" + f"{'KGFarm':>9}{'Oxigraph':>10}{'ratio':>7}" * 2)
    for query_type, queries in queries_by_type.items():
        for keep_alive in (True, False):
            connections = [HTTPConnection("127.0.0.1", port) for port in (kgfarm_port, oxigraph_port)]
            latencies_ms = ([], [])
            for index in range(request_count):
                bodies = []
                for server_index in (index % 2, 1 - index % 2):  # Interleaved, with each server first equally often.
                    status, body, latency = send_query(connections[server_index], queries[index % len(queries)])
                    assert status == 200, body
                    latencies_ms[server_index].append(1000 * latency)
                    bodies.append(body)
                    if not keep_alive:
                        connections[server_index].close()
                assert parse_sorted_rows(bodies[0]) == parse_sorted_rows(bodies[1])
            kgfarm_ms, oxigraph_ms = (quantiles(latencies, n=10) for latencies in latencies_ms)
            cells = "".join(
                f"{kgfarm_ms[decile]:9.2f}{oxigraph_ms[decile]:10.2f}{kgfarm_ms[decile] / oxigraph_ms[decile]:7.2f}"
                for decile in (4, 0)
            )
            print(f"{query_type:28}{'keep-alive' if keep_alive else 'new':>12}{cells}")


def run_load_test(port, workspace_directory, data_directory, queries):
    """Send `queries` continuously until an ingest of `data_directory` has finished and a slow query has timed out."""

    def count_tables():
        _, body, _ = send_query(HTTPConnection("127.0.0.1", port), "SELECT (COUNT(*) AS ?n) { ?table a kglids:Table }")
        return json.loads(body)["results"]["bindings"][0]["n"]["value"]

    def run_client(offset):
        connection, latencies, error_count = HTTPConnection("127.0.0.1", port), [], 0
        while ingest.poll() is None or not slow_query.done():
            try:
                status, body, latency = send_query(connection, queries[(offset + len(latencies)) % len(queries)])
                error_count += status != 200 or not parse_sorted_rows(body)
                latencies.append(latency)
            except OSError:
                error_count += 1
                connection.close()
        return latencies, error_count

    initial_table_count = count_tables()
    command = [BIN / "kgfarm", "-w", workspace_directory, "ingest", data_directory, "--workers", "1"]
    no_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with ThreadPoolExecutor(CLIENT_COUNT + 1) as threads, subprocess.Popen(command, **no_output) as ingest:
        slow_query = threads.submit(send_query, HTTPConnection("127.0.0.1", port), SLOW_QUERY)
        client_latencies, error_counts = zip(*threads.map(run_client, range(CLIENT_COUNT)), strict=True)
    assert ingest.returncode == 0
    all_latencies = [*latencies for latencies in client_latencies]
    print(
        f"\n{CLIENT_COUNT} clients: {len(all_latencies)} requests, {sum(error_counts)} errors, median "
        f"{1000 * median(all_latencies):.0f} ms, 99th percentile {1000 * quantiles(all_latencies, n=100)[-1]:.0f} ms"
    )
    status, _, latency = slow_query.result()
    print(f"The slow query got status {status} after {latency:.1f} s")
    print(f"Tables served: {initial_table_count} before the ingest, {count_tables()} after")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--requests", type=int, default=500, help="per query type, connection mode and server")
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        workspace, store_copy, data_copy = (Path(temporary_directory, name) for name in ("workspace", "store", "data"))
        farm = KGFarm(workspace)
        print(farm.ingest(arguments.directory, workers=1, progress=False))
        print(f"{len(farm.workspace.read().store)} triples\n")
        farm.workspace.read().store.backup(store_copy)
        queries = build_selective_queries(farm)
        oxigraph_options = ("--location", store_copy, "--union-default-graph", "--bind", "127.0.0.1:{port}")
        with run_server(BIN / "kgfarm", "-w", workspace, "serve", "--port", "{port}", "--timeout", "10") as port:
            with run_server(BIN / "oxigraph", "serve-read-only", *oxigraph_options) as oxigraph_port:
                compare_latency(port, oxigraph_port, queries, arguments.requests)
            shutil.copytree(arguments.directory, data_copy)
            run_load_test(port, workspace, data_copy, queries["a table's column profiles"])


if __name__ == "__main__":
    main()
