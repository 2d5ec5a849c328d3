"""Logs a line for each request, with no body, query or error message, since those may hold a prompt."""

import logging
import time
import traceback
from http import HTTPMethod

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokenglass.server.errors import api_error_for
from tokenglass.server.metrics import Metrics

log = logging.getLogger("tokenglass.server")

CLIENT_LEFT = 499  # as nginx has it
_POLLED = ("/health", "/metrics", "/inspector", "/web")


def log_failure(error: BaseException) -> None:
    frames = traceback.extract_tb(error.__traceback__)
    log.error("%s at %s", type(error).__name__, " < ".join(f"{f.filename}:{f.lineno}" for f in reversed(frames[-6:])))


class RequestLog:
    """Logs each request, with any `scope["remark"]` that its route left, and answers uncaught errors."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status, run = time.perf_counter(), CLIENT_LEFT, None

        async def sending(message: Message) -> None:
            nonlocal status, run
            if message["type"] == "http.response.start":
                status, run = message["status"], Headers(raw=list(message.get("headers", []))).get("x-request-id")
            await send(message)

        try:
            await self._app(scope, receive, sending)
        except Exception as error:
            log_failure(error)
            if status == CLIENT_LEFT:
                await api_error_for(error).response(scope)(scope, receive, sending)
        finally:
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "-"
            route = getattr(scope.get("route"), "path", "-")
            if status >= 400 or not route.startswith(_POLLED):
                self._metrics.responses.labels(route, status).inc()
                remark = scope.get("remark") or (run and f"run {run}")
                seconds = time.perf_counter() - began
                log.info("%s %s %d %.2f s%s", method, route, status, seconds, f", {remark}" if remark else "")
        return None
