"""Running many prompts as `Job`s, on a local model, an endpoint or Ray workers."""

import inspect
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Protocol, runtime_checkable

from tokenglass.api.background import FULL_BATCH, abandon, wait_for_any
from tokenglass.api.fitting import prepare_fitted
from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.protocol import LanguageModel, RunFailed
from tokenglass.api.remote import RemoteModel
from tokenglass.api.requests import build_request, check_think
from tokenglass.api.scoring import continuations, start_forced
from tokenglass.api.stream import Stream
from tokenglass.base.errors import ContextLengthError, InputError, TokenglassError
from tokenglass.base.validate import whole
from tokenglass.evals.cases.case import Case
from tokenglass.evals.cases.recorded import MAX_TOKENS
from tokenglass.kernels.machine import available_memory
from tokenglass.prompt.retrieval.meaning import Ranker
from tokenglass.runs.record import Document, Reply, Run, hash_of_text, since
from tokenglass.runs.versions import written_fields
from tokenglass.sampling.settings import checked

LARGEST_BATCH, REQUESTS_AT_ONCE, MOST_FAILURES_IN_A_ROW = 256, 4, 5


@dataclass(frozen=True)
class SharedInputs:
    """What all the cases share. A case's own system prompt and settings override these."""

    raw: bool
    system: str | None
    documents: tuple[Document, ...]
    settings: dict[str, Any]
    samples: int
    think: bool | None = since(3, None)  # written only when set, so an unfinished evaluation keeps its fingerprint


def shared_inputs(
    raw: bool,
    system: str | None,
    documents: Sequence[Document],
    settings: dict[str, Any],
    n: int,
    batch: int | None,
    think: bool | None,
) -> SharedInputs:
    """Check the arguments that `evaluate` and `sample` have in common."""
    if batch is not None:
        whole("batch", batch, 1, LARGEST_BATCH)
    if raw and system is not None:
        raise InputError("A system prompt needs the chat template, which raw switches off. Use one or the other.")
    check_think(think, raw=raw)
    settings = {"max_tokens": MAX_TOKENS} | checked(settings)
    documents = build_request(None, "", documents=documents, raw=True).documents
    return SharedInputs(raw, system, documents, settings, n, think)


@dataclass(frozen=True)
class Job:
    number: int
    prompt: Any
    options: dict[str, Any]  # of `model.request`: raw, system, think, documents, and any tools and schema
    settings: dict[str, Any]
    samples: range  # each run's `choice`
    scored: tuple[str, ...] = ()  # answers to force, one run each, in place of sampling
    ranker: Ranker | None = None  # of the documents' passages
    case: Case | None = None  # for a target

    @property
    def size(self) -> int:
        return len(self.scored or self.samples)


def derived_seed(seed: int, name: str) -> int:
    return int(hash_of_text(f"{seed} {name}")[:8], 16) >> 2


@dataclass(frozen=True)
class TargetAnswer:
    """What a target returned, and the runs of the requests that it made, in order. They are in the store."""

    text: str
    runs: tuple[Run, ...]
    failure: str | None  # why there is no answer

    @property
    def reply(self) -> Reply:
        """The text, with the tool calls of all the runs."""
        return Reply(self.text, None, tuple(call for run in self.runs if run.reply for call in run.reply.tool_calls))

    @property
    def run(self) -> Run | None:
        """The last run whose words the text holds, or else the last."""
        said = ((run, (run.reply.content if run.reply else run.text).strip()) for run in reversed(self.runs))
        return next((run for run, words in said if words and words in self.text), self.runs[-1] if self.runs else None)


@dataclass(frozen=True)
class JobResult:
    number: int
    runs: tuple[Run, ...]
    error: str | None = None
    answers: tuple[TargetAnswer, ...] = ()  # of a target, in place of runs


@dataclass(frozen=True)
class ModelSummary:
    name: str
    kind: str
    decisive: dict[str, Any]  # all about the model that decides its answers
    temperature: float | None  # if none is given


@runtime_checkable
class Runner(Protocol):
    def describe(self) -> ModelSummary: ...

    def answer(self, jobs: Iterable[Job], count: int, batch: int | None) -> Generator[JobResult, None, None]:
        """Yield a result for each of the `count` jobs, in any order, with `batch` runs under way at a time."""


