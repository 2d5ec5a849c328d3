"""Comparing two results case by case, and explaining the flips."""

import math
from dataclasses import replace

from tokenglass.api.model import Model
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.notices import announce
from tokenglass.base.rates import difference_interval, sign_test
from tokenglass.base.wording import listed
from tokenglass.display.drawing import percent
from tokenglass.display.phrases import quoted
from tokenglass.evals import result_db
from tokenglass.evals.result_db import CaseResult, Cause, Flip, Paired
from tokenglass.evals.results import Evaluation
from tokenglass.explain.divergence import whole_answer

EXPLAINED, MOST_FLIPS = 5, 1000
_PAIRS = "FROM cases AS b JOIN earlier.cases AS a USING (key) WHERE NOT a.error AND NOT b.error"
_HOW_PAIRED = "Cases pair by id, or else by prompt."


def _flip(before: CaseResult, now: CaseResult) -> Flip:
    """Pick a run from each side, by preference samples of one number, which had the same draws."""
    if before.choices and now.choices:
        return Flip(now.name, now.line, before.score, now.score, before.choices[0].run, now.choices[0].run)
    gained = now.score > before.score
    olds, news = (
        {n: s.run for n, s in enumerate(result.samples) if s.passed == passed} or {0: result.samples[0].run}
        for result, passed in ((before, not gained), (now, gained))
    )
    alike = olds.keys() & news.keys()
    return Flip(now.name, now.line, before.score, now.score, olds[min(alike or olds)], news[min(alike or news)])


def _share(result: CaseResult) -> str:
    logprobs = [-math.inf if choice.logprob is None else choice.logprob for choice in result.choices]
    weights = [math.exp(logprob - max(logprobs)) if logprob > -math.inf else 0.0 for logprob in logprobs]
    return percent(weights[0] and weights[0] / math.fsum(weights))


def _explained(
    before: CaseResult, now: CaseResult, results: tuple[Evaluation, Evaluation], model: Model | None
) -> Flip:
    from tokenglass.explain.why.why import why

    flip = _flip(before, now)
    try:
        a, b = results[0].run(flip.run_before), results[1].run(flip.run_now)
    except InputError:
        return replace(flip, verdict="A run is not in the store, so why has nothing to compare.")
    if whole_answer(a) == whole_answer(b) and not now.choices:
        return replace(flip, verdict="The answer is the same, so the check must have changed.")
    try:
        found = why(a, b, model=model)
    except TokenglassError as error:
        return replace(flip, verdict=f"why could not tell. {error}")
    for experiment in found.runs:
        results[1].home.store.keep(experiment, experiment=True)
    verdict = found.verdict
    if before.choices and now.choices:  # both runs are forced along one text, so there is no fork to experiment on
        changed = listed(change.name for change in found.changed if change.reached_model) or "the other choices"
        right = f"The right choice, {quoted(now.choices[0].text)}, went from {_share(before)} to {_share(now)}"
        verdict = f"{right} of the choices' probability. What changed: {changed}."
    causes = tuple(Cause(c.location, c.name, c.reached_model) for c in found.causes)
    return replace(flip, verdict=verdict, causes=causes)


def compare(before: Evaluation, now: Evaluation, explain: int, model: Model | None) -> Paired | None:
    """Compare the shared cases, if any. Flips come worst first, and the first `explain` go to `why`."""
    with result_db.opened(now.path) as db:
        db.execute("ATTACH ? AS earlier", [str(before.path)])
        pairs, old, new, squares, better, worse = db.execute(
            f"""SELECT count(*), total(a.score), total(b.score), total((b.score - a.score) * (b.score - a.score)),
            sum(b.score > a.score), sum(b.score < a.score) {_PAIRS}"""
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
    )
