"""`why A B`: list what differs, find where the answers diverge, and experiment until the cause is known."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from typing import Any

import msgspec
from rich.console import RenderableType, group
from rich.text import Text

from tokenglass.api.internals import bytes_held, layer_shapes
from tokenglass.api.pool import ModelPool, pool_for
from tokenglass.api.recorded_model import ModelRef
from tokenglass.api.scoring import require_same_vocabulary, score_against
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.prefix import common_length
from tokenglass.base.wording import finite, listed
from tokenglass.display.drawing import percent, probability_bar, probability_of, token_text
from tokenglass.display.phrases import escaped, quoted, signed
from tokenglass.display.report import Report
from tokenglass.display.tables import grid, line, section
from tokenglass.explain.divergence import step_at
from tokenglass.explain.why.changes import DRAWS, Change, find_changes, why_idle
from tokenglass.explain.why.experiments import (
    Experiment,
    ExperimentRunner,
    Pair,
    Progress,
    Score,
    Trials,
    score_answers,
    score_change,
)
from tokenglass.explain.why.inputs import WEIGHTS, Key, pair_runs
from tokenglass.explain.why.search import Finding, smallest_sets
from tokenglass.explain.why.target import TargetSpan, first_fork, focus_on
from tokenglass.explain.why.unsent import stale_files, unsent_changes
from tokenglass.explain.why.verdict import explained, later_cause, no_fork
from tokenglass.runs.record import Alternative, Run, Step
from tokenglass.text.pieces import Piece, piece_bytes
from tokenglass.text.visible import visible

SHOWN_TOKENS, SHOWN_EXPERIMENTS, SHOWN_UNSENT = 4, 16, 6
Row = tuple[str | Text, ...]


@dataclass(frozen=True)
class Fork:
    """The first step at which the answers part. A side is None where its answer has ended."""

    step: int
    a: Step | None
    b: Step | None


@dataclass(frozen=True)
class Question:
    """What the experiments ask: with the holder's prefix forced, do its words come at this step?"""

    holder: str  # A or B
    step: int
    words: str | None  # None for the end of the answer
    held: tuple[Change, ...]  # the holder's in every experiment


@dataclass(frozen=True)
class Cost:
    """How far the coarser model's distributions lie from the finer one's, along that one's answer."""

    reference: str  # A or B: the finer one
    steps: int
    mean_kl: float
    most_kl: float
    top_changes: int

    def __str__(self) -> str:
        return (
            f"KL divergence from {self.reference}, in nats a token: mean {self.mean_kl:.3g}, most {self.most_kl:.3g}\n"
            f"The top token differs at {self.top_changes:,} of the {self.steps:,} steps of {self.reference}'s answer "
            f"({percent(self.top_changes / self.steps)})"
        )


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Report):
    verdict: str
    a: Run
    b: Run
    changed: tuple[Change, ...]
    causes: tuple[Change, ...] = ()
    smallest_sets: tuple[tuple[Change, ...], ...] = ()
    did_not_matter: tuple[Change, ...] = ()
    effect: str | None = None  # shift, boundary, draw, sampler, stop or forced
    complete: bool = True  # no set as small as the smallest went untested
    fork: Fork | None = None
    question: Question | None = None
    experiments: tuple[Experiment, ...] = ()
    baseline: tuple[Pair | None, Pair | None] = (None, None)  # both answers under A's inputs, and under B's
    scores: tuple[Score, ...] = ()
    cost: Cost | None = None  # if the quantisation or the cache type differs
    notes: tuple[str, ...] = ()

    @property
    def runs(self) -> list[Run]:
        """Those that the experiments made."""
        return [experiment.run for experiment in self.experiments if experiment.run]

    def to_data(self) -> dict[str, Any]:
        details = [_plain(change) | {"detail": change.detail} for change in self.changed]
        return {name: finite(_plain(value)) for name, value in vars(self).items()} | {"details": details}

    @group()
    def __rich__(self) -> Iterator[RenderableType]:
        yield line(self.verdict, "bold")
        yield section("Answers", grid([("A", *self._answer(self.a)), ("B", *self._answer(self.b))]))
        if self.changed:
            yield section("What changed", self._change_table())
        if self.fork and (rows := list(self._fork_rows(self.fork))):
            yield section(f"Where they part: step {self.fork.step}", grid(rows, right=(3,)))
        if self.question and self.runs:
            yield self._experiment_table(self.question)
        if self.scores:
            rows = [(s.change.name, signed(s.shift_into_a), signed(s.shift_out_of_b)) for s in self.scores]
            title = "Whole answers: how far each change moves the log-odds towards B's answer"
            yield section(title, grid(rows, ("", "made in A", "undone in B"), right=(1, 2)))
        if self.cost:
            yield section("What quantising cost", grid((row,) for row in str(self.cost).splitlines()))
        if self.notes:
            yield section("Notes", grid([("-", note) for note in self.notes]))

    def _answer(self, run: Run) -> Row:
        """Return the run's id, and its text around the place where the answers diverge."""
        shared = common_length(self.a.text, self.b.text)
        start, stop = (max(0, shared - 60), shared + 140) if self.fork else (0, 200)
        common, own = escaped(run.text[start : min(shared, stop)]), escaped(run.text[shared:stop])
        text = Text.assemble('"…' if start else '"', common, (own, "bold yellow"), '…"' if run.text[stop:] else '"')
        return Text(run.id, "dim"), text

    def _change_table(self) -> RenderableType:
        hidden = set([change for change in self.changed if change.left_out][SHOWN_UNSENT:])
        rows = [(self._role(c), c.location, c.name, c.detail) for c in self.changed if c not in hidden]
        if hidden:
            rows.append((Text("unused", "dim"), "", "", f"and {len(hidden):,} more that were left out (see --json)"))
        return grid(rows)

    def _role(self, change: Change) -> Text:
        if change in self.causes:
            return Text("cause", "bold red")
        if not change.reached_model:
            return Text("unused", "dim")
        if self.question and change in self.question.held:
            return Text("held", "dim")
        if change in self.did_not_matter or not self.fork:
            return Text("no flip", "green")
        return Text("not needed" if self.complete else "untested", "yellow")

    def _fork_rows(self, fork: Fork) -> Iterator[Row]:
        for side, run, step, other in (("A", self.a, fork.a, fork.b), ("B", self.b, fork.b, fork.a)):
            if step is None:
                yield side, "", "", "", f"ended by {run.stop_reason}"
                continue
            rival = other and other.token
            shown = [t for n, t in enumerate(step.top) if n < SHOWN_TOKENS or t.id == step.id or t.token == rival]
            if step.id not in [t.id for t in shown]:
                shown.append(Alternative(step.id, step.token, -math.inf if step.logprob is None else step.logprob))
            for n, t in enumerate(shown):
                yield token_row("" if n else side, t.token, t.logprob, _how_taken(run, step) if t.id == step.id else "")

    def _experiment_table(self, question: Question) -> RenderableType:
        words = "the end" if question.words is None else quoted(question.words, 30)
        *first, rest, everything = self.experiments
        shown = [*(e for n, e in enumerate(first) if n < SHOWN_EXPERIMENTS or e.flips), rest, everything]
        rows = [self._experiment_row(experiment, question.step) for experiment in shown]
        if hidden := len(self.experiments) - len(shown):
            rows.append((f"and {hidden} more with no flip (see --json)", "", "", "", ""))
        base = "A" if question.holder == "B" else "B"
        title = f"Experiments: {base}'s inputs with some of {question.holder}'s swapped in"
        if kept := [name for name, given in (("opening", question.step), ("draws", question.held)) if given]:
            title += f", given {question.holder}'s {listed(kept)}"
        return section(title, grid(rows, ("swapped in", f"step {question.step}", "", f"P({words})", "run"), right=(3,)))

    def _experiment_row(self, experiment: Experiment, step: int) -> Row:
        swapped = " + ".join(change.name for change in experiment.swapped) or "nothing"
        if len(experiment.swapped) == max(2, *(len(e.swapped) for e in self.experiments)):
            swapped = "everything"
        if (run := experiment.run) is None:
            return swapped, "", Text("not run", "yellow"), "", ""
        wrote = visible(tuple(b"".join(piece_bytes(s.token) for s in run.steps[step:]))) or f"({run.stop_reason})"
        chance = "" if experiment.probability is None else percent(experiment.probability)
        return swapped, wrote, Text("flips" if experiment.flips else "", "bold red"), chance, Text(run.id, "dim")


def token_row(side: str, token: Piece, logprob: float, mark: str) -> Row:
    share = probability_of(logprob)
    return side, token_text(token, share), probability_bar(share), percent(share), mark


def _how_taken(run: Run, step: Step) -> str:
    if step.forced or step.interval is None:
        return "← forced"
    if run.settings.temperature == 0:
        return "← greedy"
    return f"← draw {step.draw:.4f} in [{step.interval[0]:.4f}, {step.interval[1]:.4f})"


def _plain(value: Any) -> Any:
    """Convert to JSON values: a run to its id, and a change to its location and name."""
    if isinstance(value, Run):
        return value.id
    if isinstance(value, Change):
        return {"location": value.location, "name": value.name, "reached_model": value.reached_model}
    if isinstance(value, Experiment | Score | Question):
        return {name: _plain(item) for name, item in vars(value).items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else msgspec.to_builtins(value)


def compare(
    runs: tuple[Run, Run],
    models: Sequence[ModelRef],
    focus: str | None,
    budget: int,
    threads: int | None,
    progress: Progress,
) -> Comparison:
    pool = cache(partial(pool_for, runs, models, threads))  # models are loaded only if they are needed
    found = _experiment(runs, pool, focus, budget, progress)
    coarser = len({(run.numerics.quantization, run.numerics.cache) for run in runs}) > 1
    if found.fork is None and (focus or (models and not coarser)):
        found = replace(found, notes=("There is no fork to experiment on, so any model or focus given is unused.",))
    return _with_cost(found, pool()) if coarser else found


def measure_cost(runs: tuple[Run, Run], pool: ModelPool) -> Cost | None:
    """Compare the models along the finer one's answer. Raises InputError if one is missing or they are unrelated."""
    models = [pool.combined(runs, run.model, run.numerics) for run in runs]
    require_same_vocabulary(*models)
    if layer_shapes(models[0]) != layer_shapes(models[1]) or runs[0].model.adapter != runs[1].model.adapter:
        raise InputError("The models differ in shape or adapter too. Compare two quantisations of one model.")
    side = int(bytes_held(models[1]) > bytes_held(models[0]))
    run, fine, coarse = runs[side], models[side], models[1 - side]
    ids = [step.id for step in run.steps][: max(0, coarse.context + 1 - len(run.prompt.ids))]
    if not ids:
        return None
    scored = list(score_against((coarse, fine), [model.sequence(run.prompt.ids) for model in (coarse, fine)], ids))
    divergences, changes = [kl for _, _, kl in scored], sum(own.best != other.best for own, other, _ in scored)
    return Cost("AB"[side], len(ids), math.fsum(divergences) / len(ids), max(divergences), changes)


def _with_cost(found: Comparison, pool: ModelPool) -> Comparison:
    try:
        found = replace(found, cost=measure_cost((found.a, found.b), pool))
    except InputError as error:
        return replace(found, notes=(*found.notes, f"The cost of quantising could not be measured. {error}"))
    if found.cost and found.a.model.weights != found.b.model.weights:
        assumption = "The weights' files differ, so the cost is that of quantising only if both came from one model."
        return replace(found, notes=(*found.notes, assumption))
    return found


def _experiment(
    runs: tuple[Run, Run], pool: Callable[[], ModelPool], focus: str | None, budget: int, progress: Progress
) -> Comparison:
    (a, b), run_pair = runs, pair_runs(*runs)
    changes = find_changes(run_pair)
    changed = (*changes.values(), *unsent_changes(run_pair), *stale_files(runs))
    fork, focused = first_fork(a, b), None if focus is None else focus_on(focus, a, b)
    remark = f"Both answers say {quoted(focus)}." if focus and not focused else ""
    if fork is None:
        return Comparison(verdict=no_fork(a, b, changed), a=a, b=b, changed=changed)
    live = {key: change for key, change in changes.items() if not why_idle(run_pair, key)}
    tied = [live.pop(key) for key in changes if key in run_pair.tied]
    if not live:
        raise TokenglassError(f"Runs {a.id} and {b.id} differ though their inputs do not. Replay both: one is wrong.")

    scored = [key for key, change in live.items() if change.location != "sampler"]
    steps = count()

    def announce(what: str) -> None:
        done = next(steps)
        progress(done, max(3 + len(live) + len(scored), done + 1), what)

    runner = ExperimentRunner(run_pair, pool())
    trials = _about_focus(runner, live, focused, announce) if focused else None
    if focused and not trials:
        holder, other = "AB"[focused.holder], "BA"[focused.holder]
        remark = f"After {holder}'s opening, {other}'s inputs say {quoted(focus or '')} too, so the wording decides."
    trials = trials or Trials(runner, live, fork, announce)
    trials.check_controls()
    finding = smallest_sets(list(trials.changes), lambda swapped: trials.run(swapped).flips, budget)
    scores = []
    for key in (key for key in scored if frozenset({key}) in trials.done):
        announce(f"scoring both answers: {live[key].name}")
        scores.append(score_change(runner, live, key))
    found = _report(trials, finding, scores, changed, fork, remark)
    return _with_tied(found, live[WEIGHTS], tied) if tied else found


def _with_tied(found: Comparison, weights: Change, tied: Sequence[Change]) -> Comparison:
    """Give the changes that were swapped with the weights the same verdict."""

    def both(changes: tuple[Change, ...]) -> tuple[Change, ...]:
        return tuple(each for change in changes for each in ((weights, *tied) if change == weights else (change,)))

    note = f"The {listed(c.name for c in tied)} went with the weights, as neither model can use the other's."
    return replace(
        found,
        causes=both(found.causes),
        smallest_sets=tuple(map(both, found.smallest_sets)),
        did_not_matter=both(found.did_not_matter),
        notes=(*found.notes, note),
    )


def _about_focus(
    runner: ExperimentRunner, live: dict[Key, Change], focused: TargetSpan, announce: Callable[[str], None]
) -> Trials | None:
    """Return trials for the focus, or None if its words come with nothing swapped.

    The other run never drew after this prefix, so its seed is tested only if no other change is needed.
    """
    for held in (DRAWS, ()) if live.keys() & set(DRAWS) else ((),):
        flips = (trials := Trials(runner, live, focused, announce, held)).run(frozenset()).flips
        if flips is False or (flips is None and not held):  # draws are held only once shown not to be enough
            return trials
    return None


def _report(
    trials: Trials,
    finding: Finding[Key],
    scores: Sequence[Score],
    changed: tuple[Change, ...],
    fork: TargetSpan,
    remark: str,
) -> Comparison:
    (a, b), target, live = trials.runs, trials.target, trials.changes
    sentences, effect = explained(trials, finding, scores)
    sentences = [remark, *sentences] if remark else sentences  # the focus was asked about, so it is answered first
    in_sets = frozenset[Key]().union(*finding.sets)
    words = target.focus or (None if target.words is None else target.words.decode(errors="backslashreplace"))
    scores = [score for score in scores if score.into_a or score.out_of_b]
    notes = [*sentences[2:], *dict.fromkeys(e.problem for e in trials.done.values() if e.problem)]
    if finding.ran_out:
        notes.append("The budget ran out before the search ended. Raise it with --budget.")
    if not remark and later_cause(trials, finding, scores):
        notes.append("The first fork may be mere wording. Ask about the words that you care about with --focus.")
    return Comparison(
        verdict=" ".join(sentences[:2]),
        a=a,
        b=b,
        changed=changed,
        causes=tuple(change for key, change in live.items() if key in finding.needed),
        smallest_sets=tuple(tuple(change for key, change in live.items() if key in found) for found in finding.sets),
        did_not_matter=tuple(c for key, c in live.items() if key not in in_sets and finding.rest_flips is False),
        effect=effect,
        complete=finding.complete,
        fork=Fork(fork.start, step_at(a, fork.start), step_at(b, fork.start)),
        question=Question("AB"[target.holder], target.start, words, tuple(trials.held.values())),
        experiments=tuple(sorted(trials.done.values(), key=lambda experiment: len(experiment.swapped))),
        baseline=(score_answers(trials.runner, ()), score_answers(trials.runner, live)) if scores else (None, None),
        scores=tuple(sorted(scores, key=lambda score: -score.shift)),
        notes=tuple(notes),
    )
