"""A run as the store holds it: a small compressed record that points at shared contents by number."""

import json
import zlib
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from tokenglass.runs.record import Run
from tokenglass.runs.versions import written_fields

SHARED_FROM = 64  # characters or tokens of a prompt; below that, a pointer saves too little
SETUP = ("numerics", "model", "settings", "setting_sources")  # the seed apart, most runs repeat these
DAMAGE = (zlib.error, ValueError, TypeError, KeyError)  # what `unpack` may raise
Content = str | bytes


def _squeeze(value: Any) -> bytes:
    return zlib.compress(json.dumps(value, separators=(",", ":")).encode())


def _expand(data: Any) -> Any:
    return json.loads(zlib.decompress(data))


def _texts(data: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Where the record holds what was asked and answered."""
    request = data["request"]
    for key in ("documents", "notes", "left_out"):
        yield from ((holder, "text") for holder in request.get(key, ()))
    yield from ((message, "content") for message in request["messages"] or ())
    if request["text"] is not None:
        yield request, "text"
    yield data, "text"


def _stitched(text: str, shared: dict[str, int]) -> list[str | int]:
    """ "<user>Hello<end>" becomes ["<user>", 7, "<end>"] where content 7 is "Hello"."""
    spans = sorted((text.find(known), -len(known), number) for known, number in shared.items())
    pieces: list[str | int] = []
    done = 0
    for start, minus_length, number in spans:
        if start >= done:
            pieces += [text[done:start], number]
            done = start - minus_length
    return [*pieces, text[done:]]


def pack(run: Run, share: Callable[[Content, bool], int]) -> bytes:
    """Compress a run. `share(content, searched)` keeps a content and returns its number."""
    data = written_fields(run, run.format)
    request, prompt, long = data["request"], data["prompt"], {}
    for holder, key in _texts(data):
        text, holder[key] = holder[key], share(holder[key], True)
        if len(text) >= SHARED_FROM:
            long[text] = holder[key]
    if request["template"] is not None:
        request["template"] = share(request["template"], False)
    prompt["text"] = _stitched(prompt["text"], long) if request["ids"] is None else [share(prompt["text"], True)]

    ids, tokens = prompt.pop("ids"), prompt["tokens"]
    cuts = sorted({0, len(ids), *(part.tokens[0] for part in run.prompt.parts)})
    stretches = [(ids[start:end], tokens[start:end]) for start, end in pairwise(cuts)]
    prompt["tokens"] = [share(_squeeze(s), False) if len(s[0]) >= SHARED_FROM else s for s in stretches]
    data["seed"] = data["settings"].pop("seed")
    data["setup"] = share(_squeeze({key: data.pop(key) for key in SETUP}), False)
    return _squeeze(data)


def unpack(record: bytes, content: Callable[[int], Content]) -> dict[str, Any]:
    """The run file's data, without its checksum."""
    data: dict[str, Any] = _expand(record)
    data |= _expand(content(data.pop("setup")))
    data["settings"]["seed"] = data.pop("seed")
    request, prompt = data["request"], data["prompt"]
    for holder, key in _texts(data):
        holder[key] = content(holder[key])
    if request["template"] is not None:
        request["template"] = content(request["template"])
    prompt["text"] = "".join(piece if isinstance(piece, str) else str(content(piece)) for piece in prompt["text"])
    stretches = [_expand(content(s)) if isinstance(s, int) else s for s in prompt["tokens"]]
    prompt["ids"] = [token for ids, _ in stretches for token in ids]
    prompt["tokens"] = [piece for _, pieces in stretches for piece in pieces]
    return data
