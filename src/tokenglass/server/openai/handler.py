"""Handling one generation request. However it ends, its work stops and its runs are recorded."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import msgspec
from fastapi import Response
from starlette.types import Receive, Scope, Send

from tokenglass.api.background import Pending, submit_scoring
from tokenglass.runs.record import Run
from tokenglass.sampling.sampler import TokenScore
from tokenglass.server.errors import ApiError, ClientLeft, api_error_for
from tokenglass.server.log import log_failure
from tokenglass.server.openai.choice import Formatter, LiveChoice, finish_reason
from tokenglass.server.openai.envelope import Envelope
from tokenglass.server.openai.logprobs import echoed
from tokenglass.server.openai.plan import CancelScope, ResponsePlan
from tokenglass.server.openai.responses import Choice
from tokenglass.server.openai.served_model import ServedModel
from tokenglass.server.service import shutting_down

PATIENCE = 5  # seconds that a response waits for the store
HEARTBEAT = 15  # seconds of silence after which a stream sends a comment, so that no proxy hangs up


def _event(data: Any) -> bytes:
    return b"data: " + msgspec.json.encode(data) + b"\n\n"


class GenerationResponse(Response):
    """A response that does its work as it is sent, since only then can it hear the client leave."""

    def __init__(self, served: ServedModel, body: bytes, planner: Callable[[bytes, CancelScope], ResponsePlan]) -> None:
        super().__init__()
        self._served, self._service, self._body, self._planner = served, served.service, body, planner
        self._loop, self._moved, self._cancel_scope = asyncio.get_running_loop(), asyncio.Event(), CancelScope()
        self._choices: list[LiveChoice] = []
        self._recordings: list[asyncio.Task[bool]] = []
        self._arrived = self._started = time.perf_counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, listener = self._service, asyncio.create_task(self._listen(receive))
        with ExitStack() as stack:
            stack.callback(listener.cancel)
            stack.enter_context(service.admitted())
            service.interruptions.add(interruption := lambda: self._end(shutting_down()))
            stack.callback(service.interruptions.discard, interruption)
            try:
                plan = await service.prepared(lambda body: self._planner(body, self._cancel_scope), self._body)
                stack.enter_context(service.admitted(len(plan.prompts) * plan.n - 1, holding=1))
                await self._respond(plan, scope, receive, send)
            except ClientLeft:
                pass
            finally:
                self._end(ClientLeft())
                await self._finish([live for live in self._choices if live.run is None])
                scope["remark"] = _remark(self._runs)
                await asyncio.gather(*self._recordings)  # a slow store holds the queue back, and memory stays bounded

    @property
    def _runs(self) -> list[Run]:
        return [live.run for live in self._choices if live.run]

    async def _listen(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._end(ClientLeft())

    def _end(self, cause: Exception) -> None:
        self._cancel_scope.end(cause)
        self._moved.set()

    def _wake(self) -> None:
        """Wake `_wait`, from any thread."""
        if not self._moved.is_set():
            self._loop.call_soon_threadsafe(self._moved.set)

    async def _wait(self) -> bool:
        """Wait for progress. Returns False if a heartbeat's time passed without any."""
        with suppress(TimeoutError):
            async with asyncio.timeout(HEARTBEAT):
                await self._moved.wait()
        moved = self._moved.is_set()
        self._moved.clear()
        self._cancel_scope.check()
        return moved

    async def _respond(self, plan: ResponsePlan, scope: Scope, receive: Receive, send: Send) -> None:
        scores = await self._score_prompts(plan)
        formatters = await asyncio.to_thread(self._start, plan, scores)
        envelope = Envelope(self._served, plan, self._choices[0].stream.id)
        if plan.stream:
            return await self._stream(plan, formatters, envelope, send)
        while any(live.run is None for live in self._choices):
            await self._wait()
            await self._finish_stopped()

        def body() -> bytes:
            choices = [formatter.whole(run) for formatter, run in zip(formatters, self._runs, strict=True)]
            return msgspec.json.encode(envelope.whole(choices, self._runs))

        response = Response(await asyncio.to_thread(body), 200, envelope.headers, "application/json")
        return await response(scope, receive, send)

    async def _score_prompts(self, plan: ResponsePlan) -> list[list[TokenScore]]:
        """Score the prompts for echo. The choices then find them in the prefix cache."""
        if not (plan.echo and (logprobs := plan.logprobs)):
            return []
        model, tasks = self._served.model, list[Pending]()

        def watch(task: Pending) -> None:
            tasks.append(task)
            self._cancel_scope.adopt(task)
            task.wake = self._wake

        scores = [submit_scoring(model, p.prompt.ids, logprobs.alternatives, watch) for p in plan.prompts]
        while not all(task.stop_reason for task in tasks):
            await self._wait()
        self._cancel_scope.check()
        if failed := next((task for task in tasks if task.stop_reason == "error"), None):
            raise ApiError(500, failed.stop_detail or "", "run_failed")
        return scores

    def _start(self, plan: ResponsePlan, scores: Sequence[Sequence[TokenScore]]) -> list[Formatter]:
        model, formatters = self._served.model, list[Formatter]()
        self._started = time.perf_counter()
        for number, prepared in enumerate(plan.prompts):
            prompt = echoed(prepared, scores[number], model.tokenizer) if scores else () if plan.echo else None
            for choice in range(plan.n):
                self._cancel_scope.check()
                self._choices.append(live := LiveChoice(model, prepared, choice, plan.logprobs))
                self._cancel_scope.adopt(live.generation)
                live.stream.watch(self._waker(live.generation, plan.stream))
                formatters.append(plan.formatter(live, len(formatters), prompt))
        self._wake()  # a choice may have moved before it was watched
        return formatters

    def _waker(self, task: Pending, each_token: bool) -> Callable[[], None]:
        last, between_tokens = 0.0, self._service.metrics.between_tokens

        def wake() -> None:
            nonlocal last
            before, last = last, time.perf_counter()
            if before and not task.abandoned:
                between_tokens.observe(last - before)
            if each_token or task.stop_reason:
                self._wake()

        return wake

    async def _stream(
        self, plan: ResponsePlan, formatters: Sequence[Formatter], envelope: Envelope, send: Send
    ) -> None:
        async def write(data: bytes, more: bool = True) -> None:
            if data:
                await send({"type": "http.response.body", "body": data, "more_body": more})

        def events(choices: Iterable[Choice]) -> bytes:
            return b"".join(_event(envelope.chunk(choice)) for choice in choices)

        headers = envelope.headers | {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}
        raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": raw_headers})
        try:
            await write(await asyncio.to_thread(events, (formatter.first() for formatter in formatters)))
            while unfinished := [formatter for formatter in formatters if formatter.live.run is None]:
                if not await self._wait():
                    await write(b": waiting\n\n")
                await write(events(choice for formatter in unfinished for choice in formatter.progress()))
                if await self._finish_stopped():
                    await write(events(choice for formatter in unfinished for choice in formatter.progress()))
            ending = _event(envelope.usage_chunk(self._runs)) if plan.include_usage else b""
        except ClientLeft:
            raise
        except Exception as error:  # the status has gone, so the error travels as an event
            if not isinstance(error, ApiError):
                log_failure(error)
            ending = _event(api_error_for(error).to_data())
        await write(ending + b"data: [DONE]\n\n", more=False)

    async def _finish_stopped(self) -> bool:
        """Finish the choices that have stopped, and return whether there were any."""
        stopped = [live for live in self._choices if live.run is None and live.generation.stop_reason]
        if recordings := await self._finish(stopped):
            await asyncio.wait(recordings, timeout=PATIENCE)  # the id opens the run as soon as the client has it all
        for run in (live.run for live in stopped if live.run):
            if run.stop_reason == "cancelled":
                self._cancel_scope.check()
            if run.stop_reason in ("error", "cancelled"):
                raise ApiError(500, f"Run {run.id} failed. {run.stop_detail or 'It was cancelled.'}", "run_failed")
        return bool(stopped)

    async def _finish(self, choices: Sequence[LiveChoice]) -> list[asyncio.Task[bool]]:
        """Make the choices' runs and start to record them, after any summaries in their prompts."""
        runs = self._cancel_scope.take_summaries()
        if choices:
            runs += await asyncio.to_thread(lambda: [live.stream.cancel() for live in choices])
        for live, run in zip(choices, runs[len(runs) - len(choices) :], strict=True):
            live.run = run
            live.stream.watch(lambda: None)  # or the choice and its waker keep each other in memory
            finish = {"cancelled": "abort", "error": "error"}.get(run.stop_reason) or finish_reason(run)
            self._service.metrics.count(run, finish, self._started - self._arrived)
        recordings = [asyncio.create_task(self._service.keep(run)) for run in runs]
        self._recordings += recordings
        return recordings


def _remark(runs: Sequence[Run]) -> str:
    if not runs:
        return ""
    more, usage = f" and {len(runs) - 1} more" if runs[1:] else "", runs[0].usage
    counts = f"{usage.prompt_tokens} tokens in, {usage.cached_tokens} cached, {usage.completion_tokens} out"
    return f"run {runs[0].id} ({counts}, stopped by {runs[0].stop_reason}){more}"
