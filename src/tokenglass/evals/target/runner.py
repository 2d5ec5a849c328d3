"""Answering jobs by calling the target. Each worker has a port of its own, so a request's port names its case."""

import secrets
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from queue import SimpleQueue
from typing import Any
from urllib.parse import urlsplit

import msgspec
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenglass.api.embedder import Embedder
from tokenglass.api.model import Model
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.evals.cases.recorded import MAX_TOKENS
from tokenglass.evals.jobs import Job, JobResult, LocalRunner, ModelSummary, TargetAnswer, derived_seed
from tokenglass.evals.target.function import IN_A_WORKER, Location
from tokenglass.evals.target.providers import environment_for
from tokenglass.evals.target.worker import WorkerReply, WorkerStart
from tokenglass.runs.record import Request, Run, hash_of_text
from tokenglass.runs.store import Store
from tokenglass.runs.store.batch_writer import keep_together
from tokenglass.server.app import create_app
from tokenglass.server.catalog import catalog_of
from tokenglass.server.options import Options
from tokenglass.server.running import at_several_ports

WORKERS, MOST_NOTICES = 4, 10


@dataclass
class _Call:
    """One call of the target, and the requests that it has made."""

    settings: dict[str, Any]
    sample: int
    trace: str = field(default_factory=lambda: secrets.token_hex(16))
    runs: list[Run] = field(default_factory=list)
    asked: Counter[str] = field(default_factory=Counter)

    def settings_for(self, request: Request) -> dict[str, Any]:
        """A request has the case's seed, whatever came before it. One that is repeated gets a new one each time."""
        self.asked[key := hash_of_text(repr((request.messages, request.text, request.ids)))] += 1
        if (self.sample, self.asked[key]) == (0, 1):
            return self.settings
        return self.settings | {"seed": derived_seed(self.settings["seed"], f"{self.sample} {self.asked[key]}")}


class _TargetProcess:
    """A process that holds the target. It starts when it is needed, and again after it has died."""

    def __init__(self, location: Location, url: str, seconds: float) -> None:
        self.location, self.url, self.seconds = location, url, seconds
        self.call: _Call | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._closed = threading.Lock(), False

    def start(self) -> str:
        """Import the target, and return a hash of its files."""
        command, environment = [sys.executable, "-P", "-m", WorkerStart.__module__], environment_for(self.url)
        with self._lock:
            if self._closed:
                raise InputError("The evaluation has ended.")
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._process = subprocess.Popen(command, env=environment | {IN_A_WORKER: "1"}, **pipes)
        if (reply := self._exchange(WorkerStart(self.location, self.url, sys.path))).failure:
            raise InputError(f"The target {self.location.label} cannot be imported. {reply.failure.rstrip('.:')}.")
        return reply.text

    def answer(self, job: Job, sample: int) -> TargetAnswer:
        if self._process is None:
            self.start()
        self.call = call = _Call(job.settings, sample)
        reply, self.call = self._exchange(job.case), None
        return TargetAnswer(reply.text, tuple(sorted(call.runs, key=lambda run: run.timing.started)), reply.failure)

    def _exchange(self, message: object) -> WorkerReply:
        process, late, line = self._process, threading.Event(), b""
        assert process and process.stdin and process.stdout

        def give_up() -> None:
            late.set()
            process.kill()

        (timer := threading.Timer(self.seconds, give_up)).start()
        try:
            with suppress(OSError):  # it has died
                process.stdin.write(msgspec.json.encode(message) + b"\n")
                process.stdin.flush()
                line = process.stdout.readline()
        finally:
            timer.cancel()
        if line.endswith(b"\n") and not late.is_set():
            return msgspec.json.decode(line, type=WorkerReply)
        self.end()
        ended = f"took more than {self.seconds:g} s" if late.is_set() else f"died with status {process.returncode}"
        return WorkerReply("", f"never came: the target's process {ended}")

    def kill(self) -> None:
        """From any thread, end the process for good."""
        with self._lock:
            self._closed = True
            if self._process:
                self._process.kill()

    def end(self) -> None:
        with self._lock, suppress(OSError):  # what was written to it cannot be flushed
            process, self._process = self._process, None
            if process:
                with process:  # this closes its pipes, and waits for it
                    process.kill()


