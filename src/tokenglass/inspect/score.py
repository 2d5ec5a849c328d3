"""How probable a model finds a given text, token by token."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from tokenglass.api.model import EngineSequence, Model, require_loaded
from tokenglass.api.scoring import continuations, require_same_vocabulary, score_against
from tokenglass.base.errors import ContextLengthError, InputError
from tokenglass.base.notices import announce
from tokenglass.base.wording import counted, finite
from tokenglass.display import drawing
from tokenglass.display.drawing import Coloured, ending, one_line, percent, probability_bar, probability_of, title
from tokenglass.display.phrases import clipped
from tokenglass.display.report import TableReport, as_row
from tokenglass.inspect.arguments import PromptLike
from tokenglass.kernels.elementary import exp
from tokenglass.prompt.assembly import assemble
from tokenglass.runs.interventions import Interventions, as_interventions
from tokenglass.sampling.sampler import TokenScore
from tokenglass.text.pieces import Piece
from tokenglass.text.visible import visible

MOST_TEXTS = 1000
Windows = Sequence[tuple[Sequence[int], Sequence[int]]]


MOST_ROWS, MOST_COLOURED, WORST = 60, 400, 10


@dataclass(frozen=True, slots=True)
class ScoredToken:
    id: int
    token: Piece
    logprob: float | None  # None throughout: the model rules it out, so the true value is infinite
    rank: int | None
    best: Piece | None  # what the model put first here
    kl: float | None = None  # with `against`


@dataclass(frozen=True)
class ReferenceComparison:
    """KL(reference ‖ model) in nats, over the whole vocabulary at each scored token."""

    model: str
    perplexity: float | None
    mean_kl: float | None
    median_kl: float | None
    max_kl: float | None
    top_changes: int
    top_change_rate: float


@dataclass(frozen=True)
class ScoredText:
    text: str
    given: tuple[Piece, ...]  # the text's own first token, where nothing comes before it to predict it from
    tokens: tuple[ScoredToken, ...]
    logprob: float | None
    perplexity: float | None
    windows: int
    share: float | None = None  # of the candidates' total probability
    against: ReferenceComparison | None = None


def _number(value: float | None, form: str = ",.3f", otherwise: str = "infinite") -> str:
    return otherwise if value is None else format(value, form if abs(value) < 1e9 else ".3g")


def _token_table(scored: ScoredText) -> RenderableType:
    rows = drawing.table(
        ">#", "token", ">logprob", ">chance", "", ">rank", "best", *([">KL"] if scored.against else [])
    )
    listed = list(enumerate(scored.tokens, len(scored.given)))
    if shortened := len(listed) > MOST_ROWS:
        listed = sorted(listed, key=lambda pair: probability_of(pair[1].logprob))[:WORST]
    for n, t in listed:
        p, best = probability_of(t.logprob), "" if t.rank == 1 or t.best is None else visible(t.best)
        cells = drawing.token_text(t.token, p), _number(t.logprob, ".3f", "-inf"), percent(p), probability_bar(p, 10)
        kl = [_number(t.kl, ".4f")] if scored.against else []
        rows.add_row(str(n), *cells, f"{t.rank:,}" if t.rank else "-", best, *kl)
    return Group(f"The {WORST} least probable tokens; the JSON has them all:", rows) if shortened else rows


def _passage(scored: ScoredText) -> RenderableType | None:
    if len(scored.tokens) > MOST_COLOURED:
        return None
    given: list[tuple[Piece, float | None]] = [(token, None) for token in scored.given]
    return Coloured(given + [(t.token, probability_of(t.logprob)) for t in scored.tokens], marks=False)


def _totals(scored: ScoredText) -> str:
    return (
        f"Perplexity {_number(scored.perplexity)} over {counted(len(scored.tokens), 'token')}; "
        f"log-probability {_number(scored.logprob, otherwise='-inf')}, a chance of {drawing.chance(scored.logprob)}"
    )


def _comparison(scored: ScoredText) -> RenderableType | None:
    if not (c := scored.against):
        return None
    mean, median, most = (_number(value, ".4g") for value in (c.mean_kl, c.median_kl, c.max_kl))
    return Group(
        title(f"Against {one_line(c.model)}, whose perplexity is {_number(c.perplexity)}"),
        f"KL divergence from it, in nats a token: mean {mean}, median {median}, most {most}",
        f"The top token differs at {c.top_changes:,} of {len(scored.tokens):,} ({percent(c.top_change_rate)})",
    )


@dataclass(frozen=True, repr=False)
class Scores(TableReport):
    model: str
    follows: str | None  # the prefix's last few tokens, as they are shown
    context: int
    texts: tuple[ScoredText, ...]  # in the order given

    def _notes(self) -> RenderableType | None:
        notes = []
        if any(scored.given for scored in self.texts):
            notes.append("Token 0 is not scored, since nothing comes before it.")
        if (windows := max(scored.windows for scored in self.texts)) > 1:
            notes.append(
                f"The text is longer than the context, so it was read in {windows:,} windows of {self.context:,} "
                "tokens. No window sees the one before it."
            )
        return Group(*notes) if notes else None

    def _ranking(self) -> Table:
        rows = drawing.table("text", ">tokens", ">logprob", ">perplexity", ">share", "")
        for scored in sorted(self.texts, key=lambda scored: -(scored.share or 0.0)):
            name, share = visible(clipped(scored.text, 60)), scored.share or 0.0
            numbers = f"{len(scored.tokens):,}", _number(scored.logprob, otherwise="-inf"), _number(scored.perplexity)
            rows.add_row(name, *numbers, "-" if scored.share is None else percent(share), probability_bar(share))
        return rows

    def _table_rows(self) -> Iterable[Any]:
        return ({"text": scored.text} | as_row(token) for scored in self.texts for token in scored.tokens)

    def __rich__(self) -> RenderableType:
        parts: list[RenderableType | None] = [title(f"After {self.follows}") if self.follows else None]
        if len(self.texts) == 1:
            (scored,) = self.texts
            parts += [_passage(scored), _token_table(scored), title(_totals(scored)), _comparison(scored)]
        else:
            remark = "The share is of these texts' total probability. Longer texts tend to have less."
            parts += [self._ranking(), remark]
            parts += [part for scored in self.texts for part in (_token_table(scored), _comparison(scored))]
        return drawing.sections(*parts, self._notes())


def _tokenize(
    model: Model, texts: Sequence[str], after: Any, chat: bool, system: str | None, think: bool | None
) -> tuple[list[int], list[list[int]]]:
    """Return the ids of the prefix and of each text, cut as the model would meet them. BOS counts as a prefix."""
    if chat:
        request = model.request(after, system=system, think=think)
        return continuations(model, model.prepare(request, {}).prompt, texts, raw=False)
    assembled = [assemble(model.request((after or "") + text, raw=True), model.tokenizer) for text in ("", *texts)]
    for notice in dict.fromkeys(notice for one in assembled for notice in one.notices):
        announce(notice)
    prefix, tails = continuations(model, prompt := assembled[0].prompt, texts, raw=True)
    if after and (rest := prompt.tokens[len(prefix) :]):
        announce(f"The prefix's end, {ending(rest)}, joins a text in one token, so it is scored as part of every text.")
    return prefix, tails


def _windows(prefix: Sequence[int], ids: Sequence[int], context: int) -> Windows:
    """Split a text into windows, each with the ids that it reads after the prefix and those that it then scores.

    A window starts with the last token of the one before, so every token is scored once. BOS starts every window.
    """
    room, windows = context - len(prefix), []
    for start in range(0, max(1, len(ids) - 1), max(1, room)):
        read = 1 if start or not prefix else 0
        windows.append((ids[start : start + read], ids[start + read : start + 1 + room]))
    return windows


def _perplexity(scores: Sequence[TokenScore]) -> float | None:
    perplexity = float(exp(min(710.0, -math.fsum(s.logprob for s in scores) / len(scores))))
    return perplexity if math.isfinite(perplexity) else None


def _score_text(
    models: Sequence[Model],
    prefixes: Sequence[EngineSequence],
    text: str,
    windows: Windows,
    tick: Callable[[int], None],
) -> ScoredText:
    """Score one text, telling `tick` how many of its tokens are done."""
    scores, reference, divergences = list[TokenScore](), list[TokenScore](), list[float]()

    def count(offset: int, computed: int, total: int) -> None:
        tick(max(len(scores), offset + computed))

    for read, ids in windows:
        sequences = [prefix.fork().extend(read) if read else prefix for prefix in prefixes]
        if len(models) == 1:
            scores += sequences[0].score(ids, 1, partial(count, len(scores) + 1 - len(sequences[0].ids)))
        else:
            for own, other, divergence in score_against(models, sequences, ids):
                scores.append(own)
                reference.append(other)
                divergences.append(divergence)
                tick(len(scores))
    tick(len(scores))
    piece = models[0].tokenizer.token
    tokens = tuple(
        ScoredToken(s.id, piece(s.id), finite(s.logprob), s.rank, None if s.best is None else piece(s.best), finite(kl))
        for s, kl in zip_longest(scores, divergences)
    )
    comparison = None
    if reference:
        mean, median, most = finite([statistics.fmean(divergences), statistics.median(divergences), max(divergences)])
        changes = sum(own.best != other.best for own, other in zip(scores, reference, strict=True))
        comparison = ReferenceComparison(
            models[1].identity.name, _perplexity(reference), mean, median, most, changes, changes / len(scores)
        )
    logprob = finite(math.fsum(s.logprob for s in scores))
    return ScoredText(text, (), tokens, logprob, _perplexity(scores), len(windows), against=comparison)


def _with_shares(texts: Sequence[ScoredText]) -> tuple[ScoredText, ...]:
    """Give each text its share of the total probability, unless their unscored first tokens differ."""
    possible = [scored.logprob for scored in texts if scored.logprob is not None]
    if len(texts) == 1 or not possible or len({scored.given for scored in texts}) > 1:
        return tuple(texts)
    weights = [0.0 if s.logprob is None else float(exp(s.logprob - max(possible))) for s in texts]
    return tuple(replace(s, share=weight / math.fsum(weights)) for s, weight in zip(texts, weights, strict=True))


def _check(prefix: list[int], ids: list[int], width: int, context: int, windowed: bool) -> None:
    if len(ids) < (1 if prefix else 2):
        raise InputError("A text has no token that follows another, so there is nothing to score. Give more of it.")
    if (highest := max(prefix + ids)) >= width:
        raise InputError(f"The text has the token id {highest}, and the model has ids 0 to {width - 1}. Remove it.")
    if (length := len(prefix) + (1 if windowed else len(ids) - 1)) > context:
        raise ContextLengthError(
            f"The prefix and a text need {length:,} positions and the context holds {context:,}. "
            "Shorten them, or score the whole as one text."
        )


def score(
    model: Model,
    text: str | Sequence[str],
    *,
    after: PromptLike | None = None,
    chat: bool = False,
    system: str | None = None,
    think: bool | None = None,
    against: Model | None = None,
    context: int | None = None,
    interventions: Interventions = (),
    progress: Callable[[int, int], None] | None = None,
) -> Scores:
    """Log-probabilities and perplexity of a text, or of each in a list, under the raw model.

    `after` is a prefix that is read and not scored; with `chat` it is the question, and the texts are answers.
    `against` is a reference model with the same vocabulary. `progress(done, total)` counts scored tokens.
    `interventions` change `model` and not the reference. Their prompt is the prefix, or without one the text.
    """
    models = [require_loaded(one) for one in ([model] if against is None else [model, against])]
    texts = [text] if isinstance(text, str) else text
    sized = isinstance(texts, list | tuple) and 0 < len(texts) <= MOST_TEXTS
    if not sized or not all(isinstance(one, str) and one for one in texts):
        raise InputError(f"Give a text to score, or a list of up to {MOST_TEXTS:,}. None of them may be empty.")
    if chat and after is None:
        raise InputError("A chat's answer needs its question. Give it with --after (in Python, after=).")
    if not chat and (system is not None or not isinstance(after, str | None)):
        raise InputError("A system prompt or messages need the chat template. Add --chat (in Python, chat=True).")
    if think is not None and not chat:
        raise InputError("The switch for reasoning needs the chat template. Add --chat (in Python, chat=True).")
    if against is not None:
        require_same_vocabulary(model, against)
    if any("\r" in one for one in texts):
        announce("The text has carriage returns, as Windows line ends do. They are scored like any other character.")
    context = min(one.resolve({"context": context})[0].context for one in models)
    prefix, tails = _tokenize(model, texts, after, chat, system, think)
    for ids in tails:
        _check(prefix, ids, min(one.logits_width for one in models), context, windowed=not after)
    given = 0 if prefix else 1  # with nothing before it, a text's first token cannot be scored
    total, results = sum(len(ids) - given for ids in tails), list[ScoredText]()

    def tick(done: int) -> None:
        if progress:
            progress(earlier + done, total)

    prefixes, earlier, changes = [one.sequence(prefix) for one in models], 0, as_interventions(interventions)
    for one_text, ids in zip(texts, tails, strict=True):
        windows = _windows(prefix, ids, context)
        if windows[1:] and any(one.positions is not None for one in changes):
            raise InputError("A text longer than the context is read in windows, where positions mean nothing. Cut it.")
        prefixes[0].edits = model.edits(changes, len(prefix) + (0 if after else len(ids)))
        scored = _score_text(models, prefixes, one_text, windows, tick)
        results.append(replace(scored, given=tuple(map(model.tokenizer.token, ids[:given]))))
        earlier += len(scored.tokens)
    follows = ending([model.tokenizer.token(n) for n in prefix]) if after else None
    return Scores(model.identity.name, follows, context, _with_shares(results))
