"""One row of logits followed through the sampler: what each stage removed, and what that left each token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rich.table import Table

from tokenglass.api.model import Model
from tokenglass.base.wording import counted
from tokenglass.display.drawing import percent, probability_bar, table, token_text
from tokenglass.kernels import sums
from tokenglass.models.network import Logits
from tokenglass.runs.record import Piece, as_piece
from tokenglass.sampling.sampler import Distribution, StageTrace, distribution_of
from tokenglass.sampling.settings import Settings
from tokenglass.sampling.stages import Candidates
from tokenglass.text.visible import visible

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


def distribution(model: Model, logits: Logits) -> Distribution | None:
    """None where the model allows no token at all."""
    return distribution_of(logits, model.token_ids, float(logits.max()))


def finite(value: float) -> float | None:
    """JSON has no infinity."""
    return value if math.isfinite(value) else None


def rank_among(candidates: Candidates, token: int) -> int | None:
    """Ties go to the lowest id, as they do in the sampler."""
    for place in candidates.find([token])[0]:
        scores, own = candidates.scores, candidates.scores[place]
        return 1 + int(np.count_nonzero(scores[:place] >= own) + np.count_nonzero(scores[place:] > own))
    return None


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


def stages_of(model: Model, raw: Distribution, trace: StageTrace, settings: Settings) -> tuple[StageSummary, ...]:
    stages, before = [], raw.candidates
    for name, left in trace.stages.items():
        gone = np.flatnonzero(~np.isin(before.ids, left.ids))
        removed = before.keep(gone)
        best = tuple(as_piece(model.tokenizer.piece(n)) for n in removed.ids[removed.best(3)].tolist())
        held = sums.total(before.weights[gone]) / before.total
        stages.append(StageSummary(name, _setting(name, settings), len(left), len(gone), held, best))
        before = left
    return tuple(stages)


def token_probability(model: Model, raw: Distribution, trace: StageTrace, token: int) -> TokenProbability:
    return TokenProbability(
        id=token,
        token=as_piece(model.tokenizer.piece(token)),
        rank=rank_among(raw.candidates, token),
        logit=finite(float(raw.scores[token])),
        logprob=finite(raw.logprob(token)),
        probability=math.exp(raw.logprob(token)),
        after={name: _share(left, token) for name, left in trace.stages.items()},
        final_probability=trace.chance(token)[0],
        final_rank=rank_among(trace.final, token),
    )


def top_probabilities(
    model: Model, raw: Distribution, trace: StageTrace, top: int, also: Sequence[int] = ()
) -> tuple[TokenProbability, ...]:
    """The best tokens before the stages and the best after them, in the raw order."""
    ids = {*raw.top(top), *trace.final.ids[trace.final.best(top)].tolist(), *also}
    return tuple(token_probability(model, raw, trace, n) for n in sorted(ids, key=lambda n: (-raw.scores[n], n)))


def stage_table(stages: Sequence[StageSummary], candidates: int) -> Table:
    made = table("stage", ">kept", ">removed", ">which held", "best removed")
    made.add_row("model", f"{candidates:,}")
    for s in stages:
        gone = (f"{s.removed:,}", percent(s.removed_probability), " ".join(map(visible, s.best_removed)))
        made.add_row(f"{s.name} {s.setting}", f"{s.kept:,}", *(gone if s.removed else ()))
    return made


def probability_table(rows: Sequence[TokenProbability], candidates: int, stages: Sequence[StageSummary]) -> Table:
    """A column for each stage. The bar is the last column's probability."""
    names = [stage.name for stage in stages]
    headings = [">temp" if name == "temperature" else f">{name}" for name in names]
    made, width = table(">rank", "token", ">id", ">logit", ">model", *headings, ""), max(4, 20 - 5 * len(names))
    made.collapse_padding = len(names) > 3
    for row in rows:
        shares = ["-" if (share := row.after[name]) is None else percent(share) for name in names]
        logit = "-inf" if row.logit is None else f"{row.logit:.2f}"
        cells = str(row.rank or "-"), token_text(row.token, row.probability), str(row.id), logit
        made.add_row(*cells, percent(row.probability), *shares, probability_bar(row.final_probability, width))
    if others := candidates - sum(row.rank is not None for row in rows):
        rest = [_rest([row.probability for row in rows if row.rank], candidates)]
        rest += [_rest([row.after[stage.name] for row in rows], stage.kept) for stage in stages]
        made.add_row("", f"{others:,} more", "", "", *rest, style="dim")
    return made


def _rest(shares: Sequence[float | None], kept: int) -> str:
    listed = [share for share in shares if share is not None]
    return "-" if len(listed) == kept else percent(max(0.0, 1 - math.fsum(listed)))
