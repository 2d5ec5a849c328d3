"""One request's work, whichever API it came by: its places in the queue, its tasks in the engine, and their runs.

A run is stored as soon as it ends, however much of the response the client has read. When the client leaves, or the
server can wait no longer, the tasks are cancelled and their runs are stored too.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from fastapi import Request, Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenglass.api.background import Pending
from tokenglass.api.pool import Lease
from tokenglass.api.stream import Stream
from tokenglass.base.notices import announcing
from tokenglass.runs.record import Run
from tokenglass.server.errors import ClientLeft
from tokenglass.server.labels import parent_span
from tokenglass.server.log import log_failure
from tokenglass.server.metrics import ModelMetrics
from tokenglass.server.outcome import failure_of
from tokenglass.server.run_writer import RunWrite, not_recorded, written
from tokenglass.server.service import Service, shutting_down

HEARTBEAT = 15  # seconds of silence after which a stream sends something, so that no proxy hangs up
Result = TypeVar("Result")


@dataclass
class FollowedAnswer:
    stream: Stream
    metrics: ModelMetrics
    run: Run | None = None  # set once the store has it, has refused it, or has been waited for long enough
    write: RunWrite | None = None
    finishing: asyncio.Task[None] | None = None


class ActiveRequest:
    """Made by `WorkResponse`. Its coroutines are for the event loop; any thread may call the other methods."""

    def __init__(self, service: Service, places: ExitStack, size: int, traceparent: str | None) -> None:
        self.traceparent = traceparent
        self.service, self._places, self._turn = service, places, service.turn_for(size)
        self._loop, self._moved = asyncio.get_running_loop(), asyncio.Event()
        self.arrived = self.started = time.perf_counter()
        self._tasks: list[Pending] = []
        self._answers: list[FollowedAnswer] = []
        self.summaries: list[RunWrite] = []  # of the runs that wrote the summary in the prompt
        self._cause: Exception | None = None
        self.lease = places.enter_context(Lease(service.catalog.pool, self.check))

    async def prepared(self, work: Callable[[], Result]) -> Result:
        """Do slow work on the body in a thread. Large bodies take turns, and keep no small one waiting."""

        def in_turn() -> Result:
            with self._turn, announcing(False):
                self.check()
                return work()

        return await asyncio.wrap_future(self.service.threads.submit(in_turn))

    @contextmanager
    def out_of_turn(self) -> Iterator[None]:
        """Within `prepared`, let other bodies have their turn while this one waits for a model."""
        self._turn.release()
        try:
            yield
        finally:
            self._turn.acquire()

    async def admit(self, answers: int) -> None:
        """Take a place in the queue for each answer, or raise a 429."""
        self._places.enter_context(self.service.admitted(answers - 1, holding=1))

    def submit(self, run: Run) -> RunWrite:
        return self.service.writer.submit(run, parent_span(self.traceparent))

    def adopt(self, task: Pending) -> None:
        """Have a task end with the request, and `wait` return when it moves."""
        task.wake = self._wake
        self._tasks.append(task)
        if self._cause:
            task.abandoned = True

    def follow(self, stream: Stream, *, metrics: ModelMetrics, each_token: bool) -> FollowedAnswer:
        """Adopt an answer, and store its run when it ends. `wait` returns then, and sooner with `each_token`."""
        answer, last = FollowedAnswer(stream, metrics), 0.0
        if not self._answers:
            self.started = time.perf_counter()
        self._answers.append(answer)
        self.adopt(generation := stream.watch(lambda: None))

        def wake() -> None:
            nonlocal last
            before, last = last, time.perf_counter()
            if before and not generation.abandoned:
                metrics.between_tokens.observe(last - before)
            if generation.stop_reason:
                self._loop.call_soon_threadsafe(self._finishing, answer)
            if each_token:
                self._wake()

        if stream.watch(wake).stop_reason:  # it may have ended, or moved, before it was watched
            self._loop.call_soon_threadsafe(self._finishing, answer)
        self._wake()
        return answer

    def end(self, cause: Exception) -> None:
        """Cancel the tasks. From now on `check` and `wait` raise the first cause."""
        self._cause = self._cause or cause
        for task in list(self._tasks):
            task.abandoned = True
        self._wake()

    def release(self) -> None:
        """Drop the cause's traceback, whose frames would keep the whole request in memory until a full collection."""
        if self._cause:
            self._cause.__traceback__ = None

    def check(self) -> None:
        if self._cause:
            raise self._cause

    async def wait(self) -> bool:
        """Wait for progress, and raise if an answer has failed. False if a heartbeat's time passed without any."""
        with suppress(TimeoutError):
            async with asyncio.timeout(HEARTBEAT):
                await self._moved.wait()
        moved = self._moved.is_set()
        self._moved.clear()
        self.check()
        return moved

    async def finished(self) -> None:
        """Wait until each answer has its run, and raise if one has failed."""
        while any(answer.run is None for answer in self._answers):
            await self.wait()
        self.check()

    async def stop(self) -> None:
        """Cancel whatever is left, and wait until each answer has its run."""
        self.end(ClientLeft())
        await asyncio.gather(*map(self._finishing, self._answers))

    @property
    def runs(self) -> list[Run]:
        return [answer.run for answer in self._answers if answer.run]

    @property
    def writes(self) -> list[RunWrite]:
        """Those of the summaries, and of the answers that have their run."""
        return [*self.summaries, *(answer.write for answer in self._answers if answer.run and answer.write)]

    def _wake(self) -> None:
        if not self._moved.is_set():
            self._loop.call_soon_threadsafe(self._moved.set)

    def _finishing(self, answer: FollowedAnswer) -> asyncio.Task[None]:
        answer.finishing = answer.finishing or asyncio.create_task(self._finish(answer))
        return answer.finishing

    async def _finish(self, answer: FollowedAnswer) -> None:
        def submit() -> tuple[Run, RunWrite]:
            return (run := answer.stream.cancel()), self.submit(run)

        try:
            run, answer.write = await asyncio.to_thread(submit)
        except Exception as error:  # nobody awaits this task yet, and the response would wait for good
            log_failure(error)
            return self.end(error)
        answer.stream.watch(lambda: None)  # or the answer and its waker keep each other in memory
        answer.metrics.count(run, self.started - self.arrived)
        await written([answer.write, *self.summaries])
        answer.run = run
        if failure := failure_of(run, not_recorded([answer.write]).values()):
            self.end(failure)
        return self._wake()


