"""Jobs spread over Ray workers, which each hold the model. The caller checks and stores their runs."""

import logging
import math
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

from tokenglass.api.background import FULL_BATCH
from tokenglass.api.loading import load
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.notices import announce, log
from tokenglass.cluster.connection import LOCAL, cluster, local_cpus, shared_options, threads_each
from tokenglass.evals.jobs import Job, JobResult, LocalRunner, ModelSummary, cache_limit

MOST_DEATHS, PATIENCE = 3, 60.0


class EvalWorker:
    """Runs jobs. It loads on request, since Ray reports an error in a constructor as a death."""

    def load(self, loading: dict[str, Any]) -> ModelSummary:
        log.addHandler(logging.NullHandler())  # each run carries its notices
        loading.setdefault("cache_limit_bytes", cache_limit())
        self._local = LocalRunner(load(**loading))
        return self._local.describe()

    def answer(self, jobs: list[Job], batch: int | None) -> list[JobResult]:
        return list(self._local.answer(jobs, len(jobs), batch))


@dataclass
class _Shard:
    """Neighbouring jobs, so that a common prefix stays on one worker."""

    jobs: list[Job]
    deaths: int = 0


def _shards(jobs: Iterable[Job], most_jobs: int, most_runs: int) -> Iterator[_Shard]:
    shard: list[Job] = []
    for job in jobs:
        shard.append(job)
        if len(shard) >= most_jobs or sum(one.size for one in shard) >= most_runs:
            yield _Shard(shard)
            shard = []
    if shard:
        yield _Shard(shard)


class RayWorkers:
    """Copies of a model on a Ray cluster, to pass to `evaluate` or `sample` inside a `with` block.

    `address` is local, auto or the head's HOST:PORT. `threads` is for each worker, and `options` are those of `load`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        address: str = LOCAL,
        *,
        workers: int = 2,
        threads: int | None = None,
        **options: Any,
    ) -> None:
        self._address, self._count = address, workers
        self._loading = shared_options(options | {"model": model, "threads": threads})
        self._cpus = local_cpus(workers, threads)
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, _Shard | None]] = {}  # by the awaited result; no shard while it loads
        self._summary: ModelSummary | None = None
        self._lost_loading = 0
        self._stack: ExitStack | None = None

    @property
    def started(self) -> bool:
        return self._stack is not None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._ray = stack.enter_context(cluster(self._address, self._cpus))
            self._loading["threads"] = threads_each(self._ray, self._count, self._loading["threads"])
            stack.callback(self._stop_workers)
            for _ in range(self._count):
                self._start_worker()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        stack, self._stack = self._stack, None
        if stack:
            stack.close()

    def _start_worker(self) -> None:
        worker = self._ray.remote(EvalWorker).options(num_cpus=self._loading["threads"]).remote()
        self._busy[worker.load.remote(self._loading)] = worker, None

    def _stop_workers(self) -> None:
        for worker in [*self._idle, *(worker for worker, _ in self._busy.values())]:
            self._ray.kill(worker)
        self._idle, self._busy, self._summary = [], {}, None

    def _next_reply(self) -> tuple[_Shard | None, list[JobResult] | None]:
        """Wait for a shard and its results, which are None if its worker died and was replaced."""
        ray = self._ray
        while not (ready := ray.wait(list(self._busy), timeout=PATIENCE)[0]):
            if not any(shard for _, shard in self._busy.values()):
                announce("No worker is ready yet: they are loading the model, or the cluster has no free CPUs.")
        worker, shard = self._busy.pop(ready[0])
        try:
            reply = ray.get(ready[0])
        except ray.exceptions.RayTaskError as error:
            self._idle.append(worker)
            cause = error.cause
            raise cause if isinstance(cause, TokenglassError) else TokenglassError(f"A worker: {cause!r}") from None
        except ray.exceptions.RayError as error:
            self._lost_loading += shard is None
            if self._lost_loading > MOST_DEATHS * self._count:
                raise TokenglassError(f"Workers keep dying as they start. Ray says: {error!s:.500}") from None
            announce("A worker died. Another takes its place, and its cases are done again.")
            ray.kill(worker)
            self._start_worker()
            return shard, None
        self._idle.append(worker)
        if shard is None and reply != (self._summary or reply):
            raise InputError(f"The workers hold different files under the name {reply.name}. Give all the same.")
        if shard is None:
            self._summary = reply
        return shard, reply if shard else []

    def describe(self) -> ModelSummary:
        if not self.started:
            raise InputError("RayWorkers must be started. Write: with tg.RayWorkers(name) as workers: ...")
        while self._summary is None:
            self._next_reply()
        return self._summary

    def answer(self, jobs: Iterable[Job], count: int, batch: int | None) -> Generator[JobResult, None, None]:
        """Yield each job's result. A shard returns whole or not at all, so none is lost or counted twice."""
        shards = _shards(jobs, math.ceil(count / self._count), 4 * (batch or FULL_BATCH))
        retries, announced = deque[_Shard](), set[str]()
        while any(shard for _, shard in self._busy.values()):  # left by a call that was interrupted
            self._next_reply()
        while count:
            while self._idle and (shard := retries.popleft() if retries else next(shards, None)):
                worker = self._idle.pop()
                self._busy[worker.answer.remote(shard.jobs, batch)] = worker, shard
            shard, results = self._next_reply()
            if shard and results is None:
                shard.deaths += 1
                if shard.deaths == MOST_DEATHS:
                    raise TokenglassError(f"{MOST_DEATHS} workers died on the same cases. Try a smaller --batch.")
                retries.append(shard)
            for done in results or ():
                for notice in {notice for run in done.runs for notice in run.notices} - announced:
                    announced.add(notice)
                    announce(notice)
                count -= 1
                yield done
