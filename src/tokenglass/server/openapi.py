"""The OpenAPI document. Routes read their own bodies, off the event loop, so FastAPI must be told their shapes."""

from functools import cache
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from tokenglass.server.errors import Error

_REFERENCE = "#/components/schemas/{model}"
_bodies: list[type[BaseModel]] = []  # of every route that has been declared


def described(
    body: type[BaseModel] | None, response: Any, *, streams: bool | str = False, error: Any = Error
) -> dict[str, Any]:
    """Return the arguments for a route's decorator. `streams` is a media type, or True for server-sent events."""
    events: dict[str, Any] = {"text/event-stream" if streams is True else streams: {}} if streams else {}
    responses = {
        200: {"model": response, "content": events},
        "4XX": {"model": error, "description": "The request is refused. A 429 comes with Retry-After."},
    }
    if body is None:
        return {"responses": responses}
    _bodies.append(body)
    content = {"application/json": {"schema": {"$ref": _REFERENCE.format(model=body.__name__)}}}
    return {"responses": responses, "openapi_extra": {"requestBody": {"required": True, "content": content}}}


def describe(app: FastAPI, needs_key: bool) -> None:
    @cache
    def document() -> dict[str, Any]:
        made = FastAPI.openapi(app)
        _, shapes = models_json_schema([(body, "validation") for body in _bodies], ref_template=_REFERENCE)
        components = made.setdefault("components", {})
        components["schemas"] = components.get("schemas", {}) | shapes["$defs"]
        if needs_key:
            components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
            made["security"] = [{"key": []}]
        return made

    app.openapi = document  # type: ignore[method-assign]
