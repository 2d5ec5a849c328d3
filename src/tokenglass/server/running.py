"""Starting a server, and stopping it without losing an answer."""

import asyncio
import errno
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import cast

import uvicorn
from fastapi import FastAPI

from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.validate import whole
from tokenglass.server.connection import Connection, Connections
from tokenglass.server.log import log
from tokenglass.server.service import Service

GRACE = 5  # seconds for interrupted requests to say so and be recorded
KEEP_ALIVE = 75  # longer than clients and proxies keep theirs, or a request could meet a closing connection
BACKLOG, ACCEPTED_AT_ONCE = 2048, 8  # few at once, so that idle connections make room before the files run out
SWITCH_INTERVAL = 0.0005  # the engine gives up the GIL at each kernel call, and waits this long to get it back


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket. Port 0 takes any that is free."""
    whole("--port", port, 0, 65535)
    try:
        found = socket.getaddrinfo(host.strip("[]") or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        made = socket.create_server(address[:2], family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        if number == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use. Stop the program that has it, or give another --port.") from None
        cause = os.strerror(number) if number > 0 else "the name is not known"
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. Check --host and --port.") from None
    # asyncio switches Nagle's delay off only for sockets that name their protocol.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, made.detach())


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    def __init__(self, app: FastAPI, ready: Callable[[], object]) -> None:
        self._service: Service = app.state.service
        self._ready, self._hurry = ready, False
        self._connections = Connections(self._service.options.client_timeout)
        config = uvicorn.Config(
            app,
            loop="asyncio",
            http=cast(type[asyncio.Protocol], partial(Connection, self._connections)),
            backlog=ACCEPTED_AT_ONCE,
            lifespan="on",
            ws="none",
            log_config=None,
            log_level="critical",  # its errors would quote requests
            access_log=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE,
            timeout_graceful_shutdown=self._service.options.drain_seconds + GRACE,
        )
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Start to drain. uvicorn's own re-raises the signal, and on a second Ctrl-C skips the recording."""
        self.force_exit = self._hurry and sig == signal.SIGINT
        self._hurry, self.should_exit, self._service.draining = self.should_exit, True, True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().set_exception_handler(self._connections.on_loop_error)
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(BACKLOG)  # asyncio has one number for both
        self._ready()

    async def on_tick(self, counter: int) -> bool:
        if counter % 5 == 0:  # twice a second
            self._connections.drop_stalled()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.draining = True
        if waiting := self._service.queued:
            seconds = self._service.options.drain_seconds
            log.info("Finishing the answers under way (%d) within %d s. Ctrl-C ends them now.", waiting, seconds)
        timer = asyncio.create_task(self._interrupt_late())
        await super().shutdown(sockets)
        timer.cancel()

    async def _interrupt_late(self) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._service.options.drain_seconds
        while True:
            if late := self._hurry or loop.time() >= deadline:
                self._service.interrupt()
            self._connections.drop_stalled(1 if late else None)
            await asyncio.sleep(0.05)


@contextmanager
def _switching_quickly() -> Iterator[None]:
    before = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_INTERVAL)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


def serve(app: FastAPI, listener: socket.socket, ready: Callable[[str], object] = lambda url: None) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish the requests under way and refuse new ones."""
    with listener, _switching_quickly():
        _Server(app, lambda: ready(url_of(listener))).run([listener])


@contextmanager
def at_several_ports(app: FastAPI, count: int) -> Iterator[list[str]]:
    """Serve on free loopback ports, in a thread, and yield their URLs."""
    with ExitStack() as stack:
        listeners, started = [stack.enter_context(listen("127.0.0.1", 0)) for _ in range(count)], Future[None]()
        server = _Server(app, lambda: started.set_result(None))

        def run() -> None:
            try:
                server.run(listeners)
            finally:
                if not started.done():
                    started.set_exception(TokenglassError("The server did not start."))

        stack.enter_context(_switching_quickly())
        thread = threading.Thread(target=run, name="tokenglass-server", daemon=True)
        thread.start()
        try:
            started.result()
            yield [url_of(listener) for listener in listeners]
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def in_background(app: FastAPI) -> Iterator[str]:
    with at_several_ports(app, 1) as (url,):
        yield url
