"""A live generation, held before each step so that the step can be seen and its token chosen."""

from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.engine.sequence import Tape
from tokenglass.inspect.step import StepView, explain_step


class Walk:
    """The engine writes the run as ever. A tape beside it shows each step before the engine takes it."""

    def __init__(self, model: Model, prepared: PreparedRequest, top: int) -> None:
        self._model, self._prepared_request, self._top = model, prepared, top
        self._tape = Tape(model.engine).skim(prepared.prompt.ids[:-1])
        self.stream = model.start(prepared)
        self._generation = self.stream._generation

    def peek(self) -> StepView | None:
        """The coming step, or None at the end. Call it once before each `take`."""
        if self._generation.stop_reason:
            return None
        steps = self._generation.steps
        (logits,) = self._tape.read([steps[-1].id if steps else self._prepared_request.prompt.ids[-1]])
        settings, mask = self._prepared_request.settings, self._generation.mask
        return explain_step(self._model, logits, settings, self._tape.ids, len(steps), top=self._top, mask=mask)

    def take(self, forced: int | None = None) -> None:
        generation, number = self._generation, len(self._generation.steps)
        if forced is not None:
            generation.forced[number] = forced
        self._model.engine.advance(generation, lambda: len(generation.steps) > number)
