"""Sets of characters, and regular expressions for every way to spell one of them in a JSON string."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

import regex

Ranges = tuple[tuple[int, int], ...]  # first and last code points, ascending
LAST = 0x10FFFF
EVERY: Ranges = ((0, LAST),)
_SCALARS: Ranges = ((0, 0xD7FF), (0xE000, LAST))  # half of a surrogate pair is no character
_UNESCAPED: Ranges = ((0x20, 0x21), (0x23, 0x5B), (0x5D, LAST))
_SHORT = {'"': r"\x22", "\\": r"\x5c", "/": r"\x2f", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    found: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if found and first <= found[-1][1] + 1:
            first, before = found.pop()
            last = max(last, before)
        found.append((first, last))
    return tuple(found)


def complement(ranges: Ranges) -> Ranges:
    between = zip((0, *(last + 1 for _, last in ranges)), (*(first - 1 for first, _ in ranges), LAST), strict=True)
    return tuple((first, last) for first, last in between if first <= last)


def _common(some: Ranges, others: Ranges) -> Ranges:
    return tuple((max(a, c), min(b, d)) for a, b in some for c, d in others if max(a, c) <= min(b, d))


@cache
def _all_characters() -> str:
    return "".join(map(chr, range(LAST + 1)))


@lru_cache(maxsize=256)
def named(name: str) -> Ranges:
    r"""The characters of a class that Unicode defines, such as \p{L}. Raises `regex.error` for an unknown one."""
    return tuple((found.start(), found.end() - 1) for found in regex.finditer(f"{name}+", _all_characters()))


@cache
def _case_pairs() -> list[tuple[int, int]]:
    cased = (chr(code) for first, last in named(r"\p{Cased}") for code in range(first, last + 1))
    return [(ord(one), ord(other)) for one in cased if len(other := one.swapcase()) == 1 and other.swapcase() == one]


@lru_cache(maxsize=256)
def in_either_case(ranges: Ranges) -> Ranges:
    others = (other for one, other in _case_pairs() if any(first <= one <= last for first, last in ranges))
    return merged([*ranges, *((other, other) for other in others)])


def _blocks(first: int, last: int, size: int) -> Iterator[tuple[int, int, int, int]]:
    """Cut a range into at most three: the first and last quotient by `size`, then the first and last remainder."""
    (low, start), (high, end) = divmod(first, size), divmod(last, size)
    if low < high and start:
        yield low, low, start, size - 1
        low, start = low + 1, 0
    if low < high and end < size - 1:
        yield low, high - 1, 0, size - 1
        low = high
    yield low, high, start, end


def either(options: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(options))
    return distinct[0] if len(distinct) == 1 else f"(?:{'|'.join(distinct)})" if distinct else "[a&&b]"


def _hex(first: int, last: int, width: int = 4) -> str:
    options = []
    for low, high, start, end in _blocks(first, last, 16 ** (width - 1)):
        digits = "0123456789abcdef"[low : high + 1]
        digits += digits.lstrip("0123456789").upper()
        digits = "[0-9a-fA-F]" if high - low == 15 else f"[{digits}]" if digits[1:] else digits
        options.append(digits + (_hex(start, end, width - 1) if width > 1 else ""))
    return either(options)


def _listed(ranges: Ranges) -> str:
    return "".join(rf"\x{{{a:x}}}" + (rf"-\x{{{b:x}}}" if b > a else "") for a, b in ranges)


def plain_class(ranges: Ranges, but: str) -> str:
    """A regex for one of these characters as it is, or nothing if none is left."""
    listed = _listed(_common(_common(ranges, _SCALARS), complement(merged((ord(c), ord(c)) for c in but))))
    return f"[{listed}]" if listed else ""


@lru_cache(maxsize=4096)
def spellings(ranges: Ranges) -> str:
    r"""A regex for one of these characters: as it is, as in \n, as in \u00fc, or as a surrogate pair."""
    ranges = _common(ranges, _SCALARS)
    plain = _listed(_common(ranges, _UNESCAPED))
    escapes = [letter for short, letter in _SHORT.items() if any(a <= ord(short) <= b for a, b in ranges)]
    codes = [_hex(first, last) for first, last in _common(ranges, ((0, 0xFFFF),))]
    for first, last in _common(ranges, ((0x10000, LAST),)):
        for low, high, start, end in _blocks(first - 0x10000, last - 0x10000, 0x400):
            codes.append(rf"{_hex(0xD800 + low, 0xD800 + high)}\\u{_hex(0xDC00 + start, 0xDC00 + end)}")
    escaped = r"\\" + either([*escapes, "u" + either(codes)])
    return f"(?:[{plain}]|{escaped})" if plain else f"(?:{escaped})"
