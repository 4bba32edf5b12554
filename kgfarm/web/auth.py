"""Access control: host, origin and token checks, and security headers."""

import ipaddress
import re
from base64 import b64decode
from collections.abc import Collection
from contextlib import suppress
from hmac import compare_digest

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from kgfarm.web.limits import HttpError
from kglids_ingest.errors import InputError

SECURITY_HEADERS = [
    (
        "Content-Security-Policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'",
    ),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
]
_MIN_TOKEN_LENGTH = 16
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", re.ASCII)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return host in ("127.0.0.1", "localhost") or ipaddress.ip_address(host).is_loopback
    return False


class AccessPolicy:
    """The access rules of a server that listens on `address`, and accepts loopback names and `allowed_hosts`."""

    def __init__(self, address: str, token: str | None = None, allowed_hosts: Collection[str] = ()) -> None:
        if not token and (allowed_hosts or not _is_loopback(address)):
            raise InputError(
                f"Serving as {next(iter(allowed_hosts), address)} exposes the graph to other machines, so it "
                "requires a token. Set KGFARM_SERVE_TOKEN to a long random secret."
            )
        if token and len(token) < _MIN_TOKEN_LENGTH:
            raise InputError(f"--token must have at least {_MIN_TOKEN_LENGTH} characters, got {len(token)}.")
        self._token = token.encode() if token else None
        self._allowed_hosts = {host.lower() for host in allowed_hosts}
        # A public server's names are unknown. DNS rebinding gains nothing: browsers send a token only to its own host.
        self._allows_any_host = not allowed_hosts and not _is_loopback(address)

    def check_request(self, headers: dict[bytes, bytes]) -> None:
        match = _HOST_HEADER.fullmatch(headers.get(b"host", b"").decode("latin-1").lower())
        host = match and (match[1] or match[2])
        if not host or not (self._allows_any_host or host in self._allowed_hosts or _is_loopback(host)):
            raise HttpError("The Host header must be localhost or a name passed to --allow-host.", 403)
        is_cross_origin = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
        if is_cross_origin and headers.get(b"sec-fetch-dest") != b"document":
            raise HttpError("Cross-origin requests are forbidden, except for navigation to a page.", 403)
        if self._token and not compare_digest(_extract_token(headers.get(b"authorization", b"")), self._token):
            raise HttpError("Send the token as `Authorization: Bearer TOKEN`, or as the password of any user.", 401)


def _extract_token(authorization: bytes) -> bytes:
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            return b64decode(credentials).partition(b":")[2]
    return credentials if scheme.lower() == b"bearer" else b""


def add_access_control(app: ASGIApp, policy: AccessPolicy) -> ASGIApp:
    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        handler = app
        if scope["type"] == "http":
            try:
                policy.check_request(dict(scope["headers"]))
            except HttpError as error:
                challenge = {"WWW-Authenticate": 'Basic realm="KGFarm", charset="UTF-8"'}
                handler = PlainTextResponse(f"{error}\n", error.status, challenge if error.status == 401 else None)
        await handler(scope, receive, send)

    return handle_request
