"""A SPARQL 1.1 Protocol client, with credentials, timeouts and retries."""

import os
import re
import time
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

lazy from SPARQLWrapper import JSON, POST, TURTLE, SPARQLWrapper
lazy from SPARQLWrapper.SPARQLExceptions import SPARQLWrapperException

from kglids_ingest.errors import InputError, KGFarmError

_RETRY_DELAYS = (0.2, 1, 3)
"""Seconds before each retry. Every request that KGFarm sends is idempotent."""
_TRANSIENT_STATUSES = {408, 429, 502, 503, 504}
_STATUS_HINTS = {
    401: "Set KGFARM_USER and KGFARM_PASSWORD, or KGFARM_AUTHORIZATION.",
    403: "Request read and write permission on the store.",
    404: "endpoint must be the URL of the store's SPARQL query service.",
}


class SparqlClient:
    def __init__(self, endpoint: str, update_endpoint: str | None = None, timeout: float = 300) -> None:
        self.endpoint, credentials = _split_credentials(endpoint, "endpoint")
        update_url = update_endpoint or _infer_update_endpoint(self.endpoint)
        self.update_endpoint, _ = _split_credentials(update_url, "update_endpoint")
        self.timeout = timeout
        if not credentials and (user := os.environ.get("KGFARM_USER")):
            credentials = f"{user}:{os.environ.get('KGFARM_PASSWORD', '')}"
        if credentials:
            self.authorization = f"Basic {b64encode(credentials.encode()).decode()}"
        else:
            self.authorization = os.environ.get("KGFARM_AUTHORIZATION", "").strip()
        if not (self.authorization.isascii() and self.authorization.isprintable()):
            raise InputError("KGFARM_AUTHORIZATION must be one line of ASCII, such as 'GDB' followed by a token.")

    def __reduce__(self) -> tuple[type, tuple[str, str, float]]:
        return SparqlClient, (self.endpoint, self.update_endpoint, self.timeout)  # Credentials are never pickled.

    def send_request(self, sparql: str, form: str, dataset_parameters: Sequence[tuple[str, str]] = ()) -> bytes:
        """Return the response body: Turtle for CONSTRUCT and DESCRIBE, else JSON. An update has the `form` INSERT."""
        request = SPARQLWrapper(self.endpoint, self.update_endpoint, agent="KGFarm")
        request.setMethod(POST)
        request.setOnlyConneg(True)
        request.setReturnFormat(TURTLE if form in ("CONSTRUCT", "DESCRIBE") else JSON)
        request.timeout = self.timeout  # type: ignore[assignment]
        request.queryString, request.queryType = _make_escapes_portable(sparql), form
        for name, graph in dataset_parameters:
            request.addParameter(name, graph)
        if self.authorization:
            request.addCustomHttpHeader("Authorization", self.authorization)
        delays = iter(_RETRY_DELAYS)
        while True:
            try:
                with request.query().response as response:
                    return response.read()
            except (SPARQLWrapperException, HTTPException, OSError) as error:
                http_error = error if isinstance(error, HTTPError) else error.__context__
                status = http_error.code if isinstance(http_error, HTTPError) else None
                if status not in (None, *_TRANSIENT_STATUSES) or (delay := next(delays, None)) is None:
                    raise self._make_error(status, error) from None
                time.sleep(delay)

    def _make_error(self, status: int | None, error: Exception) -> KGFarmError:
        if status is None:
            cause = getattr(error, "reason", error)
            return KGFarmError(f"The store at {self.endpoint} does not respond ({cause}). Check that it is running.")
        detail = _STATUS_HINTS.get(status) or str(error).rpartition("Response:\n")[2][:500]
        return KGFarmError(f"The store at {self.endpoint} rejected a request with status {status}. {detail}")


def _split_credentials(url: str, parameter_name: str) -> tuple[str, str]:
    """Return `url` without its credentials, and those as "user:password". The error omits `url`, as it has them."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            credentials, _, host = parts.netloc.rpartition("@")
            return parts._replace(netloc=host).geturl(), unquote(credentials)
    raise InputError(f"{parameter_name} must be an http or https URL, with any password in it percent-encoded.")


def _infer_update_endpoint(endpoint: str) -> str:
    """Return the update URL of GraphDB, RDF4J, Oxigraph or Fuseki. Other stores accept updates at `endpoint`."""
    if re.search(r"/repositories/[^/]+/?$", endpoint):
        return f"{endpoint.rstrip('/')}/statements"
    return re.sub(r"/query/?$", "/update", endpoint)


def _make_escapes_portable(sparql: str) -> str:
    """Escape a `u` after an escaped backslash, as in a Windows path: some stores expand \\u before they parse."""
    sparql = sparql.encode(errors="replace").decode()
    return re.sub(r"\\\\([uU])?", lambda match: rf"\\\u{ord(match[1]):04X}" if match[1] else match[0], sparql)
