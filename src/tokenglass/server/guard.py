"""The checks before any route: Host, Origin, API key and body size."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokenglass.base.addresses import is_loopback
from tokenglass.server.errors import ApiError
from tokenglass.server.options import BODY_LIMIT, Options

# These hold nothing of the user's. Any other route, present or future, needs the key.
_PUBLIC = re.compile(r"/|/health|/openapi\.json|/docs(/.*)?|/web/.*")
_HOST = re.compile(r"(\[[^\]]*\]|[^:]*)(:\d*)?")
_SAFE_HEADERS = {"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}


def adding_headers(send: Send, headers: dict[str, str]) -> Send:
    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            for name, value in headers.items():
                MutableHeaders(scope=message).setdefault(name, value)
        await send(message)

    return sending


def _check_host(host: str, options: Options) -> None:
    """Refuse unknown host names: a page that points its own name at 127.0.0.1 has the same origin."""
    name = found[1] if (found := _HOST.fullmatch(host)) else ""
    checked = is_loopback(options.host) or options.allowed_hosts  # elsewhere the key guards, and names are many
    if checked and not is_loopback(name) and name not in map(str.lower, options.allowed_hosts):
        remedy = "Use 127.0.0.1 or localhost, or start the server with --allow-host."
        raise ApiError(403, f"This server does not answer to the name {name!r:.80}. {remedy}", "host_not_allowed")


def _check_origin(headers: Headers, host: str, public: bool, options: Options) -> None:
    """Refuse other sites' pages. An image or script tag sends no Origin, but does send Sec-Fetch-Site."""
    if (origin := headers.get("origin")) is None:
        allowed = public or headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    else:
        allowed = origin.lower() in (f"http://{host}", f"https://{host}", *map(str.lower, options.allowed_origins))
    if not allowed:
        remedy = "If the page is yours, start the server with --allow-origin."
        raise ApiError(403, f"A web page of another origin may not call this server. {remedy}", "origin_not_allowed")


def _check_key(headers: Headers, key: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    sent = given if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")
    if not any(secrets.compare_digest(one.strip().encode(), key.encode()) for one in sent):
        message = "The API key is missing or wrong. Send it in the header `Authorization: Bearer KEY`, or in x-api-key."
        raise ApiError(401, message, "invalid_api_key", headers={"WWW-Authenticate": "Bearer"})


def _check_size(size: int) -> None:
    if size > BODY_LIMIT:
        message = f"The body is larger than the limit of {BODY_LIMIT >> 20} MiB. Send less."
        raise ApiError(413, message, "body_too_large")


async def _whole_body(receive: Receive) -> Message:
    """Read the body, checking its size as it comes: a chunked one states no length."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        _check_size(len(body))
        if not message.get("more_body"):
            return {"type": "http.request", "body": bytes(body), "more_body": False}
    return message


class Guard:
    def __init__(self, app: ASGIApp, options: Options) -> None:
        self._app, self._options = app, options

    def _check(self, scope: Scope) -> None:
        headers, options = Headers(scope=scope), self._options
        host = headers.get("host", "").lower()
        public = scope["method"] in ("GET", "HEAD") and bool(_PUBLIC.fullmatch(scope["path"]))
        _check_host(host, options)
        _check_origin(headers, host, public, options)
        if options.api_key is not None and not public:
            _check_key(headers, options.api_key)
        if (length := headers.get("content-length", "")).isdecimal():
            _check_size(int(length[:20]))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        send = adding_headers(send, _SAFE_HEADERS)
        try:
            self._check(scope)
            unread = [await _whole_body(receive)]
        except ApiError as api_error:
            scope["remark"] = api_error.code
            return await api_error.response(scope)(scope, receive, send)

        async def receiving() -> Message:
            return unread.pop() if unread else await receive()

        if unread[0]["type"] == "http.request":
            await self._app(scope, receiving, send)
        return None
