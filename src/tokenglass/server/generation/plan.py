"""What a request asks for, and the part of a dialect that writes the response."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import msgspec

from tokenglass.api.prepared import PreparedRequest
from tokenglass.server.active_request import ActiveRequest
from tokenglass.server.errors import ApiError
from tokenglass.server.generation.events import LiveChoice, LogprobOptions, Update
from tokenglass.server.generation.logprobs import Scored
from tokenglass.server.remarks import Remarks, remarks
from tokenglass.server.served_model import ServedModel


@dataclass(frozen=True)
class ResponsePlan:
    served: ServedModel
    prompts: Sequence[PreparedRequest]
    writer: Callable[["Answers"], "Writer"]
    n: int  # answers to each prompt
    stream: bool
    logprobs: LogprobOptions | None
    echo: bool  # the prompts are part of the response
    ignored: tuple[str, ...]


@dataclass(frozen=True)
class Answers:
    """The answers to one request, under way."""

    plan: ResponsePlan
    active: ActiveRequest
    choices: Sequence[LiveChoice]
    scored_prompts: Sequence[Sequence[Scored]]  # empty unless they are echoed with logprobs
    created: int = field(default_factory=lambda: int(time.time()))

    @property
    def run_id(self) -> str:
        return self.choices[0].stream.id

    def remarks(self, more: Iterable[str] = ()) -> Remarks:
        active, prompts = self.active, self.plan.prompts
        noted = [*(prepared.notices for prepared in prompts), *(run.notices for run in active.runs), more]
        return remarks(chain(*noted), prompts[0].prompt.left_out, active.writes)


class Writer(ABC):
    """Words one response for an API: whole, or as the frames of a stream."""

    media_type = "text/event-stream; charset=utf-8"

    def __init__(self, answers: Answers) -> None:
        self.answers, self.served = answers, answers.plan.served

    @abstractmethod
    def whole(self, updates: Sequence[Sequence[Update]]) -> object:
        """Return the body, given all the updates of each choice."""

    @abstractmethod
    def start(self) -> Iterable[bytes]: ...

    @abstractmethod
    def update(self, update: Update) -> Iterable[bytes]: ...

    @abstractmethod
    def fail(self, error: ApiError) -> Iterable[bytes]:
        """End a stream whose status has gone out already."""

    def end(self) -> Iterable[bytes]:
        return ()

    def heartbeat(self) -> bytes:
        return b": waiting\n\n"


def event(data: Any, name: str | None = None) -> bytes:
    """Frame a server-sent event."""
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + msgspec.json.encode(data) + b"\n\n"
