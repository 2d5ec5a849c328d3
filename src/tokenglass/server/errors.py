"""Every failure as a status and a message, which the request's API words as its clients expect."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import Scope
from typing_extensions import TypedDict  # pydantic needs this one on Python 3.11

from tokenglass.base.errors import ContextLengthError, InputError, TokenglassError
from tokenglass.text.visible import harmless

WORDING = "wording"  # in a scope: the function that makes the body of an error
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ErrorDetail(TypedDict):
    message: str
    type: str
    param: str | None
    code: str | None


class Error(TypedDict):
    error: ErrorDetail


class ClientLeft(Exception):
    """Ends work that nobody is waiting for."""


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.headers = status, code, param, dict(headers or {})

    def to_data(self) -> dict[str, Any]:
        """Word the error as OpenAI does."""
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": harmless(str(self)), "type": kind, "param": self.param, "code": self.code}}

    def response(self, scope: Scope) -> Response:
        """Build the response. Clients are told not to retry a 500, which an exact engine would repeat."""
        headers = self.headers | ({"x-should-retry": "false"} if self.status == 500 else {})
        return Response(
            json.dumps(scope.get(WORDING, ApiError.to_data)(self)), self.status, headers, "application/json"
        )


def missing_field(name: str) -> ApiError:
    return ApiError(400, f"The request lacks {name}. Add it.", "missing_required_parameter", name)


def invalid_field(problem: Mapping[str, Any]) -> ApiError:
    """Convert one of pydantic's errors."""
    path = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
    where = harmless("".join(path).lstrip(".")[:200])
    if problem["type"] == "missing":
        return missing_field(where)
    cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] == "literal_error" and isinstance(problem.get("input"), str):
        cause += f", not {problem['input']!r:.80}"
    return ApiError(400, f"{where or 'The body'} is not valid. {cause}.", "invalid_value", where or None)


def api_error_for(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case ContextLengthError():
            return ApiError(400, str(error), "context_length_exceeded")
        case InputError():
            return ApiError(400, str(error))
        case TokenglassError():
            return ApiError(500, str(error))
        case RequestValidationError():
            return invalid_field(error.errors()[0])
        case HTTPException():
            return ApiError(error.status_code, str(error.detail), headers=error.headers)
    return ApiError(500, f"The server failed with {type(error).__name__}. Its log says where.")


def handle_errors(app: FastAPI, no_route: Callable[[str], ApiError]) -> None:
    """`no_route` makes the error for a path that is not served."""

    async def handle(request: Request, error: Exception) -> Response:
        unknown = isinstance(error, HTTPException) and error.status_code == 404
        api_error = no_route(request.scope["path"]) if unknown else api_error_for(error)
        request.scope["remark"] = request.scope.get("remark") or api_error.code
        return api_error.response(request.scope)

    for kind in (ApiError, TokenglassError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, handle)
