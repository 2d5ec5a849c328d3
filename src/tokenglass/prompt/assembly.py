"""From a request to the prompt that the model gets. The same request always gives the same prompt."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from tokenglass.base.errors import InputError
from tokenglass.base.files import TEXT_LIMIT
from tokenglass.base.wording import some_of
from tokenglass.prompt.layout import (
    QUESTION,
    TOOLS,
    Label,
    Layout,
    Outgoing,
    Texts,
    attachments,
    empty_notices,
    layouts,
    outgoing,
)
from tokenglass.prompt.messages import Message, called_name
from tokenglass.prompt.rendering import Rendered, render_layout
from tokenglass.prompt.structure import narrowed
from tokenglass.prompt.tools import Tool, check_tools, name_of
from tokenglass.runs.record import LeftOut, Part, Prompt, Request, Withheld, hash_of_text
from tokenglass.text import template
from tokenglass.text.reasoning import switch_notices
from tokenglass.text.reply import Expected
from tokenglass.text.scanner import SPACE
from tokenglass.text.segments import Encoding
from tokenglass.text.tokenizer import Span, Tokenizer
from tokenglass.text.tool_formats import MARKERS, reasoning_of

UNTRUSTED = ("tool", "document", "note")
RAW = Expected(raw=True)
EPOCH = "1970-01-01T00:00:00"


@dataclass(frozen=True)
class PartSpan:
    """A piece of the prompt's text that the template did not write."""

    source: str
    name: str
    start: int
    end: int


@dataclass(frozen=True)
class Assembled:
    prompt: Prompt
    notices: tuple[str, ...] = ()
    expected: Expected = RAW


@dataclass(frozen=True)
class PromptText:
    """A prompt before it is cut into tokens."""

    text: str
    stretches: list[PartSpan]
    plain: list[Span]  # where the spelling of a control token is text
    expected: Expected
    notices: tuple[str, ...] = ()
    adapted: bool = False  # the messages were not sent as they are


def _stretches(texts: Texts, start: int, low: int, high: int) -> Iterator[PartSpan]:
    """Locate texts that run on from `start`, clipped to what was kept between `low` and `high`."""
    for label, text in texts:
        if label:
            yield PartSpan(*label, max(start, low), min(start + len(text), high))
        start += len(text)


def label_messages(messages: Sequence[Message], summaries: Collection[int] = ()) -> list[Label]:
    """Each message's source and name. The question is the last message from the user."""
    question = max((n for n, message in enumerate(messages) if message["role"] == "user"), default=None)
    labels = []
    for n, message in enumerate(messages):
        role = "system" if message["role"] == "developer" else message["role"]
        source = role if role in ("system", "tool") or n == question else "history"
        alone = n == question or (n == 0 and role == "system")
        labels.append((source, role if alone else "summary" if n in summaries else f"message {n + 1} ({role})"))
    return labels


def _located(sent: Outgoing, span: Span, text: str) -> Iterator[PartSpan]:
    (start, end), content = span, sent.message["content"]
    untrimmed = start - (len(content) - len(content.lstrip()))
    if untrimmed >= 0 and text.startswith(content, untrimmed):
        start, end = untrimmed, untrimmed + len(content)
    if sent.texts and content.startswith(text[start:end], start - untrimmed):
        yield from _stretches(sent.texts, untrimmed, start, end)
    else:
        yield PartSpan(*sent.label, start, end)


def _rendered(request: Request, labels: Sequence[Label], tokenizer: Tokenizer) -> tuple[Layout, Rendered]:
    def render(messages: Sequence[Message], tools: Sequence[Tool]) -> str:
        if request.template is None:
            return "\n\n".join(message["content"] for message in messages)
        variables = request.variables | ({"tools": tools} if tools else {})
        return template.render(request.template, messages, variables, request.date or EPOCH)

    for layout in layouts(request, labels):
        try:
            return layout, render_layout(render, layout, tokenizer, f"{request.template}{request.variables}")
        except template.TemplateLimitError:
            raise
        except InputError as error:
            failure = error
    raise failure


def _name_notices(messages: Sequence[Message], rendered: Rendered) -> tuple[str, ...]:
    """Announce the names that the template does not write. That of a tool's result is in its call already."""
    seen = rendered.named | {("tool", called_name(call)) for m in messages for call in m.get("tool_calls", ())}
    names = [str(m["name"]) for m in messages if m.get("name") and (m["role"], str(m["name"])) not in seen]
    if not names:
        return ()
    some = some_of([f"{name!r:.40}" for name in dict.fromkeys(names)], 3)
    return (
        f"The chat template does not write a message's name ({some}). For the model to see it, put it in the text.",
    )


def _around_calls(layout: Layout, rendered: Rendered) -> list[Span]:
    """Locate the control tokens around calls that were written into messages, as LFM2's template wants them."""
    found = []
    for sent, span in zip(layout.messages, rendered.spans, strict=True):
        if sent.between and span and rendered.text.endswith(sent.between[1], *span):
            start = rendered.text.rfind(sent.between[0], *span)
            found += [(start, start + len(sent.between[0])), (span[1] - len(sent.between[1]), span[1])]
    return found


def _without(spans: list[Span], holes: Sequence[Span]) -> list[Span]:
    for low, high in holes:
        spans = [(a, b) for start, end in spans for a, b in ((start, min(end, low)), (max(start, high), end)) if a < b]
    return spans


