"""Parsing and checking a request's body, and writing a response's."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import msgspec
from fastapi import Response
from pydantic import BaseModel, ValidationError

from tokenglass.runs.checks import not_json
from tokenglass.server.errors import ApiError, invalid_field
from tokenglass.server.options import DEEPEST_BODY
from tokenglass.server.remarks import ignored_header

Body = TypeVar("Body", bound=BaseModel)


def _not_json(cause: str) -> NoReturn:
    raise ApiError(400, f"The body is not a JSON object ({cause}). Send one, in UTF-8.", "invalid_json")


def _too_deep(data: Any) -> bool:
    level = [data]
    for _ in range(DEEPEST_BODY):
        values = (value for outer in level for value in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [value for value in values if isinstance(value, dict | list)]):
            return False
    return True


def json_object(body: bytes) -> dict[str, Any]:
    """Parse a body of any content type, since `curl -d` gives a wrong one. The guard keeps web forms out."""
    constants: list[str] = []

    def constant(name: str) -> float:
        constants.append(name)
        return float(name)

    try:
        data = json.loads(body, parse_constant=constant)
        if not isinstance(data, dict):
            _not_json("it is not in braces")
        if not _too_deep(data):
            return _not_json(f"{not_json(data)}, and JSON has no {constants[0]}") if constants else data
    except json.JSONDecodeError as error:
        _not_json(f"{error.msg.removesuffix(' at')}, line {error.lineno}, column {error.colno}")
    except UnicodeDecodeError as error:
        _not_json(f"see byte {error.start}")
    except ValueError:
        _not_json("a number has thousands of digits")
    except RecursionError:
        pass
    raise ApiError(400, f"The body nests more than {DEEPEST_BODY} levels deep. Flatten it.", "invalid_json")


def _plain(value: Any) -> Any:
    """Turn 5.0 into 5: some clients write every number so."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def check_body(kind: type[Body], given: Mapping[str, Any]) -> Body:
    """Check a body's fields. As with OpenAI, null leaves one unset."""
    try:
        return kind.model_validate({name: _plain(value) for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise invalid_field(error.errors(include_url=False)[0]) from None


def parse_body(kind: type[Body], body: bytes) -> Body:
    return check_body(kind, json_object(body))


def json_response(data: object, ignored: Sequence[str] = ()) -> Response:
    return Response(msgspec.json.encode(data), 200, ignored_header(ignored), "application/json")
