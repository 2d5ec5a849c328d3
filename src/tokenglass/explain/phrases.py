"""Small pieces of the sentences in which a verdict is given."""

import math
import unicodedata
from collections.abc import Iterable
from os.path import commonprefix
from typing import Any

from tokenglass.runs.record import Piece, piece_bytes

AROUND = 16  # characters shown on each side of an edit, and then the rest of a short word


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


def listed(words: Iterable[str], last: str = "and", most: int = 5) -> str:
    items = list(words)
    if len(items) > most:
        items[most - 1 :] = [f"{len(items) - most + 1} more"]
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


def capital(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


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
