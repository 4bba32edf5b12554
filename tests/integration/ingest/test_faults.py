"""Fault injection during an ingest. KGFARM_TEST_KILLS sets the number of ingests that receive SIGKILL."""

import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest
lazy from distributed import Client

from kgfarm import KGFarm
from tests.support.files import write_files
from tests.support.graphs import get_quads
from tests.support.processes import BIN_DIRECTORY, run_dask_cluster

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs process groups")


@pytest.fixture(scope="module")
def pending_changes(tmp_path_factory, demo_data_directory):
    """A source directory, a workspace that is outdated for it, and the quads before and after the next ingest."""
    directory = tmp_path_factory.mktemp("faults")
    data_directory = shutil.copytree(demo_data_directory, directory / "data")
    KGFarm(directory / "outdated").ingest(data_directory)
    (data_directory / "shop/surveys.csv").unlink()
    write_files(
        data_directory, {f"more/{number}.csv": f"n,square\n{number},{number * number}\n0,0\n" for number in range(40)}
    )
    write_files(data_directory, {"shop/products.csv": "product_id,price\n501,2.5\n502,4\n"})
    KGFarm(directory / "clean").ingest(data_directory)
    old_quads, new_quads = (get_quads(KGFarm(directory / name)) for name in ("outdated", "clean"))
    return data_directory, directory / "outdated", old_quads, new_quads


def start_ingest(workspace, *arguments, **options):
    command = [BIN_DIRECTORY / "kgfarm", "--workspace", workspace, "ingest", *arguments]
    return subprocess.Popen(command, start_new_session=True, stdout=subprocess.DEVNULL, **options)


def test_sigkill_or_sigint_leaves_the_old_or_new_graph(pending_changes, tmp_path):
    data_directory, outdated_workspace, old_quads, new_quads = pending_changes
    start_time = time.monotonic()
    assert start_ingest(shutil.copytree(outdated_workspace, tmp_path / "uninterrupted"), data_directory).wait() == 0
    duration, rng = time.monotonic() - start_time, random.Random(0)

    for attempt in range(int(os.environ.get("KGFARM_TEST_KILLS", "2")) + 1):
        workspace = shutil.copytree(outdated_workspace, tmp_path / str(attempt))
        process = start_ingest(workspace, data_directory)
        time.sleep(rng.random() * duration)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL if attempt else signal.SIGINT)
        process.wait(timeout=120)
        farm = KGFarm(workspace)
        assert get_quads(farm) in (old_quads, new_quads)
        farm.ingest(data_directory)
        assert get_quads(farm) == new_quads
        assert sum(path.is_dir() for path in (workspace / "graph").iterdir()) <= 2


def test_full_disk_raises_and_leaves_the_graph_unchanged(pending_changes, tmp_path):
    data_directory, outdated_workspace, old_quads, new_quads = pending_changes
    workspace = shutil.copytree(outdated_workspace, tmp_path / "workspace")
    # Writes beyond RLIMIT_FSIZE fail as they do on a full disk, and setting it requires no privileges.
    script = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (150_000,) * 2); import kgfarm.__main__"
    result = subprocess.run(
        [sys.executable, "-c", script, "-w", workspace, "ingest", data_directory], capture_output=True, text=True
    )
    assert result.returncode == 1 and "free disk space" in result.stderr and "Traceback" not in result.stderr
    farm = KGFarm(workspace)
    assert get_quads(farm) == old_quads
    farm.ingest(data_directory)
    assert get_quads(farm) == new_quads


def test_concurrent_ingests_are_serialized(pending_changes, tmp_path):
    data_directory, _, _, new_quads = pending_changes
    processes = [start_ingest(tmp_path, data_directory) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert get_quads(KGFarm(tmp_path)) == new_quads


def test_cluster_that_loses_a_worker_produces_the_local_graph(pending_changes, tmp_path):
    data_directory, _, _, new_quads = pending_changes
    with run_dask_cluster() as (address, workers), Client(address, set_as_default=False) as client:

        def kill_worker_during_ingest():
            while not all(client.processing().values()):
                time.sleep(0.01)
            workers[0].kill()

        threading.Thread(target=kill_worker_during_ingest, daemon=True).start()
        farm = KGFarm(tmp_path, scheduler=address)
        assert farm.ingest(data_directory).skipped.empty
        assert workers[0].poll() == -signal.SIGKILL
    assert get_quads(farm) == new_quads
