"""What a request asks for, and the work that is being done for it."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenglass.api.model import Model, Order
from tokenglass.engine.task import Task
from tokenglass.runs.record import Run
from tokenglass.server.openai.choice import Logprobs, Voice
from tokenglass.server.openai.requests import Sampling
from tokenglass.server.openai.unsupported import ignored_fields


@dataclass(frozen=True)
class Plan:
    model: Model
    orders: Sequence[Order]  # one for each prompt
    n: int
    kind: str  # the response's `object`
    voice: type[Voice]
    stream: bool
    include_usage: bool
    logprobs: Logprobs | None
    echo: bool
    ignored: tuple[str, ...]


def plan_of(
    model: Model,
    orders: Sequence[Order],
    body: Sampling,
    kind: str,
    voice: type[Voice],
    alternatives: int | None,
    *,
    echo: bool = False,
) -> Plan:
    include_usage = bool(body.stream and body.stream_options and body.stream_options.include_usage)
    logprobs = None if alternatives is None else Logprobs(alternatives, body.logprobs_mode == "post_sampler")
    return Plan(model, orders, body.n, kind, voice, body.stream, include_usage, logprobs, echo, ignored_fields(body))


class Errand:
    """The engine's tasks for one request, so that all can be called off. Threads may share it."""

    def __init__(self) -> None:
        self.summaries: list[Run] = []  # not yet recorded
        self._tasks: list[Task] = []
        self._cause: Exception | None = None

    def adopt(self, task: Task) -> None:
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
