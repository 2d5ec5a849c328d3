"""An endpoint's reply, read as its bytes arrive: one JSON object, or a stream of events."""

import codecs
import json
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from tokenglass.base.json_values import map_leaves
from tokenglass.prompt.messages import json_copy
from tokenglass.remote import wire
from tokenglass.remote.endpoint import CHAT
from tokenglass.remote.other_apis import READERS, ApiReader
from tokenglass.runs.record import Reply, Step, ToolCall

LARGEST_REPLY = 64 << 20
MOST_CHOICES = 1024
REMEDIES = {
    402: "Add credit to the account, or ask for fewer tokens.",
    429: "Try again later, or check the account's limits.",
}


def _objects(*values: Any) -> list[dict[str, Any]]:
    """Keep the values that are objects. Raises ValueError for one that a record cannot hold."""
    objects = [value for value in values if isinstance(value, dict)]
    if objects:
        json_copy([[map_leaves(objects, str, wire.valid)]], "The reply")  # as deep as they will lie in a message
    return objects


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


@dataclass
class _ReceivedCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)

    def ends_before(self, call_id: str | None, name: str | None, arguments: str) -> bool:
        """Whether a part with this call's index is another call. Some endpoints repeat the name in every part."""
        if not (self.name and name):
            return False
        if call_id and self.id and call_id != self.id and (name != self.name or not arguments):
            return True
        return arguments.lstrip().startswith("{") and _is_json("".join(self.arguments))


@dataclass
class ReceivedChoice:
    pieces: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[_ReceivedCall] = field(default_factory=list)
    details: list[dict[str, Any]] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    finish_reason: str | None = None
    streamed: bool = False
    as_released: bool = False  # read as the first release did: a call for each index, and nothing to send back
    _by_index: dict[int, _ReceivedCall] = field(default_factory=dict)

    def add(self, choice: wire.WireChoice) -> None:
        said = choice.delta or choice.message or wire.WireMessage(choice.text)
        content = "".join(part.text for part in said.content) if isinstance(said.content, list) else said.content
        self.pieces += filter(None, [content or said.refusal])
        self.reasoning += filter(None, [said.reasoning_content or said.reasoning])
        self.streamed |= choice.delta is not None
        if not self.as_released:
            self.details += _objects(*said.reasoning_details) if isinstance(said.reasoning_details, list) else ()
            self.extra.update(*_objects(said.extra_content))
        for call in said.tool_calls or ():
            self._add_call(call, call.function or wire.WireFunction())
        self.steps += wire.steps_in(choice.logprobs) if choice.logprobs else ()
        self.finish_reason = choice.finish_reason or self.finish_reason

    def _add_call(self, part: wire.WireCall, function: wire.WireFunction) -> None:
        """Add part of a call. Without an index, it starts one if it has a name, and else continues the last.

        Ollama gives every call the index 0.
        """
        index = part.index if part.index is not None else max(0, len(self._by_index) - (not function.name))
        given, call = function.arguments, self._by_index.get(index)
        arguments = json.dumps(given) if isinstance(given, dict) else given or ""
        ended = call and (not self.streamed or call.ends_before(part.id, function.name, arguments))
        if call is None or (ended and function.name and not self.as_released):
            self.calls.append(call := _ReceivedCall())
            self._by_index[index] = call
        call.id, call.name = call.id or part.id or "", call.name or function.name or ""
        call.arguments.append(arguments)
        call.extra.update(*() if self.as_released else _objects(part.extra_content))

    @property
    def has_begun(self) -> bool:
        return bool(self.pieces or self.reasoning or self.calls)

    @property
    def text(self) -> str:
        return wire.valid("".join(self.pieces))

    @property
    def reply(self) -> Reply | None:
        def valid(value: Any) -> Any:
            return map_leaves(value, str, wire.valid)

        calls = tuple(ToolCall(*valid((c.id, c.name, "".join(c.arguments), c.extra or None))) for c in self.calls)
        details = tuple(wire.whole_details(self.details) if self.streamed else self.details)
        reasoning, details, extra = valid(("".join(self.reasoning) or None, details, self.extra or None))
        return Reply(self.text, reasoning, calls, details, extra) if calls or reasoning or details or extra else None


