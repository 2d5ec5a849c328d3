"""`serve --upstream`: passes /v1 on unchanged, and records each completion."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import httpx2
from fastapi import APIRouter, Request, Response

from tokenglass.base.notices import announce
from tokenglass.remote.endpoint import CHAT, COMPLETIONS, SECRET_NAME, Endpoint, endpoint_at, secrets_in_query
from tokenglass.remote.keys import Keys
from tokenglass.remote.observing import request_hash
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store
from tokenglass.server.body import json_object
from tokenglass.server.errors import ApiError
from tokenglass.server.proxy.recorder import Recorder, recorder_for
from tokenglass.server.proxy.relay import HOP_BY_HOP, RUN_HEADER, Relay
from tokenglass.server.service import Service, ServiceOf

TIMEOUT = 600.0  # as the openai client's own: a reply that is not streamed is silent until it is whole
NOT_PASSED_ON = (*HOP_BY_HOP, "host", "cookie", "origin", "referer", "accept-encoding", "expect")


def _credentials(request: Request) -> Iterable[str]:
    for name, value in request.headers.items():
        if SECRET_NAME.search(name) and name != "idempotency-key":
            yield value.rpartition(" ")[2]
    yield from secrets_in_query(request.url.query)


def _forwarded(endpoint: Endpoint, service: Service, request: Request, route: str, body: bytes) -> httpx2.Request:
    """Build the upstream's request. This server's own key goes no further, in any header."""
    own = service.options.api_key
    dropped = {*NOT_PASSED_ON, *request.headers.get("connection", "").lower().replace(" ", "").split(",")}
    dropped |= {"authorization"} if own or endpoint.authorization else set()
    headers = [
        (name, value)
        for name, value in request.headers.raw
        if name.decode("latin-1") not in dropped and not (own and value.rpartition(b" ")[2] == own.encode())
    ]
    headers += [(b"authorization", endpoint.authorization.encode())] if endpoint.authorization else []
    url = endpoint.url(quote(route, safe="/:@"), request.scope["query_string"].decode("latin-1"))
    extensions = {"timeout": httpx2.Timeout(endpoint.timeout).as_dict()}
    return httpx2.Request(request.method, url, headers=headers, content=body, extensions=extensions)


def _with_defaults(route: str, content: bytes, defaults: Mapping[str, Any]) -> bytes:
    """Add the settings of `serve --seed` and `--temperature` to a completion that lacks them."""
    if not defaults or route not in (CHAT, COMPLETIONS):
        return content
    body = json_object(content)
    missing = {name: value for name, value in defaults.items() if body.get(name) is None}
    return json.dumps(body | missing).encode() if missing else content


class _Playback:
    """Plays back recorded replies. A request that has several gets them in order, in a cycle."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._played = endpoint, Counter[str]()

    def _next(self, store: Store, key: str) -> Run | None:
        names = store.observed(key)
        for _ in names:
            self._played[key] += 1
            run = store.get(names[(self._played[key] - 1) % len(names)])
            if run.exchange and run.exchange.received is not None:
                return run
        return None

    async def answer(self, store: Store, request: Request, route: str, content: bytes) -> Response:
        key = request_hash(self._endpoint.name, route, json_object(content or b"{}"))
        run = await asyncio.to_thread(self._next, store, key)
        if not (run and run.exchange and run.exchange.received):
            message = "No reply is recorded for this very request. Send it once to a server without --offline."
            raise ApiError(404, message, "not_recorded")
        request.scope["remark"], body = f"played back run {run.id}", run.exchange.received
        kind = "application/json" if body.lstrip().startswith("{") else "text/event-stream"
        return Response(body, headers={RUN_HEADER: run.id}, media_type=kind)


def upstream_router(
    url: str, *, key_env: str | None = None, timeout: float | None = None, offline: bool = False
) -> APIRouter:
    """Proxy /v1. The application's key is passed on, unless `key_env`, the URL or the server has one."""
    endpoint = endpoint_at(url, None if offline else key_env, TIMEOUT if timeout is None else timeout, lend=False)
    # With no client around it, nothing logs a URL, keeps a cookie, follows a redirect or tries again.
    transport = httpx2.AsyncHTTPTransport(proxy=endpoint.proxy(), limits=httpx2.Limits(max_connections=None))
    playback, unrecorded = _Playback(endpoint), set[str]()

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        async with transport:
            yield

    async def recorder_on(
        route: str, body: bytes, keys: Keys, tags: Mapping[str, str], trace: str | None
    ) -> Recorder | None:
        if route in (CHAT, COMPLETIONS):
            return await asyncio.to_thread(recorder_for, endpoint.name, route, body, keys, tags, trace)
        if (group := route.partition("/")[0]).isalpha() and len(group) < 16 and group not in unrecorded:
            unrecorded.add(group)
            announce(f"Requests to /v1/{group} are passed on, and not recorded.")
        return None

    router = APIRouter(lifespan=lifespan)

    @router.api_route("/v1/{route:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"], include_in_schema=False)
    async def pass_on(route: str, request: Request, service: ServiceOf) -> Response:
        if {".", ".."} & set(route.replace("\\", "/").split("/")):
            raise ApiError(400, "The path leads out of /v1. Leave its dots out.")
        options = service.options
        body = _with_defaults(route, await request.body(), options.defaults if request.method == "POST" else {})
        if offline:
            return await playback.answer(service.store, request, route, body)
        keys, labels = endpoint.keys.adding(_credentials(request)), (options.tags, request.headers.get("traceparent"))
        try:
            forwarded = _forwarded(endpoint, service, request, route, body)
        except httpx2.InvalidURL:
            raise ApiError(400, "The path or the query is not valid in a URL. Mend it.") from None
        recorder = (
            await recorder_on(route, body, keys, *labels) if request.method == "POST" and options.record else None
        )
        return Relay(service, endpoint, transport, forwarded, recorder, keys)

    return router
