"""The models that one request of the inspector uses. They come from the server's pool, and stay while it lasts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from tokenglass.api.footprint import footprint
from tokenglass.api.loading import load
from tokenglass.api.model import Model
from tokenglass.api.pool import Lease, Slot
from tokenglass.api.recorded_model import load_for, made, model_for, require_exact
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announcing
from tokenglass.explain.why.experiments import Progress
from tokenglass.inspector.run_view import RunView
from tokenglass.inspector.state import HeldStepper, InspectorState
from tokenglass.runs.record import Run
from tokenglass.server.catalog import Offer

EXPIRED = "The server has let go of this answer. What it had written is among the runs, as cancelled."


def in_memory(state: InspectorState) -> list[tuple[Slot[Model], Model]]:
    """List the chat models that are loaded now, the served ones first."""
    return [(slot, model) for slot in state.catalog.pool.slots if isinstance(model := slot.model, Model)]


def _slot_for(state: InspectorState, run: Run) -> Slot[Model] | None:
    return next((slot for slot, model in in_memory(state) if made(model.identity, model.numerics, run)), None)


def _offer_for(state: InspectorState, run: Run) -> Offer[Model] | None:
    """Find the served model that made a run. Until it has been loaded once, it is known by its name."""
    for offer in state.catalog.chat:
        seen = offer.identity and offer.numerics and made(offer.identity, offer.numerics, run)
        if offer.footprint.name == run.model.name if seen is None else seen:
            return offer
    return None


def must_ask(state: InspectorState, run: Run) -> bool:
    """Whether loading a run's model needs consent: it does for an untrusted run, or one that is not served."""
    at_hand = _slot_for(state, run) or _offer_for(state, run)
    return not at_hand and (bool(state.catalog.offers) or not run.trusted)


class HeldModels:
    def __init__(self, state: InspectorState, lease: Lease) -> None:
        self._state, self._lease = state, lease

    def first(self) -> tuple[Slot[Model], Model]:
        """Return the model that the playground asks."""
        for offer in self._state.catalog.chat:
            return offer.slot, offer.use(self._lease)
        for slot, _ in in_memory(self._state):
            return slot, self._lease.use(slot)
        raise InputError("No model is loaded here. Start the page with `tokenglass serve -m MODEL`.")

    def of(self, run: Run, *, asked: bool = False, progress: Progress | None = None) -> Model:
        """Return the model that made a run, loading it if need be."""
        require_exact(run)
        if slot := _slot_for(self._state, run):
            return self._lease.use(slot)
        if progress:
            progress(0, 0, f"Loading {run.model.name}")
        if offer := _offer_for(self._state, run):
            model = load_for(run, offer.use(self._lease))
            if made(model.identity, model.numerics, run):
                return model
            self._lease.pool.release(self._lease, offer.slot)
        if not asked and (self._state.catalog.offers or not run.trusted):
            raise InputError(f"Run {run.id} was made by {run.model.name}, which is not loaded. Load the model first.")
        with announcing(True):
            return model_for(run, loader=self.load)

    def load(self, name: str, **arguments: Any) -> Model:
        """Stand in for `load`, for a model that is not served. It takes its room in the pool like the others."""
        pool, arguments = self._lease.pool, {**arguments, **self._state.catalog.loading}
        needs = None if pool.budget is None else footprint(name, **arguments)
        size = needs.bytes + arguments["cache_limit_bytes"] if needs else 0
        slot = Slot(name, size, partial(load, name, **arguments), transient=(name, *arguments.items()))
        return self._lease.use(pool.add(slot))

    def view_of(self, name: str) -> RunView:
        model = self.of(run := self._state.run(name))
        return self._state.views.get(f"{run.id} {run.digest}", lambda: RunView(model, run))

    def stepper(self, name: str) -> HeldStepper:
        def expired() -> Any:
            raise InputError(EXPIRED)

        self._lease.use(self._state.steppers.get(name, expired).slot)
        return self._state.steppers.get(name, expired)  # it may have gone while this waited for its model


@contextmanager
def holding(state: InspectorState, check: Callable[[], object] = lambda: None) -> Iterator[HeldModels]:
    with Lease(state.catalog.pool, check) as lease:
        yield HeldModels(state, lease)
