"""The models at hand for experiments, found by their hashes and put together as a mix asks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tokenglass.api.model import Model
from tokenglass.api.recorded_model import ModelRef, load_for, mismatches
from tokenglass.base.errors import InputError, ModelError
from tokenglass.display.phrases import listed
from tokenglass.runs.record import Identity, Numerics, Run


class ModelPool:
    def __init__(
        self, runs: Sequence[Run], own: Sequence[bool], given: Sequence["ModelRef"], threads: int | None
    ) -> None:
        self._runs, self._own, self._threads = runs, own, threads
        self._tried: dict[tuple[Identity, Numerics, bool], Model | InputError] = {}
        self._joined: dict[tuple[Identity, Numerics], Model] = {}
        self._loaded = [self._given(ref) for ref in given]
        for identity in (model.identity for model in self._loaded):
            if all(identity.weights != r.model.weights and identity.tokenizer != r.model.tokenizer for r in runs):
                raise ModelError(f"{identity.name} has the weights or tokenizer of neither run. Give one that has.")

    def _given(self, ref: "ModelRef") -> Model:
        """Loaded as one of the runs was, by preference the one that names it."""
        first = int(self._runs[1].model.name == ref)
        try:
            return load_for(self._runs[first], ref, threads=self._threads, trusted=self._own[first])
        except InputError:
            return load_for(self._runs[1 - first], ref, threads=self._threads, trusted=self._own[1 - first])

    def model(self, identity: Identity, numerics: Numerics) -> Model:
        """The weights and the tokenizer may come from two models. Raises ModelError if either is out of reach."""
        if (identity, numerics) not in self._joined:
            wanted = replace(self._runs[0], model=identity, numerics=numerics)
            engine = self._find(wanted, "weights", lambda location: location != "tokenizer").engine
            language = self._find(wanted, "tokenizer", lambda location: location == "tokenizer").language
            defaults = {"model": {"context": engine.network.context}}
            self._joined[identity, numerics] = Model(engine, language, identity, numerics, defaults)
        return self._joined[identity, numerics]

    def _find(self, wanted: Run, part: str, counts: Callable[[str], bool]) -> Model:
        reason = "no model here has it"
        for model in self._candidates(wanted, part):
            if isinstance(model, InputError):
                reason = str(model).rstrip(".")
            elif wrong := [m for m in mismatches(wanted, model.identity, model.numerics) if counts(m.location)]:
                reason = f"{model.identity.name} differs in its {listed(map(str, wrong))}"
            else:
                return model
        sides = [
            side
            for side, run in zip("AB", self._runs, strict=True)
            if getattr(run.model, part) == getattr(wanted.model, part)
        ]
        raise ModelError(f"Not at hand: the {part} of {listed(sides)}. {reason}.")

    def _candidates(self, wanted: Run, part: str) -> Iterator[Model | InputError]:
        """What is loaded, then each place that held this part, loaded with the numerics that are wanted."""
        yield from (loaded := list(self._loaded))
        places = [(model.identity, True) for model in loaded] + [
            (run.model, own) for run, own in zip(self._runs, self._own, strict=True)
        ]
        own_adapter = any(trusted and place.adapter_name == wanted.model.adapter_name for place, trusted in places)
        for place, trusted in places:
            if getattr(place, part) != getattr(wanted.model, part):
                continue
            identity = replace(wanted.model, name=place.name, revision=place.revision)
            key = replace(identity, tokenizer="", template=None), wanted.numerics, trusted
            if key not in self._tried:
                try:
                    model = load_for(
                        replace(wanted, model=identity),
                        place.name if trusted else None,
                        threads=self._threads,
                        trusted=trusted and own_adapter,
                    )
                    self._loaded.append(model)
                    self._tried[key] = model
                except InputError as error:
                    self._tried[key] = error
            yield self._tried[key]
