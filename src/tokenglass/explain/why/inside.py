"""`why A B --inside`: patch B's activations into A, to see which positions, layers and heads carry the change."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby
from typing import Any

import numpy as np
from rich.console import RenderableType

from tokenglass.api.model import EngineSequence, Model, transformer_of
from tokenglass.api.recorded_model import Loader, ModelRef, made, model_for
from tokenglass.api.recorded_request import sequence_of
from tokenglass.api.scoring import best_next
from tokenglass.base.errors import InputError
from tokenglass.base.wording import counted, listed
from tokenglass.display.drawing import sections
from tokenglass.display.phrases import quoted
from tokenglass.display.report import Report
from tokenglass.display.tables import line
from tokenglass.explain.why.experiments import Progress
from tokenglass.explain.why.target import first_fork, focus_on
from tokenglass.inspect.patching import OnePatch, Patcher, Sweep, head_counts
from tokenglass.runs.record import Run

# A patch computes every position after it again. These keep the default to about a minute on a small model.
USUAL_POSITIONS, USUAL_PATCHES, MOST_HEADS = 16_000, 500, 2000
MOST_FOR_HEADS = 16  # positions after the first difference. With more, heads are patched at the last alone
NAMED_HEADS, WORTH_NAMING = 4, 0.05


@dataclass(frozen=True, repr=False, eq=False)
class InsideComparison(Report):
    verdict: str
    a: str  # the runs' ids
    b: str
    holder: str  # A or B: the run whose answer, up to `step`, follows both prompts
    step: int
    alignment: str
    positions: Sweep  # [positions, layers]
    heads: Sweep  # [layers, heads]
    patches: int
    complete: bool  # every layer and position, and every head, had a patch of its own
    notes: tuple[str, ...]

    @property
    def runs(self) -> list[Run]:
        """Patches are measured at one step, and make no runs."""
        return []

    def to_data(self) -> dict[str, Any]:
        return super().to_data() | {name: getattr(self, name).to_data() for name in ("positions", "heads")}

    def _parts(self) -> tuple[Sweep, Sweep]:
        return replace(self.positions, notes=()), replace(self.heads, notes=(*self.heads.notes, *self.notes))

    def __rich__(self) -> RenderableType:
        return sections(line(self.verdict, "bold"), *self._parts())

    def _repr_html_(self) -> str:
        positions, heads = self._parts()
        return replace(positions, title=f"{self.verdict} {positions.title}")._repr_html_() + heads._repr_html_()


def _asked_steps(a: Run, b: Run, focus: str | None, at_fork: bool) -> tuple[int, range]:
    """Return the run whose words are asked about, and their steps."""
    if focus is not None:
        if (span := focus_on(focus, a, b)) is None:
            raise InputError(f"Both answers say {quoted(focus)}. Give words that one of them has and the other lacks.")
        return span.holder, range(span.start, span.stop)
    fork = first_fork(a, b)
    if at_fork and (fork is None or fork.words is None):
        raise InputError("There is no step at which the answers take different tokens. Leave out --first-fork.")
    return 1, range(fork.start, fork.start + 1) if at_fork and fork else range(len(b.steps))


def _most_moved(model: Model, own: Run, other: Run, steps: range) -> tuple[int, EngineSequence, int]:
    """Find the step of an answer that loses most under the other run's inputs.

    Returns it, the other prompt with that answer so far, and the token that the other prompt prefers there.
    """
    ids, sequence = [step.id for step in own.steps[: steps.stop]], sequence_of(model, other, 0)
    scores = sequence.score(ids)
    step = max(steps, key=lambda n: (own.steps[n].logprob or 0) - scores[n].logprob)
    best = best_next(model, [sequence.extend(ids[:step])], 2)[0]
    return step, sequence, next(token for token, _ in best if token != ids[step])


def _spans(patcher: Patcher, most: int) -> list[list[int]]:
    """Cut the paired positions into at most so many stretches. The last position and changed tokens stay apart."""
    *positions, last = patcher.pairs

    def changed(n: int) -> bool:
        return patcher.target.ids[n] != patcher.source.ids[patcher.pairs[n]]

    spans = [*(list(span) for _, span in groupby(positions, changed)), [last]]
    while len(spans) > most:
        n = min(range(max(1, len(spans) - 2)), key=lambda n: len(spans[n]) + len(spans[n + 1]))
        spans[n : n + 2] = [spans[n] + spans[n + 1]]
    while len(spans) < min(most, len(patcher.pairs)):
        n = max(range(len(spans)), key=lambda n: len(spans[n]))
        half = len(spans[n]) // 2
        spans[n : n + 1] = spans[n][:half], spans[n][half:]
    return spans


def _heads_by_promise(model: Model, positions: Sweep) -> list[tuple[int, int]]:
    """List the heads, first those of the layers in which the change grows most at the last position."""
    reached = np.fmax.accumulate(np.nan_to_num([*positions.values[-1], 1]))
    layers = sorted((counts := head_counts(model)), key=lambda layer: reached[layer] - reached[layer + 1])
    return [(layer, head) for layer in layers for head in range(counts[layer])]


def _findings(positions: Sweep, heads: Sweep) -> Iterator[str]:
    early = positions.values[:-1, 0]
    if early.size and early.max() >= WORTH_NAMING:
        yield f"The change enters at position {positions.rows[int(early.argmax())]} ({early.max():.0%} in layer 0)."
    if (arrived := np.flatnonzero(positions.values[-1] >= 0.5)).size and len(positions.rows) > 1:
        yield f"Half of it has reached the last position by layer {arrived[0]}."
    cells = [cell for cell in heads.top(NAMED_HEADS) if abs(cell[2]) >= WORTH_NAMING]
    for sign, opening in ((1, "The heads that carry most of it"), (-1, "Those that work against it")):
        if named := [f"{layer}.{head} ({share:.0%})" for layer, head, share in cells if sign * share > 0]:
            yield f"{opening}: {listed(named)}."
    if not cells and heads.top(1):
        yield f"No head that was patched carries {WORTH_NAMING:.0%} of it alone."


def compare_inside(
    runs: Sequence[Run],
    given: ModelRef | None,
    focus: str | None,
    at_fork: bool,
    budget: int | None,
    threads: int | None,
    progress: Progress,
    loader: Loader,
) -> InsideComparison:
    a, b = runs
    if not made(b.model, b.numerics, a):
        raise InputError(
            "--inside patches within one model, and these runs differ in model or numerics. Use plain why."
        )
    if (a.prompt.ids, a.request.interventions) == (b.prompt.ids, b.request.interventions):
        raise InputError("The runs have the same prompt, so the model computed the same in both. Use plain why.")
    holder, steps = _asked_steps(a, b, focus, at_fork)
    if not steps:
        raise InputError(f"Run {b.id} has no answer to explain. Give one that has as the second run.")
    layers = len(transformer_of(model := model_for(b, given, threads=threads, loader=loader)).architecture.layers)
    progress(0, 0, "scoring the answer under both prompts")
    step, other, rival = _most_moved(model, runs[holder], runs[1 - holder], steps)
    own, taken = sequence_of(model, runs[holder], step), runs[holder].steps[step].id
    sides: tuple[EngineSequence, EngineSequence, int, int]
    sides = (own, other, taken, rival) if holder else (other, own, rival, taken)
    patcher = Patcher(model, *sides, ("B", "A"))

    tail, all_heads = len(patcher.target.ids) - patcher.first, sum(head_counts(model).values())
    if budget is None:
        for_heads = min(all_heads, MOST_HEADS)
        for_grid = max(2 * layers, min(USUAL_PATCHES, 2 * USUAL_POSITIONS // tail))
    else:
        for_grid = min(budget - min(all_heads, budget // 2), layers * len(patcher.pairs))
        for_heads = min(all_heads, budget - for_grid)
    spans, chosen = _spans(patcher, max(1, for_grid // layers)), range(0, layers, math.ceil(layers / for_grid))
    total, done = len(spans) * len(chosen) + for_heads, count()

    def tell(one: OnePatch) -> None:
        progress(next(done), total, f"patching layer {one.layer}" + ("" if one.head is None else f", head {one.head}"))

    patcher.on_patch = tell
    positions = patcher.by_position("resid_pre", chosen, spans)
    heads = patcher.by_head(_heads_by_promise(model, positions)[:for_heads], last_only=tail > MOST_FOR_HEADS)
    needed = layers * len(patcher.pairs) + all_heads
    short = f"The budget gave {total:,} patches, so positions are grouped or cells are empty. Raise it with --budget."
    tokens = (quoted(model.tokenizer.token(token)) for token in (patcher.token, patcher.against))
    shift = heads.source_difference - heads.target_difference
    asked = f"At step {step}, B's inputs move {' against '.join(tokens)} by {shift:+.2f} logits."
    return InsideComparison(
        verdict=" ".join([asked, *_findings(positions, heads)]),
        a=a.id,
        b=b.id,
        holder="AB"[holder],
        step=step,
        alignment=patcher.alignment(),
        positions=positions,
        heads=heads,
        patches=total,
        complete=total == needed,
        notes=(
            *(
                [f"Both prompts are followed by the first {counted(step, 'token')} of {'AB'[holder]}'s answer."]
                if step
                else []
            ),
            *([f"Every cell on its own would take {needed:,} patches. {short}"] if total < needed else []),
        ),
    )
