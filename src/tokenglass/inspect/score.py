"""How probable a model finds a given text, token by token."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat, takewhile
from typing import Any

from tokenglass.api import distribution
from tokenglass.api.model import Model
from tokenglass.api.requests import raw_request
from tokenglass.api.scoring import kl_divergence, require_same_vocabulary, top_token
from tokenglass.base.errors import ContextLengthError, InputError
from tokenglass.base.notices import announce
from tokenglass.display.drawing import ending
from tokenglass.engine.sequence import Tape
from tokenglass.inspect.arguments import PromptLike, loaded, request_for
from tokenglass.inspect.scores import ReferenceComparison, ScoredText, ScoredToken, Scores
from tokenglass.kernels.elementary import exp
from tokenglass.kernels.library import ieee_arithmetic
from tokenglass.models.network import Logits
from tokenglass.prompt.assembly import assemble
from tokenglass.runs.record import Piece, as_piece

MOST_TEXTS = 1000


@dataclass(frozen=True)
class _Plan:
    """Each text is scored after the same `opening`."""

    opening: list[int]
    texts: list[list[int]]
    given: int = 0  # 1 where a text's own opening token cannot be scored


def _raw_ids(model: Model, text: str) -> list[int]:
    assembled = assemble(raw_request(text), model.tokenizer)
    for notice in assembled.notices:
        announce(notice)
    return list(assembled.prompt.ids)


def _shared(rows: Sequence[Sequence[int]]) -> int:
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False)))


def _plan_raw(model: Model, texts: Sequence[str], after: str) -> _Plan:
    """Opening and text are cut as one, as the model would meet them. With no opening, BOS serves if there is one."""
    opening, wholes = _raw_ids(model, after), [_raw_ids(model, after + text) for text in texts]
    start = _shared([opening, *wholes])
    if after and start < len(opening):
        rest = ending([as_piece(model.tokenizer.piece(n)) for n in opening[start:]])
        announce(f"The opening's end, {rest}, joins a text in one token, so it is scored as part of every text.")
    return _Plan(opening[:start], [whole[start:] for whole in wholes], given=int(start == 0))


def _plan_chat(model: Model, texts: Sequence[str], after: Any, system: str | None) -> _Plan:
    """The prompt's ids are those of a run. An answer is cut in its place, where it gains no dummy space."""
    prompt = model.prepare(request_for(model.language, after, False, system), {}).prompt
    encode, tails = model.tokenizer.encode, []
    before = encode(prompt.text).ids
    for text in texts:
        whole = encode(prompt.text + text).ids
        tails.append(whole[len(before) :] if whole[: len(before)] == before else encode(text).ids)
    return _Plan(list(prompt.ids), tails)


def _windows(opening: Sequence[int], ids: Sequence[int], context: int) -> list[tuple[list[int], int]]:
    """What each window feeds, and how many of its rows go unused.

    A window opens with the last token of the one before, so every token is scored once. BOS opens every window.
    """
    lead, windows = list(opening[-1:]), []
    room = context - len(opening)
    for start in range(0, max(1, len(ids) - 1), max(1, room)):
        windows.append(([*lead, *ids[start : min(start + room, len(ids) - 1)]], len(lead) if start else 0))
    return windows


def _rows(opening: Tape, windows: Sequence[tuple[list[int], int]]) -> Iterator[Logits]:
    for fed, unused in windows:
        yield from opening.fork().skim(fed[:unused]).read(fed[unused:])


def _perplexity(logprobs: Sequence[float]) -> float | None:
    return distribution.finite(float(exp(min(710.0, -math.fsum(logprobs) / len(logprobs)))))


def _score_one(
    models: Sequence[Model], rows: Sequence[Iterator[Logits]], text: str, ids: Sequence[int], tick: Callable[[], None]
) -> ScoredText:
    """The two models advance together, so a few rows of each are held at a time."""
    model, scored, changes = models[0], [], 0
    own, reference, divergences = list[float](), list[float](), list[float]()

    def piece(token: int) -> Piece:
        return as_piece(model.tokenizer.piece(token))

    for token, logits, other_logits in zip(ids, rows[0], rows[1] if rows[1:] else repeat(None), strict=False):
        with ieee_arithmetic():
            raw, kl = distribution.distribution(model, logits), None
            own.append(raw.logprob(token) if raw else -math.inf)
            if other_logits is not None:
                other = distribution.distribution(models[1], other_logits)
                reference.append(other.logprob(token) if other else -math.inf)
                divergences.append(kl_divergence(other, raw))
                changes, kl = changes + (top_token(other) != top_token(raw)), distribution.finite(divergences[-1])
        rank, best = distribution.rank_among(raw.candidates, token) if raw else None, top_token(raw)
        scored.append(
            ScoredToken(
                token, piece(token), distribution.finite(own[-1]), rank, None if best is None else piece(best), kl
            )
        )
        tick()

    comparison = None
    if divergences:
        summary = map(
            distribution.finite, (math.fsum(divergences) / len(ids), statistics.median(divergences), max(divergences))
        )
        mean, median, most = summary
        comparison = ReferenceComparison(
            models[1].identity.name, _perplexity(reference), mean, median, most, changes, changes / len(ids)
        )
    return ScoredText(
        text, (), tuple(scored), distribution.finite(math.fsum(own)), _perplexity(own), 1, against=comparison
    )