def cache_limit() -> int:
    """Return a cache limit that makes long prompts wait their turn rather than fill the memory."""
    return max(available_memory() // 3, 1 << 28)


def _prepare(model: LanguageModel[Any], job: Job) -> PreparedRequest:
    request = model.request(job.prompt, **job.options)
    return prepare_fitted(model, request, job.settings, job.ranker)


def _result(number: int, runs: Iterable[Run]) -> JobResult:
    runs = tuple(runs)
    return JobResult(number, runs, next((run.stop_detail for run in runs if run.stop_reason == "error"), None))


@dataclass(frozen=True)
class LocalRunner:
    model: Model

    def describe(self) -> ModelSummary:
        identity, numerics, settings = self.model.identity, self.model.numerics, self.model.resolve({"seed": 0})[0]
        decisive = {"model": identity, "numerics": numerics, "settings": settings}
        written = {name: written_fields(record) for name, record in decisive.items()}
        return ModelSummary(identity.name, "exact", written, settings.temperature)

    def answer(self, jobs: Iterable[Job], count: int, batch: int | None) -> Generator[JobResult, None, None]:
        """Start a run whenever another ends, so that the batch stays full."""
        starts, active = self._starts(jobs), set[Stream]()
        begun: dict[int, tuple[Job, list[Stream]]] = {}
        try:
            while True:
                while len(active) < (batch or FULL_BATCH) and (start := next(starts, None)):
                    job, stream = start
                    if isinstance(stream, InputError):
                        yield JobResult(job.number, (), str(stream))
                    else:
                        active.add(stream)
                        begun.setdefault(job.number, (job, []))[1].append(stream)
                if not active:
                    return
                active -= wait_for_any(self.model, active)
                for job, streams in list(begun.values()):
                    if len(streams) == job.size and active.isdisjoint(streams):
                        del begun[job.number]
                        yield _result(job.number, (stream.cancel() for stream in streams))
        finally:
            for stream in active:
                abandon(self.model, stream)

    def _starts(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Stream | InputError]]:
        model = self.model
        for job in jobs:
            try:
                prepared = _prepare(model, job)
                forced = self._forced(prepared, job) if job.scored else []
            except InputError as error:
                yield job, error
                continue
            for one, ids in forced:
                yield job, start_forced(model, one, ids)
            for choice in () if forced else job.samples:
                yield job, model.start(prepared, choice=choice)

    def _forced(self, prepared: PreparedRequest, job: Job) -> list[tuple[PreparedRequest, list[int]]]:
        """Prepare a forced run for each scored text, tokenized in its place as `score` does."""
        model, request = self.model, prepared.request
        prefix, tails = continuations(model, prepared.prompt, job.scored, raw=job.options["raw"])
        if len(prefix) < len(prepared.prompt.ids):
            request = model.request(prefix, raw=True)
        if not all(tails):
            raise InputError("A choice has no tokens in this model's vocabulary. Spell it another way.")
        plain = {"temperature": 0, "seed": 0, "ignore_eos": True, "context": prepared.settings.context}
        forced = [(model.prepare(request, plain | {"max_tokens": len(ids)}), ids) for ids in tails]
        if any(len(one.prompt.ids) + len(ids) - 1 > one.settings.context for one, ids in forced):
            raise ContextLengthError("The prompt and a choice do not fit the context. Shorten them.")
        return forced


@dataclass(frozen=True)
class RemoteRunner:
    model: RemoteModel

    def describe(self) -> ModelSummary:
        name = self.model.identity.name
        return ModelSummary(name, "observed", {"endpoint": self.model.endpoint, "model": name}, None)

    def answer(self, jobs: Iterable[Job], count: int, batch: int | None) -> Generator[JobResult, None, None]:
        at_once, jobs = batch or REQUESTS_AT_ONCE, iter(jobs)
        pool, failures = ThreadPoolExecutor(at_once), 0
        queue = deque[tuple[int, list[Future[Run]]]]()
        try:
            while True:
                for job in islice(jobs, 2 * at_once - len(queue)):
                    queue.append((job.number, [pool.submit(self._run, job, choice) for choice in job.samples]))
                if not queue:
                    return
                (number, futures), kind = queue.popleft(), TokenglassError
                try:
                    done = _result(number, (future.result() for future in futures))
                except ContextLengthError as error:
                    yield JobResult(number, (), str(error))
                    continue
                except InputError as error:
                    done, kind = JobResult(number, (), str(error)), InputError
                yield done
                if (failures := 0 if done.error is None else failures + 1) == MOST_FAILURES_IN_A_ROW:
                    raise kind(f"Asking the endpoint failed {failures} times in a row. {done.error}")
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _run(self, job: Job, choice: int) -> Run:
        try:
            return self.model.start(_prepare(self.model, job), choice=choice).run
        except RunFailed as failure:
            return failure.run


def opened_model(model: Any, stack: ExitStack) -> Any:
    """Return a model, or what a function gives. `RayWorkers` that it gives are started, until the stack closes."""
    if not (inspect.isroutine(model) or isinstance(model, partial)):
        return model
    made = model()
    return stack.enter_context(made) if getattr(made, "started", None) is False else made


def runner_for(model: object) -> Runner:
    if isinstance(model, Model):
        return LocalRunner(model)
    if isinstance(model, RemoteModel):
        return RemoteRunner(model)
    if isinstance(model, Runner):
        return model
    raise InputError(f"{model!r:.80} is not a model. Give what tokenglass.load or tokenglass.connect returns.")
