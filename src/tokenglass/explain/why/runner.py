"""Running and scoring mixes of two runs' inputs. Nothing is computed twice."""

import math
from collections.abc import Collection
from dataclasses import replace

from tokenglass.api.model import Model
from tokenglass.api.pool import ModelPool
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.recorded_request import at_most, prepare_again, without_origins
from tokenglass.base.errors import InputError
from tokenglass.explain.why.inputs import Key, Mix, RunPair, mix
from tokenglass.explain.why.target import TargetSpan
from tokenglass.runs.record import Run
from tokenglass.text.pieces import piece_bytes


class ExperimentRunner:
    """A mix is named by the inputs that it takes from B. One that cannot be run raises InputError."""

    def __init__(self, run_pair: RunPair, pool: ModelPool) -> None:
        self.run_pair, self._pool = run_pair, pool
        self._requests: dict[frozenset[Key], tuple[Mix, Model, PreparedRequest]] = {}
        self._logprobs: dict[tuple[Model, tuple[int, ...], tuple[int, ...]], float] = {}
        self._vocabularies: dict[str, dict[bytes, int]] = {}

    def _prepared(self, from_b: Collection[Key]) -> tuple[Mix, Model, PreparedRequest]:
        if (key := frozenset(from_b)) not in self._requests:
            mixed = mix(self.run_pair, key)
            model = self._pool.combined(self.run_pair.runs, mixed.model, mixed.numerics)
            context = model.context if mixed.overfull else min(mixed.settings.context, model.context)
            settings = replace(mixed.settings, context=context)
            prepared = prepare_again(model, without_origins(mixed.request), settings, mixed.setting_sources, quiet=True)
            self._requests[key] = mixed, model, prepared
        return self._requests[key]

    def _vocabulary(self, model: Model) -> dict[bytes, int]:
        tokenizer = model.tokenizer
        if tokenizer.hash not in self._vocabularies:
            self._vocabularies[tokenizer.hash] = {tokenizer.piece(n): n for n in sorted(tokenizer.ids)}
        return self._vocabularies[tokenizer.hash]

    def _ids(self, model: Model, run: Run, start: int, stop: int) -> list[int]:
        """Some steps of a run, token for token, in this model's ids."""
        steps = run.steps[start:stop]
        if run.model.tokenizer == model.tokenizer.hash:
            return [step.id for step in steps]
        try:
            return [self._vocabulary(model)[piece_bytes(step.token)] for step in steps]
        except KeyError:
            raise InputError("One tokenizer lacks a token of the other's answer.") from None

    def rerun(self, from_b: Collection[Key], target: TargetSpan) -> Run:
        """The holder's opening is forced, and the run goes on for as long as the target's words would take."""
        (mixed, model, prepared), holder = self._prepared(from_b), self.run_pair.runs[target.holder]
        opening = self._ids(model, holder, 0, target.start)
        forced = dict(enumerate(opening))
        for number, token in mixed.forced.items():
            if target.start <= number < target.stop:
                run = next(r for r in self.run_pair.runs if r.steps[number:] and r.steps[number].token == token)
                forced[number] = self._ids(model, run, number, number + 1)[0]
        prepared = replace(prepared, settings=at_most(prepared.settings, target.stop))
        parent = self.run_pair.runs[1 - target.holder].id
        return model.start(prepared, choice=mixed.choice, parent=parent, forced=forced, draft=opening).run

    def logprob(self, from_b: Collection[Key], side: int, start: int = 0, stop: int | None = None) -> float:
        """The raw model's log-probability for some steps of one answer, after that answer's opening."""
        (_, model, prepared), run = self._prepared(from_b), self.run_pair.runs[side]
        try:
            answer = self._ids(model, run, 0, len(run.steps) if stop is None else stop)
        except InputError:
            if stop is not None:
                raise
            answer = model.tokenizer.encode(run.text, plain=[(0, len(run.text))]).ids
        key = model, (*prepared.prompt.ids, *answer[:start]), tuple(answer[start:])
        if key not in self._logprobs:
            self._logprobs[key] = math.fsum(score.logprob for score in model.sequence(key[1]).score(key[2]))
        return self._logprobs[key]
