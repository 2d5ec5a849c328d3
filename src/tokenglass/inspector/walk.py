"""An answer that waits before each step, for the playground.

A server's engine never waits, so the answer is worked out beside it. The engine then writes the record, and by
exactness takes the same steps.
"""

import threading
from typing import Any

from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.token_names import token_id
from tokenglass.base.errors import InputError
from tokenglass.engine.generation import Generation
from tokenglass.engine.task import broken
from tokenglass.inspect.probe import Probe
from tokenglass.inspect.step import StepView, explain_step
from tokenglass.inspector.run_view import TOP
from tokenglass.runs.record import Run


class Walk:
    def __init__(self, model: Model, prepared: PreparedRequest) -> None:
        self._model, self._prepared_request, self._lock = model, prepared, threading.Lock()
        self._generation = Generation(prepared.prompt.ids, prepared.settings, model.tokenizer, model.token_ids)
        self.probe = Probe(model.engine, prepared.prompt.ids)
        self._coming: StepView | None = None
        self._run: Run | None = None

    def _look_ahead(self) -> None:
        generation, ids, self._coming = self._generation, self.probe.ids, None
        if generation.stop_reason:
            return
        self._logits = self.probe.logits(len(ids) - 1)
        if not broken(float(self._logits.max())):
            self._coming = explain_step(
                self._model, self._logits, self._prepared_request.settings, ids, len(generation.steps), top=TOP
            )
        if self._coming is None:  # the generation finds the same, and says why it stops
            generation.accept(len(ids) - 1, self._logits)

    def begin(self) -> dict[str, Any]:
        self._look_ahead()
        return {"written": [], "coming": self._coming}

    def take(self, token: str | int | None) -> dict[str, Any]:
        """The drawn token, or the one named, which is recorded as forced if it is another."""
        with self._lock:
            if self._coming is None:
                raise InputError("This answer has ended. Start another.")
            generation, number = self._generation, self._coming.step
            if token is not None and (chosen := token_id(self._model, token)) != self._coming.drawn:
                generation.forced[number] = chosen
            with self._model.engine.exclusive():  # for the arithmetic that the engine samples under
                generation.accept(len(self.probe.ids) - 1, self._logits)
            self.probe.ids += [step.id for step in generation.steps[number:]]
            self._look_ahead()
            return {"written": generation.steps[number:], "coming": self._coming}

    def finish(self) -> Run:
        """The record. An answer that is stopped early ends as `cancelled`."""
        with self._lock:
            self._coming = None
            self._run = self._run or self._record()
            return self._run

    def _record(self) -> Run:
        walked, engine = self._generation, self._model.engine
        ids = [step.id for step in walked.steps]
        with engine.exclusive():  # so that no pass is run before the watch is set

            def stop_in_time() -> None:
                written.abandoned = not walked.stop_reason and len(written.steps) >= len(ids)

            stream = self._model.start(self._prepared_request, forced=walked.forced, draft=ids[:-1])
            written = stream.watch(stop_in_time)
            stop_in_time()
        engine.advance(written)
        return stream.cancel()
