"""Scanning a text that is still arriving.

Each method is a generator, which yields for as long as the text that would decide it is missing. So no result depends
on how the text was cut into pieces.
"""

import json
from collections.abc import Callable, Generator
from typing import Any, TypeVar

SPACE = " \t\r\n"
T = TypeVar("T")
Waiting = Generator[None, None, T]
Takes = Callable[[str, str, Any], bool]  # whether a tool's schema lets an argument of this name have this value


def unquoted(raw: str) -> str | None:
    """Decode a JSON string. None for anything else."""
    try:
        text: str = json.loads(raw if raw.startswith('"') else "")
        text.encode()  # fails on a lone surrogate
    except ValueError:
        return None
    return text


class Scanner:
    def __init__(self, text: str, emit: Callable[[str, str], None], takes: Takes) -> None:
        self.text, self.at, self.ended, self.takes = text, 0, False, takes
        self.emit = emit  # takes "name", which starts a call, or "arguments", and some text
        self.answer_start = 0  # after any reasoning

    def peek(self) -> Waiting[str]:
        """The next character, or nothing at the end."""
        while self.at == len(self.text) and not self.ended:
            yield
        return self.text[self.at : self.at + 1]

    def sees(self, marker: str) -> Waiting[bool]:
        while (upcoming := self.text[self.at : self.at + len(marker)]) != marker:
            if self.ended or not marker.startswith(upcoming):
                return False
            yield
        return bool(marker)

    def skip(self, characters: str = SPACE) -> Waiting[None]:
        while (character := (yield from self.peek())) and character in characters:
            self.at += 1

    def take(self, marker: str, after: str = SPACE) -> Waiting[bool]:
        """Consume any of the characters in `after`, then the marker. If it is not there, consume nothing."""
        start = self.at
        yield from self.skip(after)
        found = yield from self.sees(marker)
        self.at = self.at + len(marker) if found else start
        return found

    def until(self, *markers: str) -> Waiting[str | None]:
        """Consume and return the text before the next of these markers. None if the text ends first."""
        start = self.at
        while character := (yield from self.peek()):
            for marker in markers:
                if character == marker[0] and (yield from self.sees(marker)):
                    return self.text[start : self.at]
            self.at += 1
        return None

    def through(self, marker: str) -> Waiting[str | None]:
        """The same, with the marker consumed too."""
        text = yield from self.until(marker)
        self.at += 0 if text is None else len(marker)
        return text

    def word(self) -> Waiting[str]:
        yield from self.skip()
        start = self.at
        while (character := (yield from self.peek())) and (character.isalnum() or character in "_-.:"):
            self.at += 1
        return self.text[start : self.at]

    def value(self, closer: str = "", on_character: Callable[[str], None] = lambda _: None) -> Waiting[str]:
        """Consume one JSON value as it is written, valid or not. Outside a string, `closer` cuts it short."""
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
            on_character(character)
            if not (quoted or depth) and character in '"}]':
                break
        return self.text[start : self.at]