def _with_shares(texts: Sequence[ScoredText]) -> tuple[ScoredText, ...]:
    """Texts that open with different unscored tokens have no common total to share."""
    possible = [scored.logprob for scored in texts if scored.logprob is not None]
    if len(texts) == 1 or not possible or len({scored.given for scored in texts}) > 1:
        return tuple(texts)
    weights = [0.0 if s.logprob is None else float(exp(s.logprob - max(possible))) for s in texts]
    return tuple(replace(s, share=weight / math.fsum(weights)) for s, weight in zip(texts, weights, strict=True))


def _check(plan: _Plan, models: Sequence[Model], context: int, windowed: bool) -> None:
    width = min(model.engine.network.vocabulary for model in models)
    for ids in plan.texts:
        if len(ids) <= plan.given:
            raise InputError("A text has no token that follows another, so there is nothing to score. Give more of it.")
        if (highest := max([*plan.opening, *ids])) >= width:
            raise InputError(f"The text has the token id {highest}, and the model has ids 0 to {width - 1}. Remove it.")
        if (length := len(plan.opening) + (1 if windowed else len(ids) - 1)) > context:
            raise ContextLengthError(
                f"The opening and a text need {length:,} positions and the context holds {context:,}. "
                "Shorten them, or score the whole as one text."
            )


def score(
    model: Model,
    text: str | Sequence[str],
    *,
    after: PromptLike | None = None,
    chat: bool = False,
    system: str | None = None,
    against: Model | None = None,
    context: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Scores:
    """Log-probabilities and perplexity of a text, or of each in a list, under the raw model.

    `after` is an opening that is read and not scored; with `chat` it is the question, and the texts are answers.
    `against` is a reference model with the same vocabulary. `progress(done, total)` counts scored tokens.
    """
    models = [loaded(one) for one in ([model] if against is None else [model, against])]
    texts = [text] if isinstance(text, str) else text
    if (
        not isinstance(texts, list | tuple)
        or not 0 < len(texts) <= MOST_TEXTS
        or not all(isinstance(t, str) and t for t in texts)
    ):
        raise InputError(f"Give a text to score, or a list of up to {MOST_TEXTS:,}. None of them may be empty.")
    if chat and after is None:
        raise InputError("A chat's answer needs its question. Give it with --after (in Python, after=).")
    if not chat and (system is not None or not isinstance(after, str | None)):
        raise InputError("A system prompt or messages need the chat template. Add --chat (in Python, chat=True).")
    if against is not None:
        require_same_vocabulary(model, against)
    if any("\r" in one for one in texts):
        announce("The text has carriage returns, as Windows line ends do. They are scored like any other character.")
    context = min(one.resolve({"context": context})[0].context for one in models)
    plan = _plan_chat(model, texts, after, system) if chat else _plan_raw(model, texts, str(after or ""))
    _check(plan, models, context, windowed=not after)

    total, done, results = sum(len(ids) - plan.given for ids in plan.texts), 0, []

    def tick() -> None:
        nonlocal done
        done += 1
        if progress:
            progress(done, total)

    openings = [Tape(one.engine).skim(plan.opening[:-1]) for one in models]
    for one_text, ids in zip(texts, plan.texts, strict=True):
        windows = _windows(plan.opening, ids, context)
        rows = [_rows(opening, windows) for opening in openings]
        scored = _score_one(models, rows, one_text, ids[plan.given :], tick)
        given = tuple(as_piece(model.tokenizer.piece(n)) for n in ids[: plan.given])
        results.append(replace(scored, given=given, windows=len(windows)))
    follows = ending([as_piece(model.tokenizer.piece(n)) for n in plan.opening]) if after else None
    return Scores(model.identity.name, follows, context, _with_shares(results))
