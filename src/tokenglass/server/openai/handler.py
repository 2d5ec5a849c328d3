"""Answering one generation request, whole or as server-sent events."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
from fastapi import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenglass.sampling.sampler import TokenScore
from tokenglass.server.active_request import ActiveRequest, WorkResponse
from tokenglass.server.errors import ApiError, ClientLeft, api_error_for
from tokenglass.server.log import log_failure
from tokenglass.server.openai.choice import Formatter, LiveChoice
from tokenglass.server.openai.envelope import Envelope
from tokenglass.server.openai.logprobs import echoed
from tokenglass.server.openai.plan import ResponsePlan
from tokenglass.server.served_model import ServedModel


def generation_response(served: ServedModel, body: bytes, planner: Callable[[ActiveRequest], ResponsePlan]) -> Response:
    async def respond(active: ActiveRequest) -> ASGIApp:
        plan = await active.prepared(lambda: planner(active))
        await active.admit(len(plan.prompts) * plan.n)
        scores = []
        if plan.echo and plan.logprobs:
            scores = await served.scores([one.prompt.ids for one in plan.prompts], plan.logprobs.alternatives, active)
        formatters = await asyncio.to_thread(_start, served, active, plan, scores)
        envelope = Envelope(served, active, plan, formatters[0].live.stream.id)
        if plan.stream:
            return partial(_stream, active, plan, formatters, envelope)
        await active.finished()

        def whole() -> bytes:
            choices = [formatter.whole(run) for formatter, run in zip(formatters, active.runs, strict=True)]
            return msgspec.json.encode(envelope.whole(choices))

        return Response(await asyncio.to_thread(whole), 200, envelope.headers, "application/json")

    return WorkResponse(served.service, body, respond)


def _start(
    served: ServedModel, active: ActiveRequest, plan: ResponsePlan, scores: Sequence[Sequence[TokenScore]]
) -> list[Formatter]:
    model, formatters = served.model, list[Formatter]()
    follow = partial(active.follow, each_token=plan.stream)
    for number, prepared in enumerate(plan.prompts):
        prompt = echoed(prepared, scores[number], model.tokenizer) if scores else () if plan.echo else None
        for choice in range(plan.n):
            active.check()
            live = LiveChoice(model, prepared, choice, plan.logprobs, follow)
            formatters.append(plan.formatter(live, len(formatters), prompt))
    return formatters


def _event(data: Any) -> bytes:
    return b"data: " + msgspec.json.encode(data) + b"\n\n"


async def _stream(
    active: ActiveRequest,
    plan: ResponsePlan,
    formatters: Sequence[Formatter],
    envelope: Envelope,
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    async def write(data: bytes, more: bool = True) -> None:
        if data:
            await send({"type": "http.response.body", "body": data, "more_body": more})

    headers = envelope.headers | {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}
    raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": 200, "headers": raw_headers})
    try:
        await write(await asyncio.to_thread(b"".join, (_event(envelope.chunk(one.first())) for one in formatters)))
        while formatters:
            heartbeat = b"" if await active.wait() else b": waiting\n\n"
            events = [_event(envelope.chunk(choice)) for formatter in formatters for choice in formatter.progress()]
            formatters = [formatter for formatter in formatters if formatter.live.run is None]
            await write(heartbeat + b"".join(events))
        ending = _event(envelope.usage_chunk()) if plan.include_usage else b""
    except ClientLeft:
        raise
    except Exception as error:  # the status has gone, so the error travels as an event
        if not isinstance(error, ApiError):
            log_failure(error)
        await active.stop()
        ending = _event(api_error_for(error).to_data() | {"tokenglass": envelope.remarks()})
    await write(ending + b"data: [DONE]\n\n", more=False)
