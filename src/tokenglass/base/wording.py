"""Counts, lists and times, as messages word them."""

from collections.abc import Sequence
from datetime import datetime


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some_of(names: Sequence[str], most: int) -> str:
    """Such as: a, b, c and 4 more."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def local_time(moment: str, form: str = "%Y-%m-%d %H:%M") -> str:
    """An ISO 8601 time on the user's clock. One that the clock cannot show is left as it is."""
    try:
        return format(datetime.fromisoformat(moment).astimezone(), form)
    except (ValueError, OverflowError, OSError):  # Windows has no local time before 1970
        return moment
