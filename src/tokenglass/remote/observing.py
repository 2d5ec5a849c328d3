"""From what was sent and what came back to an observed run, with no key in it."""

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from tokenglass.remote import wire
from tokenglass.remote.incoming import settings_in
from tokenglass.remote.keys import MASK, Keys
from tokenglass.remote.outgoing import prompt_of
from tokenglass.remote.transcript import ReceivedChoice, Transcript
from tokenglass.runs.record import Exchange, Identity, Reply, Request, Run, Step, Timing, Usage
from tokenglass.runs.versions import stamped
from tokenglass.text.pieces import piece_bytes

NO_LOGPROBS = "The endpoint gave no logprobs, so the run has a text and no steps."
NO_FINISH = "The endpoint did not say why the answer ended, so it may be incomplete."
KEY_HIDDEN = f"The request or the reply held the key, which the record shows as {MASK}."
LONGEST_FAULT = 600


@dataclass(frozen=True)
class Sent:
    endpoint: str
    route: str
    request_hash: str
    body: Mapping[str, Any]
    keys: Keys
    attempts: int = 1
    notices: tuple[str, ...] = ()


def request_hash(endpoint: str, route: str, body: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps([endpoint, route, body], sort_keys=True).encode()).hexdigest()


def told(fault: str, keys: Keys) -> str:
    """Hide keys in a fault and then shorten it, so that no start of a key survives."""
    text = keys.hidden_in_error(fault[: 100 * LONGEST_FAULT])
    return text[:LONGEST_FAULT] + "…" if len(text) > LONGEST_FAULT else text


def _spelled(steps: list[Step]) -> str:
    pieces = [step.token for step in steps] + [other.token for step in steps for other in step.top]
    return b"".join(map(piece_bytes, pieces)).decode(errors="replace")


def _echoes(answer: ReceivedChoice, keys: Keys) -> bool:
    """Whether the answer holds a key, which may come a token at a time."""
    said = msgspec.to_builtins(answer.reply or answer.text)
    return bool(keys.secrets) and (keys.hidden_in_data(said) != said or keys.are_in(_spelled(answer.steps)))


def _ending(answer: ReceivedChoice, heard: Transcript, stops: bool, cancelled: bool) -> tuple[str, str | None]:
    """The stop reason and detail. A finished answer is whole, whatever became of the connection."""
    match heard.reader.finish_reasons.get(answer.finish_reason or "", answer.finish_reason):
        case "length":
            return "max_tokens", None
        case "stop" | "tool_calls" | "function_call" if not stops:
            return "end_token", None
        case "error":
            return "error", heard.fault or "The endpoint reported an error."
        case None if heard.fault:
            return "error", heard.fault
        case None if cancelled and not heard.done:
            return "cancelled", None
    return "endpoint", answer.finish_reason and wire.valid(answer.finish_reason)


def _usage(heard: Transcript) -> Usage:
    """Read the usage, in which the endpoint counts all choices together."""
    counts = heard.about.usage or wire.WireUsage()
    cached = (counts.prompt_tokens_details or wire.WireCached()).cached_tokens
    written = counts.completion_tokens if len(heard.answers) == 1 else None
    return Usage(*map(wire.count, (counts.prompt_tokens, cached, written)))


def _exchange(sent: Sent, heard: Transcript, answer: ReceivedChoice, playable: bool) -> Exchange:
    about, keys = heard.about, sent.keys
    words = (about.model, about.provider, about.system_fingerprint, answer.finish_reason)
    model, provider, mark, finish = (keys.hidden(wire.valid(w)) if isinstance(w, str) else None for w in words)
    parameters = keys.hidden_in_data({k: v for k, v in sent.body.items() if k not in ("messages", "prompt")})
    received = keys.hidden(heard.received) if playable else None
    where = sent.endpoint, sent.route, sent.request_hash
    return Exchange(*where, parameters, heard.status, sent.attempts, model, provider, mark, finish, received)


def _is_playable(heard: Transcript, keys: Keys) -> bool:
    answers = heard.answers.values()
    reasons = (heard.reader.finish_reasons.get(a.finish_reason or "", a.finish_reason) for a in answers)
    finished = all(reason != "error" and (reason or heard.done) for reason in reasons)
    echoed = (_echoes(answer, keys) for answer in answers)
    return bool(answers) and finished and not (heard.fault and heard.done) and not any(echoed)


def observe(
    sent: Sent, request: Request, heard: Transcript, run_id: str, *, index: int = 0, cancelled: bool = False
) -> Run:
    """The run of the reply's choice number `index`. Choice 0 keeps the reply's body, for playback."""
    keys, answer = sent.keys, heard.answers.get(index, ReceivedChoice())
    settings, sources = settings_in(keys.hidden_in_data({k: v for k, v in sent.body.items() if k != "messages"}))
    reason, detail = _ending(answer, heard, bool(sent.body.get("stop")), cancelled)
    given = msgspec.to_builtins(request)
    hidden, echoed = keys.hidden_in_data(given), _echoes(answer, keys)
    if hidden != given:
        request = msgspec.convert(hidden, Request)
    wanted = (logprobs := sent.body.get("logprobs")) is not None and logprobs is not False
    notices = {
        NO_LOGPROBS: wanted and not answer.steps and bool(answer.pieces or answer.reply),
        NO_FINISH: reason == "endpoint" and detail is None,
        KEY_HIDDEN: echoed or hidden != given,
    }
    exchange = _exchange(sent, heard, answer, index == 0 and _is_playable(heard, keys))
    asked = sent.body.get("model")
    name = keys.hidden(asked) if isinstance(asked, str) and asked else exchange.served_model or "unnamed"
    ended = time.monotonic()
    first_token = heard.first_token if heard.answers else ended
    run = Run(
        id=run_id,
        kind="observed",
        numerics=None,
        model=Identity(name, None, None, None, None, None),
        request=request,
        settings=settings,
        setting_sources=sources,
        prompt=prompt_of(request),
        steps=() if echoed else tuple(answer.steps),
        text=keys.hidden(answer.text),
        reply=answer.reply and msgspec.convert(keys.hidden_in_data(msgspec.to_builtins(answer.reply)), Reply),
        stop_reason=reason,
        stop_detail=detail and told(detail, keys),
        notices=(*sent.notices, *(notice for notice, holds in notices.items() if holds)),
        digest=None,
        usage=_usage(heard),
        timing=Timing(heard.started, round(first_token - heard.began, 6), round(ended - first_token, 6)),
        exchange=exchange,
    )
    return stamped(run)
