"""Small pieces of the sentences in which a verdict is given."""

import math
import re
import unicodedata
from collections.abc import Iterator
from difflib import SequenceMatcher
from os.path import commonprefix
from typing import Any

from tokenglass.runs.record import Piece, piece_bytes

AROUND = 16  # characters shown on each side of an edit, and then the rest of a short word
SHOWN_EDITS = 6
MOST_SENTENCES = 1000  # between the first edit and the last; aligning them takes more than linear time


def escaped(text: str) -> str:
    """On one line, with whatever would not show written as an escape."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: Piece, most: int = 70) -> str:
    text = piece_bytes(text).decode(errors="backslashreplace") if isinstance(text, tuple) else text
    return f'"{escaped(text[:most])}{"…" * (len(text) > most)}"'


def _word_start(text: str, near: int) -> int:
    return 0 if near <= 8 else text.rfind(" ", near - 8, near) + 1 or near


def edit(before: str, after: str) -> str:
    """The stretch where two texts differ, with a little of what they share."""
    head = len(commonprefix([before, after]))  # noqa: RUF071
    tail = len(commonprefix([before[head:][::-1], after[head:][::-1]]))  # noqa: RUF071
    start, rest = _word_start(before, head - AROUND), _word_start(before[::-1], tail - AROUND)
    old, new = ("…" * bool(start) + text[start : len(text) - rest] + "…" * bool(rest) for text in (before, after))
    if unicodedata.normalize("NFC", old) == unicodedata.normalize("NFC", new):  # they would look alike
        old, new = (text.encode("ascii", "backslashreplace").decode() for text in (old, new))
    return f"{quoted(old)} → {quoted(new)}"


def _sentences(text: str) -> list[str]:
    return [sentence for sentence in re.split(r"(?<=\n)|(?<=[.!?] )", text) if sentence]


def _edited(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    for kind, a, a_end, b, b_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal" and a_end - a == b_end - b:
            yield from (pair for pair in zip(old[a:a_end], new[b:b_end], strict=True) if pair[0] != pair[1])
        elif kind != "equal":
            yield "".join(old[a:a_end]), "".join(new[b:b_end])


def _one_edit(before: str, after: str) -> str:
    if before.rstrip() != after.rstrip():
        before, after = before.rstrip(), after.rstrip()
    if before and after:
        return edit(before, after)
    return f"removed {quoted(before)}" if before else f"added {quoted(after)}"


def edits(before: str, after: str) -> str:
    """Each sentence that differs. In a long prompt, a harmless edit near the top would otherwise hide the rest."""
    old, new = _sentences(before), _sentences(after)
    for _ in range(2):  # what they share at the start, then at the end
        shared = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
        old, new = old[shared:][::-1], new[shared:][::-1]
    found = list(_edited(old, new)) if max(len(old), len(new)) <= MOST_SENTENCES else []
    if len(found) < 2:
        return edit(before, after)
    shown = [_one_edit(*pair) for pair in found[:SHOWN_EDITS]]
    return f"{len(found)} edits: {'; '.join(shown)}" + "; …" * (len(found) > SHOWN_EDITS)


def times(log_ratio: float) -> str:
    """A ratio of 1 or more, from its natural logarithm."""
    power = log_ratio / math.log(10)
    return f"10^{power:.0f} times" if power >= 6 else f"{float(f'{10**power:.2g}'):,g} times"


def finite(data: Any) -> Any:
    """JSON has no infinity, so the log-probability of what is ruled out becomes null."""
    if isinstance(data, dict):
        return {key: finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data


def signed(number: float | None) -> str:
    if number is None:
        return "untested"
    return f"{round(number, 2) + 0.0:+.2f}".replace("inf", "∞")
