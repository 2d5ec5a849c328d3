"""What the experiments showed, in one or two plain sentences."""

import math
from collections.abc import Mapping, Sequence

from tokenglass.api.recorded_request import was_cut_short
from tokenglass.base.wording import capital, counted, listed
from tokenglass.display.drawing import percent
from tokenglass.display.phrases import quoted, times
from tokenglass.explain.why.changes import DRAWS, Change
from tokenglass.explain.why.edits import described, reported
from tokenglass.explain.why.experiments import Score, Trials
from tokenglass.explain.why.inputs import Key
from tokenglass.explain.why.moved import MovedWord
from tokenglass.explain.why.narrowing import Narrowed, Swaps
from tokenglass.explain.why.search import Finding
from tokenglass.runs.record import Run

STOP_RULES = [("setting", name) for name in ("max_tokens", "stop", "stop_ids", "end_ids", "ignore_eos", "context")]
# A real shift moves a probability by ten points, or threefold if it is not tiny.
POINTS, FOLD, TINY = 0.1, 3, 0.01
MOST_TEXTS = 3  # whose edits the verdict names
LARGE_SHIFT = math.log(10)  # a shift in the odds of the whole answers that deserves a mention


def _how_far(words: Sequence[MovedWord]) -> str:
    """Say how far the probabilities of equal answers moved. `words` are all of them, the largest move first."""
    if not words or not words[0].size:
        return ""
    a, b = (math.prod(word.probabilities[side] for word in words) for side in (0, 1))
    most = f"{quoted(words[0].words)} moves most, from {' to '.join(map(percent, words[0].probabilities))}"
    if len(words) == 1 or min(a, b) < TINY:
        return f" Of their words, {most}."
    return f" The answer's probability goes from {percent(a)} to {percent(b)}, and {most}."


def no_fork(a: Run, b: Run, changed: Sequence[Change], moved: Sequence[MovedWord]) -> str:
    same = "The answers are the same"
    if a.text != b.text or len(a.steps) != len(b.steps):
        cut = [(side, run) for side, run in (("A", a), ("B", b)) if was_cut_short(run)]
        side, run = min(cut, key=lambda pair: len(pair[1].steps))
        same = f"The answers agree until {side} ended as {run.stop_reason}, after {counted(len(run.steps), 'step')}"
    if refused := [side for side, run in (("A", a), ("B", b)) if run.stop_reason == "refused"]:
        changes = f" What changed: {listed(change.name for change in changed)}." if changed else ""
        return f"The prompt of {listed(refused)} was refused for its length, so there is no answer to explain.{changes}"
    if reached := [change.name for change in changed if change.reached_model]:
        first = f"{same}, though {listed(reached)} changed.{_how_far(moved)}"
    else:
        first = f"{same}, and nothing that reached the model changed."
    if unsent := [change.phrase for change in changed if change.left_out]:
        first += f" Saved, but left out: {listed(unsent, most=3)}."
    if stale := [change.name for change in changed if change.location == "external_data" and not change.left_out]:
        return f"{first} On disk, {listed(stale)} no longer {'matches' if len(stale) == 1 else 'match'} what was sent."
    return first


def _is_real(before: float, after: float) -> bool:
    low, high = sorted((before, after))
    return high - low >= POINTS or (high >= TINY and high >= FOLD * low)


def effect_of(trials: Trials, cause: frozenset[Key]) -> tuple[str | None, str]:
    """How a set of changes flips the words: a name, and a clause that says so."""
    target, runs = trials.target, trials.runs
    if all(trials.changes[key].location == "sampler" for key in cause):
        if any(kind == "forced" for kind, _ in cause):
            return "forced", "one of the tokens was forced, not drawn"
        if cause <= set(STOP_RULES):
            return "stop", "the model's probabilities are the same, and a stop rule decides"
        if cause <= set(DRAWS):
            return "draw", "the model's probabilities are the same, and the draw fell elsewhere"
        return "sampler", "the model's probabilities are the same, and the sampler treats them differently"
    moves = []  # each says whether it is real, how much it helps the holder's words, and what it is
    for side in (target.holder,) if target.focus else (1, 0):
        before, after = trials.probability((), side), trials.probability(cause, side)
        if before is not None and after is not None:
            words = quoted(target.focus or runs[side].steps[target.start].token)
            gain = after - before if side == target.holder else before - after
            moves.append((_is_real(before, after), gain, f"{words} goes from {percent(before)} to {percent(after)}"))
    if not moves:
        return None, ""
    if helpful := [move for real, gain, move in moves if real and gain > 0]:
        return "shift", f"the model's probability for {helpful[0]}"
    contrary = [move for real, _, move in moves if real]
    moved = f"move the other way ({contrary[0]})" if contrary else f"move little ({moves[0][2]})"
    experiment = trials.done[cause].run if cause in trials.done else None
    if cause & set(DRAWS):
        how = "the draw fell elsewhere"
    elif experiment and experiment.settings.temperature == 0:
        how = "that was enough to change the best token"
    else:
        how = "the draw fell across a nearby boundary"
    return "boundary", f"the model's probabilities {moved}, and {how}"


