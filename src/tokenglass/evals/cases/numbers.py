"""Numbers in an answer, and the tolerance within which they count as right."""

import re
from decimal import Decimal
from typing import Any

from tokenglass.base.validate import invalid

# A hyphen after a word or a digit is no sign, as in 2020-21. Commas may stand between thousands.
NUMBER = re.compile(
    r"(?:(?<!\w)[-\u2212])?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d{1,3}\b)?"
)


def value_of(text: str) -> Decimal:
    return Decimal(text.replace(",", "").replace("\u2212", "-"))


def last_number(text: str) -> str | None:
    return found[-1] if (found := NUMBER.findall(text)) else None


def wanted_range(close_to: Any, tolerance: Any) -> tuple[str, str]:
    """Check a case's two fields, and return the number and the most that an answer may be off by, as exact decimals."""
    wanted, allowed = str(close_to).strip(), str(tolerance).strip()
    if not NUMBER.fullmatch(wanted) or re.fullmatch(r"-?\d{1,3},\d{3}", wanted):  # 1,250 is 1.25 in much of the world
        raise invalid("close_to", close_to, "a number with a decimal point and no comma, such as 1250 or 3.14")
    if not NUMBER.fullmatch(size := allowed.removesuffix("%").strip()) or "," in size or value_of(size) < 0:
        raise invalid("tolerance", tolerance, "a number such as 0.01, or a share such as 2%")
    return wanted, str(value_of(size) * abs(value_of(wanted)) / 100 if allowed.endswith("%") else value_of(size))
