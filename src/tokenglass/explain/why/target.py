"""The words that experiments try to bring about, and how an answer's steps make up words."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate

from tokenglass.api.recorded_request import was_cut_short
from tokenglass.base.errors import InputError
from tokenglass.base.prefix import common_length
from tokenglass.display.phrases import quoted
from tokenglass.runs.record import Run
from tokenglass.text.pieces import piece_bytes

_WORD = re.compile(rb"(?:\w|[\xc2-\xe1][\x80-\xbf]+)+|[\xe2-\xff][\x80-\xbf]+")  # in UTF-8; a CJK character is a word


@dataclass(frozen=True)
class TargetSpan:
    """Steps `start` to `stop` of one run, the holder. Experiments begin from the other run's inputs."""

    holder: int  # 0 for A, 1 for B
    start: int
    stop: int
    words: bytes | None  # None if the holder ends here
    focus: str | None = None  # the words as text; None for the one token at the first fork
    rival: str | None = None  # what A says in their place, if they are B's and follow the same prefix

    def met_by(self, run: Run, holder: Run) -> bool:
        """Whether a run that shares the holder's prefix writes the words."""
        if self.words is None:
            return len(run.steps) == self.start and run.text == holder.text
        pieces = _spelled(run)[self.start :]
        return pieces == [self.words] if self.focus is None else b"".join(pieces).startswith(self.words)


def _spelled(run: Run) -> list[bytes]:
    return [piece_bytes(step.token) for step in run.steps]


def words_of(run: Run) -> list[range]:
    """Group an answer's steps, so that no group ends inside a word."""
    pieces = _spelled(run)
    inside = {at for word in _WORD.finditer(b"".join(pieces)) for at in range(word.start() + 1, word.end())}
    starts = [n for n, at in enumerate(accumulate(map(len, pieces[:-1]), initial=0)) if at not in inside]
    return list(map(range, starts, [*starts[1:], len(pieces)])) if pieces else []


def written(run: Run, steps: range) -> bytes:
    return b"".join(piece_bytes(step.token) for step in run.steps[steps.start : steps.stop])


def word_at(run: Run, steps: range) -> str:
    text = written(run, steps).decode(errors="backslashreplace")
    return text.strip() or text


def first_fork(a: Run, b: Run) -> TargetSpan | None:
    """Return the first step that differs, or None if the answers agree as far as both could go."""
    in_a, in_b = _spelled(a), _spelled(b)
    shorter = min(len(in_a), len(in_b))
    step = common_length(in_a, in_b)
    if step == shorter:
        if any(was_cut_short(run) and len(run.steps) == step for run in (a, b)):
            return None
        if len(in_a) == len(in_b) and a.text == b.text:
            return None
    return TargetSpan(1, step, step + 1, in_b[step] if step < len(in_b) else None)


def steps_spelling(focus: str, run: Run) -> range:
    """The steps that write `focus` where it first comes."""
    pieces, wanted = _spelled(run), focus.encode(errors="replace")
    if focus not in run.text or (at := b"".join(pieces).find(wanted)) < 0:
        raise InputError(f"The answer of run {run.id} does not hold {quoted(focus)}. Give words as it has them.")
    edges = [0, *accumulate(map(len, pieces))]
    return range(bisect_right(edges, at) - 1, bisect_left(edges, at + len(wanted)))


def focus_on(focus: str, a: Run, b: Run) -> TargetSpan | None:
    """The tokens that spell `focus`, in the answer that has it. None if both have it."""
    holders = [side for side, run in enumerate((a, b)) if focus in run.text]
    if not holders:
        raise InputError(f"Neither answer holds {quoted(focus)}. Give words exactly as one of them has them.")
    if len(holders) == 2:
        return None
    steps = steps_spelling(focus, holder := (a, b)[holders[0]])
    words = b"".join(written(holder, steps).partition(focus.encode())[:2])
    return TargetSpan(holders[0], steps.start, steps.stop, words, focus)
