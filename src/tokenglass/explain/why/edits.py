"""The edits inside an input that differs between two runs, and that input with only some of them made."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokenglass.display.phrases import escaped, quoted, worded
from tokenglass.explain.why.alignment import Messages, call_ids, calls_of
from tokenglass.prompt.messages import Message, text_parts, with_text_parts
from tokenglass.runs.record import TEXT_PARTS, Document
from tokenglass.text.edits import ABSENT, Diff, Edit
from tokenglass.text.sentences import sentences

SHORT = 100  # characters of a sentence that is shown whole


@dataclass(frozen=True)
class InputEdit:
    """An edit as `why` reports it."""

    name: str  # of the whole input
    kind: str  # changed, added, removed or moved
    before: str  # the sentence around it
    after: str
    cause: bool = False
    path: str = ""  # within JSON, a tool or a list of text parts
    words: tuple[str, str] | None = None  # before and after, if the sentence has other edits that are listed apart


def reported(name: str, edit: Edit, cause: bool = False) -> InputEdit:
    return InputEdit(name, edit.kind, edit.before, edit.after, cause, edit.path, edit.words)


def described(edit: InputEdit) -> str:
    before, after = (quoted(text, SHORT) for text in edit.words or (edit.before, edit.after))
    if edit.words:
        text = f"{before} → {after} in {quoted(edit.after, SHORT)}"
    elif edit.kind == "changed" and max(len(edit.before), len(edit.after)) <= SHORT:
        text = f"{before} → {after}"
    else:
        text = worded(edit.kind, edit.before, edit.after, SHORT)
    return text if (edit.before or edit.after).startswith(edit.path) else f"{text} at {escaped(edit.path)}"


@dataclass(frozen=True)
class InputDiff:
    edits: Sequence[Edit]
    apply: Callable[[Collection[int]], Any]  # gives the input with these atoms made, or ABSENT
    brief: bool = False  # the input is one short sentence, so naming it names the edit


def _through(a: Any, b: Any, rebuild: Callable[[Any], Any]) -> InputDiff:
    """Compare two views of an input. `rebuild` makes the input from such a view."""
    diff = Diff(a, b)
    brief = all(
        text is ABSENT or (isinstance(text, str) and len(text) <= SHORT and not sentences(text)[1:]) for text in (a, b)
    )
    return InputDiff(diff.edits, lambda made: view if (view := diff.apply(made)) is ABSENT else rebuild(view), brief)


def spoken(messages: Messages) -> str:
    """Return some messages as one text, with a call written as name(arguments)."""
    lines = []
    for message in messages:
        calls = (f"{c['name']}({json.dumps(c['arguments'], ensure_ascii=False)})" for c in calls_of((message,)))
        lines += [message["content"], *calls]
    return "\n".join(filter(None, lines))


def _shape(messages: Messages) -> Any:
    return [m["role"] for m in messages], [call["name"] for call in calls_of(messages)], call_ids(messages)


def _but_text(message: Message) -> Message:
    return with_text_parts(message, [""])


def _messages(a: Messages, b: Messages) -> InputDiff:
    """Compare two groups of messages, of which one may be empty. No edit parts a call from its result."""
    either = b or a
    if max(len(a), len(b)) == 1 and (_but_text(a[0]) == _but_text(b[0]) if a and b else not calls_of(either)):
        if a and b and TEXT_PARTS in a[0] and TEXT_PARTS in b[0]:
            return _through(text_parts(a[0]), text_parts(b[0]), lambda texts: (with_text_parts(either[0], texts),))
        old, new = (own[0]["content"] if own else ABSENT for own in (a, b))
        return _through(old, new, lambda text: (with_text_parts(either[0], [text]),))
    if _shape(a) == _shape(b):
        old, new = (
            {f"{m['role']} {n}": with_text_parts(m, [m["content"]]) for n, m in enumerate(own, 1)} for own in (a, b)
        )
        return _through(old, new, lambda view: tuple(view.values()))
    edit = Edit("changed" if a and b else "added" if b else "removed", spoken(a), spoken(b), "", frozenset({0}))
    return InputDiff([edit], lambda made: (b if made else a) or ABSENT)


def _documents(a: Document | None, b: Document | None) -> InputDiff:
    either = next(document for document in (b, a) if document)
    if a and b and a.name != b.name:
        old, new = ({"name": document.name, "text": document.text} for document in (a, b))
        return _through(old, new, lambda view: Document(**view))
    return _through(a.text if a else ABSENT, b.text if b else ABSENT, lambda text: replace(either, text=text))


def diff_of(kind: str, a: Any, b: Any) -> InputDiff | None:
    """Compare two values of an input, where None is a missing one. Returns None for a kind that holds no text."""
    match kind:
        case "message" | "turn" | "prefill":
            return _messages(a or (), b or ())
        case "document" | "note":
            return _documents(a, b)
        case "tool" | "schema":
            return _through(ABSENT if a is None else a, ABSENT if b is None else b, lambda value: value)
        case "template" if a[1] and b[1]:
            return _through(a[1], b[1], lambda text: (True, text))
    return None


def order_diff(a: Sequence[int], b: Sequence[int], names: Mapping[int, str]) -> InputDiff:
    """Compare two orders of the slots that have these names."""
    slots: dict[str, int] = {}
    for slot, name in names.items():
        label = " ".join(name.split())
        slots[label if label and label not in slots else f"{label} ({slot + 1})"] = slot
    labels = {slot: label for label, slot in slots.items()}
    old, new = ("\n".join(labels[slot] for slot in order) for order in (a, b))
    return _through(old, new, lambda text: tuple(slots[label] for label in text.split("\n")))
