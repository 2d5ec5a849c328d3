"""What generation tells a dialect. The engine's thread writes a choice, and the event loop takes updates from it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec

from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.stream import Stream
from tokenglass.kernels.elementary import log
from tokenglass.runs.record import Run
from tokenglass.sampling.sampler import StageTrace, Top
from tokenglass.sampling.stopping import is_text
from tokenglass.server.active_request import FollowedAnswer
from tokenglass.server.generation.logprobs import FLOOR, Offsets, Scored, final_top
from tokenglass.text.pieces import piece_bytes
from tokenglass.text.reply import Delta


@dataclass(frozen=True)
class LogprobOptions:
    alternatives: int
    post_sampler: bool


@dataclass(frozen=True)
class Update:
    """More of one choice. Its last update has the run."""

    index: int
    text: str  # as the model wrote it
    deltas: Sequence[Delta]  # the same, taken apart
    tokens: Sequence[Scored]  # those that start in the text, if logprobs were asked for
    run: Run | None = None


class LiveChoice:
    """A choice being generated. Making one submits its request to the engine."""

    def __init__(
        self,
        model: Model,
        prepared: PreparedRequest,
        index: int,
        choice: int,
        logprobs: LogprobOptions | None,
        follow: Callable[[Stream], FollowedAnswer],
    ) -> None:
        """`index` counts through the response, and `choice` through the answers to one prompt."""
        self.prepared, self.index, self._logprobs, self._reader = prepared, index, logprobs, prepared.reader(choice)
        self._offsets = Offsets(model.tokenizer.drops_leading_space(prepared.prompt.ids))
        self._final_tops = tops = list[Top]()
        self._held: deque[Scored] = deque()  # tokens whose text has not been given out
        self._pieces = self._steps = self._characters = 0

        def note(trace: StageTrace) -> None:
            """Keep a step's alternatives. As a method, it would keep the stream alive through its own finalizer."""
            tops.append(final_top(trace, logprobs.alternatives if logprobs else 0))

        on_funnel = note if logprobs and logprobs.post_sampler else None
        self.stream = model.start(prepared, choice=choice, on_funnel=on_funnel)
        self._generation = self.stream.watch(lambda: None)
        self._followed = follow(self.stream)

    @property
    def run(self) -> Run | None:
        return self._followed.run

    def take(self) -> list[Update]:
        """Return what is new. With logprobs each piece is an update, so that tokens stay with their own text."""
        pieces = self._generation.pieces[self._pieces :]  # before the steps, which the engine appends sooner
        self._pieces += len(pieces)
        if self._logprobs:
            self._score_new_steps(self._logprobs)
        updates = [self._update(text) for text in (pieces if self._logprobs else ["".join(pieces)]) if text]
        if self.run:
            unseen = [replace(token, offset=self._characters, written=False) for token in self._held]
            updates.append(Update(self.index, "", self._reader.finish(), unseen, self.run))
        return updates

    def _update(self, text: str) -> Update:
        self._characters += len(text)
        tokens = []
        while self._held and self._held[0].offset < self._characters:
            tokens.append(self._held.popleft())
        return Update(self.index, text, self._reader.push(text), tokens)

    def _score_new_steps(self, logprobs: LogprobOptions) -> None:
        for step in self._generation.steps[self._steps :]:
            if logprobs.post_sampler:
                logprob, top = log(step.probability), self._final_tops[self._steps]
            else:
                logprob = FLOOR if step.logprob is None else step.logprob
                top = tuple((other.id, other.logprob) for other in step.top[: logprobs.alternatives])
            written = is_text(step.id, self.prepared.settings)
            offset = self._offsets.of(piece_bytes(step.token) if written else b"")
            self._held.append(Scored(step.id, logprob, top, offset, written))
            self._steps += 1


def joined(updates: Sequence[Update]) -> Update:
    deltas, tokens = [d for update in updates for d in update.deltas], [t for update in updates for t in update.tokens]
    return replace(updates[-1], text="".join(update.text for update in updates), deltas=deltas, tokens=tokens)


@dataclass
class ReplyBlock:
    """A stretch of a reply that is all of one kind."""

    index: int
    kind: Literal["reasoning", "text", "call"]
    call: int | None = None  # its number, id and name
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def arguments(self) -> dict[str, Any] | None:
        """Parse a call's arguments. None if they are no JSON object, as when the answer was cut."""
        try:
            return msgspec.json.decode(self.text, type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError):
            return None


BlockEvent = tuple[Literal["open", "more", "close"], ReplyBlock, str]


class Blocks:
    """Groups deltas into blocks, for the APIs in which each opens, grows and closes before the next."""

    def __init__(self) -> None:
        self.blocks: list[ReplyBlock] = []

    def events(self, deltas: Iterable[Delta], *, last: bool = False) -> Iterator[BlockEvent]:
        """Yield each event with its block and any new text. A reply with nothing in it is one empty text."""
        for delta in deltas:
            yield from self._added(delta)
        if last:
            yield from () if self.blocks else self._added(Delta())
            yield "close", self.blocks[-1], ""

    def broken_calls(self) -> list[str]:
        """Return notices, for an API in which a call's arguments are an object and not a text."""
        broken = (block for block in self.blocks if block.kind == "call" and block.arguments() is None)
        return [f"The arguments of the call to {b.name!r:.80} are not a JSON object. The run has them." for b in broken]

    def _added(self, delta: Delta) -> Iterator[BlockEvent]:
        block = ReplyBlock(len(self.blocks), "reasoning" if delta.reasoning else "text")
        if delta.call is not None:
            block = ReplyBlock(block.index, "call", delta.call, delta.id or "", delta.name or "")
        if not self.blocks or (self.blocks[-1].kind, self.blocks[-1].call) != (block.kind, block.call):
            yield from (("close", ended, "") for ended in self.blocks[-1:])
            self.blocks.append(block)
            yield "open", block, ""
        if text := delta.content or delta.reasoning or delta.arguments:
            self.blocks[-1].pieces.append(text)
            yield "more", self.blocks[-1], text
