"""Beam search: the most probable whole continuations, which the most probable token at each step may miss."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rich.console import RenderableType

from tokenglass.api.embedding import EmbedderLike, ranker_for
from tokenglass.api.fitting import prepare_fitted
from tokenglass.api.model import EngineSequence, Model, require_loaded
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.scoring import best_next
from tokenglass.base.validate import whole
from tokenglass.display.drawing import chance, ending, passage, probability_bar, probability_of, sections, table, title
from tokenglass.display.report import TableReport
from tokenglass.inspect.arguments import PromptLike, only
from tokenglass.runs.record import Document
from tokenglass.sampling.stopping import StopRules
from tokenglass.text.pieces import Piece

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
class Beams(TableReport):
    model: str
    follows: str  # the prompt's last few tokens, as they are shown
    width: int
    greedy: Continuation
    best: tuple[Continuation, ...]

    def _verdict(self) -> str:
        gain = self.best[0].logprob - self.greedy.logprob
        if self.best[0].ids == self.greedy.ids:
            return "The search found nothing more probable than greedy's text."
        if gain < 0:
            return "Greedy's text beats these: its start fell out of the beam. A wider one may keep it."
        ratio = f"{1 / probability_of(-gain):,.1f}" if gain < 20 else "over 100 million"
        return f"The best text found is {ratio} times as probable as greedy's."

    def _table_rows(self) -> Iterable[Any]:
        return self.best

    def __rich__(self) -> RenderableType:
        rows = table("", ">chance", "", "text", "stopped by")
        named = [("greedy", self.greedy), *((str(n), found) for n, found in enumerate(self.best, 1))]
        highest = max(found.logprob for _, found in named)
        for name, c in named:
            text = passage(list(zip(c.tokens, map(probability_of, c.logprobs), strict=True)))
            bar = probability_bar(probability_of(c.logprob - highest), 6)
            rows.add_row(name, chance(c.logprob), bar, text, c.stop_reason)
        for column in (0, 1, 4):
            rows.columns[column].no_wrap = True
        return sections(title(f"After {self.follows}, with a beam of {self.width}"), rows, self._verdict())


@dataclass(frozen=True)
class _Path:
    sequence: EngineSequence  # the prompt, then `ids`
    ids: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    logprob: float = 0.0

    def then(self, token: int, logprob: float) -> "_Path":
        sequence = self.sequence.fork().extend([token])
        return _Path(sequence, (*self.ids, token), (*self.logprobs, logprob), self.logprob + logprob)


def _finished(model: Model, prepared: PreparedRequest, path: _Path, reason: str | None = None) -> Continuation | None:
    """Return the path as a continuation if a run with its tokens would have stopped, or if there is a `reason`."""
    rules, stopped = StopRules(prepared.prompt.ids, prepared.settings, model.tokenizer), None
    for token in path.ids:
        stopped = rules.push(token)
    if not (reason := reason or stopped):
        return None
    rules.finish()
    tokens = tuple(map(model.tokenizer.token, path.ids))
    sums = path.logprobs, path.logprob, probability_of(path.logprob)
    return Continuation("".join(rules.pieces), path.ids, tokens, *sums, reason)


def _search(
    model: Model, prepared: PreparedRequest, prompt: EngineSequence, width: int, count: int
) -> list[Continuation]:
    """Follow `width` paths, trying the `count` best tokens after each."""
    live, done = [_Path(prompt)], list[Continuation]()
    # A path's probability can only fall, so the search is over once `width` finished texts beat every live one.
    while live and not (len(done) == width and done[-1].logprob >= live[0].logprob):
        children: list[_Path] = []
        for path, best in zip(live, best_next(model, [path.sequence for path in live], count), strict=True):
            children += [path.then(token, logprob) for token, logprob in best]
            if not best:
                done += filter(None, [_finished(model, prepared, path, "no_continuation")])
        live = []
        for child in sorted(children, key=lambda path: (-path.logprob, path.ids)):
            if len(live) == width:
                break
            if finished := _finished(model, prepared, child):
                done.append(finished)
            else:
                live.append(child)
        done = sorted(done, key=lambda found: (-found.logprob, found.ids))[:width]
    return done


def beam(
    model: Model,
    prompt: PromptLike,
    *,
    raw: bool = False,
    system: str | None = None,
    think: bool | None = None,
    documents: Sequence[Document] = (),
    embedder: EmbedderLike = None,
    width: int = 4,
    max_tokens: int | None = None,
    **settings: Any,
) -> Beams:
    """The best `width` continuations found, by the raw model's probability with no length penalty, and greedy's."""
    model, width = require_loaded(model), whole("width", width, 1, WIDEST)
    limit = {} if max_tokens is None else {"max_tokens": whole("max_tokens", max_tokens, 1)}
    given = only(settings | limit, SETTINGS, "beam search")
    request = model.request(prompt, raw=raw, system=system, think=think, documents=documents)
    prepared = prepare_fitted(model, request, given, ranker_for(embedder))
    prepared = replace(prepared, settings=replace(prepared.settings, max_tokens=max_tokens or MAX_TOKENS))
    sequence = model.sequence(prepared.prompt.ids)
    enough = 2 * width + len(prepared.settings.end_ids)  # to refill the beam as paths end
    found, (greedy,) = _search(model, prepared, sequence, width, enough), _search(model, prepared, sequence, 1, 1)
    return Beams(model.identity.name, ending(prepared.prompt.tokens), width, greedy, tuple(found))
