"""Answering one generation request, whole or as a stream."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import msgspec
from fastapi import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenglass.sampling.sampler import TokenScore
from tokenglass.server.active_request import ActiveRequest, WorkResponse
from tokenglass.server.errors import ApiError, ClientLeft, api_error_for
from tokenglass.server.generation.events import LiveChoice
from tokenglass.server.generation.logprobs import echoed
from tokenglass.server.generation.plan import Answers, ResponsePlan, Writer
from tokenglass.server.log import log_failure
from tokenglass.server.remarks import ignored_header, run_headers
from tokenglass.server.service import Service


def generation_response(
    service: Service, body: bytes, planner: Callable[[ActiveRequest], ResponsePlan | Response]
) -> Response:
    """`planner` runs in a thread. It may return a response itself, if there is nothing to generate."""

    async def respond(active: ActiveRequest) -> ASGIApp:
        if isinstance(plan := await active.prepared(lambda: planner(active)), Response):
            return plan
        await active.admit(len(plan.prompts) * plan.n)
        scores = []
        if plan.echo and plan.logprobs:
            scores = await plan.served.scores(plan.prompts, plan.logprobs.alternatives, active)
        writer = plan.writer(answers := await asyncio.to_thread(_start, active, plan, scores))
        headers = run_headers(answers.run_id) | ignored_header(plan.ignored)
        if plan.stream:
            return partial(_stream, writer, headers)
        await active.finished()

        def whole() -> bytes:
            return msgspec.json.encode(writer.whole([choice.take() for choice in answers.choices]))

        return Response(await asyncio.to_thread(whole), 200, headers, "application/json")

    return WorkResponse(service, body, respond)


def _start(active: ActiveRequest, plan: ResponsePlan, scores: Sequence[Sequence[TokenScore]]) -> Answers:
    model, choices = plan.served.model, list[LiveChoice]()
    follow = partial(active.follow, metrics=plan.served.metrics, each_token=plan.stream)
    for prepared in plan.prompts:
        for choice in range(plan.n):
            active.check()
            choices.append(LiveChoice(model, prepared, len(choices), choice, plan.logprobs, follow))
    scored = [echoed(prepared, own, model.tokenizer) for prepared, own in zip(plan.prompts, scores, strict=False)]
    return Answers(plan, active, choices, scored)


async def _stream(writer: Writer, headers: dict[str, str], scope: Scope, receive: Receive, send: Send) -> None:
    async def write(frames: Iterable[bytes], more: bool = True) -> None:
        if (data := b"".join(frames)) or not more:
            await send({"type": "http.response.body", "body": data, "more_body": more})

    active, choices = writer.answers.active, writer.answers.choices
    headers = headers | {"content-type": writer.media_type, "cache-control": "no-cache"}
    raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": 200, "headers": raw_headers})
    try:
        await write(await asyncio.to_thread(list, writer.start()))
        while choices:
            frames = [] if await active.wait() else [writer.heartbeat()]
            frames += (frame for choice in choices for update in choice.take() for frame in writer.update(update))
            choices = [choice for choice in choices if choice.run is None]
            await write(frames)
        ending = writer.end()
    except ClientLeft:
        raise
    except Exception as error:  # the status has gone, so the error travels as an event
        if not isinstance(error, ApiError):
            log_failure(error)
        await active.stop()
        ending = writer.fail(api_error_for(error))
    await write(ending, more=False)
