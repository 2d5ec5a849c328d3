"""Scoring a continuation: its tokens, its score as a recorded run, and its distance from another model's."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tokenglass.api.model import EngineSequence, Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.stream import Stream
from tokenglass.base.errors import InputError
from tokenglass.base.prefix import common_length
from tokenglass.engine.loop import LOGIT_ROWS
from tokenglass.engine.sequence import read_last
from tokenglass.kernels import sums
from tokenglass.kernels.library import ieee_arithmetic
from tokenglass.models.network import Logits
from tokenglass.runs.record import Prompt
from tokenglass.sampling.sampler import Distribution, TokenScore, Top, distribution_of, score_token, top_logprobs


def require_same_vocabulary(model: Model, other: Model) -> None:
    """Refuse models whose ids differ in bytes. Hashes would not do: files spell and pad one vocabulary differently."""
    ours, theirs = model.token_ids.tolist(), other.token_ids.tolist()
    shared = sorted(set(ours) & set(theirs))
    if ours != theirs and model.logits_width != other.logits_width:
        cause = f"one has {len(ours):,} tokens and the other {len(theirs):,}"
    elif unlike := [n for n in shared if model.tokenizer.piece(n) != other.tokenizer.piece(n)]:
        cause = f"id {unlike[0]} stands for different text in each"
    else:
        return
    raise InputError(
        f"{model.identity.name} and {other.identity.name} have different vocabularies: {cause}. "
        "Compare two models with the same tokenizer."
    )


def _kl_divergence(reference: Distribution | None, other: Distribution | None) -> float:
    """The sum of p (log p - log q), with p the reference. None stands for a model that allows no token."""
    if reference is None or other is None:
        return 0.0 if reference is other else math.inf
    width = min(len(reference.scores), len(other.scores))  # any rows beyond it are padding
    log_p, log_q = reference.logprobs()[:width], other.logprobs()[:width]
    possible = log_p > -math.inf
    log_p, log_q = log_p[possible], log_q[possible]
    if np.isinf(log_q).any():
        return math.inf
    return max(0.0, sums.total(sums.weigh(log_p, 0.0)[0] * (log_p - log_q)))


def continuations(
    model: Model, prompt: Prompt, texts: Sequence[str], *, raw: bool
) -> tuple[list[int], list[list[int]]]:
    """Cut each text into tokens in its place after a prompt. Returns the prompt's ids, and each text's.

    Where a raw prompt's end joins a text in one token, that end moves into every text. A chat's prompt stays whole.
    """
    encode = partial(model.tokenizer.encode, add_special=raw)
    before, wholes = encode(prompt.text).ids, [encode(prompt.text + text).ids for text in texts]
    if raw:
        shared = min(common_length(before, whole) for whole in wholes)
        return list(prompt.ids[: len(prompt.ids) - len(before) + shared]), [whole[shared:] for whole in wholes]
    pairs, length = zip(wholes, texts, strict=True), len(before)
    return list(prompt.ids), [ids[length:] if ids[:length] == before else encode(text).ids for ids, text in pairs]


def start_forced(model: Model, prepared: PreparedRequest, ids: Sequence[int], **options: Any) -> Stream:
    """Score a continuation as a run that can be opened. Its steps hold the numbers that `Sequence.score` gives."""
    return model.start(prepared, forced=dict(enumerate(ids)), draft=ids, **options)


def best_next(model: Model, sequences: Sequence[EngineSequence], count: int) -> list[Top]:
    """Return the best tokens to follow each sequence."""
    found: list[Top] = [()] * len(sequences)

    def read(number: int, position: int, logits: Logits) -> None:
        found[number] = top_logprobs(distribution_of(logits, model.token_ids), count)

    read_last(sequences, (partial(read, number) for number in range(len(sequences))))
    return found


def logit_differences(sequences: Sequence[EngineSequence], token: int, against: int) -> list[float]:
    """Return one token's logit less another's after each sequence. They are computed in shared passes."""
    found = [0.0] * len(sequences)

    def read(number: int, position: int, logits: Logits) -> None:
        found[number] = float(logits[token]) - float(logits[against])

    read_last(sequences, (partial(read, number) for number in range(len(sequences))))
    return found


def score_against(
    models: Sequence[Model], sequences: Sequence[EngineSequence], ids: Sequence[int]
) -> Iterator[tuple[TokenScore, TokenScore, float]]:
    """Yield each id's score under a model and under a reference, and KL(reference ‖ model) there."""
    for sequence in sequences:
        sequence.prefill(len(sequence.ids))  # which pins the prefix, for the next continuation too
    forks, start = [sequence.fork().extend(ids) for sequence in sequences], len(sequences[0].ids) - 1
    for at in range(0, len(ids), LOGIT_ROWS):
        tokens = ids[at : at + LOGIT_ROWS]
        rows = [fork.logits(start + at, start + at + len(tokens)) for fork in forks]
        for token, *logits in zip(tokens, *rows, strict=True):
            with ieee_arithmetic():
                own, reference = (distribution_of(row, m.token_ids) for row, m in zip(logits, models, strict=True))
                scored = score_token(own, token, 1), score_token(reference, token, 1), _kl_divergence(reference, own)
            yield scored
