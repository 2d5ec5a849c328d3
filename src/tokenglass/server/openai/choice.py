"""One choice of a response, read from the event loop while the engine's thread writes it."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.stream import Stream
from tokenglass.kernels.elementary import log
from tokenglass.runs.record import Run
from tokenglass.sampling.sampler import StageTrace, Top
from tokenglass.sampling.stopping import is_text
from tokenglass.server.active_request import FollowedAnswer
from tokenglass.server.openai.logprobs import FLOOR, Offsets, Scored, final_top
from tokenglass.server.openai.responses import Choice
from tokenglass.text.pieces import piece_bytes


@dataclass(frozen=True)
class LogprobOptions:
    alternatives: int
    post_sampler: bool


class LiveChoice:
    """A choice being generated. Making one submits its request to the engine."""

    def __init__(
        self,
        model: Model,
        prepared: PreparedRequest,
        choice: int,
        logprobs: LogprobOptions | None,
        follow: Callable[[Stream], FollowedAnswer],
    ) -> None:
        self.prepared, self.choice, self.logprobs, self.tokenizer = prepared, choice, logprobs, model.tokenizer
        self._offsets = Offsets(model.tokenizer.drops_leading_space(prepared.prompt.ids))
        self._final_tops = tops = list[Top]()
        self._held: deque[Scored] = deque()  # tokens whose text has not been given out
        self._pieces = self._steps = self._characters = 0

        def note(trace: StageTrace) -> None:
            """Keep a step's alternatives. As a method, it would keep the stream alive through its own finalizer."""
            tops.append(final_top(trace, logprobs.alternatives if logprobs else 0))

        on_funnel = note if logprobs and logprobs.post_sampler else None
        self.stream = model.start(prepared, choice=choice, on_funnel=on_funnel)
        self.generation = self.stream.watch(lambda: None)
        self._followed = follow(self.stream)

    @property
    def run(self) -> Run | None:
        return self._followed.run

    def take(self) -> tuple[str, list[Scored]]:
        """Return the new text and the tokens that start in it. Once `run` is set, that is all the rest."""
        pieces = self.generation.pieces[self._pieces :]  # before the steps, which the engine appends sooner
        self._pieces += len(pieces)
        self._characters += len(text := "".join(pieces))
        if self.logprobs:
            self._score_new_steps(self.logprobs)
        tokens = []
        while self._held and (self.run or self._held[0].offset < self._characters):
            token = self._held.popleft()
            unseen = token.offset >= self._characters
            tokens.append(replace(token, offset=self._characters, written=False) if unseen else token)
        return text, tokens

    def _score_new_steps(self, logprobs: LogprobOptions) -> None:
        for step in self.generation.steps[self._steps :]:
            if logprobs.post_sampler:
                logprob, top = log(step.probability), self._final_tops[self._steps]
            else:
                logprob = FLOOR if step.logprob is None else step.logprob
                top = tuple((other.id, other.logprob) for other in step.top[: logprobs.alternatives])
            written = is_text(step.id, self.prepared.settings)
            offset = self._offsets.of(piece_bytes(step.token) if written else b"")
            self._held.append(Scored(step.id, logprob, top, offset, written))
            self._steps += 1


class Formatter(Protocol):
    """Formats a choice for one route: whole, or as a stream's chunks."""

    live: LiveChoice

    def __init__(self, live: LiveChoice, index: int, prompt: Sequence[Scored] | None) -> None:
        """`prompt` is None unless it is to be echoed."""

    def first(self) -> Choice: ...

    def progress(self) -> list[Choice]:
        """Return what is new. Once the run has ended, the last has the finish reason."""

    def whole(self, run: Run) -> Choice: ...
