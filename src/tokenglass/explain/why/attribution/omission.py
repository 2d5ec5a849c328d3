"""The parts of a request that can be left out or put back, and the request that results."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any

from tokenglass.explain.why.names import PHRASES, tool_name
from tokenglass.prompt.assembly import label_messages
from tokenglass.prompt.history import EarlierTurn, earlier_turns
from tokenglass.prompt.messages import messages_of
from tokenglass.prompt.tools import offered
from tokenglass.runs.record import Document, Request
from tokenglass.text.question import asks
from tokenglass.text.sentences import sentence_spans

Span = tuple[int, int]


@dataclass(frozen=True)
class Passage:
    source: str
    name: str
    text: str
    field: str  # of the request: documents, notes, tools or messages
    place: int  # in that field

    @property
    def is_prose(self) -> bool:
        """Whether some of it can be left out and the rest still be sent."""
        return self.field != "tools"

    def sentences(self) -> list[Span]:
        return sentence_spans(self.text) if self.is_prose else [(0, len(self.text))]


Piece = tuple[Passage, Span]  # some characters of a passage


def _messages(request: Request) -> list[Passage]:
    messages, found = messages_of(request), []
    for n, (source, name) in enumerate(label_messages(messages, request.summaries)):
        if request.prefill and n == len(messages) - 1:
            name = "prefill"
        if (text := messages[n]["content"]) and n + 1 not in request.summaries:
            found.append(Passage(source, name, text, "messages", n))
    return found


def passages(request: Request) -> list[Passage]:
    """List a request's parts. Plain history comes last, so that it cannot use up the budget."""
    tools = offered(request)
    return [
        *(Passage("document", d.name, d.text, "documents", n) for n, d in enumerate(request.documents)),
        *(Passage("note", note.name, note.text, "notes", n) for n, note in enumerate(request.notes)),
        *(Passage("tool", tool_name(t), json.dumps(t, ensure_ascii=False), "tools", n) for n, t in enumerate(tools)),
        *sorted(_messages(request), key=lambda part: part.source == "history" and part.name not in PHRASES),
    ]


def with_text(request: Request, passage: Passage, text: str) -> Request:
    if passage.field == "messages" and request.messages is None:
        return replace(request, text=text)
    items = list(getattr(request, passage.field))
    item = items[passage.place]
    items[passage.place] = item | {"content": text} if passage.field == "messages" else replace(item, text=text)
    changed: dict[str, Any] = {passage.field: tuple(items)}
    return replace(request, **changed)


def without(request: Request, passage: Passage) -> Request:
    """Remove a passage. A message stays, empty, or a template might refuse or put in text of its own."""
    if passage.field == "messages":
        return with_text(request, passage, "")
    items = getattr(request, passage.field)
    changed: dict[str, Any] = {passage.field: items[: passage.place] + items[passage.place + 1 :]}
    if passage.field == "tools":
        changed["tool_choice"] = None  # it might ask for the tool that is gone
    return replace(request, **changed)


def without_pieces(request: Request, pieces: Collection[Piece]) -> Request:
    """Remove some stretches of text, and each passage of which nothing is left."""
    for passage in sorted({passage for passage, _ in pieces}, key=lambda passage: -passage.place):
        edges = [0, *chain.from_iterable(sorted(span for own, span in pieces if own == passage)), len(passage.text)]
        rest = "".join(passage.text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        request = with_text(request, passage, rest) if rest.strip() else without(request, passage)
    return request


def words_in(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in re.findall(r"\w+", text.casefold())}


def question_in(asking: Passage, parts: Iterable[Passage], answer: str) -> list[Span]:
    """Return the sentences of the user's last message that ask, as opposed to those pasted around them.

    They are those with a question mark. Failing that, it is the last or else the first sentence, unless that one alone
    holds some word of the answer. A closing label such as "Answer:" counts as asking.
    """
    spans = asking.sentences()
    texts = [asking.text[start:end] for start, end in spans]
    last = max((n for n, text in enumerate(texts) if len(text.split()) > 2 or len(text) > 12), default=0)
    asked = [n for n, text in enumerate(texts) if asks(text)]
    elsewhere = [part.text for part in parts if part != asking]
    for n in (last, 0) if spans else ():
        if not asked and not (words_in([answer]) & words_in([texts[n]])) - words_in(
            [*elsewhere, *texts[:n], *texts[n + 1 :]]
        ):
            asked = [n]
    return [
        span
        for n, span in enumerate(spans)
        if n in asked or len(spans) == 1 or (n > last and texts[n].rstrip().endswith(":"))
    ]


@dataclass(frozen=True)
class Missing:
    """A turn or a note that a request left out."""

    source: str
    name: str
    text: str
    reason: str
    turn: EarlierTurn | None = None

    def put_back(self, request: Request) -> Request:
        """Add this to a request. A turn goes before those that were sent, and after any summary."""
        if self.turn is None:
            rest = tuple(item for item in request.left_out if (item.source, item.name) != (self.source, self.name))
            return replace(request, notes=(*request.notes, Document(self.name, self.text)), left_out=rest)
        rest = tuple(item for item in request.left_out if item.turn != self.turn.number)
        messages, at = request.messages or (), earlier_turns(request)[0].start
        at += 2 if at + 1 in request.summaries else 0
        return replace(request, messages=(*messages[:at], *self.turn.messages, *messages[at:]), left_out=rest)


def missing_parts(request: Request) -> list[Missing]:
    """List what was left out, alternating turns and notes so that a budget reaches both.

    The oldest turn comes first, as it most often holds instructions.
    """
    history = earlier_turns(request)[1] if request.messages else ()
    turns = [Missing("history", turn.name, turn.text, turn.reason, turn) for turn in history if turn.reason]
    notes = [Missing("note", w.name, w.text, w.reason) for w in reversed(request.left_out) if w.source == "note"]
    return [part for part in chain.from_iterable(zip_longest(turns, notes)) if part]
