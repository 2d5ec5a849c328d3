"""The parts of a request that can be left out, and the request without one."""

from dataclasses import dataclass, replace

from tokenglass.context.alignment import messages_of
from tokenglass.context.assembly import label_messages
from tokenglass.runs.record import Request


@dataclass(frozen=True)
class Passage:
    source: str
    name: str
    text: str
    place: int  # among the documents, or among the messages


def passages(request: Request) -> list[Passage]:
    """Documents lead, so that a long history does not use up a budget ahead of them."""
    messages = messages_of(request)
    labelled = enumerate(zip(messages, label_messages(messages), strict=True))
    found = [Passage(*label, message["content"], n) for n, (message, label) in labelled if message["content"]]
    return [*(Passage("document", d.name, d.text, n) for n, d in enumerate(request.documents)), *found]


def with_text(request: Request, passage: Passage, text: str) -> Request:
    if passage.source == "document":
        documents = (replace(d, text=text) if n == passage.place else d for n, d in enumerate(request.documents))
        return replace(request, documents=tuple(documents))
    if request.messages is None:
        return replace(request, text=text)
    messages = (m | {"content": text} if n == passage.place else m for n, m in enumerate(request.messages))
    return replace(request, messages=tuple(messages))


def without(request: Request, passage: Passage) -> Request:
    """A document goes whole. A message stays as an empty turn, or a template might refuse or put in text of its own."""
    if passage.source == "document":
        return replace(request, documents=tuple(d for n, d in enumerate(request.documents) if n != passage.place))
    return with_text(request, passage, "")
