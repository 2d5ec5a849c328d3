"""One step, laid open: the logits, each stage, the intervals and the draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xxhash
from rich.console import Group, RenderableType
from rich.table import Table

from tokenglass.api import distribution
from tokenglass.api.model import Model
from tokenglass.api.recorded_request import prepare_again
from tokenglass.base.errors import TokenglassError
from tokenglass.display.drawing import ending, one_line, percent, probability_bar, sections, table, title, token_text
from tokenglass.display.report import Report
from tokenglass.inspect.counts import Counts, counts_behind
from tokenglass.kernels.library import ieee_arithmetic
from tokenglass.models.network import Logits
from tokenglass.runs.record import Piece, Run, as_piece
from tokenglass.sampling.draw import draw
from tokenglass.sampling.mask import Mask
from tokenglass.sampling.sampler import StageTrace, apply_stages
from tokenglass.sampling.settings import Settings
from tokenglass.text.visible import visible


@dataclass(frozen=True)
class Interval:
    """One token's share of [0, 1), or that of several neighbours which are not listed by name."""

    start: float
    end: float
    tokens: int
    id: int | None = None
    token: Piece | None = None


@dataclass(frozen=True, repr=False)
class StepView(Report):
    run: str | None
    step: int
    follows: str  # the last few tokens, as they are shown
    candidates: int
    stages: tuple[distribution.StageSummary, ...]
    top: tuple[distribution.TokenProbability, ...]
    intervals: tuple[Interval, ...]
    draw: float
    drawn: int
    forced: int | None
    overruled: int | None = None  # the best token to reach the grammar, if that removed it
    counts: Counts | None = None

    def _token(self, token_id: int) -> str:
        return visible(next(row.token for row in self.top if row.id == token_id))

    def _interval_table(self) -> Table:
        made = table("interval", "token", ">width", "", "")
        for i in self.intervals:
            name = f"{i.tokens:,} more" if i.token is None else token_text(i.token)
            mark = f"◀ {self.draw:.6f}" if i.id == self.drawn else ""
            cells = name, percent(i.end - i.start), probability_bar(i.end - i.start), mark
            made.add_row(f"[{i.start:.6f}, {i.end:.6f})", *cells, style="dim" if i.token is None else None)
        return made

    def __rich__(self) -> RenderableType:
        alone = len(self.intervals) == 1
        outcome = (
            f"{self._token(self.drawn)} is the one token left, so any draw takes it."
            if alone
            else f"The draw {self.draw:.6f} falls on {self._token(self.drawn)}"
        )
        if self.overruled is not None:
            outcome = f"The grammar overrules the model, whose best token is {self._token(self.overruled)}\n{outcome}"
        if self.forced is not None:
            outcome += f"\nThis step was forced to take {self._token(self.forced)}"
        of_run = f" of run {one_line(self.run)}" if self.run else ""
        return sections(
            title(f"Step {self.step}{of_run}, after {self.follows}"),
            self.counts,
            distribution.probability_table(self.top, self.candidates, self.stages),
            distribution.stage_table(self.stages, self.candidates) if self.stages else "No stage is switched on.",
            None if alone else Group("What is left shares out 0 to 1, in order of id:", self._interval_table()),
            title(outcome),
        )


def _intervals(trace: StageTrace, listed: Sequence[distribution.TokenProbability]) -> Iterator[Interval]:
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


def explain_step(
    model: Model,
    logits: Logits,
    settings: Settings,
    ids: Sequence[int],
    step: int,
    *,
    top: int,
    choice: int = 0,
    forced: int | None = None,
    mask: Mask | None = None,
) -> StepView | None:
    """`ids` is the prompt and the `step` tokens written so far. None where nothing can follow them."""
    with ieee_arithmetic():
        if (raw := distribution.distribution(model, logits)) is None:
            return None
        trace = apply_stages(raw.candidates, settings, ids, len(ids) - step, mask.allowed() if mask else None)
        if trace.stuck and forced is None:
            return None
        number = draw(settings.seed, choice, step)
        drawn = trace.token_at(number)
        rows = distribution.top_probabilities(
            model, raw, trace, top, [n for n in (drawn, forced, trace.overruled) if n is not None]
        )
        stages, intervals = distribution.stages_of(model, raw, trace, settings), tuple(_intervals(trace, rows))
    follows = ending([as_piece(model.tokenizer.piece(n)) for n in ids[-16:]])
    outcome = number, drawn, forced, trace.overruled, counts_behind(model, ids, [row.id for row in rows])
    return StepView(None, step, follows, len(raw.candidates), stages, rows, intervals, *outcome)


def mask_at(model: Model, run: Run, number: int) -> Mask | None:
    """The run's grammar, if it had one, as it stood at a step."""
    if run.request.schema is None and not run.request.tools:
        return None
    prepared = prepare_again(model, run.request, run.settings, run.setting_sources)
    return prepared.mask([step.id for step in run.steps[:number]])


def recorded_step(
    model: Model, run: Run, number: int, top: int, *, logits: Logits | None = None, settings: Settings | None = None
) -> StepView:
    """The record holds a few alternatives, so the whole row is computed again, unless given, and checked against it.

    With `settings`, the step is laid open as it would have gone under those.
    """
    step, ids = run.steps[number], [*run.prompt.ids, *(step.id for step in run.steps[:number])]
    logits = model.logits(ids, len(ids) - 1)[0] if logits is None else logits
    view = None
    if xxhash.xxh3_64_hexdigest(logits.data) == step.logits_hash and 0 <= step.id < len(logits):
        forced, mask, used = step.id if step.forced else None, mask_at(model, run, number), settings or run.settings
        view = explain_step(model, logits, used, ids, number, top=top, choice=run.choice, forced=forced, mask=mask)
    if view is None or not (step.forced or settings or view.drawn == step.id):
        raise TokenglassError(f"Step {number} does not come out as it was recorded. Replay the run to see why.")
    return replace(view, run=run.id)
