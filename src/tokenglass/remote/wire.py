"""The shapes of OpenAI's replies, as loosely as its imitators follow them. A whole reply is read as one chunk."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any

from msgspec import Struct

from tokenglass.runs.record import Alternative, Step
from tokenglass.text.pieces import Piece, as_piece

UNMEASURED = -9999  # OpenAI's mark for a token outside its best 20


class WireToken(Struct):
    token: str | None = None
    logprob: float | None = None
    bytes: list[int] | None = None
    id: int | None = None  # llama-server gives it
    top_logprobs: "list[WireToken] | None" = None


class WireLogprobs(Struct):
    """Logprobs: in `content` for chats and llama-server, and in parallel lists for other completions."""

    content: list[WireToken] | None = None
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None


class WireFunction(Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class WireCall(Struct):
    index: int | None = None
    id: str | None = None
    function: WireFunction | None = None
    extra_content: Any = None


class WirePart(Struct):
    text: str = ""


class WireMessage(Struct):
    content: str | list[WirePart] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[WireCall] | None = None
    reasoning_details: Any = None
    extra_content: Any = None


class WireChoice(Struct):
    index: int | None = None
    text: str | None = None
    delta: WireMessage | None = None
    message: WireMessage | None = None
    logprobs: WireLogprobs | None = None
    finish_reason: str | None = None
    error: Any = None


class WireCached(Struct):
    cached_tokens: int | None = None


class WireUsage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: WireCached | None = None


class WireChunk(Struct):
    id: Any = None
    choices: list[WireChoice] | None = None
    model: str | None = None
    provider: Any = None
    system_fingerprint: str | None = None
    usage: WireUsage | None = None
    error: Any = None


def valid(text: str) -> str:
    """Join surrogate pairs, which a stream may cut in two, and replace lone ones."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count(number: int | None) -> int | None:
    return number if number is not None and 0 <= number < 2**31 else None


def complaint(error: Any) -> str:
    """The message of an error body, wherever this endpoint puts it, and that of the provider behind OpenRouter."""
    behind = ""
    while isinstance(error, dict) and (inner := error.get("error") or error.get("message") or error.get("detail")):
        if isinstance(about := error.get("metadata"), dict) and (raw := about.get("raw")):
            with suppress(TypeError, ValueError, RecursionError):
                raw = json.loads(raw)
            behind = f" ({about.get('provider_name') or 'the provider'}: {complaint(raw)})"
        error = inner
    return " ".join(valid((error if isinstance(error, str) else json.dumps(error)) + behind).split())


def status_in(error: Any) -> int | None:
    """Return the HTTP status that an error states, as OpenRouter's do once it has answered 200."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    return int(code) if re.fullmatch("[45][0-9][0-9]", code) else None


def whole_details(fragments: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Join the streamed fragments of each block of reasoning. A signature is for the whole text, and ends its block."""
    signed = accumulate((bool(fragment.get("signature")) for fragment in fragments), initial=0)
    keyed = (((f.get("type"), f.get("index"), count), f) for f, count in zip(fragments, signed, strict=False))
    for (kind, _, _), pairs in groupby(keyed, itemgetter(0)):
        block = [fragment for _, fragment in pairs]
        if kind in ("reasoning.text", "reasoning.summary"):
            key = kind.removeprefix("reasoning.")
            given = {name: value for fragment in block for name, value in fragment.items() if value not in (None, "")}
            yield block[0] | given | {key: "".join(str(fragment.get(key) or "") for fragment in block)}
        else:
            yield from block


def _measured(logprob: float | None) -> float | None:
    return min(logprob, 0.0) if logprob is not None and math.isfinite(logprob) and logprob > UNMEASURED else None


def _piece(token: WireToken) -> Piece:
    if token.bytes and all(0 <= byte < 256 for byte in token.bytes):
        return as_piece(bytes(token.bytes))
    if re.fullmatch(r"bytes:(\\x[0-9a-f]{2})+", text := token.token or ""):  # part of a character, in completions
        return as_piece(bytes.fromhex(text[6:].replace("\\x", "")))
    return valid(text)


def _step(token: WireToken) -> Step:
    measured = [(other, _measured(other.logprob)) for other in token.top_logprobs or ()]
    top = [Alternative(count(other.id), _piece(other), logprob) for other, logprob in measured if logprob is not None]
    top.sort(key=lambda other: -other.logprob)
    # llama-server blanks a token that may begin a stop string, and gives the held text with a later one.
    same = next((other.token for other in top if token.id is not None and other.id == token.id), None)
    piece = same if isinstance(same, str) and same else _piece(token)
    return Step(count(token.id), piece, _measured(token.logprob), tuple(top), {}, None, None, None, None, False)


def steps_in(logprobs: WireLogprobs) -> Iterator[Step]:
    yield from map(_step, logprobs.content or ())
    own, tops = iter(logprobs.token_logprobs or ()), iter(logprobs.top_logprobs or ())
    for text in () if logprobs.content else logprobs.tokens or ():
        top = [WireToken(*pair) for pair in (next(tops, None) or {}).items()]
        yield _step(WireToken(text, next(own, None), top_logprobs=top))
