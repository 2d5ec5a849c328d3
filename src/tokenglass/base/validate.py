"""Checking values from outside against their ranges, which a dataclass declares on its fields."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import Any, get_type_hints

from tokenglass.base.errors import InputError

SURROGATE = re.compile("[\ud800-\udfff]")  # text that holds one is not valid Unicode
Check = Callable[[str, Any], Any]  # takes a name and a value, and returns the value in its plain form, or raises


def invalid(name: str, value: Any, expected: str) -> InputError:
    return InputError(f"{name} cannot be {value!r:.80}. Give {expected}.")


def require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"The text is not valid Unicode: U+{ord(text[error.start]):04X} is a lone surrogate. Send it as UTF-8."
        ) from None


def real(name: str, value: Any, low: float, high: float, example: str = "") -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value < low or not value <= high:
        raise invalid(name, value, f"a number from {low:g} to {high:g}{example}")
    return float(value) + 0.0  # -0.0 becomes 0.0


def whole(name: str, value: Any, low: int, high: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise invalid(name, value, f"a whole number from {low} to {high}")
    return int(value)


def boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise invalid(name, value, "True or False")
    return value


def index(name: str, value: Any, count: int) -> int:
    """Check an index among `count` things, and return it counted from 0. As in Python, -1 is the last."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not -count <= int(value) < count:
        remedy = f"Give 0 to {count - 1}, or -1 for the last." if count else "There is none to look at."
        raise InputError(f"There is no {name} {value!r:.80}. {remedy}")
    return int(value) % count


@dataclass(frozen=True)
class Range:
    """A check for a field, as in `Annotated[int, Range(1, 64)]`. Whole bounds ask for a whole number."""

    low: float
    high: float = 2**31 - 1

    def __call__(self, name: str, value: Any) -> float:
        if isinstance(self.low, int) and isinstance(self.high, int):
            return whole(name, value, self.low, self.high)
        return real(name, value, self.low, self.high)


@cache
def checks_of(kind: type) -> Mapping[str, Check]:
    """Return the checks that a dataclass declares, by field."""
    hints = get_type_hints(kind, include_extras=True)
    return {name: hint.__metadata__[0] for name, hint in hints.items() if hasattr(hint, "__metadata__")}


def check_fields(record: Any) -> None:
    for name, check in checks_of(record.__class__).items():
        check(name, getattr(record, name))
