"""The messages as a template gets them, with documents, notes and all that it cannot write put into their text."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from tokenglass.base.errors import InputError
from tokenglass.base.wording import some_of
from tokenglass.prompt.history import PINNED
from tokenglass.prompt.messages import Message, called_function, called_name, text_parts, with_text_parts
from tokenglass.prompt.tools import Tool, offered
from tokenglass.runs.record import Document, Request
from tokenglass.text.tool_formats import END_RESULT, FALLBACK, RESULT, syntax_of
from tokenglass.text.tool_formats.syntax import Syntax

Label = tuple[str, str]  # a part's source and name
Texts = tuple[tuple[Label | None, str], ...]  # they join to a content; None labels what only holds the rest together
QUESTION, TOOLS = ("user", "user"), ("tool", "tools")

TOOL_PROMPT = """You can call these tools:
<tools>
{tools}
</tools>
To call a tool, write:
{example}
{result} Use the result to answer. If you need no tool, answer directly."""
# By the request's `grammar`, so that a stored request gives the prompt it gave. Small models that are told the result's
# tag write it in place of the call's.
RESULT_SENTENCES = {1: "Its result comes back in <tool_response>.", 2: "You will then be given its result."}
EXAMPLE_CALL = FALLBACK.write([("tool name", {"argument": "value"})])

TOOLS_NOTICE = (
    "The chat template cannot write these tools, so they are described in the prompt within <tools>, "
    f"with calls in {FALLBACK.opener} and results in <tool_response>."
)
HISTORY_NOTICE = (
    "The chat template cannot write these tool calls and results, so they are written into the messages "
    f"within {FALLBACK.opener} and <tool_response>."
)
CALLS_NOTICE = "The chat template cannot write these tool calls, so they are written into the assistant's messages."
SYSTEM_NOTICE = "The chat template cannot place the system prompt here, so it goes ahead of the user's message."
FOLDED_NOTICE = "The chat template has no place for a system message here, so its text goes in as the user's."
JOINED_NOTICE = "The chat template cannot take two messages of one role in a row, so they are joined."


@dataclass(frozen=True)
class Outgoing:
    number: int  # of the request's message that it stands for, from 1
    message: Message
    label: Label  # for all of it, should the template rewrite its text
    texts: Texts = ()  # empty while the content is that of the request
    between: tuple[str, ...] = ()  # if calls were written at its end: the two control tokens around them

    @property
    def labelled(self) -> Texts:
        return self.texts or ((self.label, self.message["content"]),)

    def holding(self, texts: Texts) -> "Outgoing":
        return replace(self, message=self.message | {"content": "".join(text for _, text in texts)}, texts=texts)


@dataclass(frozen=True)
class Layout:
    messages: Sequence[Outgoing]
    tools: tuple[Tool, ...] = ()  # for the template to write
    syntax: Syntax | None = None  # in which the model is told to call
    notices: tuple[str, ...] = ()


def attachments(documents: Sequence[Document], notes: Sequence[Document]) -> Texts:
    """Documents, each under its name, and then notes."""
    headed = [(("document", d.name), f"Document {d.name}:\n", d.text) for d in documents]
    headed += [(("note", note.name), "Saved note: ", note.text) for note in notes]
    pairs = (((label, head + text), (None, "\n" if text.endswith("\n") else "\n\n")) for label, head, text in headed)
    return tuple(text for pair in pairs for text in pair)


def as_sent(documents: Sequence[Document] = (), notes: Sequence[Document] = ()) -> str:
    return "".join(text for _, text in attachments(documents, notes))


def empty_notices(documents: Sequence[Document]) -> tuple[str, ...]:
    empty = [d.origin or d.name for d in documents if not d.text.strip() and d.lines is None]
    which = f"documents {some_of(empty, 3)} are" if empty[1:] else f"document {''.join(empty)} is"
    return (f"The {which} empty.",) if empty else ()


def outgoing(number: int, message: Message, label: Label) -> Outgoing:
    """Label a message. Each of several text parts has a name of its own, such as "user, part 2"."""
    (source, name), parts = label, text_parts(message)
    pairs = (((None, "\n"), ((source, f"{name}, part {n}"), text)) for n, text in enumerate(parts, 1))
    texts = tuple(text for pair in pairs for text in pair)[1:] if len(parts) > 1 else ()
    return Outgoing(number, with_text_parts(message, [message["content"]]), label, texts)


def attached(request: Request, labels: Sequence[Label]) -> list[Outgoing]:
    messages = [outgoing(n, m, labels[n - 1]) for n, m in enumerate(request.messages or (), 1)]
    if "developer" not in (request.template or ""):
        for n in (n for n, m in enumerate(messages) if m.message["role"] == "developer"):
            messages[n] = replace(messages[n], message=messages[n].message | {"role": "system"})
    if request.documents or request.notes:
        if not (users := [n for n, m in enumerate(messages) if m.message["role"] == "user"]):
            raise InputError("Documents and notes are sent with a user's message, and there is none. Add one.")
        first = users[0 if request.documents_first else -1]
        for n, texts in ((users[-1], attachments((), request.notes)), (first, attachments(request.documents, ()))):
            messages[n] = messages[n].holding(texts + messages[n].labelled)
    return messages


def _with_calls_written(sent: Outgoing, syntax: Syntax) -> Outgoing:
    if not (calls := sent.message.get("tool_calls")):
        return sent
    written = syntax.write([(called_name(c) or "", called_function(c).get("arguments", {})) for c in calls])
    message = {key: value for key, value in sent.message.items() if key != "tool_calls"}
    sent = replace(sent, message=message, between=(syntax.opener, syntax.markers[0]) if syntax.since > 1 else ())
    if sent.texts:
        return sent.holding((*sent.texts, (None, "\n"), (sent.label, written)))
    return replace(sent, message=message | {"content": f"{message['content']}\n{written}".lstrip("\n")})


def _with_results_written(messages: Sequence[Outgoing]) -> Iterator[Outgoing]:
    """Turn results into the user's words. Neighbours are joined, since many templates want roles to alternate."""
    results: list[Outgoing] = []

    def joined(gathered: Sequence[Outgoing]) -> Outgoing:
        texts = tuple(text for sent in gathered for text in ((None, "\n"), *sent.labelled))[1:]
        return replace(gathered[0], message={"role": "user"}).holding(texts)

    for sent in messages:
        role = sent.message["role"]
        if role == "tool":
            results.append(sent.holding(((None, f"{RESULT}\n"), *sent.labelled, (None, f"\n{END_RESULT}"))))
        elif results:
            yield from [joined([*results, sent])] if role == "user" else [joined(results), sent]
            results = []
        else:
            yield sent
    if results:
        yield joined(results)


