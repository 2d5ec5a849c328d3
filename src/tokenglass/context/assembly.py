"""From a request to the prompt that the model gets. The same request always gives the same prompt."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from tokenglass.context.messages import Message
from tokenglass.context.rendering import render_messages
from tokenglass.errors import InputError
from tokenglass.files import TEXT_LIMIT
from tokenglass.runs.record import LeftOut, Part, Prompt, Request, as_piece, hash_of_text
from tokenglass.text import template
from tokenglass.text.tokenizer import Encoding, Span, Tokenizer

EPOCH = "1970-01-01T00:00:00"


@dataclass(frozen=True)
class Stretch:
    """A piece of the prompt's text that the template did not write."""

    source: str
    name: str
    start: int
    end: int


@dataclass(frozen=True)
class Assembled:
    prompt: Prompt
    notices: tuple[str, ...] = ()


def _with_attachments(request: Request, question: str) -> tuple[str, list[Stretch]]:
    """Documents, each under its name, and then notes go ahead of the question."""
    headed = [("document", document, f"Document {document.name}:\n") for document in request.documents]
    headed += [("note", note, "Saved note: ") for note in request.notes]
    text, stretches = "", []
    for source, item, heading in headed:
        stretches.append(Stretch(source, item.name, len(text), len(text) + len(heading) + len(item.text)))
        text += heading + item.text + ("\n" if item.text.endswith("\n") else "\n\n")
    return text + question, [*stretches, Stretch("user", "user", len(text), len(text) + len(question))]


def label_messages(messages: Sequence[Message]) -> list[tuple[str, str]]:
    """Each message's source and name. The question is the last message from the user."""
    question = max((n for n, message in enumerate(messages) if message["role"] == "user"), default=None)
    labels = []
    for n, message in enumerate(messages):
        role = "system" if message["role"] == "developer" else message["role"]
        source = role if role in ("system", "tool") or n == question else "history"
        alone = n == question or (n == 0 and role == "system")
        labels.append((source, role if alone else f"message {n + 1} ({role})"))
    return labels


def _chat(request: Request, tokenizer: Tokenizer) -> tuple[str, list[Stretch], list[Span]]:
    messages, source = [dict(message) for message in request.messages or ()], request.template
    labels = label_messages(messages)
    attached = request.documents or request.notes
    if attached and ("user", "user") not in labels:
        raise InputError("Documents and notes are sent with a user's message, and there is none. Add one.")
    inner: list[Stretch] = []
    for message, label in zip(messages, labels, strict=True):
        if message["role"] == "developer" and "developer" not in (source or ""):
            message["role"] = "system"
        if label == ("user", "user") and attached:
            message["content"], inner = _with_attachments(request, message["content"])

    def render(given: Sequence[Message]) -> str:
        if source is None:
            return "\n\n".join(message["content"] for message in given)
        return template.render(source, given, request.variables, request.date or EPOCH)

    rendered = render_messages(render, messages, tokenizer, f"{source}{request.variables}")
    stretches = []
    for message, label, span in zip(messages, labels, rendered.spans, strict=True):
        if span is None:
            continue
        (start, end), content = span, message["content"]
        untrimmed = start - (len(content) - len(content.lstrip()))
        if untrimmed >= 0 and rendered.text.startswith(content, untrimmed):
            start, end = untrimmed, untrimmed + len(content)
        if label == ("user", "user") and inner and content.startswith(rendered.text[start:end]):
            stretches += [Stretch(s.source, s.name, start + s.start, min(start + s.end, end)) for s in inner]
        else:
            stretches.append(Stretch(*label, start, end))
    return rendered.text, stretches, [*rendered.spelled, *filter(None, rendered.spans)]


def _parts(text: str, encoding: Encoding, stretches: Sequence[Stretch]) -> tuple[Part, ...]:
    """The parts cover the text and the tokens without gaps. A token shared with the template is the other part's."""
    ends = list(accumulate((end for _, end in encoding.offsets), max))
    starts = list(accumulate((start for start, _ in encoding.offsets), max))
    parts: list[Part] = []

    def close(source: str, name: str, character: int, token: int) -> None:
        begin, first = (parts[-1].characters[1], parts[-1].tokens[1]) if parts else (0, 0)
        character, token = max(begin, character), max(first, token)
        if (character, token) != (begin, first):
            parts.append(Part(source, name, hash_of_text(text[begin:character]), (first, token), (begin, character)))

    for stretch in sorted(stretches, key=lambda stretch: stretch.start):
        if stretch.start < stretch.end:
            close("template", "template", stretch.start, bisect_right(ends, stretch.start))
            last = len(starts) if stretch.end == len(text) else bisect_left(starts, stretch.end)
            close(stretch.source, stretch.name, stretch.end, last)
    close("template", "template", len(text), len(encoding.ids))
    return tuple(parts)


def _from_ids(ids: Sequence[int], tokenizer: Tokenizer) -> Prompt:
    text = tokenizer.decode(ids)
    part = Part("user", "user", hash_of_text(text), (0, len(ids)), (0, len(text)))
    return Prompt(text, tuple(ids), tuple(as_piece(tokenizer.piece(n)) for n in ids), (part,))


def assemble(request: Request, tokenizer: Tokenizer) -> Assembled:
    """Control tokens come from the template, or from raw text. In messages and documents they stay text."""
    if request.ids is not None:
        if request.documents:
            raise InputError("Documents cannot be added to a prompt of ids. Give the prompt as text.")
        return Assembled(_from_ids(request.ids, tokenizer))
    texts = [
        request.text or "",
        *(m["content"] for m in request.messages or ()),
    ]
    texts += [item.text for item in (*request.documents, *request.notes)]
    if sum(map(len, texts)) > TEXT_LIMIT:
        raise InputError(f"The prompt is longer than the limit of {TEXT_LIMIT:,} characters. Shorten it.")
    notices = []
    if request.messages is None:
        text, stretches = _with_attachments(request, request.text or "")
        plain = [(stretch.start, stretch.end) for stretch in stretches[:-1]]
    else:
        text, stretches, plain = _chat(request, tokenizer)
        if request.template is None:
            notices.append("This model has no chat template, so the text is run raw: the model continues it.")
    encoding = tokenizer.encode(text, add_special=request.messages is None or request.template is None, plain=plain)
    if lost := tokenizer.lost_characters(text):
        names = ", ".join(f"U+{ord(character):04X}" for character in lost[:8])
        notices.append(f"The tokenizer lacks tokens for {names}, so the model does not see those characters whole.")
    tokens = tuple(as_piece(tokenizer.piece(n)) for n in encoding.ids)
    left_out = tuple(LeftOut(w.source, w.name, hash_of_text(w.text), w.reason) for w in request.left_out)
    prompt = Prompt(text, tuple(encoding.ids), tokens, _parts(text, encoding, stretches), left_out)
    return Assembled(prompt, tuple(notices))