class Transcript:
    """Parses a reply and never raises. What went wrong is kept in `fault`, and what came before it stays."""

    def __init__(self, route: str = CHAT, *, as_released: bool = False) -> None:
        self.reader, self._as_released = READERS.get(route, ApiReader)(), as_released
        self.answers: dict[int, ReceivedChoice] = {}
        self.about = wire.WireChunk()  # the latest word on the model and the usage
        self.status: int | None = None
        self.stated_status: int | None = None  # that of an error inside a reply which began as a success
        self.fault: str | None = None
        self.done = False  # the endpoint said that this is all
        self.started = datetime.now(UTC).isoformat(timespec="milliseconds")
        self.began = self.first_token = self.last_data = time.monotonic()
        self._utf8 = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
        self._texts: list[str] = []
        self._line: list[str] = []
        self._data: list[str] = []
        self._size, self._first, self._after_return = 0, "", False

    @property
    def received(self) -> str:
        return "".join(self._texts)

    @property
    def failed(self) -> bool:
        return self.status is not None and self.status >= 300

    @property
    def _is_whole(self) -> bool:
        return self._first == "{" and not self.reader.in_lines

    @property
    def has_begun(self) -> bool:
        return any(answer.has_begun for answer in self.answers.values())

    def fail(self, fault: str) -> None:
        self.fault = self.fault or wire.valid(fault)

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > LARGEST_REPLY:
            self.fail(f"The endpoint's reply passed the limit of {LARGEST_REPLY >> 20} MiB. Ask for fewer tokens.")
        elif text := self._utf8.decode(data):
            self._texts.append(text)
            self._first = self._first or text.lstrip()[:1]
            if not (self._is_whole or self.failed):
                self._split(text)
            elif text.strip():
                self.last_data = time.monotonic()

    def close(self) -> None:
        if self.failed:
            reason = self.complaint.rstrip(".") or "no reason given"
            self.fail(f"The endpoint answered {self.status}: {reason}. {REMEDIES.get(self.status or 0, '')}".strip())
        elif self._is_whole:
            self._read(self.received, last=True)
            self.done = True
        else:
            self._split("\n\n", last=True)
        if not self.answers:
            seen = f" It sent: {self.complaint}" if self.complaint else ""
            self.fail(f"The endpoint's reply holds no answer. Check that the URL is an OpenAI-compatible base.{seen}")
        elif not self.done:
            self.fail("The endpoint's stream was cut before the answer ended.")

    @property
    def complaint(self) -> str:
        try:
            return wire.complaint(json.loads(self.received))
        except (ValueError, RecursionError):
            return wire.complaint(self.received)

    def _split(self, text: str, last: bool = False) -> None:
        """Read events. Lines end in CR, LF or both; a blank one ends an event, and a comment is no progress."""
        text, self._after_return = text.removeprefix("\n") if self._after_return else text, text.endswith("\r")
        *ends, rest = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        for end in ends:
            name, _, value = (line := "".join([*self._line, end])).partition(":")
            self._line.clear()
            if self.reader.in_lines:
                self._read(line.strip(), last)
            elif name in ("data", "error"):  # older llama-servers report a failure in a field of its own
                self._data.append(value.strip() if name == "data" else f'{{"error":{value}}}')
            elif not line and self._data:
                self._read("\n".join(self._data), last)
                self._data.clear()
        self._line.append(rest)

    def _read(self, data: str, last: bool) -> None:
        if self.fault or self.done or not data:
            return
        self.last_data = time.monotonic()
        if data == "[DONE]":
            self.done = True
            return
        try:
            chunks = [msgspec.convert(chunk, wire.WireChunk) for chunk in self.reader.chunks(json.loads(data))]
            self.first_token = self.first_token if self.has_begun else self.last_data
            if self.reader.restates:
                self.answers.clear()
            for chunk in chunks:
                self._take(chunk)
            self.done = self.reader.done
        except (msgspec.ValidationError, OverflowError, LookupError, TypeError, AttributeError) as error:
            self.fail(f"The endpoint's reply is not in {self.reader.api} form: {error}.")
        except (ValueError, RecursionError):
            self.fail("The endpoint's reply was cut short." if last else "The endpoint sent an event that is not JSON.")

    def _take(self, chunk: wire.WireChunk) -> None:
        for name in ("id", "model", "provider", "system_fingerprint", "usage"):
            setattr(self.about, name, getattr(chunk, name) or getattr(self.about, name))
        for choice in chunk.choices or ():
            if not 0 <= (index := choice.index or 0) < MOST_CHOICES:
                return self.fail(f"The endpoint's reply has more than {MOST_CHOICES:,} choices. Ask for fewer.")
            self.answers.setdefault(index, ReceivedChoice(as_released=self._as_released)).add(choice)
        for error in filter(None, [chunk.error, *(choice.error for choice in chunk.choices or ())]):
            self.stated_status, reason = self.stated_status or wire.status_in(error), wire.complaint(error)
            if remedy := REMEDIES.get(self.stated_status or 0):
                reason = f"{reason.rstrip('.')}. {remedy}"
            self.fail(f"The endpoint reported an error: {reason}")
        return None
