"""Runs queries in processes that can be killed, because Oxigraph can neither time out nor cancel a query."""

import math
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from kgfarm.graph.embedded import EmbeddedStore
from kgfarm.graph.remote import RemoteStore
from kgfarm.utils.process_pool import POLL_INTERVAL, ProcessPool, Worker, WorkerCrashError
from kgfarm.web.limits import HttpError, QueryLimits
from kgfarm.web.query_executor import QueryRequest, QueryResponse, execute_request
from kgfarm.workspace import Workspace
from kglids_ingest.errors import KGFarmError

_ALARM_GRACE_SECONDS = 10


def start_revision_refresh(workspace: Workspace) -> threading.Event:
    """Keep opening the latest revision until the returned event is set: an idle reader would pin an old one."""
    stop_event = threading.Event()

    def refresh_revision() -> None:
        with suppress(KGFarmError):  # The next request reports it.
            workspace.read()

    def refresh_periodically() -> None:
        while not stop_event.wait(0.5):
            refresh_revision()

    if isinstance(workspace.store, EmbeddedStore):
        refresh_revision()
        threading.Thread(target=refresh_periodically, daemon=True).start()
    return stop_event


def _create_query_handler(workspace: Workspace, authorization: str, limits: QueryLimits) -> Callable:
    if isinstance(workspace.store, RemoteStore):
        workspace.store.client.authorization = authorization  # A pickled client has no credentials.
    start_revision_refresh(workspace)
    set_alarm = getattr(signal, "alarm", int)  # Windows has no alarm.

    def handle_request(request: QueryRequest) -> QueryResponse:
        # The parser does not release the GIL, so only a signal can end an orphaned worker that is stuck in it.
        set_alarm(math.ceil(limits.timeout_seconds) + _ALARM_GRACE_SECONDS)
        try:
            return execute_request(workspace.read(), request, limits)
        finally:
            set_alarm(0)

    return handle_request


class QueryPool(ProcessPool):
    """Enforces `limits`. It grows while queries wait, so that slow queries do not block the others."""

    def __init__(self, workspace: Workspace, limits: QueryLimits) -> None:
        super().__init__(limits.max_workers, min_workers=min(2, limits.max_workers), growth_delay=POLL_INTERVAL)
        authorization = workspace.store.client.authorization if isinstance(workspace.store, RemoteStore) else ""
        self.factory = partial(_create_query_handler, workspace, authorization, limits)
        self.limits = limits

    async def run_query(self, request: QueryRequest, is_disconnected: Callable[[], Awaitable[bool]]) -> QueryResponse:
        """Return the complete response, or raise `KGFarmError`. Cancel the query if its client `is_disconnected`."""
        self.limits.check_query_size(len(request.query.encode()))
        try:
            async with self.acquire_worker(self.factory, timeout=self.limits.timeout_seconds) as worker:
                monitor = partial(
                    self._check_limits, worker, time.monotonic() + self.limits.timeout_seconds, is_disconnected
                )
                try:
                    return await worker.run_task(request, monitor)
                finally:
                    if worker.memory_mb > self.limits.max_memory_mb / 2:  # It would count against the next query.
                        worker.stop()
        except TimeoutError:
            raise HttpError("All query workers are busy. Retry, or raise --workers.", 503) from None
        except WorkerCrashError:
            raise HttpError("The query crashed its worker. If it is deeply nested, flatten it.", 500) from None

    async def _check_limits(self, worker: Worker, deadline: float, is_disconnected: Callable) -> None:
        if time.monotonic() > deadline:
            hint = "Put its most selective pattern first, or raise --timeout."
            raise HttpError(f"The query exceeded the time limit of {self.limits.timeout_seconds:g} s. {hint}", 504)
        if worker.measure_memory_mb() > self.limits.max_memory_mb:
            hint = "Sort, group or join fewer rows, or raise --max-memory."
            raise HttpError(f"The query exceeded the memory limit of {self.limits.max_memory_mb} MB. {hint}", 422)
        if await is_disconnected():
            raise HttpError("The query was canceled because its client disconnected.")
