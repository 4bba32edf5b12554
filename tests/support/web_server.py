"""Runs `kgfarm serve` on the loopback interface, and sends requests to it."""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import psutil

SCRIPT_TAG = "<script>alert(1)</script>"
MARKUP_TABLE_NAME = "shop/a&b #1 <i>.csv"
FORM_HEADERS = {"Content-Type": "application/x-www-form-urlencoded"}


@dataclass
class RunningServer:
    url: str
    process: psutil.Process

    def send_request(self, path, method="GET", body=None, headers=None, **parameters):
        """Return the response with `content`, `text` and `media_type`. Follow no redirect, and add no Accept header."""
        connection = HTTPConnection("127.0.0.1", urlsplit(self.url).port, timeout=120)
        target = f"{path}?{urlencode(parameters, doseq=True)}" if parameters else path
        try:
            connection.request(method, target, body, headers or {})
            response = connection.getresponse()
            response.content = response.read()
        finally:
            connection.close()
        response.text = response.content.decode()
        response.media_type = response.getheader("content-type", "").partition(";")[0]
        return response

    def send_query(self, query, accept="text/csv", **parameters):
        headers = {"Content-Type": "application/sparql-query", "Accept": accept}
        return self.send_request("/sparql", "POST", query.encode(), headers, **parameters)


@contextmanager
def run_server(workspace_directory, *serve_options, global_options=()):
    """Run `kgfarm serve` in a subprocess, on a free port."""
    command = [sys.executable, "-m", "kgfarm", "-w", workspace_directory, *global_options, "serve", "--port", "0"]
    with psutil.Popen([*command, *serve_options], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield RunningServer(process.stdout.readline().split()[1].rstrip("/"), process)
        finally:
            if process.poll() is None:
                process.terminate()
