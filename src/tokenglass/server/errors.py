"""Every failure as OpenAI's clients expect it: a status, and `{"error": {message, type, param, code}}`."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from tokenglass.base.errors import ContextLengthError, InputError, TokenglassError
from tokenglass.text.visible import harmless

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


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
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": harmless(str(self)), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        """Build the response. Clients are told not to retry a 500, which an exact engine would repeat."""
        headers = self.headers | ({"x-should-retry": "false"} if self.status == 500 else {})
        return Response(json.dumps(self.to_data()), self.status, headers, "application/json")


def invalid_field(problem: Mapping[str, Any]) -> ApiError:
    """Convert one of pydantic's errors."""
    path = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
    where = harmless("".join(path).lstrip(".")[:200])
    if problem["type"] == "missing":
        return ApiError(400, f"The request lacks {where}. Add it.", "missing_required_parameter", where)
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
        case HTTPException(status_code=404, detail="Not Found"):
            return ApiError(404, "There is no such route. /docs lists them; an OpenAI base URL ends in /v1.")
        case HTTPException():
            return ApiError(error.status_code, str(error.detail), headers=error.headers)
    return ApiError(500, f"The server failed with {type(error).__name__}. Its log says where.")


def handle_errors(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        api_error = api_error_for(error)
        request.scope["remark"] = request.scope.get("remark") or api_error.code
        return api_error.response()

    for kind in (ApiError, TokenglassError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, handle)
