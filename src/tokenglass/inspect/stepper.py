"""A live answer, held before each step so that the step can be seen and its token chosen."""

import threading
from collections.abc import Callable

from tokenglass.api.distribution import sample_step
from tokenglass.api.model import Model
from tokenglass.api.paused import PausedRun
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.stream import Stream
from tokenglass.base.errors import InputError
from tokenglass.inspect.step import StepView, explain_step
from tokenglass.runs.record import Run, Step

TOP = 8  # tokens listed at a step


class Stepper:
    """Steps through an answer, for the terminal and the playground. Threads may share it."""

    def __init__(self, model: Model, prepared: PreparedRequest) -> None:
        self.model, self._run, self._lock = model, PausedRun(model, prepared), threading.RLock()
        self._coming: StepView | None = None

    def peek(self, progress: Callable[[int, int], object] | None = None) -> StepView | None:
        """Return the coming step, or None if the answer has ended."""
        with self._lock:
            g = self._run.generation
            if self._coming is None and (logits := self._run.next_logits(progress)) is not None:
                sampled = sample_step(self.model, logits, g.settings, g.progress.ids, len(g.steps), TOP, mask=g.mask)
                self._coming = explain_step(self.model, sampled, g.progress.ids, len(g.steps))
                if self._coming is None:
                    self._run.take()  # the run finds that nothing can follow too, and records why
            return self._coming

    @property
    def steps(self) -> list[Step]:
        return self._run.generation.steps

    def take(self, token: int | None = None, step: int | None = None) -> list[Step]:
        """Take the drawn token or another, which is recorded as forced. Returns the step, unless the run failed.

        Given the number of a `step` that has been taken already, it takes nothing, and returns the steps from there on.
        """
        with self._lock:
            if step is not None and step < len(self.steps):
                return self.steps[step:]
            if (coming := self.peek()) is None:
                raise InputError("This answer has ended. Start another.")
            if step not in (None, coming.step):
                raise InputError(
                    f"This answer is at step {coming.step}, and has not come to step {step}. Take that one."
                )
            self._coming = None
            self._run.take(None if token == coming.drawn else token)
            return self.steps[coming.step :]

    def resume(self) -> Stream:
        """Let the draws take the remaining steps."""
        return self._run.resume()

    def cancel(self) -> Run:
        """Return the run. If it has not ended, it ends here as `cancelled`."""
        with self._lock:
            self._coming = None
            return self._run.cancel()
