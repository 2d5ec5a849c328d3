"""What a request asks for, and the work that is being done for it."""

from collections.abc import Sequence

from tokenglass.api.background import Pending
from tokenglass.api.prepared import PreparedRequest
from tokenglass.runs.record import Run
from tokenglass.server.openai.choice import Formatter, LogprobOptions
from tokenglass.server.openai.requests import ChatBody, CompletionBody
from tokenglass.server.openai.unsupported import ignored_fields


class ResponsePlan:
    def __init__(
        self,
        body: ChatBody | CompletionBody,
        prompts: Sequence[PreparedRequest],
        kind: str,  # the response's `object`
        formatter: type[Formatter],
        alternatives: int | None,
    ) -> None:
        self.prompts, self.kind, self.formatter, self.n, self.stream = prompts, kind, formatter, body.n, body.stream
        self.echo = isinstance(body, CompletionBody) and body.echo
        self.include_usage = bool(body.stream and body.stream_options and body.stream_options.include_usage)
        post_sampler = body.logprobs_mode == "post_sampler"
        self.logprobs = None if alternatives is None else LogprobOptions(alternatives, post_sampler)
        self.ignored = ignored_fields(body)


class CancelScope:
    """The engine's tasks for one request, to be cancelled together. Threads may share it."""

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
