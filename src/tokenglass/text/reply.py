"""Taking an answer apart, as it is written, into reasoning, content and tool calls."""

from dataclasses import dataclass, replace
from itertools import groupby

from tokenglass.text.scanner import Scanner, Takes, Waiting
from tokenglass.text.tool_formats.syntax import THINK_TAGS, ReasoningSyntax, Syntax, call_id


@dataclass(frozen=True)
class Expected:
    """What the prompt has led the model to write."""

    syntax: Syntax | None = None  # None where no tool is on offer
    opening: str = ""  # the part of the answer that is in the prompt already: an open <think>, a prefill
    raw: bool = False  # a continued text is no reply, and all of it is content
    calls_in_reasoning: float = 0  # how many calls may end an answer whose reasoning never closes
    reasoning: ReasoningSyntax = THINK_TAGS
    takes: Takes = lambda tool, key, value: True


@dataclass(frozen=True)
class Delta:
    """More content, more reasoning, the start of a call (with `id` and `name`), or more of its arguments."""

    content: str = ""
    reasoning: str = ""
    call: int | None = None  # from 0
    id: str | None = None
    name: str | None = None
    arguments: str = ""


def _count_calls(syntax: Syntax, text: str) -> int:
    """Count the calls in a whole text. 0 if it holds anything else."""
    reader = ReplyReader(Expected(syntax))
    deltas = [*reader.push(text), *reader.finish()]
    return 0 if any(delta.content for delta in deltas) else sum(bool(delta.name) for delta in deltas)


class ReplyReader:
    """Turns pieces of an answer into deltas, which join to the same reply however the text is cut.

    White space around reasoning and calls is dropped. What starts like a call and is none stays content.
    """

    def __init__(self, expected: Expected, salt: str = "") -> None:
        """Derive the ids of the calls from `salt`."""
        self._expected, self._salt = expected, salt
        self._scan = Scanner(expected.opening, self._emit, expected.takes)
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
        """End the text, and return what was held back in case it became a marker."""
        self._scan.ended = True
        return self.push("")

    def _emit(self, kind: str, text: str) -> None:
        self._calls += kind == "name"
        if text:
            self._found.append((kind, self._calls - 1, text))

    def _reply(self) -> Waiting[None]:
        scan, syntax, reasoning = self._scan, self._expected.syntax, self._expected.reasoning
        if not (self._expected.raw or reasoning.read_header) and (yield from scan.take(reasoning.opener)):
            yield from scan.skip()
            while not ((yield from scan.take(reasoning.closer)) or (yield from self._only_calls_follow())):
                if not (yield from self._next_character("reasoning")):
                    break
            yield from scan.skip()
        scan.answer_start, kind = scan.at, "content"
        while True:
            start = scan.at
            if syntax and (yield from syntax.read(scan)):
                continue
            scan.at = start
            if reasoning.read_header and (found := (yield from reasoning.read_header(scan))):
                kind = found
                continue
            scan.at = start
            if not (yield from self._next_character(kind)):
                return

    def _only_calls_follow(self) -> Waiting[bool]:
        """Whether the rest is calls, with no end to the reasoning. At an opener, this waits to see which comes."""
        scan, syntax, start = self._scan, self._expected.syntax, self._scan.at
        if not (syntax and self._expected.calls_in_reasoning and (yield from scan.take(syntax.opener))):
            return False
        scan.at, searched, closer = start, start, self._expected.reasoning.closer
        while scan.text.find(closer, searched) < 0:
            if scan.ended:
                return 0 < _count_calls(syntax, scan.text[start:]) <= self._expected.calls_in_reasoning
            searched = max(start, len(scan.text) - len(closer))
            yield
        return False

    def _next_character(self, kind: str) -> Waiting[bool]:
        """Emit the next character, with the white space that was held back before it. False at the end."""
        scan, start = self._scan, self._scan.at
        if kind == "reasoning" or self._expected.syntax:
            yield from scan.skip()
        character = yield from scan.peek()
        if self._calls and not (character and self._spoken):
            start = scan.at
        scan.at += len(character)
        self._spoken |= kind == "content"
        self._emit(kind, scan.text[max(start, len(self._expected.opening)) : scan.at])
        return bool(character)