def _with_tools_described(messages: Sequence[Outgoing], tools: Sequence[Tool], version: int) -> list[Outgoing]:
    shown = ({key: v for key, v in tool["function"].items() if key != "strict" and v is not None} for tool in tools)
    listed = "\n".join(json.dumps(function, ensure_ascii=False) for function in shown)
    text = TOOL_PROMPT.format(tools=listed, example=EXAMPLE_CALL, result=RESULT_SENTENCES[min(version, 2)])
    if messages[0].message["role"] in ("system", "developer"):
        return [messages[0].holding((*messages[0].labelled, (None, "\n\n"), (TOOLS, text))), *messages[1:]]
    return [Outgoing(1, {"role": "system", "content": text}, TOOLS), *messages]


def _and_without_system(layout: Layout) -> Iterator[Layout]:
    yield layout
    if [sent.message["role"] for sent in layout.messages[:2]] == ["system", "user"]:
        system, user, *rest = layout.messages
        folded = user.holding((*system.labelled, (None, "\n\n"), *user.labelled))
        yield replace(layout, messages=[folded, *rest], notices=(*layout.notices, SYSTEM_NOTICE))


def _joined(messages: Sequence[Outgoing]) -> Iterator[Outgoing]:
    """Join neighbours of one role by a blank line. Calls and results stay as they are."""

    def speaker(sent: Outgoing) -> object:
        return id(sent) if sent.message["role"] == "tool" or "tool_calls" in sent.message else sent.message["role"]

    for _, group in groupby(messages, speaker):
        *earlier, last = neighbours = list(group)
        spoken = (sent for sent in neighbours if sent.message["content"])
        texts = tuple(text for sent in spoken for text in ((None, "\n\n"), *sent.labelled))[1:]
        shared = {key: v for key, v in last.message.items() if all(sent.message.get(key) == v for sent in earlier)}
        yield replace(last, message=shared).holding(texts) if earlier else last


def _folded(layout: Layout) -> Iterator[Layout]:
    """Join neighbours of one role; then also give the user the system messages after the first, and then all."""
    tried = [list(layout.messages)]
    header = next((n for n, sent in enumerate(tried[0]) if sent.message["role"] not in PINNED), len(tried[0]))
    for kept, join in ((len(tried[0]), True), (header, False), (header, True), (0, True)):
        moved = [n for n, sent in enumerate(tried[0]) if n >= kept and sent.message["role"] in PINNED]
        messages = list(tried[0])
        for n in moved:
            messages[n] = replace(messages[n], message=messages[n].message | {"role": "user"})
        if (messages := list(_joined(messages)) if join else messages) not in tried:
            tried.append(messages)
            notices = {FOLDED_NOTICE: bool(moved), JOINED_NOTICE: join and len(list(_joined(tried[0]))) < len(tried[0])}
            yield replace(layout, messages=messages, notices=(*layout.notices, *filter(notices.get, notices)))


def layouts(request: Request, labels: Sequence[Label]) -> Iterator[Layout]:
    """Ways to send the messages, from the template's own to the fallback. The earliest that loses nothing is taken.

    A new way goes last, so that a recorded request keeps its prompt.
    """
    unfolded = []
    for layout in _for_tools(request, labels):
        unfolded.append(layout)
        yield layout
    for layout in unfolded:
        if SYSTEM_NOTICE not in layout.notices:
            yield from _folded(layout)


def _for_tools(request: Request, labels: Sequence[Label]) -> Iterator[Layout]:
    messages = attached(request, labels)[: -1 if request.prefill else None]
    tools, own = offered(request), syntax_of(request.template, request.grammar)
    history = any(message["role"] == "tool" or message.get("tool_calls") for message in request.messages or ())
    if not tools:
        yield Layout(messages)
    if own and (tools or history):
        told = own if tools else None
        adapted = [replace(sent, message=own.adapt(sent.message)) for sent in messages]
        yield from _and_without_system(Layout(adapted, tools, told))
        if history:
            yield Layout([_with_calls_written(sent, own) for sent in adapted], tools, told, (CALLS_NOTICE,))
    if tools or history:
        messages = list(_with_results_written([_with_calls_written(sent, FALLBACK) for sent in messages]))
        if tools:
            described = _with_tools_described(messages, tools, request.grammar)
            yield from _and_without_system(Layout(described, (), FALLBACK, (TOOLS_NOTICE,)))
        else:
            yield Layout(messages, notices=(HISTORY_NOTICE,))
