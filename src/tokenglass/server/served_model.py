"""The chat models behind a server: preparing any API's requests for them, within the server's limits."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, TypeVar

from cachetools import LRUCache

from tokenglass.api.background import Pending, driving, submit_scoring, usable_context
from tokenglass.api.fitting import REMEMBERED, Fitter
from tokenglass.api.model import Model
from tokenglass.api.pool import Lease, Slot
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.recorded_model import rounded_activations
from tokenglass.api.refusal import is_recordable, pointing_to, refused_run
from tokenglass.base.errors import ContextLengthError, InputError
from tokenglass.prompt.assembly import assemble
from tokenglass.prompt.structure import narrowed
from tokenglass.runs.record import Identity, Numerics, Request, Run
from tokenglass.sampling.sampler import TokenScore
from tokenglass.server.active_request import ActiveRequest
from tokenglass.server.catalog import Offer
from tokenglass.server.errors import ApiError
from tokenglass.server.metrics import ModelMetrics
from tokenglass.server.options import LONGEST_TOKENIZED
from tokenglass.server.run_writer import PATIENCE, RunWrite
from tokenglass.server.service import Service, from_app_state

_active = ContextVar[ActiveRequest]("active")  # the fitter is shared, and each summary belongs to one request
Sourced = TypeVar("Sourced", PreparedRequest, Run)


def fingerprint(identity: Identity, numerics: Numerics) -> str:
    """Name all that the logits depend on besides the ids: weights, adapter and numerics."""
    hashes = identity.weights[:12], identity.adapter and identity.adapter[:8]
    arithmetic = f"n{numerics.version}", numerics.quantization, numerics.cache, numerics.rotary
    return "-".join(filter(None, ("tg", *hashes, *arithmetic, rounded_activations(numerics))))


def imposed_settings(model: Model) -> dict[str, int]:
    return {"context": context} if (context := usable_context(model)) < model.context else {}


def context_of(offer: Offer[Any]) -> int | None:
    if (model := offer.slot.model) is None:
        return offer.footprint.context
    return usable_context(model) if isinstance(model, Model) else int(model.context)


def _with_sources(record: Sourced, sources: dict[str, str]) -> Sourced:
    return replace(record, setting_sources=record.setting_sources | sources)


class ServedModel:
    def __init__(self, model: Model, name: str, service: Service, metrics: ModelMetrics) -> None:
        self.model, self.name, self.service, self.metrics = model, name, service, metrics
        self._imposed = imposed_settings(model)
        self.context, self.fingerprint = usable_context(model), fingerprint(model.identity, model.numerics)
        self._fitter = Fitter(model, self._summary)
        # A remembered summary is named by later responses too, which must say if its run was never stored.
        self._summary_writes, self._lock = LRUCache[str, RunWrite](4 * REMEMBERED), threading.Lock()

    def prepare_chat(
        self, request: Request, settings: Mapping[str, Any], overflow: str, active: ActiveRequest
    ) -> PreparedRequest:
        """Prepare a chat, within `active.prepared`. This may take as long as writing a summary."""
        messages, (settings, sources) = request.messages or (), self._settings(request, settings)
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
        settings, sources = self._settings(request, settings)
        return _with_sources(self.model.prepare(request, settings), sources)

    def count(self, request: Request) -> int:
        """Count the tokens of a chat's prompt, which may exceed the context."""
        if (size := sum(len(message["content"]) for message in request.messages or ())) > LONGEST_TOKENIZED:
            raise InputError(
                f"The messages have {size:,} characters, and {LONGEST_TOKENIZED:,} can be counted at once."
            )
        return len(assemble(narrowed(request), self.model.tokenizer).prompt.ids)

    def record_refusal(
        self, request: Request, settings: Mapping[str, Any], error: ContextLengthError, active: ActiveRequest
    ) -> str:
        """Store a request that is too long, within `active.prepared`. Returns the message, with its id if it opens."""
        if self.service.options.record and is_recordable(request, self.context):
            settings, sources = self._settings(request, settings)
            with suppress(InputError, TimeoutError):  # the prompt has a second fault, or the store is busy
                run = _with_sources(refused_run(self.model, request, settings, str(error)), sources)
                with active.out_of_turn():
                    if active.submit(run).fault.result(PATIENCE) is None:
                        return pointing_to(run)
        return str(error)

    async def scores(
        self, prompts: Sequence[PreparedRequest], top: int, active: ActiveRequest
    ) -> list[list[TokenScore]]:
        """Score the prompts' tokens. Answers to them then find the prompts in the prefix cache."""
        tasks = list[Pending]()

        def watch(task: Pending) -> None:
            tasks.append(task)
            active.adopt(task)

        scores = [submit_scoring(self.model, prepared, top, watch) for prepared in prompts]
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

    def _settings(self, request: Request, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        """Add the server's settings to a request's. Also returns the sources of those that were added."""
        own = {name: value for name, value in self.service.defaults_for(request).items() if name not in given}
        own |= self._imposed
        return {**given, **own}, dict.fromkeys(own, "server")

    def _summary(self, prepared: PreparedRequest) -> Run:
        active, stream = _active.get(), self.model.start(prepared)
        active.adopt(stream.watch(lambda: None))
        with active.out_of_turn():
            try:
                run = stream.run
            finally:
                active.summaries.append(write := active.submit(stream.cancel()))
            active.check()  # a summary that was cut short must not be remembered
        with self._lock:
            self._summary_writes[run.id] = write
        return run


class ServedModels:
    """Gives a request its chat model, ready to answer. Each one's engine is driven for as long as it is in memory."""

    def __init__(self, service: Service) -> None:
        self.service, self._lock = service, threading.Lock()
        self._ready: dict[Slot[Model], tuple[ServedModel, ExitStack]] = {}
        self._metrics = {offer: ModelMetrics(service.metrics, offer.name) for offer in service.catalog.chat}
        service.catalog.pool.on_unload.append(self._let_go)

    def use(self, name: str | None, active: ActiveRequest) -> ServedModel:
        """Hold a model until the request ends, within `active.prepared`. It may have to be loaded."""
        offer = self.service.catalog.chat_model(name)
        with active.out_of_turn():
            return self._made_ready(offer, active.lease)

    @contextmanager
    def driven(self) -> Iterator[None]:
        """Drive the models that are in memory already, and after the block stop all that are by then."""
        with Lease(self.service.catalog.pool) as lease:
            for offer in (offer for offer in self.service.catalog.chat if offer.slot.model):
                self._made_ready(offer, lease)
        try:
            yield
        finally:
            for slot in list(self._ready):
                self._let_go(slot)

    def _made_ready(self, offer: Offer[Model], lease: Lease) -> ServedModel:
        model, metrics = offer.use(lease), self._metrics[offer]
        with self._lock:
            if offer.slot not in self._ready:
                self._ready[offer.slot] = ServedModel(model, offer.name, self.service, metrics), (stack := ExitStack())
                stack.enter_context(metrics.watching(model))
                stack.enter_context(driving(model))
            return self._ready[offer.slot][0]

    def _let_go(self, slot: Slot[Any]) -> None:
        with self._lock:
            if ready := self._ready.pop(slot, None):
                ready[1].close()


ServedModelsOf = Annotated[ServedModels, from_app_state("served")]
