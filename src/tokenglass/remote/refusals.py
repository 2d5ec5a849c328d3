"""What to do when an endpoint turns a request down: ask again in a form that it takes, or say what to mend."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tokenglass.base.errors import ContextLengthError, InputError
from tokenglass.remote.endpoint import Endpoint
from tokenglass.remote.observing import told
from tokenglass.remote.transcript import REMEDIES, Transcript

Body = dict[str, Any]
PASSING = (408, 409, 429)  # like 5xx, these say nothing against the request
_TOO_LONG = re.compile(r"(?i)context[_ ](length|size|window)")


@dataclass(frozen=True)
class Concession:
    """A retry without something that tokenglass added, never something that the user asked for."""

    complaint: str  # a pattern
    change: Callable[[Body], Body]
    notice: str | None = None
    lasting: bool = True  # the endpoint would refuse the same in any request


def _without(*names: str) -> Callable[[Body], Body]:
    return lambda body: {name: value for name, value in body.items() if name not in names}


def _renamed(body: Body) -> Body:
    return {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in body.items()}


def without_strict(body: Body) -> Body:
    match body.get("response_format"):
        case {"json_schema": dict(described), **rest}:
            return body | {"response_format": {**rest, "json_schema": _without("strict")(described)}}
    return body


STRICT = Concession(
    "strict|schema|response_format",
    without_strict,
    "The endpoint refused to enforce the schema strictly, so it was asked without strict and may not follow it. "
    "OpenAI wants every property required, and additionalProperties false.",
    lasting=False,
)
LOGPROBS = Concession(
    "logprobs|can handle the requested parameters",  # the second is OpenRouter's
    _without("logprobs", "top_logprobs"),
    "The endpoint refused to give logprobs, so it was asked without them and the run has no steps.",
)
CONCESSIONS = (
    Concession("stream_options", _without("stream_options")),
    Concession("max_completion_tokens", _renamed),
    Concession("repeat_penalty", _without("repeat_penalty")),  # it went beside repetition_penalty, which stays
    LOGPROBS,
    STRICT,
)


def is_refusal(heard: Transcript) -> bool:
    return heard.status is not None and 300 <= heard.status < 500 and heard.status not in PASSING


def is_passing(heard: Transcript) -> bool:
    """Whether a reply of status 200 holds nothing but an error that is worth another try."""
    status = heard.stated_status
    return status is not None and (status in PASSING or status >= 500) and not heard.has_begun


def concession_for(heard: Transcript, body: Body, allowed: tuple[Concession, ...]) -> Concession | None:
    fitting = (c for c in allowed if re.search(c.complaint, heard.complaint, re.IGNORECASE) and c.change(body) != body)
    return next(fitting, None) if is_refusal(heard) else None


def refusal(heard: Transcript, endpoint: Endpoint) -> InputError:
    reason = told(heard.complaint, endpoint.keys).rstrip(".") or "no reason given"
    said = f"{endpoint.name} answered {heard.status}: {reason}."
    if heard.status in (401, 403) and endpoint.authorization:
        return InputError(f"{said} Check the key.")
    if heard.status in (401, 403):
        return InputError(f"{said} No key was sent. Name the variable that holds it with --key-env.")
    if heard.status in REMEDIES:
        return InputError(f"{said} {REMEDIES[heard.status]}")
    if heard.status in range(300, 400):
        return InputError(f"{said} A redirect is not followed, since the key would go with it. Give the new URL.")
    if heard.status in (404, 405):
        return InputError(f"{said} Check the model's name, and the URL, which most often ends in /v1.")
    if _TOO_LONG.search(heard.received):
        return ContextLengthError(f"{said} Shorten the prompt.")
    return InputError(f"{said} Change the request.")
