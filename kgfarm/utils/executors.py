"""Executors that run tasks in local worker processes or on a Dask cluster."""

import atexit
import faulthandler
import math
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from numbers import Integral
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol
lazy import asyncio

lazy import cloudpickle
lazy import distributed
lazy from threadpoolctl import threadpool_limits

from kgfarm.utils.process_pool import SINGLE_THREAD_ENVIRONMENT, ProcessPool, WorkerCrashError
from kglids_ingest.errors import InputError, KGFarmError, require_extra

_TASKS_PER_WORKER = 256
"""Submitted but unconsumed tasks per worker: enough to keep it busy while the graph writer loads a batch."""
_MAX_MEMORY_GROWTH_MB = 300
"""Growth in resident memory since its first task at which a worker of `LocalExecutor` is replaced."""


@dataclass(frozen=True)
class TaskFailure:
    reason: str
    is_permanent: bool = True
    """Whether the task itself is invalid, so that a retry would fail too."""


_CRASH_FAILURE = TaskFailure("Its worker process crashed or ran out of memory.", is_permanent=False)


class Executor(Protocol):
    def map[T, R](
        self, function: Callable[[Any, T], R], context: object, tasks: Sequence[T]
    ) -> Iterator[tuple[T, R | TaskFailure]]:
        """Yield `(task, function(context, task))` in order of completion. `context` is sent once per worker."""


def run_task[T, R](function: Callable[[Any, T], R], context: object, task: T) -> R | TaskFailure:
    """Return `function(context, task)`, or its exception as a `TaskFailure`."""
    try:
        return function(context, task)
    except KGFarmError as error:
        return TaskFailure(str(error))
    except Exception as error:
        return TaskFailure(f"It could not be processed ({type(error).__name__}: {error}).", is_permanent=False)


def _submit_tasks[T](
    tasks: Sequence[T], worker_count: int, submit: Callable[[T], Any], cancel: Callable[[Any], object]
) -> Iterator[tuple[T, Any]]:
    """Yield each task with its completed future, keeping a bounded number submitted. On exit, `cancel` the rest."""
    unsubmitted = iter(tasks)
    submitted: dict[Any, T] = {}
    completed: SimpleQueue[Any] = SimpleQueue()
    try:
        for _ in tasks:
            for task in islice(unsubmitted, _TASKS_PER_WORKER * worker_count - len(submitted)):
                submitted[future := submit(task)] = task
                future.add_done_callback(completed.put)
            future = completed.get()
            yield submitted.pop(future), future
    finally:
        for future in reversed(submitted):  # Queued tasks first, so that none starts in place of a running one.
            cancel(future)


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use, including a container's limit (cgroup v2 or v1)."""
    cpu_count = os.process_cpu_count() or 1
    for file_names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # A quota of "max" or -1 means no limit.
            quota, period = [*Path("/sys/fs/cgroup", name).read_text().split() for name in file_names]
            if int(quota) > 0:
                return min(cpu_count, math.ceil(int(quota) / int(period)))
    return cpu_count


@cache
def _get_local_pool(pid: int) -> tuple[ProcessPool, asyncio.AbstractEventLoop]:
    """Return the pool that every `LocalExecutor` shares, with its event loop. A fork has a new `pid` and pool."""
    pool, loop = ProcessPool(max_workers=1, idle_timeout=30), asyncio.EventLoop()
    threading.Thread(target=loop.run_forever, name="kgfarm-process-pool", daemon=True).start()

    @atexit.register
    def reap_workers() -> None:
        """Leave no process behind, and make the workers' resource usage count as this process's."""
        if os.getpid() == pid:
            asyncio.run_coroutine_threadsafe(pool.kill_workers(), loop).result()

    return pool, loop


def _create_task_handler(environment: dict[str, str], import_path: list[str], payload: bytes) -> Callable:
    # A reused worker may be older than the caller's settings, such as the credentials for a URL.
    os.environ.clear()
    os.environ.update(environment | SINGLE_THREAD_ENVIRONMENT)
    sys.path[:] = import_path
    faulthandler.enable()
    return partial(run_task, *pickle.loads(payload))


