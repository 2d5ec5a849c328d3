"""How probable a model finds a given text, token by token."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any

from tokenglass.api.model import EngineSequence, Model
from tokenglass.api.scoring import continuations, require_same_vocabulary, score_against
from tokenglass.base.errors import ContextLengthError, InputError
from tokenglass.base.notices import announce
from tokenglass.base.wording import finite
from tokenglass.display.drawing import ending
from tokenglass.inspect.arguments import PromptLike, loaded
from tokenglass.inspect.scores import ReferenceComparison, ScoredText, ScoredToken, Scores
from tokenglass.kernels.elementary import exp
from tokenglass.prompt.assembly import assemble
from tokenglass.sampling.sampler import TokenScore

MOST_TEXTS = 1000
Windows = Sequence[tuple[Sequence[int], Sequence[int]]]


@dataclass(frozen=True)
class _Plan:
    """Each text is scored after the same `prefix`."""

    prefix: list[int]
    texts: list[list[int]]
    given: int = 0  # 1 where a text's own opening token cannot be scored


def _plan(model: Model, texts: Sequence[str], after: Any, chat: bool, system: str | None) -> _Plan:
    """Cut the texts into tokens as the model would meet them. With no prefix, BOS serves if there is one."""
    if chat:
        return _Plan(
            *continuations(model, model.prepare(model.request(after, system=system), {}).prompt, texts, raw=False)
        )
    assembled = [assemble(model.request((after or "") + text, raw=True), model.tokenizer) for text in ("", *texts)]
    for notice in dict.fromkeys(notice for one in assembled for notice in one.notices):
        announce(notice)
    prefix, tails = continuations(model, prompt := assembled[0].prompt, texts, raw=True)
    if after and (rest := prompt.tokens[len(prefix) :]):
        announce(
            f"The opening's end, {ending(rest)}, joins a text in one token, so it is scored as part of every text."
        )
    return _Plan(prefix, tails, given=int(not prefix))


def _windows(prefix: Sequence[int], ids: Sequence[int], context: int) -> Windows:
    """Split a text into windows, each with the ids that it reads after the prefix and those that it then scores.

    A window starts with the last token of the one before, so every token is scored once. BOS starts every window.
    """
    room, windows = max(1, context - len(prefix)), []
    for start in range(0, max(1, len(ids) - 1), room):
        read = 1 if start or not prefix else 0
        windows.append((ids[start : start + read], ids[start + read : start + 1 + min(room, context - len(prefix))]))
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
    """`tick` is told how many of the text's tokens are scored."""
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
        summary = finite([math.fsum(divergences) / len(scores), statistics.median(divergences), max(divergences)])
        changes = sum(own.best != other.best for own, other in zip(scores, reference, strict=True))
        mean, median, most = summary
        comparison = ReferenceComparison(
            models[1].identity.name, _perplexity(reference), mean, median, most, changes, changes / len(scores)
        )
    logprob = finite(math.fsum(s.logprob for s in scores))
    return ScoredText(text, (), tokens, logprob, _perplexity(scores), len(windows), against=comparison)


def _with_shares(texts: Sequence[ScoredText]) -> tuple[ScoredText, ...]:
    """Texts that open with different unscored tokens have no common total to share."""
    possible = [scored.logprob for scored in texts if scored.logprob is not None]
    if len(texts) == 1 or not possible or len({scored.given for scored in texts}) > 1:
        return tuple(texts)
    weights = [0.0 if s.logprob is None else float(exp(s.logprob - max(possible))) for s in texts]
    return tuple(replace(s, share=weight / math.fsum(weights)) for s, weight in zip(texts, weights, strict=True))


def _check(plan: _Plan, models: Sequence[Model], context: int, windowed: bool) -> None:
    width = min(model.logits_width for model in models)
    for ids in plan.texts:
        if len(ids) <= plan.given:
            raise InputError("A text has no token that follows another, so there is nothing to score. Give more of it.")
        if (highest := max([*plan.prefix, *ids])) >= width:
            raise InputError(f"The text has the token id {highest}, and the model has ids 0 to {width - 1}. Remove it.")
        if (length := len(plan.prefix) + (1 if windowed else len(ids) - 1)) > context:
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
    plan = _plan(model, texts, after, chat, system)
    _check(plan, models, context, windowed=not after)
    total, results = sum(len(ids) - plan.given for ids in plan.texts), list[ScoredText]()

    def tick(done: int) -> None:
        if progress:
            progress(earlier + done, total)

    prefixes, earlier = [one.sequence(plan.prefix) for one in models], 0
    for one_text, ids in zip(texts, plan.texts, strict=True):
        scored = _score_text(models, prefixes, one_text, _windows(plan.prefix, ids, context), tick)
        results.append(replace(scored, given=tuple(map(model.tokenizer.token, ids[: plan.given]))))
        earlier += len(scored.tokens)
    follows = ending([model.tokenizer.token(n) for n in plan.prefix]) if after else None
    return Scores(model.identity.name, follows, context, _with_shares(results))
