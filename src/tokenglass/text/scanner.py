"""Scanning a text that is still arriving.

Each method is a generator, which yields for as long as the text that would decide it is missing. So no result depends
on how the text was cut into pieces.
"""

import json
from collections.abc import Callable, Generator
from typing import TypeVar

from tokenglass.text.calls import SPACE
from tokenglass.text.tokenizer import require_unicode

T = TypeVar("T")
Waiting = Generator[None, None, T]


def unquoted(raw: str) -> str | None:
    """What a JSON string says. None for anything else."""
    try:
        text: str = json.loads(raw if raw.startswith('"') else "")
        require_unicode(text)
    except ValueError:
        return None
    return text


class Scanner:
    def __init__(self, text: str = "") -> None:
        self.text, self.at, self.ended = text, 0, False

    def peek(self) -> Waiting[str]:
        """The next character, or nothing at the end."""
        while self.at == len(self.text) and not self.ended:
            yield
        return self.text[self.at : self.at + 1]

    def sees(self, marker: str) -> Waiting[bool]:
        while (ahead := self.text[self.at : self.at + len(marker)]) != marker:
            if self.ended or not marker.startswith(ahead):
                return False
            yield
        return bool(marker)

    def skip(self, characters: str = SPACE) -> Waiting[None]:
        while (character := (yield from self.peek())) and character in characters:
            self.at += 1

    def take(self, marker: str, after: str = SPACE) -> Waiting[bool]:
        """Pass any of the characters in `after`, and the marker. If it is not there, stay."""
        start = self.at
        yield from self.skip(after)
        found = yield from self.sees(marker)
        self.at = self.at + len(marker) if found else start
        return found

    def word(self) -> Waiting[str]:
        yield from self.skip()
        start = self.at
        while (character := (yield from self.peek())) and (character.isalnum() or character in "_-.:"):
            self.at += 1
        return self.text[start : self.at]

    def value(self, closer: str = "", passing: Callable[[str], None] = lambda _: None) -> Waiting[str]:
        """One JSON value as it is written, valid or not. Outside a string, `closer` cuts it short."""
        yield from self.skip()
        start, depth, quoted, escaped = self.at, 0, False, False
        while character := (yield from self.peek()):
            if quoted:
                quoted, escaped = escaped or character != '"', not escaped and character == "\\"
            elif (yield from self.sees(closer)) or (not depth and character in ",}]"):
                break
            else:
                quoted, depth = character == '"', depth + (character in "{[") - (character in "}]")
            self.at += 1
            passing(character)
            if not (quoted or depth) and character in '"}]':
                break
        return self.text[start : self.at]
