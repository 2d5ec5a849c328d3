"""What a request asks for, and the work that is being done for it."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenglass.api.background import Pending
from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.runs.record import Run
from tokenglass.server.openai.choice import Formatter, LogprobOptions
from tokenglass.server.openai.requests import Sampling
from tokenglass.server.openai.unsupported import ignored_fields


@dataclass(frozen=True)
class ResponsePlan:
    model: Model
    prompts: Sequence[PreparedRequest]  # one for each prompt
    n: int
    kind: str  # the response's `object`
    formatter: type[Formatter]
    stream: bool
    include_usage: bool
    logprobs: LogprobOptions | None
    echo: bool
    ignored: tuple[str, ...]


def plan_of(
    model: Model,
    prompts: Sequence[PreparedRequest],
    body: Sampling,
    kind: str,
    formatter: type[Formatter],
    alternatives: int | None,
    *,
    echo: bool = False,
) -> ResponsePlan:
    include_usage = bool(body.stream and body.stream_options and body.stream_options.include_usage)
    logprobs = None if alternatives is None else LogprobOptions(alternatives, body.logprobs_mode == "post_sampler")
    return ResponsePlan(
        model, prompts, body.n, kind, formatter, body.stream, include_usage, logprobs, echo, ignored_fields(body)
    )


class CancelScope:
    """The engine's tasks for one request, so that all can be called off. Threads may share it."""

    def __init__(self) -> None:
        self.summaries: list[Run] = []  # not yet recorded
        self._tasks: list[Pending] = []
        self._cause: Exception | None = None

    def adopt(self, task: Pending) -> None:
        self._tasks.append(task)
        if self._cause:
            task.abandoned = True

    def end(self, cause: Exception) -> None:
        self._cause = self._cause or cause
        for task in list(self._tasks):
            task.abandoned = True

    def check(self) -> None:
        if self._cause:
            raise self._cause

    def take_summaries(self) -> list[Run]:
        taken, self.summaries = self.summaries, []
        return taken
