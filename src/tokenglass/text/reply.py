"""Taking an answer apart, as it is written, into reasoning, content and tool calls."""

import hashlib
from dataclasses import dataclass, replace
from itertools import groupby

from tokenglass.text.calls import CALL_ID, END_THINK, HERMES, SPACE, THINK, Syntax
from tokenglass.text.scanner import Scanner, Waiting, unquoted

ID_LENGTH = 9  # Mistral's templates take no other
LEFT_OVER = SPACE + "}],;"  # between a call and its closer


@dataclass(frozen=True)
class Expected:
    """What the prompt has led the model to write."""

    syntax: Syntax | None = None  # None where no tool is on offer
    opening: str = ""  # the part of the answer that is in the prompt already: an open <think>, a prefill
    raw: bool = False  # a continued text is no reply, and all of it is content


@dataclass(frozen=True)
class Delta:
    """More content, more reasoning, the start of a call (with `id` and `name`), or more of its arguments."""

    content: str = ""
    reasoning: str = ""
    call: int | None = None  # from 0
    id: str | None = None
    name: str | None = None
    arguments: str = ""


def call_id(salt: str) -> str:
    return hashlib.sha256(salt.encode()).hexdigest()[:ID_LENGTH]


class ReplyReader:
    """However the text is cut into pieces, the deltas join to the same reply.

    White space around reasoning and calls is dropped. What opens like a call and is none stays content.
    """

    def __init__(self, expected: Expected, salt: str = "") -> None:
        """The ids of the calls follow from `salt`."""
        self._expected, self._syntax, self._salt = expected, expected.syntax or HERMES, salt
        self._scan = Scanner(expected.opening)
        self._calls, self._spoken = 0, False
        self._found: list[tuple[str, int, str]] = []  # a field of Delta, the latest call, some text
        self._reading = self._reply()

    def push(self, piece: str) -> list[Delta]:
        self._scan.text += piece
        next(self._reading, None)
        found, self._found, deltas = self._found, [], []
        for (kind, call), group in groupby(found, lambda item: item[:2]):
            text, of_call = "".join(item[2] for item in group), Delta(call=call)
            if kind == "name":
                deltas.append(replace(of_call, id=call_id(f"{self._salt} {call}"), name=text))
            elif kind == "arguments":
                deltas.append(replace(of_call, arguments=text))
            else:
                deltas.append(Delta(content=text) if kind == "content" else Delta(reasoning=text))
        return deltas

    def finish(self) -> list[Delta]:
        """What was held back in case it became a marker."""
        self._scan.ended = True
        return self.push("")

    def _give(self, kind: str, text: str) -> None:
        self._calls += kind == "name"
        if text:
            self._found.append((kind, self._calls - 1, text))

    def _reply(self) -> Waiting[None]:
        scan, syntax = self._scan, self._expected.syntax
        if not self._expected.raw and (yield from scan.take(THINK)):
            yield from scan.skip()
            while not (yield from scan.take(END_THINK)) and (yield from self._pass("reasoning")):
                pass
            yield from scan.skip()
        if syntax and syntax.bare:
            yield from self._block()
        while True:
            if syntax and not syntax.bare and (yield from self._block()):
                continue
            if not (yield from self._pass("content")):
                return

    def _pass(self, kind: str) -> Waiting[bool]:
        """Give out the next character, with the white space that was held back ahead of it. False at the end."""
        scan, start = self._scan, self._scan.at
        if kind == "reasoning" or self._expected.syntax:
            yield from scan.skip()
        character = yield from scan.peek()
        if self._calls and not (character and self._spoken):
            start = scan.at
        scan.at += len(character)
        self._spoken |= kind == "content"
        self._give(kind, scan.text[max(start, len(self._expected.opening)) : scan.at])
        return bool(character)

    def _block(self) -> Waiting[bool]:
        """An opener, and the calls that follow it. If there is none, nothing is passed."""
        scan, syntax, start, before = self._scan, self._syntax, self._scan.at, self._calls
        if not ((yield from scan.take(syntax.opener)) or syntax.bare):
            return False
        listed = not syntax.bare and (yield from scan.take("["))
        end = start
        while (yield from self._named_call() if syntax.after_name and not listed else self._call()):
            end = scan.at
            if syntax.after_name and not listed:
                break
            yield from scan.skip(SPACE + ",;")
        scan.at = end
        if self._calls > before and not (yield from scan.take(syntax.closer, LEFT_OVER)):
            if syntax.closer and scan.ended and syntax.closer.startswith(scan.text[end:].lstrip(LEFT_OVER)):
                scan.at = len(scan.text)  # the answer was cut off inside the closer
            elif listed:
                yield from scan.take("]")
        return self._calls > before

    def _named_call(self) -> Waiting[bool]:
        """tide[ARGS]{"port": "Oban"}"""
        scan = self._scan
        name = yield from scan.word()
        if (yield from scan.take(CALL_ID)):
            yield from scan.word()
        return bool(name) and (yield from scan.take(self._syntax.after_name)) and (yield from self._streamed(name))

    def _streamed(self, name: str) -> Waiting[bool]:
        """Open the call, if an object follows, and give that out as it comes."""
        yield from self._scan.skip()
        if found := (yield from self._scan.sees("{")):
            self._give("name", name)
            yield from self._scan.value(self._syntax.closer, lambda text: self._give("arguments", text))
        return found

    def _call(self) -> Waiting[bool]:
        """{"name": "tide", "arguments": {"port": "Oban"}}. The arguments may also lead, be quoted, or be missing."""
        scan, syntax = self._scan, self._syntax
        if not (yield from scan.take("{")):
            return False
        name, arguments, given = "", "", False
        while (key := unquoted((yield from scan.value(syntax.closer)))) and (yield from scan.take(":")):
            holds_arguments = key in ("arguments", "parameters")
            if holds_arguments and name and not given and (yield from self._streamed(name)):
                given = True
            else:
                value = yield from scan.value(syntax.closer)
                if syntax.bare and not given and key != "name" and (key, value) != ("type", '"function"'):
                    return False  # an answer that happens to be JSON
                name = (unquoted(value) or "") if key == "name" else name
                arguments = value if holds_arguments else arguments
            if not (yield from scan.take(",")):
                break
        closed = yield from scan.take("}")
        if given or syntax.bare or not (name and closed):
            return given
        text = arguments if (inner := unquoted(arguments)) is None else inner
        self._give("name", name)
        self._give("arguments", "{}" if text.strip() in ("", "null") else text)
        return True
