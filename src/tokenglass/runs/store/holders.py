"""Which stored runs still hold a text, in any field. The search index knows only some fields, so all runs are read."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.json_values import strings
from tokenglass.base.notices import announce
from tokenglass.runs.store import contents, database
from tokenglass.runs.store.finder import Finder
from tokenglass.runs.store.listing import texts_found
from tokenglass.runs.store.packing import DAMAGE, TREE, reader, unpack
from tokenglass.runs.store.store import Store

_IN_REQUEST = {"messages": "messages", "documents": "documents", "notes": "notes", "left_out": "left out"}
_GIVEN = ("variables", "tools", "schema", "tags")  # the other keys of a request whose texts the user wrote


@dataclass(frozen=True)
class Holder:
    id: str
    started: str
    pinned: bool
    experiment: bool
    where: tuple[str, ...]  # messages, documents, notes, left out, answer, prompt or elsewhere


def _places(
    data: dict[str, Any], finder: Finder, holds: Callable[[Any], bool], tree_holds: Callable[[int], bool]
) -> tuple[str, ...]:
    request, prompt, steps, root = data.pop("request"), data.pop("prompt"), data.pop("steps"), data.pop(TREE, None)
    written = "".join(step["token"] for step in steps if isinstance(step["token"], str))  # a stop string cuts `text`
    fields = {place: request.pop(key, None) for key, place in _IN_REQUEST.items()}
    raw = fields["messages"] is None
    for place in ("documents", "notes", "left out"):  # their other strings are tokenglass's own labels
        fields[place] = [[item["text"], item.get("origin")] for item in fields[place] or ()]
    fields["messages"] = [{key: m[key] for key in m if key != "role"} for m in fields["messages"] or ()]
    fields["answer"] = [written, data.pop("text", None), data.pop("reply", None)]
    if named := tuple(
        p for p, value in fields.items() if holds(value) or (p == "left out" and root and tree_holds(root))
    ):
        return named
    if holds([prompt["text"], request["text"]]) if raw else finder.as_whole_words(prompt["text"]):
        return ("prompt",)
    given = [data["settings"].get("stop"), *map(request.get, _GIVEN)]
    return ("elsewhere",) if holds(given) or finder.as_whole_words([request, data]) else ()


def holders(store: Store, texts: str | Iterable[str], ids: Collection[str] = ()) -> list[Holder]:
    """Newest first: the runs that hold any of the texts, and those named by `ids`. `store.delete` erases them."""
    texts = [texts] if isinstance(texts, str) else list(texts)
    if not isinstance(store, Store) or not all(isinstance(text, str) for text in texts):
        raise InputError("holders takes a tokenglass.Store, and a text or a list of texts.")
    finder, ids, found = Finder(texts), set(ids), []
    with database.connected(store.path) as db, database.transaction(db, write=False):
        content, searched = reader(db), {field for text in texts for field in texts_found(db, text)}

        def holds(value: Any) -> bool:
            return finder.anywhere(value) or not searched.isdisjoint(strings(value))

        @cache
        def tree_holds(number: int) -> bool:
            inner = contents.held_by(db, number)
            return any(map(tree_holds, inner)) if inner else holds(content(number))

        query = "SELECT id, started, pinned, experiment, record FROM runs LEFT JOIN records ON run = number"
        for name, started, pinned, experiment, record in db.execute(f"{query} ORDER BY number DESC"):
            try:
                where = _places(unpack(record, content, tree=False), finder, holds, tree_holds)
            except DAMAGE:
                announce(f"The damaged run {name} was not searched. Erase it with `tokenglass runs delete {name}`.")
                where = ()
            if where or name in ids:
                found.append(Holder(name, started, bool(pinned), bool(experiment), where or ("messages",)))
    return found
