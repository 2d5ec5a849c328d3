"""`serve --upstream`: passes /v1 and /api on unchanged, and records each answer."""

import asyncio
import re
import threading
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import quote

import httpx2
from cachetools import LRUCache
from fastapi import APIRouter, Request, Response

from tokenglass.base.notices import announce
from tokenglass.remote.endpoint import MESSAGES, RESPONSES, SECRET_NAME, Endpoint, endpoint_at, secrets_in_query
from tokenglass.remote.keys import Keys
from tokenglass.remote.observing import request_hash
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store
from tokenglass.server.body import json_object
from tokenglass.server.dialects.ollama.routes import LINES
from tokenglass.server.errors import ApiError
from tokenglass.server.labels import labels_of
from tokenglass.server.proxy.apis import APIS, with_defaults
from tokenglass.server.proxy.recorder import Recorder, recorder_for
from tokenglass.server.proxy.relay import HOP_BY_HOP, Relay
from tokenglass.server.remarks import RUN_HEADER
from tokenglass.server.service import Service, ServiceOf

TIMEOUT = 600.0  # as the openai client's own: a reply that is not streamed is silent until it is whole
REMEMBERED_RESPONSES = 100_000  # whose runs a `previous_response_id` or a thread can find
METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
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
    dropped |= {"x-api-key"} if endpoint.authorization else set()
    headers = [
        (name, value)
        for name, value in request.headers.raw
        if name.decode("latin-1") not in dropped and not (own and value.rpartition(b" ")[2] == own.encode())
    ]
    scheme, _, key = (endpoint.authorization or "").encode().partition(b" ")
    if scheme == b"Bearer" and "x-api-key" in request.headers:  # where an Anthropic client puts its key
        headers.append((b"x-api-key", key))
    elif scheme:
        headers.append((b"authorization", scheme + b" " + key))
    url = endpoint.url(quote(route, safe="/:@"), request.scope["query_string"].decode("latin-1"))
    extensions = {"timeout": httpx2.Timeout(endpoint.timeout).as_dict()}
    return httpx2.Request(request.method, url, headers=headers, content=body, extensions=extensions)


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
        kind = LINES if route.startswith("/") and run.exchange.parameters.get("stream") else kind
        return Response(body, headers={RUN_HEADER: run.id}, media_type=kind)


def upstream_router(
    url: str, *, key_env: str | None = None, timeout: float | None = None, offline: bool = False
) -> APIRouter:
    """Proxy /v1 and /api. The application's key is passed on, unless `key_env`, the URL or the server has one."""
    endpoint = endpoint_at(url, None if offline else key_env, TIMEOUT if timeout is None else timeout, lend=False)
    # With no client around it, nothing logs a URL, keeps a cookie, follows a redirect or tries again.
    transport = httpx2.AsyncHTTPTransport(proxy=endpoint.proxy(), limits=httpx2.Limits(max_connections=None))
    playback, unrecorded = _Playback(endpoint), set[str]()
    by_response_id, lock = LRUCache[str, str](REMEMBERED_RESPONSES), threading.Lock()

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        async with transport:
            yield

    def record(service: Service, request: Request, route: str, body: bytes, keys: Keys) -> Recorder | None:
        def find(name: str) -> Run:
            with lock:
                run_id = by_response_id.get(name)
            return service.stored_run(run_id or "")

        if route in APIS:
            labels = partial(labels_of, service.options.tags, traceparent=request.headers.get("traceparent"))
            return recorder_for(endpoint.name, route, body, keys, find, labels)
        group = "/".join(request.url.path.split("/")[:3])
        if re.fullmatch("[/a-z0-9]{1,20}", group) and group not in unrecorded and group[4:] not in APIS:
            unrecorded.add(group)
            announce(f"Requests to {group} are passed on, and not recorded.")
        return None

    def remember(recorder: Recorder) -> None:
        if recorder.sent.route in (RESPONSES, MESSAGES) and (name := recorder.transcript.about.id):
            with lock:
                by_response_id[str(name)[:200]] = recorder.id

    async def pass_on(route: str, request: Request, service: Service) -> Response:
        if {".", ".."} & set(route.replace("\\", "/").split("/")):
            raise ApiError(400, "The path leads out of the API. Leave its dots out.")
        options, posted = service.options, request.method == "POST"
        body = with_defaults(route, await request.body(), options.defaults if posted else {})
        if offline:
            return await playback.answer(service.store, request, route, body)
        keys, recorded = endpoint.keys.adding(_credentials(request)), posted and options.record
        try:
            forwarded = _forwarded(endpoint, service, request, route, body)
        except httpx2.InvalidURL:
            raise ApiError(400, "The path or the query is not valid in a URL. Mend it.") from None
        recorder = await asyncio.to_thread(record, service, request, route, body, keys) if recorded else None
        return Relay(service, endpoint, transport, forwarded, recorder, keys, remember)

    router = APIRouter(lifespan=lifespan, include_in_schema=False)

    @router.api_route("/v1/{route:path}", methods=METHODS)
    async def under_v1(route: str, request: Request, service: ServiceOf) -> Response:
        return await pass_on(route.lstrip("/"), request, service)

    @router.api_route("/api/{route:path}", methods=METHODS)
    async def under_api(route: str, request: Request, service: ServiceOf) -> Response:
        return await pass_on(f"/api/{route}", request, service)

    return router
