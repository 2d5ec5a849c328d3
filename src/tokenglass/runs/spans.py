"""Runs as spans, in OpenTelemetry's conventions for generative AI."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.runs.record import STOPS, Reply, Run, hash_of_text

SETTINGS = ("max_tokens", "temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")
Json = dict[str, Any]


def _w3c_id(text: str | None, digits: int) -> int | None:
    return (int(text, 16) or None) if text and re.fullmatch(f"[0-9a-f]{{{digits}}}", text) else None


def _finish_reason(run: Run) -> str:
    match run.stop_reason:
        case "error" | "refused":
            return "error"
        case "max_tokens" | "context_full":
            return "length"
        case "cancelled":
            return "cancelled"
        case "endpoint" if run.stop_detail == "content_filter":
            return "content_filter"
    return "tool_call" if run.reply and run.reply.tool_calls else "stop"


def _error_type(run: Run) -> str | None:
    if run.stop_reason != "error":
        return "context_length_exceeded" if run.stop_reason == "refused" else None
    if run.exchange and (status := run.exchange.status or 0) >= 400:
        return str(status)
    return "schema_failed" if run.schema_failed else "_OTHER"


def _settings(run: Run) -> Iterator[tuple[str, Any]]:
    """Yield the settings that are known: an endpoint does not say what it chose for those left unset."""
    for name in SETTINGS:
        value = getattr(run.settings, name)
        if value is not None and run.setting_sources.get(name) != "endpoint":
            if name not in ("max_tokens", "seed"):
                value = float(value)
            yield f"gen_ai.request.{name}", value if abs(value) < 2**63 else str(value)  # OTLP's integers have 64 bits


def _facts(run: Run) -> Json:
    """Return the attributes that hold no text of the prompt or the answer."""
    exchange, request = run.exchange, run.request
    facts = {
        "gen_ai.operation.name": "text_completion" if request.messages is None else "chat",
        "gen_ai.provider.name": "openai" if exchange else "tokenglass",  # it names the API, not who hosts it
        "gen_ai.request.model": run.model.name,
        **dict(_settings(run)),
        "gen_ai.output.type": None if request.schema is None else "json",
        "gen_ai.response.id": run.id,
        "gen_ai.response.model": exchange.served_model if exchange else run.model.name,
        "gen_ai.response.finish_reasons": [_finish_reason(run)],
        "gen_ai.usage.input_tokens": run.usage.prompt_tokens,
        "gen_ai.usage.output_tokens": run.usage.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": run.usage.cached_tokens,
        "error.type": _error_type(run),
        "tokenglass.run.id": run.id,
        "tokenglass.run.kind": run.kind,
        "tokenglass.run.digest": run.digest,
        "tokenglass.run.parent": run.parent,
        "tokenglass.run.stop_reason": run.stop_reason,
        "tokenglass.run.prompt_seconds": run.timing.prompt_seconds,
        **{f"tokenglass.tag.{key}": value for key, value in (request.tags or {}).items()},
    }
    if exchange:
        url = urlsplit(exchange.endpoint)
        facts |= {"server.address": url.hostname, "server.port": url.port or (443 if url.scheme == "https" else 80)}
    return {name: value for name, value in facts.items() if value is not None}


def _texts(kind: str, *texts: Any) -> list[Json]:
    return [{"type": kind, "content": text} for text in texts if text]


def _call(call_id: str | None, name: str, arguments: Any) -> Json:
    with suppress(TypeError, ValueError, RecursionError):  # arguments that are not JSON stay as they were written
        arguments = json.loads(json.dumps(json.loads(arguments), ensure_ascii=False, allow_nan=False).encode())
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def _parts(message: Mapping[str, Any]) -> list[Json]:
    if message["role"] == "tool":
        return [{"type": "tool_call_response", "id": message.get("tool_call_id"), "response": message["content"]}]
    parts = _texts("reasoning", message.get("reasoning_content")) + _texts("text", message["content"])
    for call in message.get("tool_calls") or ():
        function = call.get("function", call)
        parts.append(_call(call.get("id"), function["name"], function.get("arguments")))
    return parts


def _input(run: Run) -> list[Json]:
    """Return the messages, with each document and note as a part of the message that it was sent in."""
    request = run.request
    if request.messages is None:
        return [{"role": "user", "parts": _texts("text", run.prompt.text)}]
    messages = [{"role": message["role"], "parts": _parts(message)} for message in request.messages]
    asking = [message for message in messages if message["role"] == "user"] or messages
    for attached, place in ((request.notes, -1), (request.documents, 0 if request.documents_first else -1)):
        asking[place]["parts"][:0] = _texts("text", *(document.text for document in attached))
    return messages


def _content(run: Run) -> Json:
    """Return the attributes that hold text. They are JSON in strings, which every backend takes."""
    reply = run.reply or Reply(run.text)
    parts = _texts("reasoning", reply.reasoning) + _texts("text", reply.content)
    parts += [_call(call.id, call.name, call.arguments) for call in reply.tool_calls]
    structured = {
        "gen_ai.input.messages": _input(run),
        "gen_ai.output.messages": [{"role": "assistant", "parts": parts, "finish_reason": _finish_reason(run)}],
        "gen_ai.tool.definitions": [{"type": "function", **tool.get("function", tool)} for tool in run.request.tools],
    }
    stops = {"gen_ai.request.stop_sequences": list(run.settings.stop)} if run.settings.stop else {}
    return {name: json.dumps(value, ensure_ascii=False) for name, value in structured.items() if value} | stops


class SpanExporter:
    """Sends runs to the collector that the `OTEL_*` variables name. Text goes only if `content` is set."""

    def __init__(self, content: bool = False) -> None:
        try:
            from tokenglass.runs.otlp import SpanSender
        except ImportError:
            raise InputError(
                "This needs OpenTelemetry's SDK. In tokenglass's checkout, run `pip install '.[otel]'`."
            ) from None
        self.content, self._sender = content, SpanSender()

    @property
    def delivered(self) -> int:
        """How many spans the collector has taken."""
        return self._sender.delivered

    def export(self, run: Run, parent_span: str | None = None) -> None:
        """Queue a run's span, and return at once. `parent_span` is the span's id in the request's `traceparent`.

        The span's ids are made from the run's, so a run that is sent twice is the same span.
        """
        try:
            own, trace = hash_of_text(run.id), _w3c_id(run.request.trace, 32)
            attributes, timing = _facts(run) | (_content(run) if self.content else {}), run.timing
            start = round(datetime.fromisoformat(timing.started).timestamp() * 1e6) * 1000
            error = (self.content and run.stop_detail) or STOPS[run.stop_reason]  # the detail may quote the prompt
            self._sender.send(
                f"{attributes['gen_ai.operation.name']} {run.model.name}",
                attributes,
                trace_id=trace or int(own[:32], 16),
                span_id=int(own[32:48], 16),
                parent_id=trace and _w3c_id(parent_span, 16),
                times=(start, start + round((timing.prompt_seconds + timing.generation_seconds) * 1e9)),
                is_client=run.exchange is not None,
                error=error if "error.type" in attributes else None,
            )
        except Exception as fault:  # no request fails for its span
            announce(f"Run {run.id} could not be made into a span ({type(fault).__name__}), so it was not sent.")

    def flush(self) -> bool:
        """Wait until the queue is empty, and return whether every span so far was delivered."""
        return self._sender.flush()

    def close(self) -> None:
        """Send what is queued, and announce how many spans were lost, if any were."""
        self._sender.close()
