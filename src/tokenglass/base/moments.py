"""Moments as people give them: a date, or a time that has passed."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from tokenglass.base.validate import invalid

_AGO = re.compile(r"([0-9]{1,9}) ?([smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def moment_of(name: str, given: datetime | str) -> datetime:
    """Read "2h" as two hours ago. A date or time without a zone is local."""
    with suppress(ValueError, TypeError, OverflowError):
        if isinstance(given, str) and (ago := _AGO.fullmatch(given)):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        return (given if isinstance(given, datetime) else datetime.fromisoformat(given)).astimezone(UTC)
    raise invalid(name, given, "a time that has passed, such as 30m, 2h or 7d, or a date such as 2026-03-01T14:30")