class _Tracing:
    """Gives each request the trace of the call that its worker is making."""

    def __init__(self, app: ASGIApp, workers: Mapping[int | None, _TargetProcess]) -> None:
        self._app, self._workers = app, workers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (call := self._workers[scope["server"][1]].call):
            MutableHeaders(scope=scope)["traceparent"] = f"00-{call.trace}-{call.trace[:16]}-01"
        await self._app(scope, receive, send)


class TargetRunner:
    def __init__(self, model: Model, store: Store) -> None:
        self._model, self._store, self._code = model, store, ""
        self._workers: dict[int | None, _TargetProcess] = {}
        self._announced: set[str] = set()

    @contextmanager
    def started(
        self, location: Location, embedder: Embedder | None, think: bool | None, workers: int | None, seconds: float
    ) -> Iterator[None]:
        """Serve the model, and import the target in the first worker."""
        catalog, options = catalog_of(self._model, embedder=embedder), Options(think=think)
        app = create_app(catalog, options, store=self._store, keep=self._keep, defaults_for=self._settings_for)
        app.add_middleware(_Tracing, self._workers)
        with at_several_ports(app, workers or WORKERS) as urls, ExitStack() as stack:
            for url in urls:
                self._workers[urlsplit(url).port] = worker = _TargetProcess(location, url, seconds)
                stack.callback(worker.end)
            self._code = next(iter(self._workers.values())).start()
            yield

    def _call_of(self, request: Request) -> _Call | None:
        return next((call for w in self._workers.values() if (call := w.call) and call.trace == request.trace), None)

    def _settings_for(self, request: Request) -> Mapping[str, Any]:
        return call.settings_for(request) if (call := self._call_of(request)) else {"seed": 0}

    def _keep(self, runs: Sequence[Run]) -> list[bool]:
        """Store runs at once, since the application's next request may name one."""
        for run in runs:
            if call := self._call_of(run.request):
                call.runs.append(run)
                self._tell_of(run, call.settings)
        return keep_together(self._store, runs)

    def _tell_of(self, run: Run, settings: Mapping[str, Any]) -> None:
        given = (name for name, value in settings.items() if (name, value) != ("max_tokens", MAX_TOKENS))
        own = [name for name in given if run.setting_sources.get(name) == "request"]
        for notice in (*run.notices, *(f"The application sets {name} itself, and its value is used." for name in own)):
            if notice not in self._announced and len(self._announced) < MOST_NOTICES:
                self._announced.add(notice)
                announce(notice)

    def describe(self) -> ModelSummary:
        about, label = LocalRunner(self._model).describe(), next(iter(self._workers.values())).location.attribute
        decisive = about.decisive | {"target": [label, self._code]}
        return replace(about, decisive=decisive, temperature=None)  # the application may set its own

    def answer(self, jobs: Iterable[Job], count: int, batch: int | None) -> Generator[JobResult, None, None]:
        idle, jobs, running = SimpleQueue[_TargetProcess](), iter(jobs), set[Future[JobResult]]()
        for worker in self._workers.values():
            idle.put(worker)

        def run(job: Job) -> JobResult:
            worker = idle.get()
            try:
                return JobResult(job.number, (), None, tuple(worker.answer(job, sample) for sample in job.samples))
            finally:
                idle.put(worker)

        with ThreadPoolExecutor(len(self._workers), "tokenglass-target") as pool:
            try:
                while running := running | {
                    pool.submit(run, job) for job in islice(jobs, len(self._workers) - len(running))
                }:
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    yield from (future.result() for future in done)
            finally:
                for worker in self._workers.values():
                    worker.kill()
