"""Fitting a request to a model's window, with the model itself writing any summary."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cachetools import LRUCache

from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.base.errors import ContextLengthError
from tokenglass.prompt.assembly import assemble
from tokenglass.prompt.budget import Budget, budget_for
from tokenglass.prompt.fitting import Fitted, fit
from tokenglass.prompt.history import Summary, Turn
from tokenglass.prompt.summaries import instruction, prefix_of, transcript
from tokenglass.runs.record import Request, Run, hash_of_text

MOST_SUMMARY_RUNS, REMEMBERED = 32, 256
SPARE = 8  # a stretch of text may take a few more tokens inside the instruction than it does alone


class Fitter:
    """Summaries are greedy, so a history that is sent again gets the same one. Recent ones are remembered."""

    def __init__(self, model: Model, answer: Callable[[PreparedRequest], Run] | None = None) -> None:
        """`answer` runs the order for a summary."""
        self._model, self._answer = model, answer or (lambda prepared: model.start(prepared).run)
        self._written = LRUCache[str, tuple[str, str]](REMEMBERED)
        self._lock = threading.Lock()

    def budget(self, settings: Mapping[str, Any], reserve: int | None = None) -> Budget:
        resolved = self._model.resolve(settings)[0]
        return budget_for(resolved.context, resolved.max_tokens, reserve)

    def prepare(
        self,
        request: Request,
        settings: Mapping[str, Any],
        policy: str,
        reserve: int | None = None,
        summary: Summary | None = None,
    ) -> tuple[PreparedRequest, Fitted]:
        budget = self.budget(settings, reserve)
        blank = Request(template=request.template, variables=request.variables, date=request.date)

        def summarise(earlier: Summary | None, turns: Sequence[Turn], most: int) -> Summary:
            return self._summarise(blank, budget.context, earlier, turns, most)

        fitted = fit(request, self._model.tokenizer, budget, policy, summarise=summarise, summary=summary)
        prepared = self._model.prepare(fitted.request, settings)
        return replace(prepared, notices=(*prepared.notices, *fitted.notices)), fitted

    def _summarise(
        self, blank: Request, context: int, earlier: Summary | None, turns: Sequence[Turn], most: int
    ) -> Summary:
        """Turns that fill more than one window are read a stretch at a time, each after the summary so far."""
        tokenizer, unread = self._model.tokenizer, transcript(turns)
        text, runs = (earlier.text, earlier.runs) if earlier else ("", ())
        if "enable_thinking" in (blank.template or ""):  # or the few tokens of a summary go on reasoning
            blank = replace(blank, variables=blank.variables | {"enable_thinking": False})

        def asking(stretch: str) -> Request:
            return replace(blank, messages=({"role": "user", "content": instruction(text, stretch)},))

        while unread:
            room = context - most - len(assemble(asking(""), tokenizer).prompt.ids) - SPARE
            if room <= 0 or tokenizer.count([unread])[0] > room * MOST_SUMMARY_RUNS:
                raise ContextLengthError(
                    f"A window of {context:,} tokens is too small to summarise these turns in {MOST_SUMMARY_RUNS} "
                    "runs. Raise the context, or choose the overflow policy trim."
                )
            stretch = prefix_of(unread, room, tokenizer)
            text, run = self._write(asking(stretch), {"temperature": 0, "max_tokens": most, "context": context})
            unread, runs = unread[len(stretch) :], (*runs, run)
        return Summary(text, turns[-1].number, runs)

    def _write(self, request: Request, settings: Mapping[str, Any]) -> tuple[str, str]:
        """A summary's text, and the id of its run."""
        prepared = self._model.prepare(request, settings)
        key = hash_of_text(f"{prepared.prompt.ids}{prepared.settings.max_tokens}")
        with self._lock:
            known = self._written.get(key)
        if known is None:
            run = self._answer(prepared)
            known = (run.reply.content if run.reply else run.text).strip(), run.id
        with self._lock:
            self._written[key] = known
        return known
