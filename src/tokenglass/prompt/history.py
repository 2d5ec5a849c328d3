"""A list of messages as turns, which are kept or left out whole, and the summary that can stand in for some."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any

from tokenglass.prompt.messages import Message
from tokenglass.runs.record import Request, Withheld

PINNED = ("system", "developer")
SUMMARY_REQUEST = "Summarise our conversation so far."


@dataclass(frozen=True)
class Turn:
    """A message from the user and all that answers it."""

    number: int  # from 1
    start: int  # the place of its first message in the whole list
    messages: tuple[Message, ...]  # without any system message among them


@dataclass(frozen=True)
class Past:
    """The oldest turns, when they are so far from fitting that a request does not even hold them."""

    turns: int = 0
    messages: int = 0
    tokens: int = 0  # of their texts alone


NO_PAST = Past()


@dataclass(frozen=True)
class Summary:
    text: str
    turns: int  # it stands in for this many of the oldest
    runs: tuple[str, ...] = ()  # the ids of those that wrote it
    edited: bool = False

    @property
    def messages(self) -> tuple[Message, Message]:
        """The summary as an exchange, which suits every template and keeps tools' words out of the system prompt."""
        return {"role": "user", "content": SUMMARY_REQUEST}, {"role": "assistant", "content": self.text}


def _between_call_and_result(messages: Sequence[Message]) -> list[bool]:
    """Flag the messages from a call to its result. A result answers the latest call with its id, or the latest."""
    by_id: dict[str, int] = {}
    latest, answered_until = None, {}
    for place, message in enumerate(messages):
        for call in message.get("tool_calls", ()):
            by_id[str(call.get("id"))] = latest = place
        if message["role"] == "tool" and latest is not None:
            answered_until[by_id.get(str(message.get("tool_call_id")), latest)] = place
    inside, reach = [], -1
    for place in range(len(messages)):
        inside.append(place <= reach)
        reach = max(reach, answered_until.get(place, -1))
    return inside


def split_turns(messages: Sequence[Message], first: int = 1) -> list[Turn]:
    """Group messages into turns, numbered from `first`. System messages are pinned, and belong to none."""
    groups: list[tuple[int, list[Message]]] = []
    for place, (message, inside) in enumerate(zip(messages, _between_call_and_result(messages), strict=True)):
        if message["role"] in PINNED:
            continue
        if not groups or (message["role"] == "user" and not inside):
            groups.append((place, []))
        groups[-1][1].append(message)
    return [Turn(number, start, tuple(group)) for number, (start, group) in enumerate(groups, first)]


def texts_of(turn: Turn) -> Iterator[tuple[str, str]]:
    """Each text of a turn, after its kind: user, assistant, call or tool."""
    for message in turn.messages:
        if message["content"] or not message.get("tool_calls"):
            yield message["role"], message["content"]
        if message.get("tool_calls"):
            yield "call", json.dumps(message["tool_calls"], ensure_ascii=False)


def joined_text(turn: Turn) -> str:
    """Return the text whose tokens estimate a turn's size."""
    return "".join(text for _, text in texts_of(turn))


def withheld(turns: Iterable[Turn], reason: str) -> Iterator[Withheld]:
    """Record each text of some turns as left out, under a name such as "turn 3 (tool 2)"."""
    for turn in turns:
        seen: dict[str, int] = {}
        for kind, text in texts_of(turn):
            seen[kind] = times = seen.get(kind, 0) + 1
            name = f"turn {turn.number} ({kind}{f' {times}' if times > 1 else ''})"
            yield Withheld("tool" if kind == "tool" else "history", name, text, reason, turn.number, kind)


def withheld_turns(left_out: Iterable[Withheld]) -> dict[int, list[Withheld]]:
    turns: dict[int, list[Withheld]] = {}
    for item in left_out:
        if item.turn:
            turns.setdefault(item.turn, []).append(item)
    return turns


def _calls(text: str) -> list[dict[str, Any]] | None:
    try:
        calls = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return calls if isinstance(calls, list) and all(isinstance(call, dict) for call in calls) else None


def restored(items: Iterable[Withheld]) -> list[Message]:
    """The messages of a turn that was left out. Results answer their calls in order."""
    messages: list[Message] = []
    waiting: list[dict[str, Any]] = []
    for item in items:
        kind = item.kind
        if kind == "call" and (calls := _calls(item.text)):
            if not messages or messages[-1]["role"] != "assistant" or "tool_calls" in messages[-1]:
                messages.append({"role": "assistant", "content": ""})
            messages[-1]["tool_calls"], waiting = calls, list(calls)
        elif kind == "tool" and waiting and "id" in (call := waiting.pop(0)):
            messages.append({"role": "tool", "content": item.text, "tool_call_id": call["id"]})
        else:
            messages.append({"role": "assistant" if kind == "call" else kind, "content": item.text})
    return messages


@dataclass(frozen=True)
class EarlierTurn:
    """An earlier turn that a request sent or left out, or its summary."""

    number: int | None  # None for the summary
    messages: tuple[Message, ...]
    reason: str | None = None  # why it was left out

    @property
    def name(self) -> str:
        return f"turn {self.number}" if self.number else "summary"

    @property
    def text(self) -> str:
        """The turn's texts, the user's first. A summary's request is left out."""
        said = self.messages if self.number else self.messages[1:]
        return "\n".join(text for _, text in texts_of(Turn(0, 0, said)))


def earlier_turns(request: Request) -> tuple[range, list[EarlierTurn]]:
    """The places of the messages that hold earlier turns, and the whole history, with what was left out first."""
    messages, missing = request.messages or (), withheld_turns(request.left_out)
    starts = [turn.start for turn in split_turns(messages)] or [0]
    found = [EarlierTurn(n, tuple(restored(items)), items[0].reason) for n, items in sorted(missing.items())]
    numbers = count(max(missing, default=0) + 1)
    for start, stop in pairwise(starts):
        is_summary = bool(missing) and start == starts[0] and start + 1 in request.summaries
        found.append(EarlierTurn(None if is_summary else next(numbers), messages[start:stop]))
    return range(starts[0], starts[-1]), found


def span_of_turns(first: int, last: int) -> str:
    return f"turn {last:,}" if first == last else f"turns {first:,} to {last:,}"
