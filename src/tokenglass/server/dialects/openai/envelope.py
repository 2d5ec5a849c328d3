"""What chat completions and completions share: the id, the fingerprint, the usage and the remarks around choices."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

from tokenglass.runs.record import Run
from tokenglass.server.dialects.openai.shapes import Choice, Completion, CompletionUsage
from tokenglass.server.errors import ApiError
from tokenglass.server.generation.events import LiveChoice, Update, joined
from tokenglass.server.generation.fields import Sampling
from tokenglass.server.generation.plan import Answers, ResponsePlan, Writer, event
from tokenglass.server.remarks import Remarks

DONE = b"data: [DONE]\n\n"


def _usage(plan: ResponsePlan, runs: Sequence[Run]) -> CompletionUsage:
    """Add up the usage. Each prompt counts once, and one that was scored has no cached tokens."""
    prompts = [run.usage for run in runs if run.choice == 0]
    sent, written = sum(usage.prompt_tokens for usage in prompts), sum(run.usage.completion_tokens for run in runs)
    cached = 0 if plan.echo and plan.logprobs else sum(usage.cached_tokens for usage in prompts)
    return {
        "prompt_tokens": sent,
        "completion_tokens": written,
        "total_tokens": sent + written,
        "prompt_tokens_details": {"cached_tokens": cached},
    }


class ChoicesWriter(Writer):
    objects: tuple[str, str]  # the `object` of a whole response, and of a chunk

    def __init__(self, body: Sampling, answers: Answers) -> None:
        super().__init__(answers)
        self._said: Remarks | None = None
        self._head: Completion = {
            "id": answers.run_id,
            "object": self.objects[body.stream],
            "created": answers.created,
            "model": self.served.name,
            "system_fingerprint": self.served.fingerprint,
            "choices": [],
        }
        if body.stream and body.stream_options and body.stream_options.include_usage:
            self._head["usage"] = None

    @abstractmethod
    def first(self, live: LiveChoice) -> Choice: ...

    @abstractmethod
    def progress(self, update: Update) -> Iterable[Choice]:
        """Return what is new. Once the run has ended, the last has the finish reason."""

    @abstractmethod
    def finished(self, update: Update, run: Run) -> Choice: ...

    def whole(self, updates: Sequence[Sequence[Update]]) -> Completion:
        choices = [self.finished(joined(own), run) for own, run in zip(updates, self.answers.active.runs, strict=True)]
        return {**self._with_usage(), "choices": choices, "tokenglass": self.answers.remarks()}

    def start(self) -> Iterator[bytes]:
        return (self._chunk(self.first(live)) for live in self.answers.choices)

    def update(self, update: Update) -> Iterator[bytes]:
        return map(self._chunk, self.progress(update))

    def end(self) -> list[bytes]:
        return [event(self._with_usage()), DONE] if "usage" in self._head else [DONE]

    def fail(self, error: ApiError) -> list[bytes]:
        return [event(error.to_data() | {"tokenglass": self.answers.remarks()}), DONE]

    def _chunk(self, choice: Choice) -> bytes:
        """Wrap a choice. The first chunk has the remarks, and one that ends a choice has them if they have changed."""
        chunk: Completion = {**self._head, "choices": [choice]}
        if (self._said is None or choice["finish_reason"]) and (now := self.answers.remarks()) != self._said:
            chunk["tokenglass"] = self._said = now
        return event(chunk)

    def _with_usage(self) -> Completion:
        return {**self._head, "usage": _usage(self.answers.plan, self.answers.active.runs)}
