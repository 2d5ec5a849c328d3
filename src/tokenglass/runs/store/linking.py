"""Linking each run, as it is stored, to the earlier one whose reply it quotes and to those of the same trace name.

A run leaves marks, which are hashes of its reply along with more or less of its request. A later request looks for the
marks of the last reply that it quotes, the most exact first.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from sqlite3 import Connection
from typing import Any

from tokenglass.runs.record import Run
from tokenglass.runs.store.packing import DAMAGE, reader, unpack

DISTINCTIVE = 40  # characters, from which a reply is known by its text alone
MOST_BACKFILLED = 10_000  # runs; other processes wait while a store is migrated
Message = Mapping[str, Any]


def _call(call: Message) -> list[Any]:
    """Return a call's name and arguments, however a client has spaced or ordered them."""
    function = given if isinstance(given := call.get("function"), dict) else call
    arguments: Any = function.get("arguments") or {}
    with suppress(ValueError, RecursionError, TypeError):
        arguments = json.loads(arguments)
    return [function.get("name"), arguments]


def _marks(before: Sequence[Message], reply: Message, trace: str | None) -> Iterator[int]:
    calls, text = reply.get("tool_calls"), reply["content"].strip()
    if not (said := _call(calls[-1]) if calls else text):
        return
    contexts: list[Any] = [["call", calls[-1]["id"]]] if calls and calls[-1].get("id") else []
    contexts += [["trace", trace]] if trace else []
    contexts.append(["history", *(m["content"] for m in before if m["role"] != "assistant")])
    contexts += [["question", message["content"]] for message in before[-1:]]
    for context in (*contexts, *(["reply"] if not calls and len(text) >= DISTINCTIVE else [])):
        digest = hashlib.sha256(json.dumps([context, said], sort_keys=True).encode()).digest()
        yield int.from_bytes(digest[:8], signed=True)


def quoted_run(db: Connection, request: Message) -> int | None:
    """Return the number of the latest run that wrote the last reply in a request's messages."""
    earlier = (request["messages"] or ())[: -1 if request.get("prefill") else None]
    if (last := max((n for n, m in enumerate(earlier) if m["role"] == "assistant"), default=None)) is None:
        return None
    for mark in _marks(earlier[:last], earlier[last], request.get("trace")):
        if (found := db.execute("SELECT max(run) FROM marks WHERE mark = ?", [mark]).fetchone()[0]) is not None:
            return int(found)
    return None


def _link(db: Connection, number: int, request: Message, reply: Message, parent: str | None) -> None:
    previous, name = quoted_run(db, request), request.get("trace")
    if parent:  # a branch or a rerun knows what came before it, and is no request of the application's
        db.execute("INSERT INTO traces VALUES (?, ?, ?, NULL)", [number, number, previous])
        return
    marks = [(number, mark) for mark in _marks(request["messages"] or (), reply, name)]
    db.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?)", marks)
    if previous is not None:
        db.execute("INSERT OR IGNORE INTO traces VALUES (?, ?, NULL, NULL)", [previous, previous])
    elif name is None:
        return
    query = """SELECT trace FROM traces WHERE run = ?
        UNION SELECT * FROM (SELECT trace FROM traces WHERE name = ? LIMIT 1) ORDER BY 1"""
    first, *others = [trace for (trace,) in db.execute(query, [previous, name])] or [number]
    db.executemany("UPDATE traces SET trace = ? WHERE trace = ?", [(first, other) for other in others])
    db.execute("INSERT INTO traces VALUES (?, ?, ?, ?)", [number, first, previous, name])


def link(db: Connection, number: int, run: Run) -> None:
    calls = [vars(call) for call in run.reply.tool_calls] if run.reply else []
    reply = {"content": run.reply.content if run.reply else run.text, "tool_calls": calls}
    _link(db, number, vars(run.request), reply, run.parent)


def backfill(db: Connection) -> None:
    """Link the latest runs of a store from before traces."""
    query = "SELECT number, parent FROM runs WHERE experiment = 0 ORDER BY number DESC LIMIT ?"
    content = reader(db)
    for number, parent in reversed(db.execute(query, [MOST_BACKFILLED]).fetchall()):
        with suppress(*DAMAGE):  # it is reported when it is opened
            (record,) = db.execute("SELECT record FROM records WHERE run = ?", [number]).fetchone()
            data = unpack(record, content, tree=False)
            _link(db, number, data["request"], data.get("reply") or {"content": data["text"]}, parent)
