"""Small pieces of the sentences in which a verdict is given."""

import math
import unicodedata
from collections.abc import Iterator

from tokenglass.base.prefix import common_length
from tokenglass.text.pieces import Piece, piece_bytes
from tokenglass.text.sentences import aligned, sentences

AROUND = 16  # characters shown on each side of an edit, and then the rest of a short word
SHOWN_EDITS = 6
MOST_SENTENCES = 1000  # between the first edit and the last; aligning them takes more than linear time


def escaped(text: str) -> str:
    """Escape every unprintable character, line breaks included."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def clipped(text: str, most: int) -> str:
    return f"{text[:most]}…" if len(text) > most else text


def quoted(text: Piece, most: int = 70) -> str:
    text = piece_bytes(text).decode(errors="backslashreplace") if isinstance(text, tuple) else text
    return f'"{escaped(clipped(text, most))}"'


def _word_start(text: str, near: int) -> int:
    return 0 if near <= 8 else text.rfind(" ", near - 8, near) + 1 or near


def edit(before: str, after: str) -> str:
    """The stretch where two texts differ, with a little of what they share."""
    head = common_length(before, after)
    tail = common_length(before[head:][::-1], after[head:][::-1])
    start, rest = _word_start(before, head - AROUND), _word_start(before[::-1], tail - AROUND)
    old, new = (("…" if start else "") + clipped(text[start:], len(text) - start - rest) for text in (before, after))
    if unicodedata.normalize("NFC", old) == unicodedata.normalize("NFC", new):  # they would look alike
        old, new = (text.encode("ascii", "backslashreplace").decode() for text in (old, new))
    return f"{quoted(old)} → {quoted(new)}"


def _edited(before: list[str], after: list[str]) -> Iterator[tuple[str, str]]:
    for old, new in aligned(before, after):
        if len(old) == len(new):
            yield from (pair for pair in zip(old, new, strict=True) if pair[0] != pair[1])
        else:
            yield "".join(old), "".join(new)


def _one_edit(before: str, after: str) -> str:
    if before.rstrip() != after.rstrip():
        before, after = before.rstrip(), after.rstrip()
    if before and after:
        return edit(before, after)
    return f"removed {quoted(before)}" if before else f"added {quoted(after)}"


def edits(before: str, after: str) -> str:
    """Describe each sentence that differs, so that a harmless early edit does not hide the rest."""
    old, new = sentences(before), sentences(after)
    for _ in range(2):  # what they share at the start, then at the end
        shared = common_length(old, new)
        old, new = old[shared:][::-1], new[shared:][::-1]
    found = list(_edited(old, new)) if max(len(old), len(new)) <= MOST_SENTENCES else []
    if len(found) < 2:
        return edit(before, after)
    shown = [_one_edit(*pair) for pair in found[:SHOWN_EDITS]]
    return f"{len(found)} edits: {'; '.join(shown)}" + ("; …" if len(found) > SHOWN_EDITS else "")


def times(log_ratio: float) -> str:
    """Word a ratio of 1 or more, given its natural logarithm."""
    power = log_ratio / math.log(10)
    return f"10^{power:.0f} times" if power >= 6 else f"{float(f'{10**power:.2g}'):,g} times"


def signed(number: float | None) -> str:
    if number is None:
        return "untested"
    return f"{round(number, 2) + 0.0:+.2f}".replace("inf", "∞")