def _outcome(trials: Trials, plural: bool = False) -> str:
    """What the cause does, such as: turns "6" into "7" at step 5"""
    target, s = trials.target, "" if plural else "s"
    if target.focus and target.rival:
        return f"turn{s} {quoted(target.rival)} into {quoted(target.focus)} at step {target.start}"
    if target.focus:
        return f"make{s} {'AB'[target.holder]} say {quoted(target.focus)}"
    old, new = (run.steps[target.start].token if run.steps[target.start :] else None for run in trials.runs)
    if new is None:
        return f"end{s} the answer {'elsewhere ' if old is None else ''}after {counted(target.start, 'step')}"
    if old is None:
        return f"let{s} the answer go on with {quoted(new)} at step {target.start}"
    return f"turn{s} {quoted(old)} into {quoted(new)} at step {target.start}"


def _phrases(trials: Trials, keys: frozenset[Key]) -> str:
    """Name some changes, from B to A if the words are A's."""
    changes = (change for key, change in trials.changes.items() if key in keys)
    return listed(change.phrase if trials.target.holder else change.undone or change.phrase for change in changes)


def _obstacle(trials: Trials, finding: Finding[Key]) -> str:
    if finding.ran_out:
        return "the budget ran out"
    problem = next((e.problem for e in trials.done.values() if e.problem), "").partition(". ")[0].rstrip(".")
    return problem[:1].lower() + problem[1:]


def _unproven(trials: Trials, finding: Finding[Key]) -> list[str]:
    """Word the verdict for a smallest set with members that could not be tested."""
    found, obstacle = finding.sets[0], _obstacle(trials, finding)
    needed, doubtful = _phrases(trials, found & finding.needed), _phrases(trials, found - finding.needed)
    if not needed:
        return [f"Something among {doubtful} {_outcome(trials)}.", f"They could not be tested apart ({obstacle})."]
    return [
        f"It takes {needed} to {_outcome(trials, plural=True)}.",
        f"Whether it also takes {doubtful} could not be tested ({obstacle}).",
    ]


def later_cause(trials: Trials, finding: Finding[Key], scores: Sequence[Score]) -> Score | None:
    """Return the change that shifts the whole answers most, if it is not what flips the first fork."""
    largest = max(scores, key=lambda score: score.shift, default=None)
    causes = [trials.changes[key] for found in finding.sets for key in found]
    if largest and largest.shift >= LARGE_SHIFT and largest.change not in causes and not trials.target.focus:
        return largest
    return None


def _aside(trials: Trials, finding: Finding[Key], scores: Sequence[Score]) -> str:
    """The second sentence: a doubt, or else a change that weighs more later on, or else what did not matter."""
    causes = [change for key, change in trials.changes.items() if any(key in found for found in finding.sets)]
    if not finding.complete and len(trials.changes) > 1:
        return f"There may be another cause, which could not be tested ({_obstacle(trials, finding)})."
    if largest := later_cause(trials, finding, scores):
        size = times(largest.shift) if math.isfinite(largest.shift) else "decisively"
        return f"Over the whole answers {largest.change.phrase} weighs most: it shifts the odds {size} towards B's."
    others = [change.name for change in trials.changes.values() if change.reached_model and change not in causes]
    if not others:
        return ""
    if finding.rest_flips:
        return f"The other changes ({listed(others)}) do so too, but it takes more of them."
    how = "did not matter there" if finding.rest_flips is False else "did not do so alone"
    return f"The other change{'s' if len(others) > 1 else ''} ({listed(others)}) {how}."


def _deciding(change: Change, text: Narrowed) -> str:
    """Say which of a text's edits decide."""
    among, name = f"Of the {len(text.edits):,} edits to {change.phrase}", change.name
    sets = [
        [described(reported(name, e)) for e in text.edits if e in found] for found in text.sets if found <= text.causes
    ]
    if not sets:
        return f"{among}, the search could not single out any."
    if len(text.edits) == 1:
        return f"The edit to {change.phrase}: {sets[0][0]}"
    if len(sets) > 1:
        return f"{among}, each of these is enough: {listed((listed(found) for found in sets), 'or', 3)}"
    return f"{among}, {'these decide together' if sets[0][1:] else 'this one decides'}: {listed(sets[0], most=3)}"


def deciding_edits(trials: Swaps, narrowed: Mapping[Key, Narrowed]) -> list[str]:
    diffs = trials.run_pair.diffs
    told = [_deciding(trials.changes[key], text) for key, text in narrowed.items() if not diffs[key].brief]
    return [sentence if sentence.endswith((".", '."')) else f"{sentence}." for sentence in told[:MOST_TEXTS]]


def explained(trials: Trials, finding: Finding[Key], scores: Sequence[Score]) -> tuple[list[str], str | None]:
    """Return the verdict's sentences, and the name of the effect."""
    if not all(found <= finding.needed for found in finding.sets):
        return _unproven(trials, finding), None
    strongest = max(finding.sets, key=lambda found: trials.probability(found, trials.target.holder) or 0)
    (effect, clause), joint = effect_of(trials, strongest), len(strongest) > 1
    subject, others = _phrases(trials, strongest), len(finding.sets) - 1
    if others and not joint:
        first = f"Either {listed((_phrases(trials, found) for found in finding.sets), 'or')} {_outcome(trials)}"
        clause = clause and f"with {subject}, {clause}"
    else:
        first = f"{capital(subject)}{' together' if joint else ''} {_outcome(trials, joint)}"
        if others:
            first += f" (as would {counted(others, 'other set')} of {len(strongest)})"
    return [f"{first}: {clause}." if clause else f"{first}.", *filter(None, [_aside(trials, finding, scores)])], effect
