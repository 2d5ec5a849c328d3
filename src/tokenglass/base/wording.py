"""Counts, lists and times, as messages word them."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], most: int) -> str:
    """Join names, as in: a, b, c and 4 more."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def local_time(moment: str, form: str = "%Y-%m-%d %H:%M") -> str:
    """An ISO 8601 time on the user's clock. One that the clock cannot show is left as it is."""
    try:
        return format(datetime.fromisoformat(moment).astimezone(), form)
    except (ValueError, OverflowError, OSError):  # Windows has no local time before 1970
        return moment


def listed(words: Iterable[str], last: str = "and", most: int = 5) -> str:
    items = list(words)
    if len(items) > most:
        items[most - 1 :] = [f"{len(items) - most + 1} more"]
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


def capital(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def finite(data: Any) -> Any:
    """Replace each infinity with None, since JSON has none."""
    if isinstance(data, dict):
        return {key: finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
