"""Finding the model that made a run, and telling whether it still is that model."""

import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from tokenglass.api.loading import load
from tokenglass.api.model import Model
from tokenglass.base.errors import AlreadyQuantisedError, InputError, ModelError
from tokenglass.base.validate import invalid
from tokenglass.checkpoints.sources import HUB_NAME, local_path, plain_name
from tokenglass.models.weights import QUANTISATIONS
from tokenglass.runs.record import Identity, Numerics, Run
from tokenglass.runs.store import Store

ModelRef = Model | str | os.PathLike[str]
Loader = Callable[..., Model]  # takes the arguments of `load`

# Of the other fields of Identity, each is a hash of something that the logits depend on. A run carries its template.
NOT_COMPUTED_WITH = ("name", "revision", "template", "adapter_name")
COMMIT = re.compile(r"[0-9a-f]{40}")
RECENT = 50  # runs


@dataclass(frozen=True)
class Mismatch:
    location: str  # parameters, tokenizer or numerics
    name: str
    recorded: Any
    found: Any

    def __str__(self) -> str:
        name = f"numerics {self.name}" if self.location == "numerics" else self.name
        return f"{name} ({brief(self.recorded)} in the run, {brief(self.found)} here)"


def brief(value: Any) -> str:
    return "none" if value is None else re.sub("(?<=^[0-9a-f]{12})[0-9a-f]{52}$", "", str(value))[:80]


def mismatches(run: Run, identity: Identity, numerics: Numerics) -> list[Mismatch]:
    found = []
    for location, recorded, other in (("parameters", run.model, identity), ("numerics", run.numerics, numerics)):
        for name, value in asdict(recorded).items():
            if name not in NOT_COMPUTED_WITH and value != (here := getattr(other, name)):
                found.append(Mismatch("tokenizer" if name == "tokenizer" else location, name, value, here))
    return found


def made(identity: Identity, numerics: Numerics, run: Run) -> bool:
    return run.kind == "exact" and not mismatches(run, identity, numerics)


def require_exact(run: Run) -> None:
    if run.kind != "exact":
        raise InputError(f"Run {run.id} is {run.kind}, not exact, so it cannot be computed again. Use a local run.")


def _user_has_run(name: str) -> bool:
    store = Store()
    entries = (entry for limit in (RECENT, None) for entry in store.runs(limit=limit))  # it is most likely recent
    return any(e.model == name and not (e.imported or e.observed) and store.is_own(e.id) for e in entries)


def recorded_place(run: Run, trusted: bool) -> tuple[str, str | None]:
    """Return the model's name and commit. A path in an untrusted run counts only if the user has run it too."""
    name, revision = run.model.name, run.model.revision
    if revision and COMMIT.fullmatch(revision) and HUB_NAME.fullmatch(name.partition(":")[0]):
        return name, revision
    if trusted or _user_has_run(name):
        return name, None
    raise ModelError(
        f"Run {run.id} came from elsewhere and names the model at {name}, which is not opened unasked. "
        "Give the model with -m (in Python, model=)."
    )


def _adapter_place(run: Run) -> str | None:
    """Return the adapter's name. For an untrusted path, find its hash among the user's own recent runs."""
    name, store = run.model.adapter_name, Store()
    if name is None or run.trusted or (HUB_NAME.fullmatch(name) and not local_path(name)):
        return name
    for entry in store.runs(limit=RECENT):
        if store.is_own(entry.id) and (own := store.get(entry.id).model).adapter == run.model.adapter:
            return own.adapter_name
    raise ModelError(
        f"Run {run.id} came from elsewhere and names the adapter at {name}, which is not opened unasked. "
        "Make one run with your copy (run --adapter PATH) and try again, or in Python give a loaded model."
    )


def quantized_at_load(numerics: Numerics) -> str | None:
    """Return the quantisation, unless it came with the file."""
    return numerics.quantization if numerics.quantization in QUANTISATIONS else None


def rounded_activations(numerics: Numerics) -> str | None:
    """Return their type, unless it is the default."""
    return None if numerics.activations == "float32" else numerics.activations


def _with_tokenizer_of(run: Run, model: Model) -> Model:
    """Go back to the model's own tokenizer file, if the run was made with it and not with an adapter's or additions."""
    earlier = model.language.replaced
    if earlier is None or earlier.hash != run.model.tokenizer:
        return model
    language, identity = replace(model.language, tokenizer=earlier), replace(model.identity, tokenizer=earlier.hash)
    other = Model(model.engine, language, identity, model.numerics, {"model": {"context": model.context}})
    other.on_run = model.on_run
    return other


def load_for(run: Run, model: ModelRef | None = None, *, threads: int | None = None, loader: Loader = load) -> Model:
    """The model given, or else the one that the run names, whatever its files hold by now."""
    require_exact(run)
    if isinstance(model, Model):
        return _with_tokenizer_of(run, model)
    if model is not None and not isinstance(model, str | os.PathLike):
        raise invalid("model", model, "a loaded model, a hub name or a path")
    if model is None:
        name, revision = recorded_place(run, run.trusted)
    else:
        name, revision = plain_name(os.fspath(model))
        if name == run.model.name and revision in (None, "main"):
            name, revision = recorded_place(run, True)
    load_as_recorded = partial(
        loader,
        name,
        revision=revision,
        cache_type=run.numerics.cache,
        rotary=run.numerics.rotary,
        activations=rounded_activations(run.numerics),
        adapter=_adapter_place(run),
        threads=threads,
    )
    try:
        loaded = load_as_recorded(quantize=quantized_at_load(run.numerics))
    except AlreadyQuantisedError:  # then it is another model, which the caller will find and say
        loaded = load_as_recorded()
    return _with_tokenizer_of(run, loaded)


def model_for(run: Run, model: ModelRef | None = None, *, threads: int | None = None, loader: Loader = load) -> Model:
    """Load the very model that made a run, or check that the one given is that model."""
    loaded = load_for(run, model, threads=threads, loader=loader)
    if found := mismatches(run, loaded.identity, loaded.numerics):
        raise ModelError(
            f"{loaded.identity.name} is not the model that made run {run.id}: it has other "
            f"{' and '.join(map(str, found))}. Give the run's model with -m."
        )
    return loaded
