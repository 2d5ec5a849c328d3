"""How a syntax writes a call's arguments, where that is not JSON: described for the mask, and read back as JSON."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tokenglass.text.scanner import SPACE, Scanner, Waiting

DEEPEST = 64
PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
ESCAPES = {"\\": "\\", "'": "'", '"': '"', "n": "\n", "r": "\r", "t": "\t"}  # of a string in single quotes
_SCALAR = re.compile(r"true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")

ReadText = Callable[[Scanner], Waiting[str | None]]  # gives None if no such text is there
Member = tuple[str, str]  # a key, and its value as JSON


@dataclass(frozen=True)
class Quoting:
    """One way to write a string or a key."""

    opener: str
    closer: str
    escapes: Literal["json", "python"] | None = None
    banned: str = ""  # characters that it cannot hold
    never: str = ""  # a regex for what would be read otherwise, with the opener and the closer


DOUBLE_QUOTES = Quoting('"', '"', "json")


@dataclass(frozen=True)
class Notation:
    """How one level of a value is written. By default it is JSON."""

    strings: tuple[Quoting, ...] = (DOUBLE_QUOTES,)
    keys: tuple[Quoting, ...] = (DOUBLE_QUOTES,)
    opener: str = "{"  # these four are an object's, and any but the closer may be empty
    colon: str = ":"
    comma: str = ","
    closer: str = "}"
    python_words: bool = False  # True, False and None are taken too
    after: str = ""  # follows each value that is no string
    inner: "Notation | None" = None  # of items and members' values, if they are written otherwise


JSON = Notation()


def as_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def scalar(word: str) -> str | None:
    """Return a number, true, false or null as JSON, with its digits as they are. None for any other word."""
    word = PYTHON_WORDS.get(word, word)
    return word if _SCALAR.fullmatch(word) else None


def read_value(scan: Scanner, string: ReadText, key: ReadText, depth: int = 0) -> Waiting[str | None]:
    """Read what is JSON but for its strings and keys, and return it as JSON. `key` takes the colon too."""
    yield from scan.skip()
    if (text := (yield from string(scan))) is not None:
        return as_json(text)
    if (opener := (yield from scan.peek())) not in ("[", "{"):
        word = yield from scan.until(*",]})<", *SPACE)
        return word and scalar(word)
    scan.at, closer, items = scan.at + 1, "]" if opener == "[" else "}", []
    while not (yield from scan.take(closer)):
        name = (yield from key(scan)) if opener == "{" else ""
        if name is None or depth == DEEPEST or not (value := (yield from read_value(scan, string, key, depth + 1))):
            return None
        items.append(f"{as_json(name)}: {value}" if opener == "{" else value)
        yield from scan.take(",")
    return opener + ", ".join(items) + closer


def emit_call(scan: Scanner, name: str, member: Callable[[], Waiting[Member | None]], *closers: str) -> Waiting[None]:
    """Start a call, and emit each argument as it ends, up to the first of `closers`. The others end a broken call.

    What cannot be read goes into the arguments as it is, so that they are not JSON and the run says so.
    """
    scan.emit("name", name)
    scan.emit("arguments", "{")
    comma = ""
    while not (yield from scan.take(closers[0])):
        start = scan.at
        if (found := (yield from member())) is None:
            scan.at = start
            yield from scan.until(*closers[1:])
            scan.emit("arguments", comma + scan.text[start : scan.at].strip(SPACE).removesuffix("}"))
            return
        scan.emit("arguments", f"{comma}{as_json(found[0])}: {found[1]}")
        comma = ", "
        yield from scan.take(",")
    scan.emit("arguments", "}")


def read_member(scan: Scanner, name: ReadText, string: ReadText, key: ReadText) -> Waiting[Member | None]:
    found = yield from name(scan)
    value = None if found is None else (yield from read_value(scan, string, key))
    return (found, value) if found is not None and value else None
