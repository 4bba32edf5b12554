"""Page registration, and the request context that every page handler receives."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
lazy import pandas as pd

from kgfarm.catalog.groups.model import get_logical_tables
from kgfarm.catalog.tables import get_pipelines, get_tables
from kgfarm.graph import Graph
from kgfarm.web.limits import HttpError
from kgfarm.web.render import render_page
from kgfarm.web.urls import make_url
from kglids_ingest.errors import InputError
lazy from kgfarm.api import KGFarm

ROUTES: list[Route] = []
PAGE_SIZE = 200


@dataclass(frozen=True)
class Pagination[T]:
    items: Sequence[T]
    offset: int
    total_count: int
    previous_url: str | None
    next_url: str | None


class RequestContext:
    def __init__(self, request: Request) -> None:
        self._request = request
        self.farm: KGFarm = request.state.farm

    @cached_property
    def graph(self) -> Graph:
        return self.farm.workspace.read()

    def get_parameter(self, name: str) -> str:
        return self._request.query_params.get(name, "")

    def get_label(self, iri: str) -> str:
        """Return the name of a table, group or pipeline, or `iri` if a remote store has not finished writing it."""
        for resolver in (get_logical_tables(self.graph), get_tables(self.graph), get_pipelines(self.graph)):
            if iri in resolver:
                return resolver.get_label(iri)
        return iri

    def paginate_items[T](self, items: Sequence[T], default_index: int = 0) -> Pagination[T]:
        """Return the requested page of `items`, or else the page that contains `default_index`."""
        page_count = max(1, math.ceil(len(items) / PAGE_SIZE))
        requested = self.get_parameter("page")[:9]
        page = min(max(int(requested), 1), page_count) if requested.isdecimal() else default_index // PAGE_SIZE + 1
        offset = (page - 1) * PAGE_SIZE

        def make_page_url(number: int) -> str | None:
            parameters = {**self._request.query_params, "page": number}
            return make_url(self._request.url.path[1:], **parameters) if 1 <= number <= page_count else None

        page_items = items[offset : offset + PAGE_SIZE]
        return Pagination(page_items, offset, len(items), make_page_url(page - 1), make_page_url(page + 1))


type PageHandler = Callable[[RequestContext], dict[str, Any] | Response]


def register_page(path: str, template_name: str, section: str | None = None) -> Callable[[PageHandler], PageHandler]:
    """Serve a handler at `path`. It returns the variables of `template_name`, or a complete response."""

    def register_handler(handler: PageHandler) -> PageHandler:
        def handle_request(request: Request) -> Response:
            context = RequestContext(request)
            try:
                result = handler(context)
            except InputError as error:  # The only input of a page is the name of its resource.
                raise HttpError(str(error), 404) from None
            if isinstance(result, Response):
                return result
            return render_page(template_name, 200, section=section, get_label=context.get_label, **result)

        ROUTES.append(Route(path, handle_request))
        return handler

    return register_handler


def to_records(frame: pd.DataFrame) -> list[Any]:
    """Return the rows of `frame` as named tuples of Python values, with None for missing values."""
    return list(frame.astype(object).where(frame.notna(), None).itertuples(index=False))


def group_by[T](items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
