"""A pool of worker processes.

The pool is custom because each worker must be killable on its own, expose its memory usage, and never import the
caller's `__main__`. `concurrent.futures`, loky and Pebble each lack some of these.
"""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any
lazy import asyncio

lazy import cloudpickle
lazy import psutil

from kglids_ingest.errors import KGFarmError

POLL_INTERVAL = 0.05
"""Seconds between calls to the `monitor` of a running task."""
_HEADER_BYTES = 8
"""The size of the length prefix of each pickled message."""
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1")
_WORKER_SCRIPT = f"import sys; sys.path[:] = sys.argv[2:] or sys.path; from {__name__} import run_worker; run_worker()"

type HandlerFactory = Callable[[], Callable[[Any], object]]
"""Runs once in a worker, and returns the function to which that worker passes each task."""


class WorkerCrashError(KGFarmError):
    """A worker process exited before it replied."""


def _encode_message(*fields: object) -> bytes:
    # cloudpickle is several times slower, and needed only for objects that the other process cannot import.
    payload = b"__main__"
    with suppress(pickle.PicklingError):
        payload = pickle.dumps(fields)
    if b"__main__" in payload:
        payload = cloudpickle.dumps(fields)
    return len(payload).to_bytes(_HEADER_BYTES) + payload


def run_worker() -> None:
    """Reply to each message on standard input until it is closed. This is the entry point of a worker process."""
    signal.signal(signal.SIGINT, lambda *_: None)  # The parent handles Ctrl-C, and then stops its workers.
    threading.Thread(target=_exit_with_parent, args=(int(sys.argv[1]),), daemon=True).start()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # A task that reads or prints must not corrupt the messages.
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    memory_mb, next_sample_time = 0, 0.0
    handler: Any = None
    while header := requests.read(_HEADER_BYTES):
        try:
            factory, task = pickle.loads(requests.read(int.from_bytes(header)))
            if factory:
                handler = factory()
            result = None if factory else handler(task)
            if time.monotonic() >= next_sample_time:  # Sampling after every task would add latency to fast queries.
                memory_mb, next_sample_time = _measure_memory_mb(os.getpid()), time.monotonic() + POLL_INTERVAL
            reply = _encode_message(result, None, memory_mb)
        except Exception as error:
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
            reply = _encode_message(None, error, _measure_memory_mb(os.getpid()))
        try:
            replies.write(reply)
            replies.flush()
        except OSError:  # The parent has exited.
            os._exit(1)
        result, reply = None, b""  # An idle worker must not keep a large result in memory.


def _measure_memory_mb(pid: int) -> int:
    with suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss >> 20
    return 0


def _exit_with_parent(parent_pid: int) -> None:
    with suppress(psutil.Error):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)


class Worker:
    """The parent's handle on a process that runs one task at a time."""

    def __init__(self, import_path: Sequence[str]) -> None:
        self._import_path = import_path
        self._factory: HandlerFactory | None = None
        self.process: Any = None
        self.memory_mb = 0
        """Resident memory after the latest task."""
        self.initial_memory_mb = 0
        """Resident memory after the first task, which includes the libraries that tasks import."""

    @property
    def is_alive(self) -> bool:
        return self.process is not None and self.process.returncode is None and not self.process.stdin.is_closing()

    async def load_handler(self, factory: HandlerFactory) -> None:
        """Start the process unless it is alive, and run `factory` in it unless that is its current one."""
        if not self.is_alive:
            self._factory = None
            # -P keeps the working directory, which may contain ingested scripts, off the import path.
            command = [sys.executable, "-P", "-c", _WORKER_SCRIPT, str(os.getpid()), *self._import_path]
            pipe, environment = asyncio.subprocess.PIPE, os.environ | SINGLE_THREAD_ENVIRONMENT
            self.process = await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, env=environment, limit=1 << 30
            )
        if factory is not self._factory:
            self._factory = None
            await self._send_message(_encode_message(factory, None))
            self._factory = factory

    async def run_task(self, task: object, monitor: Callable[[], Awaitable[None]] | None = None) -> Any:
        """Return the handler's result for `task`, or raise its exception. If `monitor` raises, kill the process."""
        result = await self._send_message(_encode_message(None, task), monitor)
        self.initial_memory_mb = self.initial_memory_mb or self.memory_mb
        return result

    async def _send_message(self, message: bytes, monitor: Callable[[], Awaitable[None]] | None = None) -> Any:
        self.process.stdin.write(message)
        read_bytes, header = self.process.stdout.readexactly, b""
        try:
            while not header:
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_INTERVAL if monitor else None):
                        header = await read_bytes(_HEADER_BYTES)
                if monitor and not header:
                    await monitor()
            result, error, self.memory_mb = pickle.loads(await read_bytes(int.from_bytes(header)))
        except BaseException as failure:
            self.kill()
            if isinstance(failure, asyncio.IncompleteReadError | ConnectionError):
                raise WorkerCrashError(f"A worker process of {sys.executable} exited unexpectedly.") from None
            raise
        if error:
            raise error
        return result

    def measure_memory_mb(self) -> int:
        return _measure_memory_mb(self.process.pid)

    def stop(self) -> None:
        """Make an idle process exit normally."""
        if self.is_alive:
            self.process.stdin.close()

    def kill(self) -> None:
        """Kill the process and any that its task started."""
        if self.is_alive:
            with suppress(psutil.Error):
                for child in psutil.Process(self.process.pid).children(recursive=True):
                    child.kill()
            with suppress(ProcessLookupError):
                self.process.kill()
            self.process.stdin.close()


