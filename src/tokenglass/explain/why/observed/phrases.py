"""The words whose rate is counted: those that one answer has and the other lacks."""

import re
from collections import Counter
from dataclasses import dataclass

from tokenglass.base.errors import InputError
from tokenglass.display.phrases import quoted
from tokenglass.explain.why.comparison import said
from tokenglass.runs.record import Run

LONGEST = 3  # words in a row, for answers that have the same words in another order
_WORD = re.compile(r"[\u2e80-\ud7ff]|\d+(?:[.,]\d+)+|[^\W\u2e80-\ud7ff]+|\S")  # a CJK character is a word


@dataclass(frozen=True)
class Phrase:
    holder: int  # 0 for A, 1 for B
    text: str
    words: tuple[str, ...] | None = None  # in lower case; None for a focus, which is matched as it is given

    def is_in(self, run: Run) -> bool:
        return self.text in said(run) if self.words is None else self.words in _stretches(said(run), len(self.words))


def _stretches(text: str, length: int) -> dict[tuple[str, ...], str]:
    words = list(_WORD.finditer(text))
    rows = (words[n : n + length] for n in range(len(words) - length + 1))
    return {tuple(word[0].casefold() for word in row): text[row[0].start() : row[-1].end()] for row in rows}


def _counts(run: Run) -> Counter[str]:
    return Counter(_WORD.findall(f"{run.prompt.text} {run.request.tools or ''}".casefold()))


def candidates(runs: tuple[Run, Run], focus: str | None) -> dict[Phrase, float]:
    """Return the phrases that tell two answers apart, with weights that sum to one.

    A word that its own request has more often than the other's weighs most, and B's weigh more than A's.
    """
    answers = [said(run) for run in runs]
    if focus is not None:
        if len(holders := [side for side in (0, 1) if focus in answers[side]]) != 1:
            fault = "Both answers hold" if holders else "Neither answer holds"
            raise InputError(f"{fault} {quoted(focus)}. Give words exactly as just one of them has them.")
        return {Phrase(holders[0], focus): 1.0}
    counts, weights = [_counts(run) for run in runs], dict[Phrase, float]()
    for length in range(1, LONGEST + 1):
        found = [_stretches(answer, length) for answer in answers]
        for side in (1, 0):
            for words in (words for words in found[side] if words not in found[1 - side]):
                brought = any(word.isalnum() and counts[side][word] > counts[1 - side][word] for word in words)
                weights[Phrase(side, found[side][words], words)] = (1 + side) * _interest(found[side][words], brought)
        if weights:
            break
    return {phrase: weight / sum(weights.values()) for phrase, weight in weights.items()}


def _interest(text: str, brought: bool) -> float:
    """Guess how much a word says. Numbers and long words are seldom mere wording."""
    return (10 if brought else 1) * (10 if any(map(str.isdigit, text)) else min(len(text), 8))
