"""One row of logits followed through the sampler: what each stage removed, and what that left each token."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tokenglass.api.model import Model
from tokenglass.base.wording import counted, finite
from tokenglass.kernels import sums
from tokenglass.kernels.library import ieee_arithmetic
from tokenglass.models.network import Logits
from tokenglass.sampling.draw import draw
from tokenglass.sampling.mask import Mask
from tokenglass.sampling.sampler import Distribution, StageTrace, apply_stages, distribution_of
from tokenglass.sampling.settings import Settings
from tokenglass.sampling.stages import Candidates
from tokenglass.text.pieces import Piece

PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty", "penalty_window")


@dataclass(frozen=True)
class StageSummary:
    name: str
    setting: str
    kept: int
    removed: int
    removed_probability: float  # what the removed tokens held on entering the stage
    best_removed: tuple[Piece, ...]


@dataclass(frozen=True)
class TokenProbability:
    id: int
    token: Piece
    rank: int | None  # from 1, in the raw distribution. None here and below: the model rules the token out
    logit: float | None
    logprob: float | None
    probability: float  # the raw model's
    after: dict[str, float | None]  # renormalised after each stage; None once the token is removed
    final_probability: float
    final_rank: int | None


@dataclass(frozen=True)
class Interval:
    """One token's share of [0, 1), or that of several neighbours which are not listed by name."""

    start: float
    end: float
    tokens: int
    id: int | None = None
    token: Piece | None = None


@dataclass(frozen=True)
class SampledStep:
    candidates: int
    stages: tuple[StageSummary, ...]
    rows: tuple[TokenProbability, ...]  # the best, the drawn, the overruled and the named tokens, in the raw order
    best: frozenset[int]  # the best ids before the stages, and the best after them
    intervals: tuple[Interval, ...]
    draw: float
    drawn: int
    overruled: int | None
    stuck: bool  # the grammar left nothing to draw


def _share(candidates: Candidates, token: int) -> float | None:
    places = candidates.find([token])[0]
    return float(candidates.weights[places[0]]) / candidates.total if len(places) else None


def _setting(stage: str, settings: Settings) -> str:
    if stage == "bias":
        return f"on {counted(len(settings.logit_bias), 'token')}"
    if stage == "grammar":
        return "mask"
    if stage == "penalties":
        changed = [name for name in PENALTIES if getattr(settings, name) != getattr(Settings, name)]
        return ", ".join(f"{name.replace('penalty', '').strip('_')} {getattr(settings, name):g}" for name in changed)
    return str(getattr(settings, stage, "")).removesuffix(".0")


def _stages(model: Model, raw: Distribution, trace: StageTrace, settings: Settings) -> tuple[StageSummary, ...]:
    stages, before = [], raw.candidates
    for name, left in trace.stages.items():
        gone = np.flatnonzero(~np.isin(before.ids, left.ids))
        removed = before.keep(gone)
        best = tuple(model.tokenizer.token(n) for n in removed.ids[removed.best(3)].tolist())
        held = sums.total(before.weights[gone]) / before.total
        stages.append(StageSummary(name, _setting(name, settings), len(left), len(gone), held, best))
        before = left
    return tuple(stages)


def _probability(model: Model, raw: Distribution, trace: StageTrace, token: int) -> TokenProbability:
    return TokenProbability(
        id=token,
        token=model.tokenizer.token(token),
        rank=raw.candidates.rank(token),
        logit=finite(float(raw.scores[token])),
        logprob=finite(raw.logprob(token)),
        probability=math.exp(raw.logprob(token)),
        after={name: _share(left, token) for name, left in trace.stages.items()},
        final_probability=trace.chance(token)[0],
        final_rank=trace.final.rank(token),
    )


def _intervals(trace: StageTrace, listed: Sequence[TokenProbability]) -> Iterator[Interval]:
    live = trace.final.ids[trace.final.weights > 0]
    reached, passed = 0.0, 0
    for row in sorted(listed, key=lambda row: row.id):
        if interval := trace.chance(row.id)[1]:
            place = int(np.searchsorted(live, row.id))
            if place > passed:
                yield Interval(reached, interval[0], place - passed)
            yield Interval(*interval, 1, row.id, row.token)
            reached, passed = interval[1], place + 1
    if passed < len(live):
        yield Interval(reached, 1.0, len(live) - passed)


@ieee_arithmetic()
def sample_step(
    model: Model,
    logits: Logits,
    settings: Settings,
    ids: Sequence[int],
    step: int,
    top: int,
    choice: int = 0,
    mask: Mask | None = None,
    named: Sequence[int] = (),
) -> SampledStep | None:
    """Sample as the engine does, after the prompt and `step` tokens in `ids`. None if the model allows no token."""
    if (raw := distribution_of(logits, model.token_ids)) is None:
        return None
    trace = apply_stages(raw.candidates, settings, ids, len(ids) - step, mask.allowed() if mask else None)
    drawn = trace.token_at(number := draw(settings.seed, choice, step))
    best = frozenset({*raw.top(top), *trace.final.ids[trace.final.best(top)].tolist()})
    listed = {*best, *named, drawn, drawn if trace.overruled is None else trace.overruled}
    rows = tuple(_probability(model, raw, trace, n) for n in sorted(listed, key=lambda n: (-raw.scores[n], n)))
    stages, intervals = _stages(model, raw, trace, settings), tuple(_intervals(trace, rows))
    return SampledStep(len(raw.candidates), stages, rows, best, intervals, number, drawn, trace.overruled, trace.stuck)
