"""Which stored runs still hold a text, in any field. The search index knows only some fields, so all runs are read."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.json_values import strings
from tokenglass.base.notices import announce
from tokenglass.runs.store import database
from tokenglass.runs.store.packing import DAMAGE, unpack
from tokenglass.runs.store.store import Store

_IN_REQUEST = {"messages": "messages", "documents": "documents", "notes": "notes", "left_out": "left out"}


@dataclass(frozen=True)
class Holder:
    id: str
    started: str
    pinned: bool
    experiment: bool
    where: tuple[str, ...]  # messages, documents, notes, left out, answer, prompt or elsewhere


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def finder(texts: Iterable[str]) -> Callable[[str], bool]:
    """Build a search for any of the texts. It ignores case and white space, and sees through JSON's escapes."""
    spellings = {
        _plain(spelling)
        for text in texts
        for spelling in (text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
        if text.strip()
    }

    def whole_words(spelling: str) -> re.Pattern[str]:
        """Match "cat" but not "category". An escape such as \\n ends a word, though it ends in a letter."""
        before = r"(?:(?<![a-z0-9])|(?<=\\[nrt]))" if re.match("[a-z0-9]", spelling) else ""
        return re.compile(before + re.escape(spelling) + ("(?![a-z0-9])" if re.match("[a-z0-9]", spelling[-1]) else ""))

    @lru_cache(4096)
    def holds(field: str) -> bool:
        plain = _plain(field)
        return any(spelling in plain and whole_words(spelling).search(plain) for spelling in spellings)

    return holds


def _places(data: dict[str, Any], holds: Callable[[str], bool]) -> tuple[str, ...]:
    request, prompt, steps = data.pop("request"), data.pop("prompt"), data.pop("steps")
    written = "".join(step["token"] for step in steps if isinstance(step["token"], str))  # a stop string cuts `text`
    fields = {place: request.pop(key, None) for key, place in _IN_REQUEST.items()}
    for place in ("documents", "notes", "left out"):  # their other strings are tokenglass's own labels
        fields[place] = [[item["text"], item.get("origin")] for item in fields[place] or ()]
    fields["messages"] = [{key: m[key] for key in m if key != "role"} for m in fields["messages"] or ()]
    fields["answer"] = [written, data.pop("text", None), data.pop("reply", None)]
    named = tuple(place for place, value in fields.items() if any(map(holds, strings(value))))
    others = {"prompt": prompt["text"], "elsewhere": [request, data]}  # the prompt repeats most of the above
    return named or tuple(place for place, value in others.items() if any(map(holds, strings(value))))[:1]


def holders(store: Store, texts: str | Iterable[str], ids: Collection[str] = ()) -> list[Holder]:
    """Newest first: the runs that hold any of the texts, and those named by `ids`. `store.delete` erases them."""
    texts = [texts] if isinstance(texts, str) else list(texts)
    if not isinstance(store, Store) or not all(isinstance(text, str) for text in texts):
        raise InputError("holders takes a tokenglass.Store, and a text or a list of texts.")
    holds, ids, found = finder(texts), set(ids), []
    with database.connected(store.path) as db, database.transaction(db, write=False):

        @lru_cache(4096)
        def content(number: int) -> Any:
            return db.execute("SELECT content FROM contents WHERE number = ?", [number]).fetchone()[0]

        query = "SELECT id, started, pinned, experiment, record FROM runs LEFT JOIN records ON run = number"
        for name, started, pinned, experiment, record in db.execute(f"{query} ORDER BY number DESC"):
            try:
                where = _places(unpack(record, content), holds)
            except DAMAGE:
                announce(f"The damaged run {name} was not searched. Erase it with `tokenglass runs delete {name}`.")
                where = ()
            if where or name in ids:
                found.append(Holder(name, started, bool(pinned), bool(experiment), where or ("messages",)))
    return found
