"""One step of sampling: raw logits, each stage in its fixed order, then the intervals that a draw falls in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels.elementary import Doubles, log
from tokenglass.sampling import stages
from tokenglass.sampling.draw import edges_of, land
from tokenglass.sampling.settings import BAN, Settings
from tokenglass.sampling.stages import Candidates, Indices

EARLY = 16_384  # common tokens have low ids, so most draws land among this many and need no later edge


class Distribution:
    """The model's own next-token distribution, before any setting touches it."""

    def __init__(self, logits: NDArray[np.float32], token_ids: Indices, best: float | None = None) -> None:
        """`token_ids` ascend, and are the ids that have a token. `logits` has no NaN and something finite."""
        self.scores = logits.astype(np.float64)
        complete = len(token_ids) == len(logits)
        everything = Candidates(token_ids if complete else np.arange(len(logits)), self.scores, best)
        self._best, self._log_total = everything.best_score, log(everything.total)
        self.candidates = everything.keep(token_ids)
        if logits.min() == -math.inf:
            self.candidates = self.candidates.keep(np.flatnonzero(self.candidates.scores > -math.inf))

    def logprob(self, token: int) -> float:
        return float(self.scores[token]) - self._best - self._log_total

    def logprobs(self) -> Doubles:
        return self.scores - self._best - self._log_total

    def top(self, count: int) -> list[int]:
        return [int(token) for token in self.candidates.ids[self.candidates.best(count)]]


def distribution_of(logits: NDArray[np.float32], token_ids: Indices, best: float | None = None) -> Distribution | None:
    """Return the distribution, or None where the model allows no token at all. `best` is the largest logit."""
    best = float(logits.max()) if best is None else best
    raw = Distribution(logits, token_ids, best) if best > -math.inf else None
    return raw if raw and len(raw.candidates) else None


Top = tuple[tuple[int, float], ...]  # ids with their log-probabilities, the best first


def top_logprobs(raw: Distribution | None, count: int) -> Top:
    return tuple((token, raw.logprob(token)) for token in raw.top(count)) if raw else ()


@dataclass(frozen=True, slots=True)
class TokenScore:
    id: int
    logprob: float  # minus infinity if the model rules the token out
    rank: int | None  # from 1
    top: Top

    @property
    def best(self) -> int | None:
        return self.top[0][0] if self.top else None


def score_token(raw: Distribution | None, token: int, top: int) -> TokenScore:
    if raw is None or token >= len(raw.scores):
        return TokenScore(token, -math.inf, None, top_logprobs(raw, top))
    return TokenScore(token, raw.logprob(token), raw.candidates.rank(token), top_logprobs(raw, top))


@dataclass(frozen=True)
class StageTrace:
    """The candidates after each stage that is switched on, in order."""

    stages: dict[str, Candidates]
    final: Candidates
    overruled: int | None = None  # the best token to reach the grammar, if that removed it
    stuck: bool = False  # the grammar left nothing that may be drawn, so the later stages ran without it

    @cached_property
    def edges(self) -> Doubles:
        return edges_of(self.final.weights, self.final.total)

    @cached_property
    def _early_edges(self) -> Doubles:
        return edges_of(self.final.weights, self.final.total, EARLY)

    @property
    def all_banned(self) -> bool:
        return "bias" in self.stages and self.stages["bias"].best_score <= BAN

    def token_at(self, number: float) -> int:
        edges = self._early_edges if number < self._early_edges[-1] else self.edges
        return int(self.final.ids[land(edges, number)])

    def chance(self, token: int) -> tuple[float, tuple[float, float] | None]:
        """A token's final probability and its interval."""
        for place in self.final.find([token])[0]:
            if probability := float(self.final.weights[place]) / self.final.total:
                edges = self._early_edges if place < EARLY else self.edges
                return probability, (float(edges[place - 1]) if place else 0.0, float(edges[place]))
        return 0.0, None


def apply_stages(
    candidates: Candidates,
    settings: Settings,
    ids: Sequence[int],
    prompt_length: int,
    allowed: NDArray[np.bool_] | None = None,
) -> StageTrace:
    """Run the stages that are on. `ids` is the prompt and the answer so far; `allowed` is a grammar's mask."""
    s, after, overruled, stuck = settings, {}, None, False
    if s.logit_bias:
        candidates = after["bias"] = stages.bias(candidates, s.logit_bias)
    if s.repetition_penalty != 1 or s.presence_penalty or s.frequency_penalty:
        start = max(0, len(ids) - s.penalty_window) if s.penalty_window else 0
        seen, written = ids[start:], ids[max(start, prompt_length) :]
        strengths = s.repetition_penalty, s.presence_penalty, s.frequency_penalty
        candidates = after["penalties"] = stages.penalties(candidates, seen, written, *strengths)
    if allowed is not None:
        best, left = int(candidates.ids[candidates.scores.argmax()]), stages.grammar(candidates, allowed)
        stuck = not left or ("bias" in after and stages.grammar(after["bias"], allowed).best_score <= BAN)
        if not stuck:
            candidates = after["grammar"] = left
            overruled = None if allowed[best] else best
    if s.temperature != 1:
        candidates = after["temperature"] = stages.temperature(candidates, s.temperature)
    if s.top_k:
        candidates = after["top_k"] = stages.top_k(candidates, s.top_k)
    if s.top_p < 1:
        candidates = after["top_p"] = stages.top_p(candidates, s.top_p)
    if s.min_p:
        candidates = after["min_p"] = stages.min_p(candidates, s.min_p)
    return StageTrace(after, candidates, overruled, stuck)
