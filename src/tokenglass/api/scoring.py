"""How far one model's distributions lie from another's."""

import math

import numpy as np

from tokenglass.api.model import Model
from tokenglass.base.errors import InputError
from tokenglass.kernels import sums
from tokenglass.sampling.sampler import Distribution


def require_same_vocabulary(model: Model, other: Model) -> None:
    """Two files may spell one vocabulary differently, or pad it, so the ids' bytes are compared and not the hashes."""
    ours, theirs = model.token_ids.tolist(), other.token_ids.tolist()
    padded_alike = model.engine.network.vocabulary == other.engine.network.vocabulary
    shared = sorted(set(ours) & set(theirs))
    if ours != theirs and not padded_alike:
        cause = f"one has {len(ours):,} tokens and the other {len(theirs):,}"
    elif unlike := [n for n in shared if model.tokenizer.piece(n) != other.tokenizer.piece(n)]:
        cause = f"id {unlike[0]} stands for different text in each"
    else:
        return
    raise InputError(
        f"{model.identity.name} and {other.identity.name} have different vocabularies: {cause}. "
        "Compare two models with the same tokenizer."
    )


def top_token(raw: Distribution | None) -> int | None:
    return int(raw.candidates.ids[raw.candidates.scores.argmax()]) if raw else None


def kl_divergence(reference: Distribution | None, other: Distribution | None) -> float:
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
