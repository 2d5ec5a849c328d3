"""A client's connection. uvicorn would wait for good on one that sends no request, or reads no response."""

import asyncio
import errno
import os
import sys
import time
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from tokenglass.server.log import log

QUIET_SECONDS = 60  # between two warnings about the limit on open files


def most_connections() -> int:
    """Return three quarters of the limit on open files. The store needs some, and so does a proxy's upstream."""
    files = -1 if sys.platform == "win32" else os.sysconf("SC_OPEN_MAX")
    return files * 3 // 4 if files > 0 else sys.maxsize


class Connections:
    """A server's connections, and the limits on them."""

    def __init__(self, timeout: float) -> None:
        self.open: dict[Connection, None] = {}  # the oldest first
        self._timeout, self._most, self._warned = timeout, most_connections(), -float("inf")

    def add(self, connection: "Connection") -> None:
        """Take a new connection. At the limit, the one that has waited longest to send a request makes room."""
        if len(self.open) >= self._most:
            self._warn()
            if idle := [other for other in self.open if other.awaits_request]:
                min(idle, key=lambda other: other.moved).drop()
        self.open[connection] = None

    def drop_stalled(self, seconds: float | None = None) -> None:
        """Drop each connection whose client has kept the server waiting too long. To be called every so often."""
        for connection in list(self.open):
            if connection.stalled_for() > (self._timeout if seconds is None else seconds):
                connection.drop()

    def on_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Handle the event loop's errors. Its own way is a traceback for each connection that it cannot accept."""
        if getattr(context.get("exception"), "errno", None) in (errno.EMFILE, errno.ENFILE):
            self._warn()
        else:
            loop.default_exception_handler(context)

    def _warn(self) -> None:
        if (now := time.monotonic()) > self._warned + QUIET_SECONDS:
            log.warning("Connections are near the limit on open files, so idle ones are closed. Raise `ulimit -n`.")
            self._warned = now


class Connection(H11Protocol):
    def __init__(self, among: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._among, self._unsent = among, 0
        self.moved = time.monotonic()  # when the client last sent or read, or was not being waited for

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._among.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._among.open.pop(self, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self.moved = time.monotonic()
        super().data_received(data)

    def resume_writing(self) -> None:
        self.moved = time.monotonic()
        super().resume_writing()

    def drop(self) -> None:
        """Hang up. A request under way hears that its client has left."""
        if self.transport.get_write_buffer_size():
            log.info("A client stopped reading its response, and was dropped. See --client-timeout.")
        self._among.open.pop(self, None)
        self.transport.abort()

    @property
    def awaits_request(self) -> bool:
        """Whether there is no whole request to answer, and nothing left to send."""
        answering = self.cycle is not None and not (self.cycle.response_complete or self.cycle.more_body)
        return not answering and not self.transport.get_write_buffer_size()

    def stalled_for(self) -> float:
        """Return the seconds for which the client has sent none of its request, or read none of its response."""
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        kept_alive = self.timeout_keep_alive_task is not None  # between requests, uvicorn's own timer runs
        if not (self._unsent == before if self._unsent else self.awaits_request and not kept_alive):
            self.moved = time.monotonic()
        return time.monotonic() - self.moved
