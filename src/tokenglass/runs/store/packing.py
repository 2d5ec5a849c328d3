"""A run as the store holds it: a small compressed record that points at shared contents by number."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from sqlite3 import Connection
from typing import Any

from tokenglass.runs.record import Run
from tokenglass.runs.store import contents, left_out
from tokenglass.runs.store.contents import Content, Ref, expand, squeeze
from tokenglass.runs.store.excerpts import Excerpts
from tokenglass.runs.versions import written_fields

SHARED_FROM = 64  # characters or tokens of a prompt; below that, a pointer saves too little
SETUP = ("numerics", "model", "settings", "setting_sources")  # the seed apart, most runs repeat these
TREE = "left_out"  # the key for the root of what the run left out. Schema 1 had the lists in the record
DAMAGE = (zlib.error, ValueError, TypeError, KeyError)  # what `unpack` may raise


def _texts(data: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Where the record holds what was asked and answered."""
    request = data["request"]
    for key in ("documents", "notes", "left_out"):
        yield from ((holder, "text") for holder in request.get(key, ()))
    yield from ((message, "content") for message in request["messages"] or ())
    if request["text"] is not None:
        yield request, "text"
    yield data, "text"


def _with_values(request: dict[str, Any]) -> list[dict[str, Any]]:
    return [one for one in request.get("interventions", ()) if one["values"] is not None]


def _stitched(text: str, shared: dict[str, Ref]) -> list[str | Ref]:
    """ "<user>Hello<end>" becomes ["<user>", 7, "<end>"] where content 7 is "Hello"."""
    spans = sorted((text.find(known), -len(known), known) for known in shared)
    pieces: list[str | Ref] = []
    done = 0
    for start, minus_length, known in spans:
        if start >= done:
            pieces += [text[done:start], shared[known]]
            done = start - minus_length
    return [*pieces, text[done:]]


def pack(db: Connection, run: Run, keys: left_out.TreeKeys, use: Callable[[int, bool], object]) -> bytes:
    """Compress a run, and share its contents. `use(number, searched)` is told of each that the record points at."""

    def share(content: Content, searched: bool) -> int:
        use(number := contents.share(db, content), searched)
        return number

    excerpts, hashed = Excerpts(db, run.request), run.prompt.left_out[len(run.request.left_out) :]
    rest = replace(run, request=replace(run.request, left_out=()), prompt=replace(run.prompt, left_out=hashed))
    data = written_fields(rest, run.format)
    if run.request.left_out:
        data[TREE] = left_out.share_tree(db, keys, excerpts)
        use(data[TREE], True)
    request, prompt, long, documents = data["request"], data["prompt"], {}, iter(run.request.documents)
    for holder, key in _texts(data):  # the documents come first
        text, document = holder[key], next(documents, None)
        holder[key] = excerpts.share(document) if document else contents.share(db, text)
        use(contents.number_in(holder[key]), True)
        if len(text) >= SHARED_FROM:
            long[text] = holder[key]
    if request["template"] is not None:
        request["template"] = share(request["template"], False)
    for one in _with_values(request):  # many runs may be steered with one vector
        one["values"] = share(one["values"].encode(), False)
    prompt["text"] = _stitched(prompt["text"], long) if request["ids"] is None else [share(prompt["text"], True)]

    ids, tokens = prompt.pop("ids"), prompt["tokens"]
    cuts = sorted({0, len(ids), *(part.tokens[0] for part in run.prompt.parts)})
    stretches = [(ids[start:end], tokens[start:end]) for start, end in pairwise(cuts)]
    prompt["tokens"] = [share(squeeze(s), False) if len(s[0]) >= SHARED_FROM else s for s in stretches]
    data["seed"] = data["settings"].pop("seed")
    data["setup"] = share(squeeze({key: data.pop(key) for key in SETUP}), False)
    return squeeze(data)


def reader(db: Connection) -> Callable[[Ref], Content]:
    """Return a function that gives what a record points at."""
    whole = lru_cache(4096)(partial(contents.read, db))
    return lambda ref: whole(ref) if isinstance(ref, int) else whole(ref[0])[ref[1] : ref[2]]


def unpack(record: bytes, content: Callable[[Ref], Content], *, tree: bool = True) -> dict[str, Any]:
    """The run file's data, without its checksum. Without `tree`, what it left out stays a number under TREE."""
    data: dict[str, Any] = expand(record)
    data |= expand(content(data.pop("setup")))
    data["settings"]["seed"] = data.pop("seed")
    request, prompt = data["request"], data["prompt"]
    for holder, key in _texts(data):
        holder[key] = content(holder[key])
    if tree and TREE in data:
        left_out.restore(data, data.pop(TREE), content)
    if request["template"] is not None:
        request["template"] = content(request["template"])
    for one in _with_values(request):
        one["values"] = str(content(one["values"]), "ascii")  # type: ignore[arg-type]
    prompt["text"] = "".join(piece if isinstance(piece, str) else str(content(piece)) for piece in prompt["text"])
    stretches = [expand(content(s)) if isinstance(s, int) else s for s in prompt["tokens"]]
    prompt["ids"] = [token for ids, _ in stretches for token in ids]
    prompt["tokens"] = [piece for _, pieces in stretches for piece in pieces]
    return data
