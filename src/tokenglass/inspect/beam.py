"""Beam search: the most probable whole continuations, which the most probable token at each step may miss."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import RenderableType

from tokenglass.api import distribution
from tokenglass.api.model import Model
from tokenglass.base.validate import whole
from tokenglass.display.drawing import chance, ending, passage, probability_bar, probability_of, sections, table, title
from tokenglass.display.report import Report
from tokenglass.engine.sequence import Tape, read_together
from tokenglass.inspect.arguments import PromptLike, loaded, only, request_for
from tokenglass.kernels.library import ieee_arithmetic
from tokenglass.runs.record import Document, Piece, as_piece
from tokenglass.sampling.sampler import Distribution
from tokenglass.sampling.settings import Settings
from tokenglass.sampling.stopping import stop_reason
from tokenglass.text.decoder import StreamDecoder

WIDEST, MAX_TOKENS = 64, 16
SETTINGS = ("max_tokens", "stop", "stop_ids", "ignore_eos", "context")


@dataclass(frozen=True)
class Continuation:
    text: str
    ids: tuple[int, ...]
    tokens: tuple[Piece, ...]
    logprobs: tuple[float, ...]
    logprob: float  # their sum: a text's chance is the product of its steps
    probability: float
    stop_reason: str


@dataclass(frozen=True, repr=False)
class Beams(Report):
    model: str
    follows: str  # the prompt's last few tokens, as they are shown
    width: int
    greedy: Continuation
    best: tuple[Continuation, ...]

    def _verdict(self) -> str:
        lead = self.best[0].logprob - self.greedy.logprob
        if self.best[0].ids == self.greedy.ids:
            return "The search found nothing more probable than greedy's text."
        if lead < 0:
            return "Greedy's text beats these: its opening fell out of the beam. A wider one may keep it."
        ratio = f"{1 / probability_of(-lead):,.1f}" if lead < 20 else "over 100 million"
        return f"The best text found is {ratio} times as probable as greedy's."

    def __rich__(self) -> RenderableType:
        rows = table("", ">chance", "", "text", "stopped by")
        named = [("greedy", self.greedy), *((str(n), found) for n, found in enumerate(self.best, 1))]
        highest = max(found.logprob for _, found in named)
        for name, c in named:
            text = passage(list(zip(c.tokens, map(probability_of, c.logprobs), strict=True)))
            rows.add_row(
                name, chance(c.logprob), probability_bar(probability_of(c.logprob - highest), 6), text, c.stop_reason
            )
        for column in (0, 1, 4):
            rows.columns[column].no_wrap = True
        return sections(title(f"After {self.follows}, with a beam of {self.width}"), rows, self._verdict())


@dataclass(frozen=True)
class _Path:
    tape: Tape  # holds all but the newest token
    ids: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    logprob: float = 0.0

    @property
    def order(self) -> tuple[float, tuple[int, ...]]:
        return -self.logprob, self.ids


@dataclass(frozen=True)
class _Search:
    model: Model
    prompt: Sequence[int]
    settings: Settings

    def _finished(self, path: _Path, reason: str | None = None) -> Continuation | None:
        """The stop rules and the text are those of a run."""
        s, tokenizer = self.settings, self.model.tokenizer
        decoder = StreamDecoder(s.stop, drop_leading_space=tokenizer.drops_leading_space(self.prompt))
        text = "".join(decoder.push(tokenizer.piece(n)) for n in path.ids if n not in (*s.end_ids, *s.stop_ids))
        matched = decoder.stopped_by is not None
        if not (reason := reason or stop_reason(path.ids[-1], matched, len(path.ids), len(self.prompt), s)):
            return None
        tokens = tuple(as_piece(tokenizer.piece(n)) for n in path.ids)
        sums = path.logprobs, path.logprob, probability_of(path.logprob)
        return Continuation(text + decoder.finish(), path.ids, tokens, *sums, reason)

    def _children(self, path: _Path, raw: Distribution, width: int) -> Iterator[_Path]:
        for token in raw.top(2 * width + len(self.settings.end_ids)):  # enough to refill the beam as paths end
            logprob = raw.logprob(token)
            yield _Path(path.tape, (*path.ids, token), (*path.logprobs, logprob), path.logprob + logprob)

    def run(self, opening: Tape, width: int) -> list[Continuation]:
        live, done = [_Path(opening)], list[Continuation]()
        # A path's probability can only fall, so the search is over once `width` finished texts lead every live one.
        while live and not (len(done) == width and done[-1].logprob >= live[0].logprob):
            live = [_Path(path.tape.fork(), path.ids, path.logprobs, path.logprob) for path in live]
            rows = read_together(self.model.engine, [(path.tape, (path.ids or self.prompt)[-1]) for path in live])
            children: list[_Path] = []
            for path, logits in zip(live, rows, strict=True):
                with ieee_arithmetic():
                    if raw := distribution.distribution(self.model, logits):
                        children += self._children(path, raw, width)
                    else:
                        done += filter(None, [self._finished(path, "no_continuation")])
            live = []
            for child in sorted(children, key=lambda path: path.order):
                if len(live) == width:
                    break
                if finished := self._finished(child):
                    done.append(finished)
                else:
                    live.append(child)
            done = sorted(done, key=lambda found: (-found.logprob, found.ids))[:width]
        return done

    def greedy(self, opening: Tape) -> Continuation:
        path = _Path(opening.fork())
        while True:
            (logits,) = path.tape.read([(path.ids or self.prompt)[-1]])
            with ieee_arithmetic():
                raw = distribution.distribution(self.model, logits)
                path = next(self._children(path, raw, 1)) if raw else path
            if finished := self._finished(path, None if raw else "no_continuation"):
                return finished


def beam(
    model: Model,
    prompt: PromptLike,
    *,
    raw: bool = False,
    system: str | None = None,
    documents: Sequence[Document] = (),
    width: int = 4,
    max_tokens: int = MAX_TOKENS,
    **settings: Any,
) -> Beams:
    """The best `width` continuations found, by the raw model's probability with no length penalty, and greedy's."""
    model, width = loaded(model), whole("width", width, 1, WIDEST)
    settings |= {"max_tokens": whole("max_tokens", max_tokens, 1, 2**31 - 1)}
    request = request_for(model.language, prompt, raw, system, documents)
    prepared = model.prepare(request, only(settings, SETTINGS, "beam search"))
    search, opening = (
        _Search(model, prepared.prompt.ids, prepared.settings),
        Tape(model.engine).skim(prepared.prompt.ids[:-1]),
    )
    found = tuple(search.run(opening, width))
    return Beams(model.identity.name, ending(prepared.prompt.tokens), width, search.greedy(opening), found)
