"""Real servers and clusters on the loopback interface."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

lazy from distributed import Client

BIN_DIRECTORY = Path(sys.executable).parent


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def run_process(*command, port=None):
    """Run `command` during a `with` block, which starts once the process listens on `port`."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 120
            while port:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert process.poll() is None and time.monotonic() < deadline, f"{command} did not start"
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


@contextmanager
def run_oxigraph_server(*options):
    port = find_free_port()
    with run_process(BIN_DIRECTORY / "oxigraph", "serve", "--bind", f"127.0.0.1:{port}", *options, port=port):
        yield f"http://127.0.0.1:{port}/query"


@contextmanager
def run_dask_cluster():
    """Yield the address of a real scheduler, and its two worker processes."""
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    loopback_options = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with ExitStack() as stack:
        stack.enter_context(
            run_process(BIN_DIRECTORY / "dask", "scheduler", "--port", str(port), *loopback_options, port=port)
        )
        worker_command = (BIN_DIRECTORY / "dask", "worker", address, "--nthreads", "1", "--no-nanny", *loopback_options)
        workers = [stack.enter_context(run_process(*worker_command)) for _ in range(2)]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers


def run_command(working_directory, *command):
    """Return the standard output of `command`, which must succeed."""
    result = subprocess.run(command, cwd=working_directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout
