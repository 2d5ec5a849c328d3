"""Scoring one answer again with some of its context left out, or with something put back."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tokenglass.api.model import Model
from tokenglass.api.recorded_request import at_most, prepare_again, without_origins
from tokenglass.api.scoring import start_forced
from tokenglass.base.errors import InputError
from tokenglass.display.phrases import quoted
from tokenglass.explain.why.attribution.omission import Missing, Piece, without_pieces
from tokenglass.explain.why.attribution.report import Omission
from tokenglass.explain.why.experiments import Progress
from tokenglass.runs.record import Request, Run

OUT_OF_BUDGET = "The budget ran out. Raise it with --budget."


@dataclass
class Ablations:
    """Scores some steps of one answer under other requests, until the budget is spent."""

    run: Run
    model: Model
    steps: range
    left: int
    progress: Progress
    done: int = 0
    ran_out: bool = False

    def leave_out(self, jobs: Sequence[tuple[Omission, Collection[Piece]]]) -> list[Omission]:
        """Fill in each omission's figures, by scoring without its pieces."""
        request, found, total = without_origins(self.run.request), [], self.done + len(jobs)
        for omission, pieces in jobs:
            what = f"without {quoted(omission.text.strip(), 30) if omission.characters else omission.name}"
            found.append(self._tried(omission, partial(without_pieces, request, pieces), what, total))
        return found

    def put_back(self, missing: Sequence[Missing], most: int) -> list[Omission]:
        """Score with each missing part, in the model's whole context since it may have gone for want of room."""
        request, found, total = without_origins(self.run.request), [], self.done + min(most, len(missing))
        for n, part in enumerate(missing):
            omission = Omission(part.source, part.name, None, part.text, reason=part.reason)
            if n < most:
                omission = self._tried(omission, partial(part.put_back, request), f"with {part.name}", total)
            found.append(omission)
        return found

    def _tried(self, omission: Omission, changed: Callable[[], Request], what: str, total: int) -> Omission:
        if not self.left:
            self.ran_out = True
            return replace(omission, problem=OUT_OF_BUDGET)
        self.progress(self.done, total, what)
        self.done, self.left = self.done + 1, self.left - 1
        context = self.model.most_context if omission.reason else self.run.settings.context
        try:
            return self._measured(omission, self._forced(changed(), context))
        except InputError as error:
            how = "With" if omission.reason else "Without"
            return replace(omission, problem=f"{how} {omission.name} there is no score. {error}")

    def _forced(self, request: Request, context: int) -> Run:
        run, ids = self.run, [step.id for step in self.run.steps[: self.steps.stop]]
        settings = replace(at_most(run.settings, len(ids)), context=context)
        prepared = prepare_again(self.model, request, settings, run.setting_sources)
        again = start_forced(self.model, prepared, ids, choice=run.choice, parent=run.id).run
        if len(again.steps) < len(ids) and again.stop_reason != "no_continuation":
            raise InputError(f"The answer then ends early, as {again.stop_reason}.")
        return again

    def _measured(self, omission: Omission, again: Run) -> Omission:
        drops = {
            n: logprob_at(self.run, n) - logprob_at(again, n) for n in self.steps if logprob_at(self.run, n) > -math.inf
        }
        step = max(drops, key=drops.__getitem__, default=self.steps.start)
        chances = math.exp(logprob_at(self.run, step)), math.exp(logprob_at(again, step))
        return replace(omission, run=again, drop=math.fsum(drops.values()), step=step, probabilities=chances)


def logprob_at(run: Run, step: int) -> float:
    logprob = run.steps[step].logprob if step < len(run.steps) else None
    return -math.inf if logprob is None else logprob


def stretch(pieces: Sequence[Piece]) -> Omission:
    """Describe some sentences of one passage, in their order, before they are left out."""
    passage, span = pieces[0][0], (pieces[0][1][0], pieces[-1][1][1])
    return Omission(passage.source, passage.name, span, "".join(passage.text[slice(*own)] for _, own in pieces))
