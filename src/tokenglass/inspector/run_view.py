"""Recomputing a run's steps. The logits are kept, so a slider costs no forward pass."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tokenglass.api.internals import require_cache_memory
from tokenglass.api.model import EngineSequence, Model
from tokenglass.api.recorded_request import sequence_of
from tokenglass.base.notices import announcing
from tokenglass.base.validate import index
from tokenglass.inspect.inside import Inside, look_at
from tokenglass.inspect.step import StepView, recorded_step
from tokenglass.models.network import Logits
from tokenglass.runs.record import Run
from tokenglass.sampling.settings import checked

TOP, LENS_TOP = 8, 5  # as in `show`


class RunView:
    def __init__(self, model: Model, run: Run) -> None:
        self.model, self._run = model, run
        self._sequence = sequence_of(model, run)
        self._logits: tuple[int, Logits] | None = None
        self._inside: Inside | None = None
        self._lock = threading.Lock()

    def _position(self, step: int) -> int:
        return len(self._run.prompt.ids) - 1 + index("step", step, len(self._run.steps))

    def before(self, step: int) -> EngineSequence:
        """Return the sequence that a step was predicted from."""
        return self._sequence.fork().rewind(self._position(step) + 1)

    def prefill(self, step: int, progress: Callable[[int, int], object]) -> None:
        require_cache_memory(self.model, position := self._position(step))
        self._sequence.prefill(position + 1, progress)

    def step(self, number: int, changes: Mapping[str, Any]) -> StepView:
        """Explain a step as it was recorded, or with some settings changed."""
        position, cached, run = self._position(number), self._logits, self._run
        if cached is None or cached[0] != position:
            cached = self._logits = position, self._sequence.logits(position, position + 1)[0]
        settings = replace(run.settings, **given) if (given := checked(changes)) else None
        with announcing(False):  # a grammar is found by preparing the request again
            return recorded_step(self.model, run, number % len(run.steps), TOP, logits=cached[1], settings=settings)

    def inside(self, step: int, starting: Callable[[], object] = lambda: None) -> Inside:
        """Capture a step's activations, one caller at a time. `starting` may raise to give up its turn."""
        position = self._position(step)
        with self._lock:
            starting()
            if self._inside is None or self._inside.position != position:
                self._inside = look_at(self.model, self._sequence, position, position, None, LENS_TOP)
            return self._inside
