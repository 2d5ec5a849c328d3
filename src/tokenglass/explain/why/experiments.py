"""The experiments of `why A B`: reruns with changes swapped in, and both whole answers scored under each swap."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokenglass.base.errors import TokenglassError
from tokenglass.explain.why.changes import Change
from tokenglass.explain.why.inputs import Key
from tokenglass.explain.why.target import TargetSpan
from tokenglass.runs.record import Run

if TYPE_CHECKING:
    from tokenglass.explain.why.runner import ExperimentRunner

Progress = Callable[[int, int, str], None]  # steps done, steps foreseen so far, and what comes next
Pair = tuple[float, float]  # the log-probabilities of A's answer and of B's


@dataclass(frozen=True)
class Experiment:
    swapped: tuple[Change, ...]
    run: Run | None  # None if it could not be run
    flips: bool | None
    probability: float | None  # the raw model's, for the words in question
    problem: str | None = None


@dataclass(frozen=True)
class Score:
    """A shift is how far the change moves the log-odds of B's whole answer against A's."""

    change: Change
    into_a: Pair | None  # under A's inputs with this change made
    out_of_b: Pair | None  # under B's inputs with this change undone
    shift_into_a: float | None
    shift_out_of_b: float | None

    @property
    def shift(self) -> float:
        """A change may show in one direction alone, if it needs another or if another does the same."""
        return max((shift for shift in (self.shift_into_a, self.shift_out_of_b) if shift is not None), default=0.0)


def _shift(before: Pair | None, after: Pair | None) -> float | None:
    if before is None or after is None:
        return None
    of_a, of_b = (0.0 if old == new else new - old for old, new in zip(before, after, strict=True))
    return None if math.isnan(of_b - of_a) else of_b - of_a


class Trials:
    """Changes are swapped into the inputs of the run that lacks the target's words. Those `held` always are."""

    def __init__(
        self,
        runner: "ExperimentRunner",
        changes: Mapping[Key, Change],
        target: TargetSpan,
        announce: Callable[[str], None],
        held: Collection[Key] = (),
    ) -> None:
        self.runner, self.target, self._announce = runner, target, announce
        self.changes = {key: change for key, change in changes.items() if key not in held}
        self.held = {key: change for key, change in changes.items() if key in held}
        self.done: dict[frozenset[Key], Experiment] = {}

    def _from_b(self, swapped: Collection[Key]) -> Collection[Key]:
        return {*swapped, *self.held} if self.target.holder else self.changes.keys() - set(swapped)

    def probability(self, swapped: Collection[Key], side: int) -> float | None:
        """Of one run's tokens at the target's steps."""
        start, stop = self.target.start, self.target.stop
        if start >= len(self.runner.run_pair.runs[side].steps):
            return None
        try:
            return math.exp(self.runner.logprob(self._from_b(swapped), side, start, stop))
        except TokenglassError:
            return None

    def run(self, swapped: frozenset[Key]) -> Experiment:
        if swapped not in self.done:
            changes = tuple(change for key, change in self.changes.items() if key in swapped)
            self._announce(" + ".join(change.name for change in changes) or "nothing swapped")
            try:
                run = self.runner.rerun(self._from_b(swapped), self.target)
            except TokenglassError as error:
                self.done[swapped] = Experiment(changes, None, None, None, str(error))
            else:
                flips = self.target.met_by(run, self.runner.run_pair.runs[self.target.holder])
                self.done[swapped] = Experiment(changes, run, flips, self.probability(swapped, self.target.holder))
        return self.done[swapped]

    def check_controls(self) -> None:
        """With nothing swapped and with everything, the records must come out again, or no experiment means much."""
        runs, target = self.runner.run_pair.runs, self.target
        for side, swapped in ((1 - target.holder, frozenset[Key]()), (target.holder, frozenset(self.changes))):
            again = self.run(swapped).run
            comparable = side == target.holder or target.focus is None
            if again and comparable and _course(again, target.stop) != _course(runs[side], target.stop):
                raise TokenglassError(
                    f"Run {runs[side].id} does not come out as recorded. See `tokenglass replay` for the difference."
                )


def _course(run: Run, steps: int) -> list[tuple[int, str]]:
    return [(step.id, step.logits_hash) for step in run.steps[:steps]]


def score_answers(runner: "ExperimentRunner", from_b: Collection[Key]) -> Pair | None:
    try:
        return runner.logprob(from_b, 0), runner.logprob(from_b, 1)
    except TokenglassError:
        return None


def score_change(runner: "ExperimentRunner", changes: Mapping[Key, Change], key: Key) -> Score:
    into_a, out_of_b = score_answers(runner, {key}), score_answers(runner, changes.keys() - {key})
    shifts = _shift(score_answers(runner, ()), into_a), _shift(out_of_b, score_answers(runner, changes))
    return Score(changes[key], into_a, out_of_b, *shifts)
