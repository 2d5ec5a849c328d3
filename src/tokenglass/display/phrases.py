"""Small pieces of the sentences in which a verdict is given."""

import math
import unicodedata

from tokenglass.base.prefix import common_length
from tokenglass.text.edits import Diff
from tokenglass.text.pieces import Piece, piece_bytes

AROUND = 16  # characters shown on each side of an edit, and then the rest of a short word
SHOWN_EDITS = 6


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


def worded(kind: str, before: str, after: str, most: int = 70) -> str:
    """Describe one edit, of a kind that `Diff` finds."""
    if kind == "changed":
        return edit(before, after)
    return f"{kind} {quoted(before or after, most)}" if before or after else f"{kind} an empty line"


def edits(before: str, after: str) -> str:
    """Describe each sentence that differs, so that a harmless early edit does not hide the rest."""
    found = Diff(before, after).edits
    shown = "; ".join(worded(one.kind, one.before, one.after) for one in found[:SHOWN_EDITS])
    if len(found) < 2:
        return shown or edit(before, after)
    return f"{len(found)} edits: {shown}" + ("; …" if len(found) > SHOWN_EDITS else "")


def times(log_ratio: float) -> str:
    """Word a ratio of 1 or more, given its natural logarithm."""
    power = log_ratio / math.log(10)
    return f"10^{power:.0f} times" if power >= 6 else f"{float(f'{10**power:.2g}'):,g} times"


def signed(number: float | None) -> str:
    if number is None:
        return "untested"
    return f"{round(number, 2) + 0.0:+.2f}".replace("inf", "∞")
