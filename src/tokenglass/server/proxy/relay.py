"""Relaying one reply from the upstream to the application, until either hangs up."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import aclosing

import httpx2
from fastapi import Response
from starlette.types import Receive, Scope, Send

from tokenglass.base.notices import announce
from tokenglass.remote.endpoint import Endpoint
from tokenglass.remote.keys import Keys
from tokenglass.remote.observing import told
from tokenglass.remote.transcript import LARGEST_REPLY, Transcript
from tokenglass.remote.transport import LONGEST_ERROR, explained, hidden_headers
from tokenglass.server.errors import ApiError
from tokenglass.server.labels import parent_span
from tokenglass.server.proxy.recorder import Recorder
from tokenglass.server.remarks import RUN_HEADER
from tokenglass.server.run_writer import RunWrite, not_recorded, written
from tokenglass.server.service import Service, shutting_down

NOT_RECORDED_HEADER = "x-tokenglass-not-recorded"
HOP_BY_HOP = (
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "te", "trailer", "transfer-encoding"),
    *("upgrade", "content-length"),
)
# The last three would let the upstream speak for this server's origin, which is also the inspector's.
NOT_PASSED_BACK = (*HOP_BY_HOP, "content-encoding", "date", "set-cookie", "alt-svc", "strict-transport-security")
NO_SCRIPTS = (b"content-security-policy", b"sandbox")


class Relay(Response):
    def __init__(
        self,
        service: Service,
        endpoint: Endpoint,
        transport: httpx2.AsyncBaseTransport,
        request: httpx2.Request,
        recorder: Recorder | None,
        keys: Keys,
        on_recorded: Callable[[Recorder], object],
    ) -> None:
        super().__init__()
        self._service, self._endpoint, self._transport, self._request = service, endpoint, transport, request
        self._recorder, self._keys, self._on_recorded = recorder, keys, on_recorded
        self._begun = False
        self._recording: asyncio.Future[None] | None = None
        self._writes: list[RunWrite] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Relay the reply. If it was cut upstream, return before its end, so that the server hangs up too."""
        with self._service.admitted():
            scope["remark"] = self._recorder and f"run {self._recorder.id}"
            relaying, left = asyncio.create_task(self._relay(send)), asyncio.ensure_future(receive())
            self._service.interruptions.add(relaying.cancel)
            try:
                await asyncio.wait([relaying, left], return_when=asyncio.FIRST_COMPLETED)
            finally:
                self._service.interruptions.discard(relaying.cancel)
                interrupted = relaying.cancelled()
                left.cancel()
                relaying.cancel()
                await asyncio.wait([relaying])
                await self._recorded(cancelled=relaying.cancelled())
                await written(self._writes, however_long=True)
            if interrupted and not self._begun:
                raise shutting_down()
            if not relaying.cancelled():
                relaying.result()

    async def _relay(self, send: Send) -> None:
        try:
            async with aclosing(await self._transport.handle_async_request(self._request)) as reply:
                if self._recorder:
                    self._recorder.transcript.status = reply.status_code
                await (self._relay_success if reply.is_success else self._relay_error)(reply, send)
        except httpx2.HTTPError as error:
            announce(fault := self._fail(error))
            if not self._begun:
                raise ApiError(504 if isinstance(error, httpx2.TimeoutException) else 502, fault, "upstream") from None
        else:
            await send({"type": "http.response.body"})

    async def _begin(self, reply: httpx2.Response, send: Send) -> None:
        headers = [
            (name, value)
            for name, value in hidden_headers(reply.headers, self._endpoint.keys)
            if name.decode("latin-1") not in (*NOT_PASSED_BACK, RUN_HEADER) and not name.startswith(b"access-control-")
        ]
        headers += [NO_SCRIPTS, *([(RUN_HEADER.encode(), self._recorder.id.encode())] if self._recorder else [])]
        if missing := not_recorded(self._writes):
            headers.append((NOT_RECORDED_HEADER.encode(), ", ".join(missing).encode()))
        self._begun = True
        await send({"type": "http.response.start", "status": reply.status_code, "headers": headers})

    async def _relay_success(self, reply: httpx2.Response, send: Send) -> None:
        pieces, recorder = reply.aiter_bytes(), self._recorder
        if recorder is None:
            await self._begin(reply, send)
        elif _is_stream(recorder, reply.headers.get("content-type", "")):
            await self._begin(reply, send)
            await self._relay_events(pieces, recorder.transcript, send)
        else:
            await self._relay_whole(reply, pieces, recorder.transcript, send)
        async for data in pieces:  # all that is not recorded
            await _write(send, data)

    async def _relay_whole(
        self, reply: httpx2.Response, pieces: AsyncIterator[bytes], transcript: Transcript, send: Send
    ) -> None:
        """Relay a reply that is not a stream once it is recorded, so that a header can say if it was not."""
        held = []
        async for data in pieces:
            held.append(data)
            transcript.feed(data)
            if transcript.fault:
                break
        await self._recorded()
        await self._begin(reply, send)
        await _write(send, b"".join(held))

    async def _relay_events(self, pieces: AsyncIterator[bytes], transcript: Transcript, send: Send) -> None:
        """Relay a stream up to its last event, which waits for the store. A slow reader does not delay the record."""
        unsent, size, in_line, last = asyncio.Queue[bytes](), 0, False, b""

        async def pass_on() -> None:
            while True:
                await _write(send, await unsent.get())
                unsent.task_done()

        passing = asyncio.create_task(pass_on())
        try:
            async for data in pieces:
                transcript.feed(data)
                if transcript.done:
                    last = data
                    break
                unsent.put_nowait(data)
                size, in_line = size + len(data), not data.endswith((b"\r", b"\n"))
                if size > LARGEST_REPLY:
                    await unsent.join()
            await self._recorded()
            await unsent.join()
        except httpx2.HTTPError as error:
            self._fail(error)
            await self._recorded()
            await unsent.join()
            raise
        finally:
            passing.cancel()
        notices = _as_lines(not_recorded(self._writes).values(), transcript)
        await _write(send, _with_lines(last, in_line, notices))

    async def _relay_error(self, reply: httpx2.Response, send: Send) -> None:
        """Relay an error, read whole to hide any key that the application was never given."""
        data = await anext(reply.aiter_bytes(LONGEST_ERROR), b"")
        data = self._endpoint.keys.hidden_in_error(data.decode("latin-1")).encode("latin-1")
        if self._recorder:
            self._recorder.transcript.feed(data)
        await self._recorded()
        await self._begin(reply, send)
        await _write(send, data)

    def _fail(self, error: httpx2.HTTPError) -> str:
        fault = told(explained(error, self._endpoint), self._keys)
        if self._recorder:
            self._recorder.transcript.fail(fault)
        return fault

    async def _recorded(self, cancelled: bool = False) -> None:
        """Record the runs once, even if the application leaves meanwhile."""
        if self._recorder:
            self._recording = self._recording or asyncio.ensure_future(self._record(self._recorder, cancelled))
            await asyncio.shield(self._recording)

    async def _record(self, recorder: Recorder, cancelled: bool) -> None:
        parent = parent_span(self._request.headers.get("traceparent"))
        runs = await asyncio.to_thread(recorder.runs, cancelled)
        self._writes = [self._service.writer.submit(run, parent) for run in runs]
        self._on_recorded(recorder)
        await written(self._writes)


def _is_stream(recorder: Recorder, content_type: str) -> bool:
    stated = "event-stream" in content_type or "ndjson" in content_type
    return stated or (bool(recorder.sent.body.get("stream")) and "json" not in content_type)


async def _write(send: Send, data: bytes) -> None:
    if data:
        await send({"type": "http.response.body", "body": data, "more_body": True})


def _as_lines(notices: Collection[str], transcript: Transcript) -> bytes:
    """Word notices so that no client takes them for an answer: as comments, or as a line of Ollama's with no text."""
    if notices and transcript.reader.in_lines:
        nothing = {"model": "", "message": {"role": "assistant", "content": ""}, "response": "", "done": False}
        return json.dumps(nothing | {"tokenglass": {"notices": list(notices)}}).encode() + b"\n"
    return b"" if transcript.received.lstrip().startswith("{") else "".join(f": {one}\n" for one in notices).encode()


def _with_lines(data: bytes, in_line: bool, lines: bytes) -> bytes:
    """Put lines at the first start of a line in a piece of a stream."""
    if not lines:
        return data
    first, *rest = (data or b"\n").splitlines(keepends=True) if in_line else [b"", data]
    return b"".join([first, lines, *rest])
