"""The messages as a template gets them, with documents, notes and all that it cannot write put into their text."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tokenglass.base.errors import InputError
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
Its result comes back in <tool_response>. Use the result to answer. If you need no tool, answer directly."""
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


@dataclass(frozen=True)
class Outgoing:
    number: int  # of the request's message that it stands for, from 1
    message: Message
    label: Label  # for all of it, should the template rewrite its text
    texts: Texts = ()  # empty while the content is that of the request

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
    if sent.texts:
        return replace(sent, message=message).holding((*sent.texts, (None, "\n"), (sent.label, written)))
    return Outgoing(sent.number, message | {"content": f"{message['content']}\n{written}".lstrip("\n")}, sent.label)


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


def _with_tools_described(messages: Sequence[Outgoing], tools: Sequence[Tool]) -> list[Outgoing]:
    shown = ({key: v for key, v in tool["function"].items() if key != "strict" and v is not None} for tool in tools)
    text = TOOL_PROMPT.format(tools="\n".join(json.dumps(f, ensure_ascii=False) for f in shown), example=EXAMPLE_CALL)
    if messages[0].message["role"] in ("system", "developer"):
        return [messages[0].holding((*messages[0].labelled, (None, "\n\n"), (TOOLS, text))), *messages[1:]]
    return [Outgoing(1, {"role": "system", "content": text}, TOOLS), *messages]


def _and_without_system(layout: Layout) -> Iterator[Layout]:
    yield layout
    if [sent.message["role"] for sent in layout.messages[:2]] == ["system", "user"]:
        system, user, *rest = layout.messages
        folded = user.holding((*system.labelled, (None, "\n\n"), *user.labelled))
        yield replace(layout, messages=[folded, *rest], notices=(*layout.notices, SYSTEM_NOTICE))


def layouts(request: Request, labels: Sequence[Label]) -> Iterator[Layout]:
    """Ways to send the messages, from the template's own to the fallback. The earliest that loses nothing is taken."""
    messages = attached(request, labels)[: -1 if request.prefill else None]
    tools, own = offered(request), syntax_of(request.template)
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
            described = _with_tools_described(messages, tools)
            yield from _and_without_system(Layout(described, (), FALLBACK, (TOOLS_NOTICE,)))
        else:
            yield Layout(messages, notices=(HISTORY_NOTICE,))
