"""A live generation, held before each step so that the step can be seen and its token chosen."""

from tokenglass.api.model import Model, Order
from tokenglass.engine.sequence import Tape
from tokenglass.inspect.step import StepView, lay_open


class Walk:
    """The engine writes the run as ever. A tape beside it shows each step before the engine takes it."""

    def __init__(self, model: Model, order: Order, top: int) -> None:
        self._model, self._order, self._top = model, order, top
        self._tape = Tape(model.engine).skim(order.prompt.ids[:-1])
        self.stream = model.start(order)
        self._generation = self.stream._generation

    def peek(self) -> StepView | None:
        """The coming step, or None at the end. Call it once before each `take`."""
        if self._generation.stop_reason:
            return None
        steps = self._generation.steps
        (logits,) = self._tape.read([steps[-1].id if steps else self._order.prompt.ids[-1]])
        settings, mask = self._order.settings, self._generation.mask
        return lay_open(self._model, logits, settings, self._tape.ids, len(steps), top=self._top, mask=mask)

    def take(self, forced: int | None = None) -> None:
        generation, number = self._generation, len(self._generation.steps)
        if forced is not None:
            generation.forced[number] = forced
        self._model.engine.advance(generation, lambda: len(generation.steps) > number)
