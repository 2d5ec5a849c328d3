"""The experiments of `why A B`: reruns with changes swapped in, and both whole answers scored under each swap."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tokenglass.api.model import EngineSequence, Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.recorded_request import at_most, prepare_again, without_origins
from tokenglass.api.run_models import RunModels
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.explain.why.changes import Change
from tokenglass.explain.why.inputs import Key, Mix, RunPair, mix
from tokenglass.explain.why.target import TargetSpan
from tokenglass.runs.record import Run
from tokenglass.text.pieces import piece_bytes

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
    """A change's shift: how far it moves the log-odds of B's whole answer against A's."""

    change: Change
    into_a: Pair | None  # under A's inputs with this change made
    out_of_b: Pair | None  # under B's inputs with this change undone
    shift_into_a: float | None
    shift_out_of_b: float | None

    @property
    def shift(self) -> float:
        """The larger direction. A change may show in only one, if it needs another or another does the same."""
        return max((shift for shift in (self.shift_into_a, self.shift_out_of_b) if shift is not None), default=0.0)


def _shift(before: Pair | None, after: Pair | None) -> float | None:
    if before is None or after is None:
        return None
    of_a, of_b = (0.0 if old == new else new - old for old, new in zip(before, after, strict=True))
    return None if math.isnan(of_b - of_a) else of_b - of_a


class ExperimentRunner:
    """Runs and scores mixes, each once. A mix is named by its inputs from B; an unusable one raises InputError."""

    def __init__(self, run_pair: RunPair, pool: RunModels) -> None:
        self.run_pair, self._pool = run_pair, pool
        self._requests: dict[frozenset[Key], tuple[Mix, Model, PreparedRequest]] = {}
        self._logprobs: dict[tuple[Model, int, tuple[int, ...]], list[float]] = {}
        self._kept: list[EngineSequence] = []  # both prompts stay in the cache, since every mix starts like one of them
        self._vocabulary = cache(lambda tokenizer: {tokenizer.piece(n): n for n in sorted(tokenizer.ids)})

    def _prepared(self, from_b: Collection[Key]) -> tuple[Mix, Model, PreparedRequest]:
        if (key := frozenset(from_b)) not in self._requests:
            mixed = mix(self.run_pair, key)
            model = self._pool.combined(self.run_pair.runs, mixed.model, mixed.numerics)
            context = model.context if mixed.overfull else min(mixed.settings.context, model.context)
            settings = replace(mixed.settings, context=context)
            prepared = prepare_again(model, without_origins(mixed.request), settings, mixed.setting_sources, quiet=True)
            self._requests[key] = mixed, model, prepared
        return self._requests[key]

    def _ids(self, model: Model, run: Run, start: int, stop: int) -> list[int]:
        """Some steps of a run, token for token, in this model's ids."""
        steps = run.steps[start:stop]
        if run.model.tokenizer == model.tokenizer.hash:
            return [step.id for step in steps]
        try:
            return [self._vocabulary(model.tokenizer)[piece_bytes(step.token)] for step in steps]
        except KeyError:
            raise InputError("One tokenizer lacks a token of the other's answer.") from None

    def rerun(self, from_b: Collection[Key], target: TargetSpan) -> Run:
        """Run a mix with the holder's prefix forced, for as long as the target's words would take."""
        (mixed, model, prepared), holder = self._prepared(from_b), self.run_pair.runs[target.holder]
        prefix = self._ids(model, holder, 0, target.start)
        forced = dict(enumerate(prefix))
        for number, token in mixed.forced.items():
            if target.start <= number < target.stop:
                run = next(r for r in self.run_pair.runs if r.steps[number:] and r.steps[number].token == token)
                forced[number] = self._ids(model, run, number, number + 1)[0]
        prepared = replace(prepared, settings=at_most(prepared.settings, target.stop))
        parent = self.run_pair.runs[1 - target.holder].id
        return model.start(prepared, choice=mixed.choice, parent=parent, forced=forced, draft=prefix).run

    def logprob(self, from_b: Collection[Key], side: int, start: int = 0, stop: int | None = None) -> float:
        """The raw model's log-probability for some steps of one answer, after that answer's prefix."""
        (_, model, prepared), run = self._prepared(from_b), self.run_pair.runs[side]
        try:
            answer = self._ids(model, run, 0, len(run.steps) if stop is None else stop)
        except InputError:
            if stop is not None:
                raise
            answer = model.tokenizer.encode(run.text, plain=[(0, len(run.text))]).ids
        return math.fsum(self._scored(model, prepared, answer, start))

    def step_logprobs(self, from_b: Collection[Key], side: int) -> list[float]:
        """The raw model's log-probability for each step of one answer."""
        (_, model, prepared), run = self._prepared(from_b), self.run_pair.runs[side]
        self._kept.append(prompt := model.sequence(prepared.prompt.ids, prepared.edits))
        prompt.prefill(len(prepared.prompt.ids))
        return self._scored(model, prepared, self._ids(model, run, 0, len(run.steps)), 0)

    def _scored(self, model: Model, prepared: PreparedRequest, answer: Sequence[int], start: int) -> list[float]:
        prefix = model.sequence((*prepared.prompt.ids, *answer[:start]), prepared.edits)
        if (key := (model, len(prefix.ids), tuple(prefix.fork().extend(answer[start:]).keys))) not in self._logprobs:
            self._logprobs[key] = [score.logprob for score in prefix.score(answer[start:])]
        return self._logprobs[key]


