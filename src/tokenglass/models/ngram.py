"""A count model: the next token's probability is its share of what followed the same context in a text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels.batch import Feed
from tokenglass.kernels.elementary import Doubles, logs
from tokenglass.kernels.pages import PageShape
from tokenglass.models.config import SIZE_LIMIT
from tokenglass.models.network import Logits

MODEL_TYPE, FORMAT, HIGHEST_ORDER = "tokenglass-ngram", 1, 64
Smoothing = Literal["none", "backoff", "interpolate", "kneser-ney"]
Integers = NDArray[np.int64]
Size = Annotated[int, msgspec.Meta(ge=1, le=SIZE_LIMIT)]


class NgramConfig(msgspec.Struct, frozen=True, kw_only=True):
    model_type: str = MODEL_TYPE
    format: int = FORMAT
    order: Annotated[int, msgspec.Meta(ge=1, le=HIGHEST_ORDER)]
    smoothing: Smoothing
    vocab_size: Size
    bos_token_id: int | None
    eos_token_id: int | None
    lines: bool  # the text was many short sequences, so it matters that a prompt is the start of one
    discounts: tuple[tuple[float, float, float], ...] = ()  # Kneser-Ney's, by level: of a count of 1, 2, and more
    context: Size = 65536


@dataclass(frozen=True)
class Level:
    """Every n-gram of one length. Its key is (the index of its first n - 1 tokens in the level before) * V + token.

    The keys are sorted, so the followers of a context lie side by side. Level 0 lists every token.
    """

    keys: Integers
    counts: NDArray[np.uint32]


@dataclass(frozen=True)
class Evidence:
    """What followed one context, and the probability that each follower gets from it."""

    context: tuple[int, ...]
    followers: Integers
    counts: Integers
    shares: Doubles  # of `offered`
    passed: float  # the share of it that goes on to the next shorter context
    offered: float = 1.0  # the probability that the longer contexts left

    @property
    def weight(self) -> float:
        return self.offered * (1 - self.passed)


class Ngram:
    """The count model. Sums are of integers and all else is elementwise, so every machine gives the same bits."""

    def __init__(self, config: NgramConfig, levels: Sequence[Level], *, capacity: int = 1, slots: int = 1) -> None:
        self.config, self.levels = config, levels
        self.vocabulary, self.context, self.capacity = config.vocab_size, config.context, capacity
        self.page_shape = PageShape((), slots)
        self._never = [] if config.bos_token_id in (None, config.eos_token_id) else [config.bos_token_id]
        self._cached_evidence = lru_cache(maxsize=256)(self._evidence_of)  # short contexts recur, with most followers

    def followers(self, context: Sequence[int]) -> tuple[Integers, Integers]:
        """The tokens that followed a context, and their counts."""
        place, width = 0, self.vocabulary
        for level, token in zip(self.levels, context, strict=False):
            key = place * width + token
            place = int(level.keys.searchsorted(key))
            if place == len(level.keys) or level.keys[place] != key:
                return np.zeros(0, np.int64), np.zeros(0, np.int64)
        level = self.levels[len(context)]
        span = slice(*level.keys.searchsorted([place * width, (place + 1) * width]))
        seen = level.counts[span] > 0
        return level.keys[span][seen] - place * width, level.counts[span][seen].astype(np.int64)

    def context_at(self, ids: Sequence[int], stop: int) -> tuple[int, ...]:
        """The context that ends at `stop`. It omits BOS in running text, where a prompt may start anywhere."""
        skipped = not self.config.lines and stop > 1 and ids[0] == self.config.bos_token_id
        return tuple(ids[max(int(skipped), stop - self.config.order + 1) : stop])

    def _smoothed(self, counts: Integers, length: int) -> tuple[Doubles, float]:
        """Each follower's probability, and what is left for the next shorter context."""
        total = int(counts.sum())
        if self.config.smoothing == "interpolate":  # Witten-Bell: the more kinds of follower, the likelier a new one
            return counts / (total + len(counts)), len(counts) / (total + len(counts))
        if self.config.smoothing == "kneser-ney":
            discounts, kinds = self.config.discounts[length], np.minimum(counts, 3) - 1
            once, twice, more = (np.bincount(kinds, minlength=3) * discounts).tolist()
            return (counts - np.array(discounts)[kinds]) / total, (once + twice + more) / total
        return counts / total, 0.0

    def _evidence_of(self, context: tuple[int, ...]) -> Evidence:
        followers, counts = self.followers(context)
        shares, passed = self._smoothed(counts, len(context)) if len(counts) else (np.zeros(0), 1.0)
        return Evidence(context, followers, counts, shares, passed)

    def evidence(self, context: tuple[int, ...]) -> tuple[list[Evidence], float]:
        """Return each context's evidence, longest first, and the probability that is left to share evenly."""
        found, left = [], 1.0
        for start in range(len(context) + 1):
            found.append(replace(self._cached_evidence(context[start:]), offered=left))
            left *= found[-1].passed
            if not left or self.config.smoothing == "none":
                return found, 0.0
        return found, left

    def even_share(self, left: float, token: int | None = None) -> float:
        return 0.0 if token in self._never else left / (self.vocabulary - len(self._never))

    def probabilities(self, context: tuple[int, ...]) -> Doubles:
        found, left = self.evidence(context)
        row = np.full(self.vocabulary, self.even_share(left))
        row[self._never] = 0
        for evidence in reversed(found):
            row[evidence.followers] += evidence.offered * evidence.shares
        return row

    def forward(self, feeds: Sequence[Feed]) -> Logits:
        contexts = [self.context_at(f.ids, last + 1) for f in feeds for last in range(f.stop - f.wanted, f.stop)]
        logits = np.full((len(contexts), self.vocabulary), -np.inf, np.float32)
        for row, context in zip(logits, contexts, strict=True):
            probabilities = self.probabilities(context)
            possible = probabilities > 0
            row[possible] = logs(probabilities[possible])
        return logits
