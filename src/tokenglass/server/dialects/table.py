"""The dialects side by side: the routes of each, which requests are its own, and how it words an error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenglass.server.dialects.anthropic import routes as anthropic
from tokenglass.server.dialects.ollama import embeddings as ollama_embeddings
from tokenglass.server.dialects.ollama import models as ollama_models
from tokenglass.server.dialects.ollama import routes as ollama
from tokenglass.server.dialects.openai import chat, completions, embeddings, models, prompts
from tokenglass.server.dialects.responses import routes as responses
from tokenglass.server.errors import WORDING, ApiError


@dataclass(frozen=True)
class Dialect:
    routers: Sequence[APIRouter]
    owns: Callable[[str, Headers], bool]  # given a request's path and headers
    error_data: Callable[[ApiError], dict[str, Any]]


DIALECTS = (  # the earliest that owns a request words its errors
    Dialect(
        [ollama.router, ollama_embeddings.router, ollama_models.router],
        lambda path, _: path.startswith("/api/"),
        ollama.error_data,
    ),
    Dialect([anthropic.router], anthropic.owns, anthropic.error_data),
    Dialect(
        [chat.router, completions.router, responses.router, embeddings.router, models.router, prompts.router],
        lambda path, headers: True,
        ApiError.to_data,
    ),
)
SERVED = (
    "OpenAI's /v1/chat/completions, /v1/completions, /v1/responses, /v1/embeddings and /v1/models, "
    "Anthropic's /v1/messages, and Ollama's /api/chat, /api/generate, /api/embed and /api/tags. "
    "The base URL ends in /v1 for an OpenAI client, and has no path for the other two. /docs lists every route"
)


def no_route(serves_apis: bool, path: str) -> ApiError:
    served = SERVED if serves_apis else "the inspector at /, and no model. For the APIs, start `tokenglass serve`"
    return ApiError(404, f"There is no route {path!r:.200}. This server has {served}.", "unknown_route")


class Wording:
    """Notes how a request's errors are to be worded, before the guard or any route can refuse it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            path, headers = scope["path"], Headers(scope=scope)
            scope[WORDING] = next(dialect.error_data for dialect in DIALECTS if dialect.owns(path, headers))
        await self._app(scope, receive, send)