class Trials:
    """Swaps changes into the inputs of the run that lacks the target's words. Those `held` always go in.

    A set flips if the words come, or, given a `threshold`, if they become at least that probable.
    """

    def __init__(
        self,
        runner: ExperimentRunner,
        changes: Mapping[Key, Change],
        target: TargetSpan,
        announce: Callable[[str], None],
        held: Collection[Key] = (),
        threshold: float | None = None,
    ) -> None:
        self.threshold, self.run_pair, self.holder = threshold, runner.run_pair, target.holder
        self.words = target.focus or ""
        self.runner, self.runs, self.target, self._announce = runner, runner.run_pair.runs, target, announce
        self.changes = {key: change for key, change in changes.items() if key not in held}
        self.held = {key: change for key, change in changes.items() if key in held}
        self.done: dict[frozenset[Key], Experiment] = {}

    def from_b(self, swapped: Collection[Key]) -> set[Key]:
        return {*swapped, *self.held} if self.target.holder else self.changes.keys() - set(swapped)

    def probability(self, swapped: Collection[Key], side: int) -> float | None:
        """Return the probability of one run's tokens at the target's steps."""
        return self._probability(self.from_b(swapped), side)

    def _probability(self, from_b: Collection[Key], side: int) -> float | None:
        start, stop = self.target.start, self.target.stop
        if start >= len(self.runs[side].steps):
            return None
        try:
            return math.exp(self.runner.logprob(from_b, side, start, stop))
        except TokenglassError:
            return None

    def run(self, swapped: frozenset[Key]) -> Experiment:
        if swapped not in self.done:
            changes = tuple(change for key, change in self.changes.items() if key in swapped)
            what = " + ".join(change.name for change in changes) or "nothing swapped"
            self.done[swapped] = replace(self.attempt(self.from_b(swapped), what, self.threshold), swapped=changes)
        return self.done[swapped]

    def attempt(self, from_b: Collection[Key], what: str, threshold: float | None) -> Experiment:
        """Run one mix, and judge it."""
        self._announce(what)
        try:
            run = self.runner.rerun(from_b, self.target)
        except TokenglassError as error:
            return Experiment((), None, None, None, str(error))
        probability = self._probability(from_b, self.target.holder)
        if threshold is None or probability is None:
            return Experiment((), run, self.target.met_by(run, self.runs[self.target.holder]), probability)
        return Experiment((), run, probability >= threshold, probability)

    def check_controls(self) -> None:
        """Require that swapping nothing, and everything, gives the recorded runs again."""
        runs, target = self.runs, self.target
        for side, swapped in ((1 - target.holder, frozenset[Key]()), (target.holder, frozenset(self.changes))):
            again = self.run(swapped).run
            comparable = side == target.holder or target.focus is None or (target.rival and not self.held)
            if again and comparable and _course(again, target.stop) != _course(runs[side], target.stop):
                raise TokenglassError(
                    f"Run {runs[side].id} does not come out as recorded. See `tokenglass replay` for the difference."
                )


def _course(run: Run, steps: int) -> list[tuple[int, str]]:
    return [(step.id, step.logits_hash) for step in run.steps[:steps]]


def score_answers(runner: ExperimentRunner, from_b: Collection[Key]) -> Pair | None:
    try:
        return runner.logprob(from_b, 0), runner.logprob(from_b, 1)
    except TokenglassError:
        return None


def score_change(runner: ExperimentRunner, changes: Mapping[Key, Change], key: Key) -> Score:
    into_a, out_of_b = score_answers(runner, {key}), score_answers(runner, changes.keys() - {key})
    shifts = _shift(score_answers(runner, ()), into_a), _shift(out_of_b, score_answers(runner, changes))
    return Score(changes[key], into_a, out_of_b, *shifts)
