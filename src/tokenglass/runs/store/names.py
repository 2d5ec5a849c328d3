"""What a search finds in a run besides its texts: the names of its documents, and its tools and their calls."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from sqlite3 import Connection
from typing import Any

from tokenglass.base.json_values import strings
from tokenglass.runs.store import contents
from tokenglass.runs.store.packing import DAMAGE, reader, unpack


def _called(call: Any) -> str:
    function = call.get("function", call) if isinstance(call, dict) else {}
    return " ".join(strings([function.get("arguments"), function.get("name")])) if isinstance(function, dict) else ""


def names_in(request: Mapping[str, Any], documents: Iterable[str], calls: Iterable[Any]) -> Iterator[str]:
    """Yield the texts to index. Each is one that other runs are likely to share. `calls` are those of the reply."""
    yield from filter(None, documents)
    tools = (tool.get("function", tool) for tool in request.get("tools", ()))
    if described := [tool.get(key) for tool in tools if isinstance(tool, dict) for key in ("name", "description")]:
        yield "\n".join(strings(described))
    earlier = (call for message in request["messages"] or () for call in message.get("tool_calls") or ())
    yield from filter(None, map(_called, (*earlier, *calls)))


def backfill(db: Connection) -> None:
    """Index the names of the runs that a store held before it had them."""
    content = reader(db)
    for (number,) in db.execute("SELECT run FROM records").fetchall():
        with suppress(*DAMAGE):  # it is reported when it is opened
            (record,) = db.execute("SELECT record FROM records WHERE run = ?", [number]).fetchone()
            data = unpack(record, content, tree=False)
            request, calls = data["request"], (data.get("reply") or {}).get("tool_calls", ())
            for text in names_in(request, (document["name"] for document in request["documents"]), calls):
                db.execute("INSERT OR REPLACE INTO uses VALUES (?, ?, 1)", [contents.share(db, text), number])
