"""The words of two answers whose probabilities the inputs moved. By default `why` explains the one that moved most."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tokenglass.explain.why.target import TargetSpan, word_at, words_of, written
from tokenglass.runs.record import Run
from tokenglass.text.sentences import aligned

FLOOR = 1e-6  # any lower probability counts as this, so that the far tail decides nothing
MATTERS = 0.25  # the size of a move from 70% to 35%, or from 20% to 4%
FOLD = 10  # words that are this many times less probable than in their own run have not been brought about


@dataclass(frozen=True)
class MovedWord:
    holder: str  # A or B
    step: int
    stop: int
    words: str
    probabilities: tuple[float, float]  # after the holder's prefix, under A's inputs and under B's

    @property
    def size(self) -> float:
        """How much the holder's inputs favour the word. It is negative if the other run's do."""
        a, b = self.probabilities
        return move(a, b) if self.holder == "B" else move(b, a)


def move(before: float, after: float) -> float:
    """Return the difference of two probabilities times the log of their ratio, with the sign of the change."""
    return abs(after - before) * math.log(max(after, FLOOR) / max(before, FLOOR))


def threshold(before: float, after: float) -> float:
    """Return the probability from which a move counts as made: half-way in logarithms, and not far below its end."""
    return max(math.sqrt(max(before, FLOOR) * after), after / FOLD)


def recorded_logprobs(run: Run) -> list[float]:
    return [-math.inf if step.logprob is None else step.logprob for step in run.steps]


def scored_words(run: Run, holder: str, under_a: Sequence[float], under_b: Sequence[float]) -> Iterator[MovedWord]:
    """Yield each word of an answer, given the log-probabilities of its steps under both runs' inputs."""
    for steps in words_of(run):
        a, b = (math.exp(math.fsum(logprobs[steps.start : steps.stop])) for logprobs in (under_a, under_b))
        yield MovedWord(holder, steps.start, steps.stop, word_at(run, steps), (a, b))


def shared_words(a: Run, b: Run) -> list[MovedWord]:
    """Return the words of two answers that agree, the largest move in either direction first. It needs no model."""
    words = scored_words(min(b, a, key=lambda run: len(run.steps)), "B", recorded_logprobs(a), recorded_logprobs(b))
    return sorted(words, key=lambda word: -abs(word.size))


def moved_words(runs: tuple[Run, Run], crossed: Sequence[Sequence[float]]) -> list[MovedWord]:
    """Return the words in which the answers differ and whose move matters, the largest move first.

    `crossed` holds the log-probabilities of A's steps under B's inputs, and of B's under A's.
    """
    a = list(scored_words(runs[0], "A", recorded_logprobs(runs[0]), crossed[0]))
    b = list(scored_words(runs[1], "B", crossed[1], recorded_logprobs(runs[1])))
    found, i, j = [], 0, 0
    for old, new in aligned([word.words for word in a], [word.words for word in b], autojunk=False):
        found += [*a[i : i + len(old)], *b[j : j + len(new)]] if old != new else []
        i, j = i + len(old), j + len(new)
    return sorted((word for word in found if word.size >= MATTERS), key=lambda word: -word.size)


def most_moved(runs: tuple[Run, Run], moved: Sequence[MovedWord], fork: int) -> tuple[MovedWord, TargetSpan]:
    """Choose the words to explain. People ask what made the newer answer, so A's must have moved twice as far."""
    word = max(moved, key=lambda word: word.size * (2 if word.holder == "B" else 1))
    side, steps = "AB".index(word.holder), range(word.step, word.stop)
    rivals = (own for own in words_of(runs[0]) if side and own.start == word.step <= fork)
    rival = next((word_at(runs[0], own) for own in rivals), None)
    return word, TargetSpan(side, word.step, word.stop, written(runs[side], steps), word.words, rival)
