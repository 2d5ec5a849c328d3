"""The model behind a server: preparing requests for it within the server's limits, whichever API they came by."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, TypeVar

from cachetools import LRUCache

from tokenglass.api.background import Pending, submit_scoring, usable_context
from tokenglass.api.fitting import REMEMBERED, Fitter
from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.refusal import is_recordable, pointing_to, refused_run
from tokenglass.base.errors import ContextLengthError, InputError
from tokenglass.runs.record import Request, Run
from tokenglass.sampling.sampler import TokenScore
from tokenglass.server.active_request import ActiveRequest
from tokenglass.server.errors import ApiError
from tokenglass.server.run_writer import PATIENCE, RunWrite
from tokenglass.server.service import Service, from_app_state

_active = ContextVar[ActiveRequest]("active")  # the fitter is shared, and each summary belongs to one request
Sourced = TypeVar("Sourced", PreparedRequest, Run)


def _fingerprint(model: Model) -> str:
    """Name all that the logits depend on besides the ids: weights, adapter and numerics."""
    identity, numerics = model.identity, model.numerics
    hashes = identity.weights[:12], identity.adapter and identity.adapter[:8]
    arithmetic = f"n{numerics.version}", numerics.quantization, numerics.cache, numerics.rotary
    return "-".join(filter(None, ("tg", *hashes, *arithmetic)))


def imposed_settings(model: Model) -> dict[str, int]:
    return {"context": context} if (context := usable_context(model)) < model.context else {}


def _with_sources(record: Sourced, sources: dict[str, str]) -> Sourced:
    return replace(record, setting_sources=record.setting_sources | sources)


class ServedModel:
    def __init__(self, model: Model, service: Service) -> None:
        self.model, self.service, self.name, self.since = model, service, service.name, int(time.time())
        self._imposed = imposed_settings(model)
        self.context, self.fingerprint = usable_context(model), _fingerprint(model)
        self._fitter = Fitter(model, self._summary)
        # A remembered summary is named by later responses too, which must say if its run was never stored.
        self._summary_writes, self._lock = LRUCache[str, RunWrite](4 * REMEMBERED), threading.Lock()

    def prepare_chat(
        self, request: Request, settings: Mapping[str, Any], overflow: str, active: ActiveRequest
    ) -> PreparedRequest:
        """Prepare a chat, within `active.prepared`. This may take as long as writing a summary."""
        messages, (settings, sources) = request.messages or (), self._settings(settings)
        kept = messages if overflow == "error" else messages[-1:]
        self._refuse_huge(sum(len(message["content"]) for message in kept))
        if overflow == "error":
            return _with_sources(self.model.prepare(request, settings), sources)
        token = _active.set(active)
        try:
            prepared, fitted = self._fitter.prepare(request, settings, overflow)
        finally:
            _active.reset(token)
        if fitted.summary:
            with self._lock:
                active.summaries += filter(None, map(self._summary_writes.get, fitted.summary.runs))
            notice = f"Run {fitted.summary.runs[-1]} wrote the summary."
            prepared = replace(prepared, notices=(*prepared.notices, notice))
        return _with_sources(prepared, sources)

    def prepare_raw(self, request: Request, settings: Mapping[str, Any]) -> PreparedRequest:
        self._refuse_huge(len(request.text or ""))
        if len(request.ids or ()) > self.context:
            raise ContextLengthError(f"The prompt has {len(request.ids or ()):,} tokens. Shorten it.")
        settings, sources = self._settings(settings)
        return _with_sources(self.model.prepare(request, settings), sources)

    def record_refusal(
        self, request: Request, settings: Mapping[str, Any], error: ContextLengthError, active: ActiveRequest
    ) -> str:
        """Store a request that is too long, within `active.prepared`. Returns the message, with its id if it opens."""
        if self.service.options.record and is_recordable(request, self.context):
            settings, sources = self._settings(settings)
            with suppress(InputError, TimeoutError):  # the prompt has a second fault, or the store is busy
                run = _with_sources(refused_run(self.model, request, settings, str(error)), sources)
                with active.out_of_turn():
                    if self.service.writer.submit(run).fault.result(PATIENCE) is None:
                        return pointing_to(run)
        return str(error)

    async def scores(self, prompts: Sequence[Sequence[int]], top: int, active: ActiveRequest) -> list[list[TokenScore]]:
        """Score the prompts' tokens. Answers to them then find the prompts in the prefix cache."""
        tasks = list[Pending]()

        def watch(task: Pending) -> None:
            tasks.append(task)
            active.adopt(task)

        scores = [submit_scoring(self.model, ids, top, watch) for ids in prompts]
        while not all(task.stop_reason for task in tasks):
            await active.wait()
        active.check()
        if failed := next((task for task in tasks if task.stop_reason == "error"), None):
            raise ApiError(500, failed.stop_detail or "", "run_failed")
        return scores

    @cached_property
    def _longest_token(self) -> int:
        return max(len(self.model.tokenizer.piece(token)) for token in self.model.tokenizer.ids)

    def _refuse_huge(self, characters: int) -> None:
        """Refuse a text that cannot fit, without the seconds it takes to tokenize megabytes."""
        if characters > max(1 << 16, self.context) and (least := characters // self._longest_token) > self.context:
            raise ContextLengthError(f"The prompt has at least {least:,} tokens. Shorten it.")

    def _settings(self, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        """Add the server's settings to a request's. Also returns the sources of those that were added."""
        own = {name: value for name, value in self.service.options.defaults.items() if name not in given}
        own |= self._imposed
        return {**given, **own}, dict.fromkeys(own, "server")

    def _summary(self, prepared: PreparedRequest) -> Run:
        active, stream = _active.get(), self.model.start(prepared)
        active.adopt(stream.watch(lambda: None))
        with active.out_of_turn():
            try:
                run = stream.run
            finally:
                active.summaries.append(write := self.service.writer.submit(stream.cancel()))
            active.check()  # a summary that was cut short must not be remembered
        with self._lock:
            self._summary_writes[run.id] = write
        return run


ServedModelOf = Annotated[ServedModel, from_app_state("served")]
