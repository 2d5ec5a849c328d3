"""Relaying one reply from the upstream to the application, until either hangs up."""

import asyncio
from contextlib import aclosing

import httpx2
from fastapi import Response
from starlette.types import Receive, Scope, Send

from tokenglass.base.notices import announce
from tokenglass.remote.endpoint import Endpoint
from tokenglass.remote.keys import Keys
from tokenglass.remote.observing import told
from tokenglass.remote.transport import LONGEST_ERROR, explained, hidden_headers
from tokenglass.server.errors import ApiError
from tokenglass.server.proxy.recorder import Recorder
from tokenglass.server.service import Service, shutting_down

RUN_HEADER = "x-tokenglass-run"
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
    ) -> None:
        super().__init__()
        self._service, self._endpoint, self._transport, self._request = service, endpoint, transport, request
        self._recorder, self._keys = recorder, keys
        self._begun = False
        self._recording: asyncio.Future[None] | None = None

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
            if interrupted and not self._begun:
                raise shutting_down()
            if not relaying.cancelled():
                relaying.result()

    async def _relay(self, send: Send) -> None:
        try:
            async with aclosing(await self._transport.handle_async_request(self._request)) as reply:
                if self._recorder:
                    self._recorder.transcript.status = reply.status_code
                await (self._stream if reply.is_success else self._relay_error)(reply, send)
        except httpx2.HTTPError as error:
            fault = told(explained(error, self._endpoint), self._keys)
            announce(fault)
            if self._recorder:
                self._recorder.transcript.fail(fault)
            if not self._begun:
                raise ApiError(504 if isinstance(error, httpx2.TimeoutException) else 502, fault, "upstream") from None
        else:
            await self._recorded()
            await send({"type": "http.response.body"})

    async def _begin(self, reply: httpx2.Response, send: Send) -> None:
        headers = [
            (name, value)
            for name, value in hidden_headers(reply.headers, self._endpoint.keys)
            if name.decode("latin-1") not in NOT_PASSED_BACK and not name.startswith(b"access-control-")
        ]
        headers += [NO_SCRIPTS, *([(RUN_HEADER.encode(), self._recorder.id.encode())] if self._recorder else [])]
        self._begun = True
        await send({"type": "http.response.start", "status": reply.status_code, "headers": headers})

    async def _stream(self, reply: httpx2.Response, send: Send) -> None:
        await self._begin(reply, send)
        async for data in reply.aiter_bytes():
            if self._recorder and not self._recording:
                self._recorder.transcript.feed(data)
                if (
                    self._recorder.transcript.done
                ):  # an application that has its whole answer finds the run in the store
                    await self._recorded()
            await send({"type": "http.response.body", "body": data, "more_body": True})

    async def _relay_error(self, reply: httpx2.Response, send: Send) -> None:
        """Relay an error, read whole to hide any key that the application was never given."""
        data = await anext(reply.aiter_bytes(LONGEST_ERROR), b"")
        data = self._endpoint.keys.hidden_in_error(data.decode("latin-1")).encode("latin-1")
        if self._recorder:
            self._recorder.transcript.feed(data)
        await self._begin(reply, send)
        await send({"type": "http.response.body", "body": data, "more_body": True})

    async def _recorded(self, cancelled: bool = False) -> None:
        """Record the runs once, even if the application leaves meanwhile."""
        if self._recorder:
            self._recording = self._recording or asyncio.ensure_future(self._record(self._recorder, cancelled))
            await asyncio.shield(self._recording)

    async def _record(self, recorder: Recorder, cancelled: bool) -> None:
        for run in await asyncio.to_thread(recorder.runs, cancelled):
            await self._service.keep(run)
