"""The process that imports the target and calls it, one case at a time.

It reads a `WorkerStart` and then a case on each line, and answers each line with a `WorkerReply`.
"""

import asyncio
import hashlib
import inspect
import os
import signal
import sys
import sysconfig
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tokenglass.base.errors import InputError
from tokenglass.evals.cases.case import Case
from tokenglass.evals.target.function import Location, imported
from tokenglass.evals.target.providers import addresses, is_provider

# Code that is not the application's own.
LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[2]))


@dataclass(frozen=True)
class WorkerStart:
    location: Location
    url: str
    path: list[str]  # the caller's sys.path


@dataclass(frozen=True)
class WorkerReply:
    text: str = ""  # the answer; after `WorkerStart`, a hash of the files that the import read
    failure: str | None = None


class Watch:
    """An audit hook. It refuses to look up a provider's name, and notes the files that are read during the import."""

    def __init__(self) -> None:
        self.refused: str | None = None
        self.files: set[str] | None = set()

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("socket.getaddrinfo", "socket.gethostbyname") and is_provider(host := arguments[0]):
            self.refused = host.decode(errors="replace") if isinstance(host, bytes) else host
            raise PermissionError(f"tokenglass keeps an evaluation away from {self.refused}")
        reading = event == "open" and self.files is not None and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if reading and self.files is not None and not isinstance(arguments[0], int):
            self.files.add(os.fsdecode(arguments[0]))

    def hash_of_files(self) -> str:
        """Stop noting, and hash the application's modules and the files that they read."""
        modules = (vars(module).get("__file__") for module in list(sys.modules.values()) if inspect.ismodule(module))
        names, self.files = {*(self.files or ()), *(name for name in modules if isinstance(name, str))}, None
        digest = hashlib.sha256()
        for path in sorted(Path(name).absolute() for name in names):
            with suppress(OSError):
                own = not str(path).startswith(LIBRARIES) and ".pyc" not in path.suffixes and path.is_file()
                if own and path.stat().st_size:  # the system's files under /proc have no size
                    with path.open("rb") as file:
                        digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


def _described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith((*LIBRARIES, "<"))]
    where = f" at line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
    return f"{type(error).__name__}{where}: {' '.join(str(error).split()):.300}".rstrip(": .")


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


def _answer(function: Callable[..., Any], case: Case, loop: asyncio.Runner, watch: Watch) -> WorkerReply:
    watch.refused = None
    try:
        if inspect.isawaitable(result := function(case)):
            result = loop.run(_awaited(result))  # always the one loop, to which a client's connections belong
        reply = (
            WorkerReply(result)
            if isinstance(result, str)
            else WorkerReply("", f"is not text: it returned {result!r:.80}")
        )
    except BaseException as error:  # the application may also exit, or be cancelled
        reply = WorkerReply("", f"raised {_described(error)}")
    if watch.refused:
        return WorkerReply(
            reply.text, f"tried to reach {watch.refused}. Let the client take its base URL from its variable"
        )
    return reply


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the caller, which ends this process
    with os.fdopen(os.dup(0), "rb") as lines, os.fdopen(os.dup(1), "wb") as out, asyncio.Runner() as loop:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # what the application prints goes to stderr

        def send(reply: WorkerReply) -> None:
            text, failure = ((part or "").encode(errors="backslashreplace").decode() for part in vars(reply).values())
            out.write(msgspec.json.encode(WorkerReply(text, failure or None)) + b"\n")
            out.flush()

        start = msgspec.json.decode(lines.readline(), type=WorkerStart)
        sys.path[:], sys.argv[:] = start.path, [start.location.file or start.location.label]
        sys.addaudithook(watch := Watch())
        try:
            function = imported(start.location)
            for name in (name for name, url in addresses(start.url).items() if os.environ.get(name, url) != url):
                raise InputError(f"It sets {name}, so its requests would go elsewhere. Set it only if it is unset")
        except BaseException as error:
            return send(
                WorkerReply("", str(error) if isinstance(error, InputError) else f"It raised {_described(error)}")
            )
        send(WorkerReply(watch.hash_of_files()))
        for line in lines:
            send(_answer(function, msgspec.json.decode(line, type=Case), loop, watch))
    return None


if __name__ == "__main__":
    main()