@dataclass(eq=False)
class ProcessPool:
    """Worker processes that are started on demand and reused. All methods must run on one event loop."""

    max_workers: int
    min_workers: int = 0
    """Below this count, a stopped worker is replaced even if no task is waiting."""
    growth_delay: float = 0
    """Seconds that a task waits for a worker before it starts another."""
    idle_timeout: float | None = None
    """Seconds after the latest task at which idle workers exit."""
    import_path: Sequence[str] = ()
    """`sys.path` of new workers. If empty, they use the interpreter's default."""

    def __post_init__(self) -> None:
        self._workers: dict[Worker, asyncio.Task[None]] = {}  # Each worker, with the task that starts it.
        self._idle_workers: asyncio.LifoQueue[Worker] = asyncio.LifoQueue()  # The latest has the warmest caches.
        self._waiter_count = 0
        self._idle_timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def run_workers(self, factory: HandlerFactory) -> AsyncIterator[None]:
        """Start `min_workers` workers, raising if they cannot run `factory`, and kill all workers on exit."""
        try:
            for _ in range(self.min_workers):
                self._add_worker(factory)
            await asyncio.gather(*self._workers.values())
            async with self.acquire_worker(factory):
                pass
            yield
        finally:
            await self.kill_workers()

    async def kill_workers(self) -> None:
        self.max_workers = 0
        await asyncio.gather(*self._workers.values())
        for worker in [worker for worker in self._workers if worker.process]:
            worker.kill()
            await worker.process.wait()

    @asynccontextmanager
    async def acquire_worker(self, factory: HandlerFactory, timeout: float | None = None) -> AsyncIterator[Worker]:
        """Reserve a worker with the handler of `factory`. Raise `TimeoutError` if none is idle within `timeout`."""
        self.stop_idle_workers(retained_count=self.max_workers)  # The caller may have lowered `max_workers`.
        if self._idle_workers.empty():
            worker = await asyncio.wait_for(self._wait_for_worker(factory), timeout)
        else:
            worker = self._idle_workers.get_nowait()
        try:
            await worker.load_handler(factory)
            yield worker
        finally:
            if worker.is_alive:
                self._release_worker(worker)
            else:
                del self._workers[worker]
                if self._waiter_count or len(self._workers) < self.min_workers:
                    self._add_worker(factory)

    def stop_idle_workers(self, retained_count: int = 0) -> None:
        while len(self._workers) > retained_count and not self._idle_workers.empty():
            worker = self._idle_workers.get_nowait()
            worker.stop()
            del self._workers[worker]

    async def _wait_for_worker(self, factory: HandlerFactory) -> Worker:
        growth_timer = asyncio.get_running_loop().call_later(self.growth_delay, self._add_worker, factory)
        self._waiter_count += 1
        try:
            return await self._idle_workers.get()
        finally:
            self._waiter_count -= 1
            growth_timer.cancel()

    def _add_worker(self, factory: HandlerFactory) -> None:
        async def start_worker(worker: Worker) -> None:
            with suppress(Exception):  # `acquire_worker` tries again, and raises to its caller.
                await worker.load_handler(factory)
            self._release_worker(worker)

        if len(self._workers) < self.max_workers:
            worker = Worker(self.import_path)
            self._workers[worker] = asyncio.create_task(start_worker(worker))

    def _release_worker(self, worker: Worker) -> None:
        self._idle_workers.put_nowait(worker)
        self.stop_idle_workers(retained_count=self.max_workers)
        if self._idle_timer:
            self._idle_timer.cancel()
        if self.idle_timeout:
            self._idle_timer = asyncio.get_running_loop().call_later(self.idle_timeout, self.stop_idle_workers)
