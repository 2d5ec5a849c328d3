"""The time and memory that one rendering of a template may use. Sizes are in characters, roughly as a value prints."""

import re
import sys
import time
from collections.abc import Iterator, MappingView, Sequence
from functools import cached_property
from string import Formatter
from types import GeneratorType
from typing import Any

from jinja2.exceptions import SecurityError

from tokenglass.base.json_values import leaves

LEAST, MOST = 1 << 20, 64 << 20  # the largest value is LEAST plus GROWTH times the input, and at most MOST
GROWTH = 8
IN_ALL = 4  # so many of the largest values may be alive at once, and so many written
SMALL = 1024  # a shorter string is counted only with the list or dict that holds it
OBJECT, ITEM = 64, 4  # the size of any object, and of a place in a list
LONGEST_NUMBER = 8192  # bits

# The operators, filters and methods whose result can be any number of times as large as their arguments.
_PADDING = {"center", "ljust", "rjust", "zfill", "to_bytes", "round"}
_FILLING = {"batch", "slice"}
_INSERTING = {"expandtabs", "indent", "wordwrap", "urlize", "translate", "tojson", "pprint"}
_FORMATTING = {"%", "format", "format_map", "strftime"}
GROWING = {"*", "join", "replace", *_PADDING, *_FILLING, *_INSERTING, *_FORMATTING}
_DIGITS = re.compile(r"\d+")


def too_large() -> SecurityError:
    return SecurityError("it builds an absurdly large value")


def _lines(value: Any, depth: int = 1) -> int:
    """Count the steps of indentation in a value that is printed one item to a line."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return 2 * depth + sum(_lines(item, depth + 1) for item in inner)


def _format_specs(text: str, *, braces: bool) -> list[str]:
    """Return what sets the width of each field: ">20" in "{:>20}", and "-20.3" in "%-20.3f" or "%(name)-20.3f"."""
    if braces:
        return [spec for _, _, spec, _ in Formatter().parse(text) if spec is not None]
    return re.findall(f"[%{')' if '%(' in text else ''}]([-+ #_^.*0-9]*)", text)


def _most_digits(text: str) -> int:
    return max(map(len, _DIGITS.findall(text)), default=0)


def _widest(spec: str, given: int) -> int:
    """Bound a field's width, which may take an argument of `given` digits, as in "%*d" and "{:{}}"."""
    digits = _most_digits(spec) + given * (spec.count("{") + spec.count("*"))
    return int(10 ** min(digits, 18))


class Allowance:
    def __init__(self, given: Any, seconds: float) -> None:
        """`given` is the template's source and all that it is handed."""
        self._given, self._seconds, self._deadline = given, seconds, time.monotonic() + seconds
        self._held: dict[int, tuple[Any, int, int]] = {}  # by id: a value, its size, and the share that is its own
        self._alive = self._written = 0

    @cached_property
    def _largest(self) -> int:
        given = sum(ITEM + len(leaf) if isinstance(leaf, str) else ITEM for leaf in leaves(self._given, keys=True))
        return min(LEAST + GROWTH * given, MOST)

    def _exceeds(self, size: int, times: int = 1) -> bool:
        return size > times * LEAST and size > times * self._largest

    def require(self, size: int) -> None:
        if self._exceeds(size):
            raise too_large()

    def step(self, written: int = 0) -> None:
        if time.monotonic() > self._deadline:
            raise SecurityError(f"it ran for more than {self._seconds} seconds")
        self._written += written
        if self._exceeds(self._written, IN_ALL):
            raise too_large()

    def size(self, value: Any) -> int:
        """Measure a value, counting an item as often as it occurs, and hold it to learn when it has been let go."""
        if isinstance(value, str | bytes) and len(value) < SMALL:
            return len(value)
        if value is None or isinstance(value, int | float):
            bits = value.bit_length() if isinstance(value, int) else 64
            return 1 + bits // 3 if bits <= LONGEST_NUMBER else 2 * MOST
        if known := self._held.get(id(value)):
            return known[1]
        size = own = len(value) if isinstance(value, str | bytes) else OBJECT
        if isinstance(value, dict | list | tuple | set | MappingView):
            self.require(ITEM * len(value))
            size = 0
            for item in (*value, *value.values()) if isinstance(value, dict) else value:  # type: ignore[union-attr]
                size += ITEM + (inner := self.size(item))
                own += ITEM + (0 if id(item) in self._held else inner)
        self._held[id(value)] = value, size, own
        self._alive += own
        return size

    def kept(self, value: Any) -> Any:
        """Count a value that the template has made, and return it."""
        if type(value) is str and len(value) < SMALL:
            return value
        self.require(self.size(value))
        if self._exceeds(self._alive, IN_ALL):
            self._release()
        return self._counted(value) if isinstance(value, GeneratorType) else value

    def _release(self) -> None:
        """Let go of what the template no longer holds, lists before their items."""
        for key in reversed(list(self._held)):
            if sys.getrefcount(self._held[key][0]) <= 2:  # this table's and the argument's
                self._alive -= self._held.pop(key)[2]
        if self._exceeds(self._alive, IN_ALL):
            raise too_large()
        self.step()

    def _counted(self, items: Iterator[Any]) -> Iterator[Any]:
        size = 0
        for item in items:
            self.require(size := size + ITEM + self.size(item))
            yield item

    def expect(self, name: str, subject: Any, arguments: Sequence[Any], *, method: bool = False) -> None:
        """Refuse one of `GROWING` before it runs, if its result could be too large."""
        if name in ("*", "%") and isinstance(subject, int | float) and all(type(a) is int for a in arguments):
            return
        own, others = self.size(subject), sum(map(self.size, arguments))
        self.require(others // IN_ALL)
        number = max((abs(value) for value in (subject, *arguments) if isinstance(value, int)), default=0)
        if name in _PADDING:
            self.require(number)
        elif name in _FILLING:
            self.require(number * (OBJECT + others))
        elif name == "*":
            self.require(number * (others if isinstance(subject, int) else own))
        elif name == "join":
            items, between = (next(iter(arguments), ""), own) if method else (subject, others)
            self.require((len(items) if hasattr(items, "__len__") else 0) * between)
        elif name == "replace":
            for old in arguments[:3]:  # any of them may be the one, if they are named
                places = own + 1 if isinstance(subject, bytes) else str(subject).count(str(old))
                self.require(places * (others - self.size(old)))
        elif name in _INSERTING:
            self.require(self._places(name, subject, arguments) * (max(number, 1) + others))
        else:
            text = str(arguments[0] if name == "strftime" and arguments else subject)
            specs = _format_specs(text, braces=method and name != "strftime")
            given = _most_digits(str(arguments)) if set("*{") & set("".join(specs)) else 0
            self.require(sum(others + _widest(spec, given) for spec in specs))

    def _places(self, name: str, subject: Any, arguments: Sequence[Any]) -> int:
        if name in ("tojson", "pprint"):
            return _lines(subject) if arguments or name == "pprint" else 0
        return len(str(subject).splitlines()) + 1 if name == "indent" else self.size(subject)
