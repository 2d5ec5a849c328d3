"""Many prompts through one model, a batch at a time. A local model, an endpoint and Ray workers all take `Job`s."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol, runtime_checkable

from tokenglass.api.background import FULL_BATCH, abandon, wait_for_any
from tokenglass.api.fitting import fit_documents
from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.protocol import LanguageModel
from tokenglass.api.remote import RemoteModel
from tokenglass.api.scoring import continuations, start_forced
from tokenglass.api.stream import RunFailed, Stream
from tokenglass.base.errors import ContextLengthError, InputError, TokenglassError
from tokenglass.kernels.machine import available_memory
from tokenglass.runs.record import Document, Run
from tokenglass.runs.versions import written_fields

MAX_TOKENS = 256  # unless stated: among many answers, one will ramble to the end of the context
REQUESTS_AT_ONCE, MOST_FAILURES_IN_A_ROW = 4, 5


@dataclass(frozen=True, kw_only=True)
class Job:
    number: int
    prompt: Any
    raw: bool = False
    system: str | None = None
    documents: tuple[Document, ...] = ()
    asking: dict[str, Any] = field(default_factory=dict)  # tools and a schema
    settings: dict[str, Any]
    samples: range = range(1)  # each run's `choice`
    scored: tuple[str, ...] = ()  # answers to force, one run each, in place of sampling

    @property
    def size(self) -> int:
        return len(self.scored or self.samples)


@dataclass(frozen=True)
class JobResult:
    number: int
    runs: tuple[Run, ...]
    error: str | None = None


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
        """Each of the `count` jobs once, in any order. `batch` runs are under way at a time."""


def cache_limit() -> int:
    """With it, long prompts wait their turn where a batch of them would have filled the memory."""
    return max(available_memory() // 3, 1 << 28)


def _prepare(model: LanguageModel[Any], job: Job) -> PreparedRequest:
    request = model.request(job.prompt, raw=job.raw, system=job.system, documents=job.documents, **job.asking)
    return model.prepare(fit_documents(model, request, job.settings), job.settings)


def _done(number: int, runs: Iterable[Run]) -> JobResult:
    runs = tuple(runs)
    return JobResult(number, runs, next((run.stop_detail for run in runs if run.stop_reason == "error"), None))


@dataclass(frozen=True)
class LocalRunner:
    model: Model

    def describe(self) -> ModelSummary:
        model = self.model
        settings = written_fields(model.resolve({"seed": 0})[0])
        decisive = {
            "model": written_fields(model.identity),
            "numerics": written_fields(model.numerics),
            "settings": settings,
        }
        return ModelSummary(model.identity.name, "exact", decisive, settings["temperature"])

    def answer(self, jobs: Iterable[Job], count: int, batch: int | None) -> Generator[JobResult, None, None]:
        """A run starts as soon as another ends, so the batch stays full however the answers differ in length."""
        starts, active = self._starts(jobs), set[Stream]()
        begun: dict[int, list[Stream]] = {}
        sizes: dict[int, int] = {}
        try:
            while True:
                while len(active) < (batch or FULL_BATCH) and (start := next(starts, None)):
                    job, stream = start
                    if isinstance(stream, InputError):
                        yield JobResult(job.number, (), str(stream))
                    else:
                        active.add(stream)
                        sizes[job.number] = job.size
                        begun.setdefault(job.number, []).append(stream)
                if not active:
                    return
                active -= wait_for_any(self.model, active)
                for number in [
                    n for n, streams in begun.items() if len(streams) == sizes[n] and active.isdisjoint(streams)
                ]:
                    del sizes[number]
                    yield _done(number, (stream.cancel() for stream in begun.pop(number)))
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
        """Each text is cut into tokens in its place, as `score` does. Its run then holds its log-probabilities."""
        model, request = self.model, prepared.request
        prefix, tails = continuations(model, prepared.prompt, job.scored, raw=job.raw)
        if len(prefix) < len(prepared.prompt.ids):
            request = model.request(prefix, raw=True)
        if not all(tails):
            raise InputError("A choice has no tokens in this model's vocabulary. Spell it another way.")
        plain = {"temperature": 0, "seed": 0, "ignore_eos": True, "context": prepared.settings.context}
        orders = [(model.prepare(request, plain | {"max_tokens": len(ids)}), ids) for ids in tails]
        if any(len(one.prompt.ids) + len(ids) - 1 > one.settings.context for one, ids in orders):
            raise ContextLengthError("The prompt and a choice do not fit the context. Shorten them.")
        return orders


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
                    queue.append((job.number, [pool.submit(self._ask, job, choice) for choice in job.samples]))
                if not queue:
                    return
                (number, futures), kind = queue.popleft(), TokenglassError
                try:
                    done = _done(number, (future.result() for future in futures))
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

    def _ask(self, job: Job, choice: int) -> Run:
        try:
            return self.model.start(_prepare(self.model, job), choice=choice).run
        except RunFailed as failure:
            return failure.run


def runner_for(model: object) -> Runner:
    if isinstance(model, Model):
        return LocalRunner(model)
    if isinstance(model, RemoteModel):
        return RemoteRunner(model)
    if isinstance(model, Runner):
        return model
    raise InputError(f"{model!r:.80} is not a model. Give what tokenglass.load or tokenglass.connect returns.")
