"""Renders pages from autoescaped templates, and errors as HTML or plain text."""

from datetime import datetime, time
from http import HTTPStatus
from pathlib import Path

import jinja2
import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from kgfarm.web.graph_layout import HEADER_HEIGHT, MAX_LABEL_LENGTH
from kgfarm.web.limits import HttpError
from kgfarm.web.urls import abbreviate_iri, make_iri_url, make_url
from kglids_ingest.errors import InputError, KGFarmError
from kglids_ingest.rdf import Iri

STATIC_DIRECTORY = Path(__file__).with_name("static")


def format_value(value: object) -> str:
    """Format a column's value without thousands separators, because it may be a year or a code."""
    if isinstance(value, float):
        return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, datetime) and value.time() == time() and not value.tzinfo:
        return str(value.date())
    return "" if value is None else str(value)


def format_number(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else format_value(value)


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage that is 0% or 100% only if it is exactly that."""
    return "<1%" if 0 < fraction < 0.01 else ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def pluralize_noun(noun: str, count: int) -> str:
    return noun if count == 1 else {"entity": "entities", "match": "matches"}.get(noun, f"{noun}s")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {pluralize_noun(noun, count)}"


def truncate_label(text: str) -> str:
    """Truncate `text` at its start, because the end of a path is more informative."""
    return text if len(text) <= MAX_LABEL_LENGTH else f"…{text[1 - MAX_LABEL_LENGTH :]}"


def highlight_code(code: str, language: str) -> Markup:
    """Return `code` as safe HTML: Pygments escapes it, and adds only spans with a class."""
    return Markup(pygments.highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True)).rstrip())


TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
TEMPLATES.globals |= {"make_url": make_url, "HEADER_HEIGHT": HEADER_HEIGHT, "static_url": "/static/", "section": None}
_FILTERS = [format_value, format_number, format_percent, format_count, pluralize_noun, truncate_label, highlight_code]
TEMPLATES.filters |= {function.__name__: function for function in [*_FILTERS, abbreviate_iri, make_iri_url]}
TEMPLATES.tests["iri"] = lambda value: isinstance(value, Iri)


def render_page(template_name: str, /, status: int = 200, **variables: object) -> HTMLResponse:
    content = TEMPLATES.get_template(template_name).render(variables)
    return HTMLResponse(content.encode(errors="replace"), status, {"Cache-Control": "no-cache"})


def get_http_status(error: KGFarmError) -> int:
    return error.status if isinstance(error, HttpError) else 400 if isinstance(error, InputError) else 500


async def render_error(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, KGFarmError):
        status, message = get_http_status(error), str(error)
    elif isinstance(error, HTTPException):
        status, message, headers = error.status_code, f"{error.detail}: {request.url.path}", error.headers
    elif isinstance(error, ClientDisconnect):
        status, message = 400, "The client disconnected before the request was complete."
    else:
        status, message = 500, "KGFarm failed to handle this request. See the server's log for the cause."
    if "text/html" in request.headers.get("accept", "") and not headers:
        return render_page("error.html", status, title=HTTPStatus(status).phrase, message=message)
    return PlainTextResponse(f"{message}\n".encode(errors="replace"), status, headers)
