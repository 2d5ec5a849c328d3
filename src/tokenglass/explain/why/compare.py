"""`why A B`: list what differs, choose the words to explain, and experiment until their cause is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count

from tokenglass.api.recorded_model import Loader, ModelRef
from tokenglass.api.run_models import RunModels, models_for
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.wording import listed
from tokenglass.display.phrases import quoted
from tokenglass.explain.divergence import step_at
from tokenglass.explain.why.changes import DRAWS, Change, find_changes, why_idle
from tokenglass.explain.why.comparison import Comparison, Fork, Question
from tokenglass.explain.why.cost import measure_cost
from tokenglass.explain.why.experiments import ExperimentRunner, Progress, Score, Trials, score_answers, score_change
from tokenglass.explain.why.inputs import WEIGHTS, Key, RunPair, pair_runs
from tokenglass.explain.why.moved import MovedWord, most_moved, moved_words, shared_words, threshold
from tokenglass.explain.why.narrowing import Narrowed, list_edits, list_experiments, narrow
from tokenglass.explain.why.origin import with_origin
from tokenglass.explain.why.search import Finding, smallest_sets
from tokenglass.explain.why.target import TargetSpan, first_fork, focus_on
from tokenglass.explain.why.unsent import retrieval_notes, stale_files, unsent_changes
from tokenglass.explain.why.verdict import deciding_edits, explained, later_cause, no_fork
from tokenglass.runs.record import Run

MOST_MOVED = 5
Announce = Callable[[str], None]


@dataclass(frozen=True)
class _Asked:
    """The question that the experiments answer."""

    kind: str
    trials: Trials
    remark: str = ""  # on a focus that could not be asked about
    moved: Sequence[MovedWord] = ()


def compare(
    runs: tuple[Run, Run],
    models: Sequence[ModelRef],
    focus: str | None,
    at_fork: bool,
    budget: int,
    threads: int | None,
    progress: Progress,
    loader: Loader,
) -> Comparison:
    pool, steps = cache(partial(models_for, runs, models, threads, loader)), count()  # loaded only if needed

    def counting(foreseen: int, what: str) -> None:
        done = next(steps)
        progress(done, max(foreseen, done + 1), what)

    def explain(pair: tuple[Run, Run], focus: str | None = None) -> Comparison:
        run_pair = pair_runs(*pair)
        found, causes = _experiment(run_pair, pool, focus, at_fork, budget, counting)
        return with_origin(found, run_pair, causes, explain)

    found = explain(runs, focus)
    coarser = len({(n.quantization, n.cache, n.activations) for n in (run.numerics for run in runs)}) > 1
    if found.fork is None and (focus or (models and not coarser)):
        note = "There is no step at which the answers differ, so the model and the focus were not needed."
        found = replace(found, notes=(note,))
    found = replace(found, notes=(*found.notes, *retrieval_notes(runs)))
    return _with_cost(found, pool()) if coarser else found


def _with_cost(found: Comparison, pool: RunModels) -> Comparison:
    try:
        found = replace(found, cost=measure_cost((found.a, found.b), pool))
    except InputError as error:
        return replace(found, notes=(*found.notes, f"The cost of quantising could not be measured. {error}"))
    if found.cost and found.a.model.weights != found.b.model.weights:
        assumption = "The weights' files differ, so the cost is that of quantising only if both came from one model."
        return replace(found, notes=(*found.notes, assumption))
    return found


def _experiment(
    run_pair: RunPair,
    pool: Callable[[], RunModels],
    focus: str | None,
    at_fork: bool,
    budget: int,
    counting: Callable[[int, str], None],
) -> tuple[Comparison, frozenset[Key]]:
    """Return the comparison of one pair of runs, and the keys of its causes."""
    (a, b), changes = run_pair.runs, find_changes(run_pair)
    changed = (*changes.values(), *unsent_changes(run_pair), *stale_files((a, b)))
    found = Comparison(verdict="", a=a, b=b, changed=changed, edits=list_edits(run_pair, changes, {}))
    fork, focused = first_fork(a, b), None if focus is None else focus_on(focus, a, b)
    if fork is None:
        words = shared_words(a, b)
        moved = tuple(word for word in words[:MOST_MOVED] if word.size)
        return replace(found, verdict=no_fork(a, b, changed, words), moved=moved), frozenset()
    live = {key: change for key, change in changes.items() if not why_idle(run_pair, key)}
    tied = [live.pop(key) for key in changes if key in run_pair.tied]
    if not live:
        raise TokenglassError(f"Runs {a.id} and {b.id} differ though their inputs do not. Replay both: one is wrong.")

    scored = [key for key, change in live.items() if change.location != "sampler"]
    runner, announce = ExperimentRunner(run_pair, pool()), partial(counting, 4 + len(live) + len(scored))
    asked = None
    if focused and (about_focus := _about_focus(runner, live, focused, announce)):
        asked = _Asked("focus", about_focus)
    elif not at_fork and scored and fork.start < min(len(a.steps), len(b.steps)):  # or a stop rule parts them
        asked = _about_moved(runner, live, fork, announce)
    asked = asked or _Asked("first_fork", Trials(runner, live, fork, announce))
    if focus and asked.kind != "focus":
        asked = replace(asked, remark=_remark(focus, focused))
    (trials := asked.trials).check_controls()
    finding = smallest_sets(list(trials.changes), lambda swapped: trials.run(swapped).flips, budget)
    narrowed = narrow(trials, finding, budget + 2 - len(trials.done))
    scores = []
    for key in (key for key in scored if frozenset({key}) in trials.done):
        announce(f"scoring both answers: {live[key].name}")
        scores.append(score_change(runner, live, key))
    found = replace(
        _report(found, asked, finding, narrowed, scores),
        fork=Fork(fork.start, step_at(a, fork.start), step_at(b, fork.start)),
        edits=list_edits(run_pair, changes, narrowed),
        edit_experiments=tuple(list_experiments(run_pair, narrowed)),
    )
    return _with_tied(found, live[WEIGHTS], tied) if tied else found, finding.needed


def _remark(focus: str, focused: TargetSpan | None) -> str:
    if focused is None:
        return f"Both answers say {quoted(focus)}."
    holder, other = "AB"[focused.holder], "BA"[focused.holder]
    return f"If {other}'s answer starts like {holder}'s, it says {quoted(focus)} too, so the earlier words decide."


def _with_tied(found: Comparison, weights: Change, tied: Sequence[Change]) -> Comparison:
    """Give the changes that were swapped with the weights the same verdict."""

    def both(changes: tuple[Change, ...]) -> tuple[Change, ...]:
        return tuple(each for change in changes for each in ((weights, *tied) if change == weights else (change,)))

    note = f"Each model needs its own {listed(c.name for c in tied)}, so the experiments swap that with the weights."
    return replace(
        found,
        causes=both(found.causes),
        smallest_sets=tuple(map(both, found.smallest_sets)),
        did_not_matter=both(found.did_not_matter),
        notes=(*found.notes, note),
    )


def _about_focus(
    runner: ExperimentRunner, live: dict[Key, Change], focused: TargetSpan, announce: Announce
) -> Trials | None:
    """Return trials for the focus, or None if its words come with nothing swapped.

    The other run never drew after this prefix, so its seed is tested only if no other change is needed.
    """
    for held in (DRAWS, ()) if live.keys() & set(DRAWS) else ((),):
        flips = (trials := Trials(runner, live, focused, announce, held)).run(frozenset()).flips
        if flips is False or (flips is None and not held):  # draws are held only once shown not to be enough
            return trials
    return None


def _about_moved(
    runner: ExperimentRunner, live: dict[Key, Change], fork: TargetSpan, announce: Announce
) -> _Asked | None:
    """Ask about the words that the inputs moved most. Returns None if they moved none, or cannot be scored.

    Between greedy runs the words must come. Where draws decide too, or both were forced, they must become probable.
    """
    runs = runner.run_pair.runs
    announce("scoring each answer under the other's inputs")
    try:
        moved = moved_words(runs, [runner.step_logprobs(live, 0), runner.step_logprobs((), 1)])
    except TokenglassError:  # the experiments at the first fork say what is missing
        return None
    if not moved:
        return None
    word, target = most_moved(runs, moved, fork.start)
    trials = Trials(runner, live, target, announce)
    imposed = all(step.forced for run in runs for step in run.steps)  # as the choices of a case are
    if imposed or any(run.settings.temperature for run in runs) or trials.run(frozenset()).flips:
        held = [key for key, change in live.items() if change.location == "sampler"]
        trials = Trials(runner, live, target, announce, held, threshold(*sorted(word.probabilities)))
    return _Asked("moved", trials, moved=moved[:MOST_MOVED])


def _report(
    found: Comparison, asked: _Asked, finding: Finding[Key], narrowed: dict[Key, Narrowed], scores: Sequence[Score]
) -> Comparison:
    trials, target, live = asked.trials, asked.trials.target, asked.trials.changes
    (first, *rest), effect = explained(trials, finding, scores)
    # The focus was asked about, so it is answered first.
    sentences = [asked.remark, first, *deciding_edits(trials, narrowed), *([] if asked.remark else rest)]
    in_sets = frozenset[Key]().union(*finding.sets)
    words = target.focus or (None if target.words is None else target.words.decode(errors="backslashreplace"))
    scores = [score for score in scores if score.into_a or score.out_of_b]
    done = [*trials.done.values(), *(e for text in narrowed.values() for e in text.experiments.values())]
    notes = [*(rest if asked.remark else []), *dict.fromkeys(e.problem for e in done if e.problem)]
    if finding.ran_out or any(text.ran_out for text in narrowed.values()):
        notes.append("The budget ran out before the search ended. Raise it with --budget.")
    if not asked.remark and later_cause(trials, finding, scores):
        notes.append("The first difference may only be one of wording. Name the words that matter with --focus.")
    return replace(
        found,
        verdict=" ".join(filter(None, sentences)),
        causes=tuple(change for key, change in live.items() if key in finding.needed),
        smallest_sets=tuple(tuple(change for key, change in live.items() if key in one) for one in finding.sets),
        did_not_matter=tuple(c for key, c in live.items() if key not in in_sets and finding.rest_flips is False),
        effect=effect,
        complete=finding.complete,
        question=Question(
            "AB"[target.holder], target.start, words, tuple(trials.held.values()), asked.kind, trials.threshold
        ),
        moved=tuple(asked.moved),
        experiments=tuple(sorted(trials.done.values(), key=lambda experiment: len(experiment.swapped))),
        baseline=(score_answers(trials.runner, ()), score_answers(trials.runner, {*live, *trials.held}))
        if scores
        else (None, None),
        scores=tuple(sorted(scores, key=lambda score: -score.shift)),
        notes=tuple(notes),
    )