class LocalExecutor:
    """Runs tasks in `workers` local processes, by default one per CPU. A crash fails only the task that caused it."""

    def __init__(self, workers: int | None = None) -> None:
        if workers is not None and not (isinstance(workers, Integral) and workers > 0):
            raise InputError(f"workers must be a positive integer, or None for one per CPU, got {workers!r}.")
        self.worker_count = workers or get_cpu_count()

    def map[T, R](
        self, function: Callable[[Any, T], R], context: object, tasks: Sequence[T]
    ) -> Iterator[tuple[T, R | TaskFailure]]:
        if not tasks:
            return
        pool, loop = _get_local_pool(os.getpid())
        pool.max_workers, pool.import_path = self.worker_count, list(map(str, sys.path))
        payload = cloudpickle.dumps((function, context))
        factory = partial(_create_task_handler, dict(os.environ), list(pool.import_path), payload)

        async def run_in_worker(task: T) -> R | TaskFailure:
            with suppress(WorkerCrashError):
                async with pool.acquire_worker(factory) as worker:
                    result = await worker.run_task(task)
                    if worker.memory_mb > worker.initial_memory_mb + _MAX_MEMORY_GROWTH_MB:
                        worker.stop()
                    return result
            return _CRASH_FAILURE

        def submit(task: T) -> Future[R | TaskFailure]:
            return asyncio.run_coroutine_threadsafe(run_in_worker(task), loop)

        crashed_tasks = []
        for task, future in _submit_tasks(tasks, self.worker_count, submit, Future.cancel):
            if future.result() is _CRASH_FAILURE:
                crashed_tasks.append(task)
            else:
                yield task, future.result()
        for task in crashed_tasks:  # Retry each alone, because concurrent tasks may have exhausted the memory.
            for _, future in _submit_tasks([task], 1, submit, Future.cancel):
                yield task, future.result()


class DaskExecutor:
    """Runs tasks on the cluster of `scheduler`, an address or a `distributed.Client`. Its workers need KGFarm."""

    def __init__(self, scheduler: Any) -> None:
        self.scheduler = scheduler

    def map[T, R](
        self, function: Callable[[Any, T], R], context: object, tasks: Sequence[T]
    ) -> Iterator[tuple[T, R | TaskFailure]]:
        if not tasks:
            return
        with self._connect_client() as client:
            # The context is a task, not scattered data, so that the scheduler can recompute it when a worker is
            # lost. Arguments are wrapped in callables, because Dask would search plain containers for other tasks.
            context_future = client.submit(partial(_return_argument, context), pure=False)

            def submit(task: T) -> distributed.Future:
                return client.submit(partial(_run_dask_task, function, task=task), context_future, pure=False)

            thread_count = max(sum(client.nthreads().values()), 1)
            for task, future in _submit_tasks(tasks, thread_count, submit, distributed.Future.release):
                try:
                    result = future.result()
                except distributed.KilledWorker:
                    result = _CRASH_FAILURE
                yield task, result

    def _connect_client(self) -> AbstractContextManager[Any]:
        if not isinstance(self.scheduler, str):
            return nullcontext(self.scheduler)
        require_extra("cluster", "distributed", "Running on a Dask scheduler")
        try:
            return distributed.Client(self.scheduler, set_as_default=False, timeout=15)
        except (OSError, ValueError) as error:
            raise KGFarmError(f"Cannot connect to a Dask scheduler at {self.scheduler}. Check the address.") from error


def _run_dask_task[T, R](function: Callable[[Any, T], R], context: object, task: T) -> R | TaskFailure:
    # As in a local worker: more threads would change the summation order, and so an embedding's last digit.
    with threadpool_limits(1, "blas"):
        return run_task(function, context, task)


def _return_argument[T](value: T) -> T:
    return value
