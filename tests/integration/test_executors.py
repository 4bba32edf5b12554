import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from kgfarm.utils import executors, process_pool
from kgfarm.utils.executors import DaskExecutor, LocalExecutor, TaskFailure
from kglids_ingest.errors import KGFarmError
from tests.support.files import ROOT, write_files
from tests.support.polling import is_terminated, wait_until
from tests.support.processes import run_command


def make_task_function():
    def multiply_task(factor, task):  # A local function, so that it is pickled by value.
        if task == "crash":
            os._exit(1)
        if task == "invalid":
            raise KGFarmError("Invalid task.")
        return factor * int(task)

    return multiply_task


def get_worker_pids(worker_count, task_count=8):
    def get_pid(_, delay):
        time.sleep(delay)
        return os.getpid()

    return {pid for _, pid in LocalExecutor(worker_count).map(get_pid, None, [0.02] * task_count)}


@pytest.fixture(params=["local", "dask"])
def executor(request):
    return LocalExecutor(2) if request.param == "local" else DaskExecutor(request.getfixturevalue("scheduler"))


def test_exception_fails_only_its_task(executor):
    results = dict(executor.map(make_task_function(), 3, [*range(600), "invalid", "not a number"]))
    assert results.pop("invalid") == TaskFailure("Invalid task.")
    assert "ValueError" in results.pop("not a number").reason
    assert results == {task: 3 * task for task in range(600)}


def test_worker_crash_fails_only_its_task():
    results = dict(LocalExecutor(2).map(make_task_function(), 3, [1, 2, "crash", *range(3, 200)]))
    assert "crashed" in results.pop("crash").reason
    assert results == {task: 3 * task for task in range(1, 200)}


def test_crashed_task_is_retried_once(tmp_path):
    def crash_once(marker_path, task):
        if not marker_path.exists():
            marker_path.touch()
            os._exit(1)
        return task

    assert list(LocalExecutor(1).map(crash_once, tmp_path / "marker", [7])) == [(7, 7)]


def test_reused_workers_get_current_environment_and_one_blas_thread(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    for value in ("old", "new"):
        monkeypatch.setenv("KGFARM_TEST_VALUE", value)
        variable_names = ["KGFARM_TEST_VALUE", "OPENBLAS_NUM_THREADS"] * 4
        results = LocalExecutor(2).map(lambda _, name: os.environ[name], None, variable_names)
        assert set(results) == {("KGFARM_TEST_VALUE", value), ("OPENBLAS_NUM_THREADS", "1")}


def test_workers_are_reused_and_limited_to_the_requested_count():
    wait_until(lambda: len(get_worker_pids(3, task_count=30)) == 3)
    assert len(get_worker_pids(1) | get_worker_pids(1)) == 1


def test_idle_workers_exit_after_the_timeout(monkeypatch):
    pool, _ = executors._get_local_pool(os.getpid())
    monkeypatch.setattr(pool, "idle_timeout", 0.2)
    for pid in get_worker_pids(2):
        wait_until(lambda pid=pid: is_terminated(pid))
    assert get_worker_pids(2)


def test_worker_is_replaced_when_its_memory_grows(monkeypatch):
    def leak_memory(_, size):
        sys.__dict__.setdefault("leaked", []).append(b"x" * size)
        time.sleep(process_pool.POLL_INTERVAL)  # Memory is sampled at most this often.
        return os.getpid()

    monkeypatch.setattr(executors, "_MAX_MEMORY_GROWTH_MB", 20)
    pids = [pid for _, pid in LocalExecutor(1).map(leak_memory, None, [0, 100 << 20, 0])]
    assert pids[1] != pids[2]


def test_task_can_use_standard_streams():
    def use_streams(_, text):
        print(text, flush=True)  # noqa: T201
        os.write(1, text.encode())
        return sys.stdin.read()

    assert list(LocalExecutor(1).map(use_streams, None, ["a", "b"])) == [("a", ""), ("b", "")]


def test_unpicklable_result_raises_in_the_caller():
    with pytest.raises(TypeError, match="pickle"):
        list(LocalExecutor(1).map(lambda _, count: (index for index in range(count)), None, [1]))


def test_closing_the_iterator_kills_running_tasks(tmp_path):
    def record_pid(pid_path, delay):
        if delay:
            pid_path.write_text(str(os.getpid()))
        time.sleep(delay)

    pid_path = tmp_path / "pid"
    results = LocalExecutor(1).map(record_pid, pid_path, [0, 600])
    next(results)
    wait_until(lambda: pid_path.exists() and pid_path.read_text())
    results.close()
    wait_until(lambda: is_terminated(int(pid_path.read_text())))
    assert get_worker_pids(1)


def test_workers_import_neither_the_main_script_nor_the_working_directory(tmp_path):
    script = f"""import sys
sys.path.insert(0, {str(ROOT)!r})
from kgfarm.utils.executors import LocalExecutor
import helper
print(sorted(LocalExecutor(2).map(lambda offset, task: helper.double(task) + offset, 1, [1, 2])))
"""
    files = {"code/main.py": script, "code/helper.py": "def double(x): return 2 * x"}
    write_files(tmp_path, files | {f"{name}.py": "raise SystemExit(1)" for name in ("psutil", "pickle")})
    assert run_command(tmp_path, sys.executable, Path("code", "main.py")) == "[(1, 3), (2, 5)]\n"


def test_busy_worker_exits_when_its_parent_is_killed():
    script = """import os, time
from kgfarm.utils.executors import LocalExecutor
for _, pid in LocalExecutor(1).map(lambda _, delay: time.sleep(delay) or os.getpid(), None, [0, 600]):
    print(pid, flush=True)
"""
    with psutil.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=ROOT) as parent:
        worker_pid = int(parent.stdout.readline())
        parent.kill()
    wait_until(lambda: is_terminated(worker_pid))


def test_missing_cluster_extra_raises_with_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(KGFarmError, match=r"\[cluster\]"):
        list(DaskExecutor("tcp://127.0.0.1:9").map(make_task_function(), 1, [1]))


def test_workers_are_reaped_at_exit_so_that_their_cpu_time_is_counted():
    script = """
import time
from kgfarm.utils.executors import LocalExecutor

def use_cpu(_, seconds):
    while time.process_time() < seconds:
        pass

list(LocalExecutor(1).map(use_cpu, None, [1]))
"""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-c", script], check=True)
    assert sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before > 1
