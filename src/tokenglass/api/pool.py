"""Loaded models, found by the hashes that runs record."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokenglass.api.model import Model
from tokenglass.api.recorded_model import ModelRef, load_for, mismatches, model_for
from tokenglass.base.errors import InputError, ModelError
from tokenglass.base.forking import fork_safe_lock
from tokenglass.base.wording import listed
from tokenglass.runs.record import Identity, Numerics, Run


class ModelPool:
    """Holds up to `most` models, and lets the earliest go. Threads may share `find` and `load`."""

    def __init__(self, threads: int | None = None, most: int = 1000) -> None:
        self.models: list[Model] = []  # replaced, never changed
        self.threads, self._most, self._loading = threads, most, fork_safe_lock()
        self._tried: dict[tuple[Identity, Numerics, bool], Model | InputError] = {}
        self._combined: dict[tuple[Identity, Numerics], Model] = {}

    def add(self, model: Model) -> Model:
        self.models = [*self.models, model][-self._most :]
        return model

    def find(self, run: Run) -> Model | None:
        return next((model for model in self.models if made(model, run)), None)

    def load(self, run: Run) -> Model:
        """Return the model that made a run, loading it if need be."""
        with self._loading:
            return self.find(run) or self.add(model_for(run, threads=self.threads))

    def combined(self, runs: Sequence[Run], identity: Identity, numerics: Numerics) -> Model:
        """Return a model whose weights and tokenizer may be those of different runs, or raise ModelError."""
        if (identity, numerics) not in self._combined:
            wanted = replace(runs[0], model=identity, numerics=numerics)
            engine = self._having("weights", wanted, runs).engine
            language = self._having("tokenizer", wanted, runs).language
            defaults = {"model": {"context": engine.network.context}}
            self._combined[identity, numerics] = Model(engine, language, identity, numerics, defaults)
        return self._combined[identity, numerics]

    def _having(self, part: str, wanted: Run, runs: Sequence[Run]) -> Model:
        reason = "no model here has it"
        for model in self._candidates(part, wanted, runs):
            if isinstance(model, InputError):
                reason = str(model).rstrip(".")
                continue
            found = mismatches(wanted, model.identity, model.numerics)
            if not (wrong := [m for m in found if (m.location == "tokenizer") == (part == "tokenizer")]):
                return model
            reason = f"{model.identity.name} differs in its {listed(map(str, wrong))}"
        needed = getattr(wanted.model, part)
        sides = [side for side, run in zip("AB", runs, strict=True) if getattr(run.model, part) == needed]
        raise ModelError(f"Not at hand: the {part} of {listed(sides)}. {reason}.")

    def _candidates(self, part: str, wanted: Run, runs: Sequence[Run]) -> Iterator[Model | InputError]:
        """Yield what is loaded, then load each place that held this part, with the numerics that are wanted."""
        yield from (loaded := self.models)
        places = [(model.identity, True) for model in loaded] + [(run.model, run.trusted) for run in runs]
        own_adapter = any(trusted and place.adapter_name == wanted.model.adapter_name for place, trusted in places)
        for place, trusted in places:
            if getattr(place, part) != getattr(wanted.model, part):
                continue
            if part == "tokenizer":  # it may be the adapter's, so that comes along
                identity, may_open = place, trusted
            else:
                identity = replace(wanted.model, name=place.name, revision=place.revision, tokenizer=place.tokenizer)
                may_open = trusted and own_adapter
            key = replace(identity, template=None), wanted.numerics, trusted
            if key not in self._tried:
                run = replace(wanted, model=identity, trusted=may_open)
                try:
                    self._tried[key] = self.add(load_for(run, place.name if trusted else None, threads=self.threads))
                except InputError as error:
                    self._tried[key] = error
            yield self._tried[key]


def made(model: Model, run: Run) -> bool:
    return run.kind == "exact" and not mismatches(run, model.identity, model.numerics)


def pool_for(runs: Sequence[Run], given: Sequence[ModelRef], threads: int | None) -> ModelPool:
    """Start a pool for two runs. Each model given is loaded as one of them was, by preference the one that names it."""
    pool = ModelPool(threads)
    for ref in given:
        first = int(runs[1].model.name == ref)
        try:
            identity = pool.add(load_for(runs[first], ref, threads=threads)).identity
        except InputError:
            identity = pool.add(load_for(runs[1 - first], ref, threads=threads)).identity
        if all(identity.weights != run.model.weights and identity.tokenizer != run.model.tokenizer for run in runs):
            raise ModelError(f"{identity.name} has the weights or tokenizer of neither run. Give one that has.")
    return pool
