"""Comparing two results case by case, and explaining the flips."""

import math
from dataclasses import replace

from tokenglass.api.model import Model
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.notices import announce
from tokenglass.base.rates import difference_interval, sign_test
from tokenglass.display.drawing import percent
from tokenglass.display.phrases import quoted
from tokenglass.evals import result_db
from tokenglass.evals.checks import checked_words
from tokenglass.evals.result_db import CaseResult, Cause, Flip, Paired, Sample, Sought
from tokenglass.evals.results import Evaluation
from tokenglass.explain.divergence import whole_answer
from tokenglass.explain.why.comparison import Comparison
from tokenglass.explain.why.target import first_fork, steps_spelling
from tokenglass.explain.why.why import why
from tokenglass.runs.record import Run

EXPLAINED, MOST_FLIPS = 5, 1000
_PAIRS = "FROM cases AS b JOIN earlier.cases AS a USING (key) WHERE NOT a.error AND NOT b.error"
_HOW_PAIRED = "Cases pair by id, or else by prompt."
SAME_ANSWER = "The answer is the same, so the check must have changed."


def _samples(before: CaseResult, now: CaseResult) -> tuple[Sample, Sample]:
    """Pick a sample that passed and one that failed, by preference of one number, which had the same draws.

    The one sample of a case with choices is the choice that the model picked.
    """
    gained = now.score > before.score
    olds, news = (
        {n: s for n, s in enumerate(result.samples) if s.passed == passed} or {0: result.samples[0]}
        for result, passed in ((before, not gained), (now, gained))
    )
    alike = olds.keys() & news.keys()
    return olds[min(alike or olds)], news[min(alike or news)]


def _flip(before: CaseResult, now: CaseResult) -> Flip:
    old, new = _samples(before, now)
    return Flip(now.name, now.line, before.score, now.score, old.run, new.run)


def _focus(sought: Sought, passing: Run, failing: Run) -> str | None:
    """Find words that a check looked for, and that one answer has and the other lacks."""
    for run, other in ((passing, failing), (failing, passing)):
        for words in checked_words(sought.words, sought.regexes, sought.number, run.text):
            if words not in other.text:
                return words
    return None


def _parting(samples: tuple[Sample, Sample], results: tuple[Evaluation, Evaluation]) -> tuple[Run, Run] | None:
    """Return the runs to compare: those that gave the answers, or of a target's, the first that differ.

    `why` follows a cause back along a trace by itself, but only in the user's store.
    """
    old, new = ([result.run(name) for name in s.runs or [s.run]] for s, result in zip(samples, results, strict=True))
    answering = [(a, b) for a in old for b in new if (a.id, b.id) == (samples[0].run, samples[1].run)]
    in_order = list(zip(old, new, strict=False))
    pairs = [*in_order, *answering] if any(result.home.scratch for result in results) else [*answering, *in_order]
    return next(((a, b) for a, b in pairs if whole_answer(a) != whole_answer(b)), None)


def _share(result: CaseResult) -> str:
    logprobs = [-math.inf if choice.logprob is None else choice.logprob for choice in result.choices]
    weights = [math.exp(logprob - max(logprobs)) if logprob > -math.inf else 0.0 for logprob in logprobs]
    return percent(weights[0] and weights[0] / math.fsum(weights))


def _why_about(words: str | None, a: Run, b: Run, model: Model | None) -> tuple[Comparison, str | None]:
    """Explain the words, and return any focus that this took. Where the answers part at them, it may take none."""
    steps = steps_spelling(words, a if words in a.text else b) if words else range(0)
    if not words or ((fork := first_fork(a, b)) and fork.start in steps):
        found = why(a, b, model=model)
        if not words or (found.question and found.question.step in steps):
            return found, None
    return why(a, b, model=model, focus=words), words


def _explained(
    before: CaseResult, now: CaseResult, results: tuple[Evaluation, Evaluation], model: Model | None
) -> Flip:
    flip, (old, new) = _flip(before, now), _samples(before, now)
    for when, sample in (("now", new), ("then", old)):
        if sample.stop_reason == "error" and sample.failures:
            return replace(flip, verdict=f"The target gave no answer {when}: {sample.failures[0]}.")
    if old.text == new.text and not (old.runs or new.runs):
        return replace(flip, verdict=SAME_ANSWER)
    if not (old.run and new.run):
        return replace(flip, verdict="The target made no request, so its own code or data, or the check, has changed.")
    try:
        runs = _parting((old, new), results)
    except InputError:
        return replace(flip, verdict="A run is not in the store, so why has nothing to compare.")
    if runs is None:
        by_target = "The model answered every request as before, so the application's own code made the difference."
        return replace(flip, verdict=by_target if old.runs and old.text != new.text else SAME_ANSWER)
    (a, b), flip = runs, replace(flip, run_before=runs[0].id, run_now=runs[1].id)
    words = _focus(now.sought, *(runs if old.passed else runs[::-1])) if a.kind == b.kind == "exact" else None
    try:
        found, focus = _why_about(words, a, b, model)
    except TokenglassError as error:
        return replace(flip, verdict=f"why could not tell. {error}")
    for experiment in found.runs:
        results[1].home.store.keep(experiment, experiment=True)
    verdict = found.verdict
    if focus:
        holder = "earlier answer, A," if focus in a.text else "new answer, B,"
        verdict = f"The check is about {quoted(focus)}, which the {holder} has. {verdict}"
    if before.choices and now.choices:
        right = f"The right choice, {quoted(now.choices[0].text)}, went from {_share(before)} to {_share(now)}"
        picked = f"the model picked {quoted(old.text)} then and {quoted(new.text)} now"
        verdict = f"{right} of the choices' probability: {picked}. {verdict}"
    causes = tuple(Cause(c.location, c.name, c.reached_model) for c in found.causes)
    return replace(flip, verdict=verdict, causes=causes, focus=focus)


def compare(before: Evaluation, now: Evaluation, explain: int, model: Model | None) -> Paired | None:
    """Compare the shared cases, if any. Flips come worst first, and the first `explain` go to `why`."""
    with result_db.opened(now.path) as db:
        db.execute("ATTACH ? AS earlier", [str(before.path)])
        pairs, old, new, squares, better, worse, regressions = db.execute(
            f"""SELECT count(*), total(a.score), total(b.score), total((b.score - a.score) * (b.score - a.score)),
            sum(b.score > a.score), sum(b.score < a.score), sum(a.score = 1 AND b.score < 1) {_PAIRS}"""
        ).fetchone()
        if not pairs:
            announce(f"No case was answered in {before.id} too, so none is compared. {_HOW_PAIRED}")
            return None
        query = f"SELECT a.result, b.result {_PAIRS} AND a.score != b.score ORDER BY b.score - a.score, b.number"
        flips = []
        for number, row in enumerate(db.execute(f"{query} LIMIT {MOST_FLIPS}")):
            a, b = map(result_db.as_result, row)
            flips.append(_explained(a, b, (before, now), model) if number < explain else _flip(a, b))
    return Paired(
        id=before.id,
        pairs=pairs,
        only_before=before.totals.cases - pairs,
        only_now=now.totals.cases - pairs,
        before=old / pairs,
        now=new / pairs,
        difference=(new - old) / pairs,
        interval=difference_interval(pairs, new - old, squares),
        better=better,
        worse=worse,
        p_value=sign_test(better, worse),
        flips=tuple(flips),
        regressions=regressions,
    )
