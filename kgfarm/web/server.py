"""The ASGI application, and the HTTP server that runs it."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from kgfarm.web import ontology_site, pages, sparql_endpoint
from kgfarm.web.auth import SECURITY_HEADERS, AccessPolicy, add_access_control
from kgfarm.web.limits import QueryLimits
from kgfarm.web.query_pool import QueryPool, start_revision_refresh
from kgfarm.web.render import STATIC_DIRECTORY, render_error
from kglids_ingest.errors import KGFarmError
lazy from kgfarm.api import KGFarm

_MAX_HEAD_BYTES = 65_535
"""The maximum size of the request line and headers. httptools cannot parse a longer URL."""


class _HeadLimitProtocol(HttpToolsProtocol):
    """Limits the request head, which uvicorn would buffer without bound before any access check."""

    _head_size: int | None = 0
    """Bytes of the current head received so far, or None while a body is received."""

    def data_received(self, data: Any) -> None:  # Bytes, or a memoryview in newer releases of uvicorn.
        if self._head_size is not None:
            remaining_size = _MAX_HEAD_BYTES - self._head_size
            self._head_size += min(len(data), remaining_size)
            super().data_received(data[:remaining_size])
            data = data[remaining_size:]
            if self._head_size == _MAX_HEAD_BYTES:
                self.send_400_response("The URL and headers exceed 64 kB. Send a long query by POST.\n")
        if data and not self.transport.is_closing():
            super().data_received(data)

    def on_headers_complete(self) -> None:
        self._head_size = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_size = 0
        super().on_message_complete()


def create_app(farm: KGFarm, limits: QueryLimits, on_ready: Callable[[], None]) -> Starlette:
    @asynccontextmanager
    async def manage_lifespan(_: Starlette) -> AsyncIterator[dict[str, Any]]:
        pool = QueryPool(farm.workspace, limits)
        async with pool.run_workers(pool.factory):
            stop_event = start_revision_refresh(farm.workspace)
            on_ready()
            yield {"farm": farm, "query_pool": pool}
            stop_event.set()

    static_files = Mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    return Starlette(
        routes=[*sparql_endpoint.ROUTES, *pages.ROUTES, *ontology_site.ROUTES, static_files],
        exception_handlers=dict.fromkeys([KGFarmError, HTTPException, ClientDisconnect, Exception], render_error),
        lifespan=manage_lifespan,
    )


def run_server(
    farm: KGFarm, host: str, port: int, policy: AccessPolicy, limits: QueryLimits, on_ready: Callable[[str], None]
) -> None:
    """Serve until interrupted. `on_ready` receives the server's URL. A `port` of 0 selects a free port."""
    farm.workspace.read()  # Report an unreadable graph at startup instead of on every page.
    family, url_host = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        message = f"Cannot listen on {url_host}:{port} ({error.strerror}). Choose another --port or --host."
        raise KGFarmError(message) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    app = create_app(farm, limits, lambda: on_ready(f"http://{url_host}:{listener.getsockname()[1]}"))
    config = uvicorn.Config(
        add_access_control(app, policy),
        http=_HeadLimitProtocol,
        ws="none",
        lifespan="on",
        headers=SECURITY_HEADERS,
        server_header=False,
        access_log=False,
        log_level="warning",
        timeout_graceful_shutdown=2,
    )
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
