"""One step in full: the logits, each stage, the intervals and the draw."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import xxhash
from rich.console import Group, RenderableType
from rich.table import Table

from tokenglass.api.distribution import Interval, SampledStep, StageSummary, TokenProbability, sample_step
from tokenglass.api.model import Model
from tokenglass.api.recorded_request import prepare_again, sequence_of
from tokenglass.base.errors import TokenglassError
from tokenglass.display.drawing import ending, one_line, percent, probability_bar, sections, table, title, token_text
from tokenglass.display.report import TableReport
from tokenglass.inspect.counts import Counts, counts_behind
from tokenglass.models.network import Logits
from tokenglass.runs.record import Run
from tokenglass.sampling.mask import Mask
from tokenglass.sampling.settings import Settings
from tokenglass.text.visible import visible


def stage_table(stages: Sequence[StageSummary], candidates: int) -> Table:
    made = table("stage", ">kept", ">removed", ">which held", "best removed")
    made.add_row("model", f"{candidates:,}")
    for s in stages:
        gone = (f"{s.removed:,}", percent(s.removed_probability), " ".join(map(visible, s.best_removed)))
        made.add_row(f"{s.name} {s.setting}", f"{s.kept:,}", *(gone if s.removed else ()))
    return made


def probability_table(rows: Sequence[TokenProbability], candidates: int, stages: Sequence[StageSummary]) -> Table:
    """Tabulate tokens with a column for each stage. The bar is the last column's probability."""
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


@dataclass(frozen=True, repr=False)
class StepView(TableReport):
    run: str | None
    step: int
    follows: str  # the last few tokens, as they are shown
    candidates: int
    stages: tuple[StageSummary, ...]
    top: tuple[TokenProbability, ...]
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

    def _table_rows(self) -> Iterable[Any]:
        return self.top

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
            probability_table(self.top, self.candidates, self.stages),
            stage_table(self.stages, self.candidates) if self.stages else "No stage is switched on.",
            None if alone else Group("What is left shares out 0 to 1, in order of id:", self._interval_table()),
            title(outcome),
        )


def explain_step(
    model: Model, s: SampledStep | None, ids: Sequence[int], step: int, forced: int | None = None
) -> StepView | None:
    """Explain the step that follows `ids`, which are the prompt and `step` tokens. None where nothing can follow."""
    if s is None or (s.stuck and forced is None):
        return None
    follows = ending([model.tokenizer.token(n) for n in ids[-16:]])
    outcome = s.draw, s.drawn, forced, s.overruled, counts_behind(model, ids, [row.id for row in s.rows])
    return StepView(None, step, follows, s.candidates, s.stages, s.rows, s.intervals, *outcome)


def mask_at(model: Model, run: Run, number: int) -> Mask | None:
    """The run's grammar, if it had one, as it stood at a step."""
    if run.request.schema is None and not run.request.tools:
        return None
    prepared = prepare_again(model, run.request, run.settings, run.setting_sources)
    return prepared.mask([step.id for step in run.steps[:number]])


def recorded_step(
    model: Model, run: Run, number: int, top: int, *, logits: Logits | None = None, settings: Settings | None = None
) -> StepView:
    """Explain a run's step from recomputed logits, checked against the record, under its own or other `settings`."""
    step, ids = run.steps[number], [*run.prompt.ids, *(step.id for step in run.steps[:number])]
    logits = sequence_of(model, run, number).logits(len(ids) - 1, len(ids))[0] if logits is None else logits
    view = None
    if xxhash.xxh3_64_hexdigest(logits.data) == step.logits_hash and 0 <= step.id < len(logits):
        mask, named = mask_at(model, run, number), [step.id] if step.forced else []
        sampled = sample_step(model, logits, settings or run.settings, ids, number, top, run.choice, mask, named)
        view = explain_step(model, sampled, ids, number, step.id if step.forced else None)
    if view is None or not (step.forced or settings or view.drawn == step.id):
        raise TokenglassError(f"Step {number} does not come out as it was recorded. Replay the run to see why.")
    return replace(view, run=run.id)
