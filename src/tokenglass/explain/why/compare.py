"""`why A B`: list what differs, find where the answers part, and experiment until the cause is known."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import count

from tokenglass.api.internals import bytes_held, layer_shapes
from tokenglass.api.pool import ModelPool, pool_for
from tokenglass.api.recorded_model import ModelRef
from tokenglass.api.scoring import require_same_vocabulary, score_against
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.wording import listed
from tokenglass.display.phrases import quoted
from tokenglass.explain.divergence import step_at
from tokenglass.explain.why.changes import DRAWS, Change, find_changes, why_idle
from tokenglass.explain.why.comparison import Comparison, Cost, Fork, Question
from tokenglass.explain.why.experiments import ExperimentRunner, Progress, Score, Trials, score_answers, score_change
from tokenglass.explain.why.inputs import WEIGHTS, Key, pair_runs
from tokenglass.explain.why.search import Finding, smallest_sets
from tokenglass.explain.why.target import TargetSpan, first_fork, focus_on
from tokenglass.explain.why.unsent import stale_files, unsent_changes
from tokenglass.explain.why.verdict import explained, later_cause, no_fork
from tokenglass.runs.record import Run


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
