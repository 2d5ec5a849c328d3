"""Terminals for the JSON numbers in a range. They compare digits, so a bound of any size is exact."""

import json
import math
import re
from collections.abc import Callable
from decimal import Decimal

Bound = Decimal | None  # inclusive; None is no bound
ZERO = Decimal(0)
EXACT = 2**53  # llguidance holds numbers as doubles, and beyond this they skip integers
_WHOLE, _FRACTION = "0|[1-9][0-9]*", r"(\.[0-9]+)?"
# A model that wants a comma where only a digit or the end may come would write digits until the context is full.
MOST_DIGITS = 80
_SHORT_WHOLE, _SHORT_FRACTION = f"0|[1-9][0-9]{{0,{MOST_DIGITS - 1}}}", rf"(\.[0-9]{{1,{MOST_DIGITS}}})?"


def decimal(number: float) -> Decimal:
    return Decimal(repr(number))


def inclusive(bound: float, inwards: int, exclusive: bool, whole: bool) -> Decimal:
    """The nearest number that meets a bound, also once it is read as a double. `inwards` is 1 for a lower bound."""
    if whole:
        nearest = math.ceil(bound) if inwards > 0 else math.floor(bound)
        return Decimal(nearest + inwards * (exclusive and nearest == bound))
    if exclusive and math.isfinite(beside := math.nextafter(bound, inwards * math.inf)):
        return decimal(beside)
    return decimal(bound)


def _above(bound: Decimal, or_equal: bool) -> str:
    """Of numbers with no sign and no exponent, those above `bound`."""
    whole, _, fraction = f"{bound:f}".partition(".")
    fraction = fraction.rstrip("0")
    same, larger = "", []  # with as many digits before the point, the first digit that differs decides
    for run in re.findall("0+|.", f"{whole}.{fraction}"):
        if run[0] == "0":
            larger.append(f"{same}0{{0,{len(run) - 1}}}[1-9]")
        elif run not in ".9":
            larger.append(f"{same}[{int(run) + 1}-9]")
        same += r"\." if run == "." else f"0{{{len(run)}}}" if run[0] == "0" else run
    larger.append(same if or_equal else f"{same}0*[1-9]")
    if or_equal and not fraction:
        larger.append(whole)
    longer, as_long = f"/[0-9]{{{len(whole) + 1}}}[0-9.]*/", f"/[0-9]{{{len(whole)}}}{_FRACTION}/"
    return f"({longer} | {as_long} & /({'|'.join(larger)})[0-9.]*/)"


def _between(form: str, low: Decimal, high: Bound) -> str:
    limits = [_above(low, True)] if low else []
    limits += [] if high is None else [f"~{_above(high, False)}"]
    return f"({' & '.join([f'/{form}/', *limits])})"


def _signed(low: Bound, high: Bound, unsigned: Callable[[Decimal, Bound], str], plus: str = "") -> str:
    options = []
    if high is None or high >= 0:
        options.append(f"{plus} {unsigned(ZERO if low is None or low <= 0 else low, high)}")
    if low is None or low <= 0:
        least = ZERO if high is None or high >= 0 else high.copy_abs()
        options.append(f'"-" {unsigned(least, None if low is None else low.copy_abs())}')
    return f"({' | '.join(options)})"


def _split(number: Decimal) -> tuple[Decimal, int]:
    """The significand and exponent: 250 is 2.5 and 2."""
    digits = number.as_tuple().digits
    return Decimal((0, digits, 1 - len(digits))), number.adjusted()


def _unsigned(low: Decimal, high: Bound) -> str:
    """Plain numbers, and those with an exponent and one digit before the point."""
    options = [_between(f"({_SHORT_WHOLE}){_SHORT_FRACTION}", low, high)]

    def decades(first: int | None, last: int | None, least: Decimal = ZERO, most: Bound = None) -> None:
        if first is None or last is None or first <= last:
            ends = (None if end is None else Decimal(end) for end in (first, last))
            exponent = _signed(next(ends), next(ends), lambda a, b: f'"0"* {_between(_WHOLE, a, b)}', '"+"?')
            options.append(f"{_between(f'[1-9]{_FRACTION}', least, most)} /[eE]/ {exponent}")

    (least, first), (most, last) = (_split(end) if end else (ZERO, None) for end in (low, high))
    if high != 0:
        decades(None if first is None else first + 1, None if last is None else last - 1)
        for edge in dict.fromkeys(end for end in (first, last) if end is not None):
            decades(edge, edge, least if edge == first else ZERO, most if edge == last else None)
    return f"({' | '.join(options)})"


def in_range(low: Bound, high: Bound, whole: bool) -> str:
    if low is None and high is None:
        return f"/-?({_SHORT_WHOLE})/" if whole else f"/-?({_SHORT_WHOLE}){_SHORT_FRACTION}([eE][+-]?[0-9]{{1,9}})?/"
    form = _WHOLE if any(end and end.adjusted() >= MOST_DIGITS - 1 for end in (low, high)) else _SHORT_WHOLE
    return _signed(low, high, (lambda a, b: _between(form, a, b)) if whole else _unsigned)


def multiples(steps: list[float], low: Bound, high: Bound, whole: bool) -> str:
    """Return a rule for multiples in a range, which llguidance has a way of its own to match."""
    schema: dict[str, object] = {"type": "integer" if whole else "number", "allOf": [{"multipleOf": s} for s in steps]}
    if low is not None:
        schema["minimum"] = max(float(low), -float(EXACT))
    if high is not None:
        schema["maximum"] = min(float(high), float(EXACT))
    return "%json " + json.dumps(schema | {"x-guidance": {"whitespace_flexible": False}})


def exactly(number: Decimal) -> str:
    """Return a terminal for one number. A whole one is written as an integer, which is what a reader expects."""
    plain = f"{number:f}".replace(".", r"\.")
    if "." not in plain:
        return f"/{plain}/" if number else "/-?0/"
    significand, exponent = _split(number)
    first, _, rest = f"{significand}".partition(".")
    digits = ("-" if number < 0 else "") + first + (rf"\.{rest}0*" if rest else r"(\.0+)?")
    sign = "-" if exponent < 0 else "[+]?" if exponent else "[+-]?"
    return f"/{plain}0*|{digits}[eE]{sign}0*{abs(exponent)}/"