def _chat(request: Request, messages: Sequence[Message], tokenizer: Tokenizer) -> PromptText:
    check_tools(request.tools, request.tool_choice)
    if request.prefill and (len(messages) < 2 or messages[-1]["role"] != "assistant" or "tool_calls" in messages[-1]):
        raise InputError("A prefill is the assistant's unfinished text, after another message. End with such a one.")
    labels = label_messages(messages, request.summaries)
    layout, rendered = _rendered(request, labels, tokenizer)
    text, notices = rendered.text, layout.notices
    located = zip(layout.messages, rendered.spans, strict=True)
    stretches = [stretch for sent, span in located if span for stretch in _located(sent, span, text)]
    stretches += [PartSpan(*TOOLS, *rendered.tools)] if rendered.tools else []
    plain = _without([*rendered.spelled, *filter(None, rendered.spans)], _around_calls(layout, rendered))
    closing = text[max((stretch.end for stretch in stretches), default=0) :]
    reasoning = reasoning_of(request.template, request.grammar)
    prefix = reasoning.opener if closing.rstrip(SPACE).endswith(reasoning.opener) else ""
    if request.template is None:
        notices += ("This model has no chat template, so the text is run raw: the model continues it.",)
        text += "\n\n" if request.prefill else ""
    if request.prefill:  # it follows the generation prompt, just where the model would have written it
        prefill, text, prefix = messages[-1]["content"], text + reasoning.answer, prefix + reasoning.answer
        texts = outgoing(len(messages), messages[-1], labels[-1]).labelled
        stretches += _stretches(texts, len(text), len(text), len(text) + len(prefill))
        plain.append((len(text), len(text) + len(prefill)))
        text, prefix = text + prefill, prefix + prefill
    expected, unnamed = Expected(layout.syntax, prefix, reasoning=reasoning), _name_notices(messages, rendered)
    unread = switch_notices(request.template, request.variables)
    return PromptText(text, stretches, plain, expected, (*notices, *unnamed, *unread), adapted=bool(notices))


def _raw(request: Request) -> PromptText:
    texts = (*attachments(request.documents, request.notes), (QUESTION, request.text or ""))
    text = "".join(text for _, text in texts)
    stretches = list(_stretches(texts, 0, 0, len(text)))
    return PromptText(text, stretches, [(s.start, s.end) for s in stretches[:-1]], RAW)


def _rising(places: list[int]) -> list[int]:
    return places if places == sorted(places) else list(accumulate(places, max))


def _parts(text: str, encoding: Encoding, stretches: Sequence[PartSpan]) -> tuple[Part, ...]:
    """Cover the text and tokens with parts, without gaps. A token shared with the template is the other part's."""
    starts, ends = _rising(encoding.starts), _rising(encoding.ends)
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
    return Prompt(text, tuple(ids), tuple(map(tokenizer.token, ids)), (part,))


def all_withheld(request: Request) -> tuple[Withheld, ...]:
    """Return what the application left out, then the tools that `tool_choice` withdraws."""
    tools = request.tools if request.tool_choice == "none" else ()
    return (*request.left_out, *(Withheld("tool", name_of(t), json.dumps(t), "tool_choice is none") for t in tools))


def hashed(items: Sequence[Withheld]) -> tuple[LeftOut, ...]:
    return tuple(LeftOut(item.source, item.name, hash_of_text(item.text), item.reason) for item in items)


def assemble(request: Request, tokenizer: Tokenizer) -> Assembled:
    """Build the prompt. Control tokens come from the template or raw text; elsewhere they stay text."""
    if request.messages is None and (request.tools or request.tool_choice or request.prefill):
        raise InputError("Tools and a prefill need messages, and this prompt is raw. Use chat.")
    if request.ids is not None:
        if request.documents:
            raise InputError("Documents cannot be added to a prompt of ids. Give the prompt as text.")
        return Assembled(_from_ids(request.ids, tokenizer))
    texts = [request.text or "", *(m["content"] for m in request.messages or ()), *map(json.dumps, request.tools)]
    texts += [item.text for item in (*request.documents, *request.notes)]
    if sum(map(len, texts)) > TEXT_LIMIT:
        raise InputError(f"The prompt is longer than the limit of {TEXT_LIMIT:,} characters. Shorten it.")
    structure = narrowed(request).structure_tokens
    tokenizer = tokenizer.with_controls(frozenset(structure) - MARKERS)
    written = _raw(request) if request.messages is None else _chat(request, request.messages, tokenizer)
    text, notices = written.text, (*written.notices, *empty_notices(request.documents))
    sealed = [(s.start, s.end) for s in written.stretches if s.source in UNTRUSTED and (s.source, s.name) != TOOLS]
    encoding = tokenizer.encode(
        text,
        add_special=request.messages is None or request.template is None,
        plain=written.plain,
        sealed=sealed if request.tools or written.adapted or structure else (),  # or released runs would not replay
    )
    if lost := tokenizer.lost_characters(text):
        names = ", ".join(f"U+{ord(character):04X}" for character in lost[:8])
        notices += (f"The tokenizer lacks tokens for {names}, so the model does not see those characters whole.",)
    if unknown := tokenizer.unknown_words(text, encoding):
        words = ", ".join(f"{word!r:.40}" for word in unknown[:8])
        notices += (f"The model does not know the words {words}, and reads each as one unknown token.",)
    pieces = {n: tokenizer.token(n) for n in set(encoding.ids)}
    tokens, parts = tuple(map(pieces.__getitem__, encoding.ids)), _parts(text, encoding, written.stretches)
    prompt = Prompt(text, tuple(encoding.ids), tokens, parts, hashed(all_withheld(request)))
    return Assembled(prompt, notices, written.expected)