class WorkResponse(Response):
    """A response that does its work as it is sent, since only then can it hear the client leave."""

    def __init__(self, service: Service, body: bytes, respond: Callable[[ActiveRequest], Awaitable[ASGIApp]]) -> None:
        super().__init__()
        self._service, self._size, self._respond = service, len(body), respond

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        with ExitStack() as stack, suppress(ClientLeft):
            stack.enter_context(service.admitted())
            active = ActiveRequest(service, stack, self._size, Headers(scope=scope).get("traceparent"))
            stack.callback(active.release)
            stack.callback(asyncio.create_task(_listen(receive, active)).cancel)
            service.interruptions.add(interruption := lambda: active.end(shutting_down()))
            stack.callback(service.interruptions.discard, interruption)
            try:
                response = await self._respond(active)
                await response(scope, receive, send)
            finally:
                await active.stop()
                scope["remark"] = _remark(active.runs)
                await written(active.writes, however_long=True)  # a slow store holds the queue back, to bound memory


async def in_thread(service: Service, request: Request, work: Callable[[bytes, ActiveRequest], Response]) -> Response:
    """Answer a request that makes no run. `work` gets its body."""
    body = await request.body()
    return WorkResponse(service, body, lambda active: active.prepared(partial(work, body, active)))


async def _listen(receive: Receive, active: ActiveRequest) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    active.end(ClientLeft())


def _remark(runs: Sequence[Run]) -> str:
    if not runs:
        return ""
    more, usage = f" and {len(runs) - 1} more" if runs[1:] else "", runs[0].usage
    counts = f"{usage.prompt_tokens} tokens in, {usage.cached_tokens} cached, {usage.completion_tokens} out"
    return f"run {runs[0].id} ({counts}, stopped by {runs[0].stop_reason}){more}"
