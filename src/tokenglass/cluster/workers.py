"""Jobs spread over Ray workers. Each holds the model and writes runs; checking and storing stay with the caller."""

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
    """It loads on request, since Ray reports an error in a constructor as a death."""

    def load(self, loading: dict[str, Any]) -> ModelSummary:
        log.addHandler(logging.NullHandler())  # each run carries its notices
        loading.setdefault("cache_limit_bytes", cache_limit())
        self._local = LocalRunner(load(**loading))
        return self._local.describe()

    def answer(self, jobs: list[Job], batch: int | None) -> list[JobResult]:
        return list(self._local.answer(jobs, len(jobs), batch))


@dataclass
class _Share:
    """Neighbouring jobs, which is what keeps a common opening on one worker."""

    jobs: list[Job]
    deaths: int = 0


def _shares(jobs: Iterable[Job], most_jobs: int, most_runs: int) -> Iterator[_Share]:
    share: list[Job] = []
    for job in jobs:
        share.append(job)
        if len(share) >= most_jobs or sum(one.size for one in share) >= most_runs:
            yield _Share(share)
            share = []
    if share:
        yield _Share(share)


class RayWorkers:
    """Stands in for a model in `evaluate` and `sample`, inside a `with` block. `options` are those of `load`."""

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
        self._busy: dict[Any, tuple[Any, _Share | None]] = {}  # by the awaited result; no share while it loads
        self._about: ModelSummary | None = None
        self._lost_loading = 0
        self._stack: ExitStack | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._ray = stack.enter_context(cluster(self._address, self._cpus))
            self._loading["threads"] = threads_each(self._ray, self._count, self._loading["threads"])
            stack.callback(self._dismiss)
            for _ in range(self._count):
                self._hire()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        stack, self._stack = self._stack, None
        if stack:
            stack.close()

    def _hire(self) -> None:
        worker = self._ray.remote(EvalWorker).options(num_cpus=self._loading["threads"]).remote()
        self._busy[worker.load.remote(self._loading)] = worker, None

    def _dismiss(self) -> None:
        for worker in [*self._idle, *(worker for worker, _ in self._busy.values())]:
            self._ray.kill(worker)
        self._idle, self._busy, self._about = [], {}, None

    def _next_reply(self) -> tuple[_Share | None, list[JobResult] | None]:
        """A share with its results, or with None if its worker died. A worker that dies is replaced."""
        ray = self._ray
        while not (ready := ray.wait(list(self._busy), timeout=PATIENCE)[0]):
            if not any(share for _, share in self._busy.values()):
                announce("No worker is ready yet: they are loading the model, or the cluster has no free CPUs.")
        worker, share = self._busy.pop(ready[0])
        try:
            reply = ray.get(ready[0])
        except ray.exceptions.RayTaskError as error:
            self._idle.append(worker)
            cause = error.cause
            raise cause if isinstance(cause, TokenglassError) else TokenglassError(f"A worker: {cause!r}") from None
        except ray.exceptions.RayError as error:
            self._lost_loading += share is None
            if self._lost_loading > MOST_DEATHS * self._count:
                raise TokenglassError(f"Workers keep dying as they start. Ray says: {error!s:.500}") from None
            announce("A worker died. Another takes its place, and its cases are done again.")
            ray.kill(worker)
            self._hire()
            return share, None
        self._idle.append(worker)
        if share is None and reply != (self._about or reply):
            raise InputError(f"The workers hold different files under the name {reply.name}. Give all the same.")
        if share is None:
            self._about = reply
        return share, reply if share else []

    def describe(self) -> ModelSummary:
        if self._stack is None:
            raise InputError("RayWorkers must be started. Write: with tg.RayWorkers(name) as workers: ...")
        while self._about is None:
            self._next_reply()
        return self._about

    def answer(self, jobs: Iterable[Job], count: int, batch: int | None) -> Generator[JobResult, None, None]:
        """A share's results come back whole or not at all, so no job is lost or counted twice."""
        shares = _shares(jobs, math.ceil(count / self._count), 4 * (batch or FULL_BATCH))
        again, told = deque[_Share](), set[str]()
        while any(share for _, share in self._busy.values()):  # left by a call that was interrupted
            self._next_reply()
        while count:
            while self._idle and (share := again.popleft() if again else next(shares, None)):
                worker = self._idle.pop()
                self._busy[worker.answer.remote(share.jobs, batch)] = worker, share
            share, results = self._next_reply()
            if share and results is None:
                share.deaths += 1
                if share.deaths == MOST_DEATHS:
                    raise TokenglassError(f"{MOST_DEATHS} workers died on the same cases. Try a smaller --batch.")
                again.append(share)
            for done in results or ():
                for notice in {notice for run in done.runs for notice in run.notices} - told:
                    told.add(notice)
                    announce(notice)
                count -= 1
                yield done
