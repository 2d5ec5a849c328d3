"""The models of some runs, found by the hashes that they record, and mixes of their parts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokenglass.api.loading import load
from tokenglass.api.model import Model
from tokenglass.api.recorded_model import Loader, ModelRef, load_for, mismatches
from tokenglass.base.errors import InputError, ModelError
from tokenglass.base.wording import listed
from tokenglass.runs.record import Identity, Numerics, Run


class RunModels:
    """The models that one job has needed so far. `loader` brings each that it lacks."""

    def __init__(self, threads: int | None = None, loader: Loader = load) -> None:
        self.models: list[Model] = []
        self._threads, self._loader = threads, loader
        self._tried: dict[tuple[Identity, Numerics, bool], Model | InputError] = {}
        self._combined: dict[tuple[Identity, Numerics], Model] = {}

    def add(self, run: Run, given: ModelRef | None) -> Model:
        """Load a model as the run's was loaded."""
        self.models = [*self.models, model := load_for(run, given, threads=self._threads, loader=self._loader)]
        return model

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
        raise ModelError(f"The {part} of {listed(sides)} could not be loaded. {reason}.")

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
                    self._tried[key] = self.add(run, place.name if trusted else None)
                except InputError as error:
                    self._tried[key] = error
            yield self._tried[key]


def models_for(runs: Sequence[Run], given: Sequence[ModelRef], threads: int | None, loader: Loader) -> RunModels:
    """Load each model given as one of two runs' was, by preference the one that names it."""
    models = RunModels(threads, loader)
    for ref in given:
        first = int(runs[1].model.name == ref)
        try:
            identity = models.add(runs[first], ref).identity
        except InputError:
            identity = models.add(runs[1 - first], ref).identity
        if all(identity.weights != run.model.weights and identity.tokenizer != run.model.tokenizer for run in runs):
            raise ModelError(f"{identity.name} has the weights or tokenizer of neither run. Give one that has.")
    return models
