"""A snapshot: what was asked and answered, short enough to review. A run is exact, so its steps need not be kept.

A whole run file is read as a snapshot too.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import msgspec

from tokenglass.api.loading import load
from tokenglass.api.model import Model
from tokenglass.api.recorded_request import forced_steps, prepare_again, unrecorded, without_origins
from tokenglass.api.run_models import RunModels
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.files import read_json, write_whole
from tokenglass.explain.divergence import whole_answer
from tokenglass.runs.reading import read_run_file
from tokenglass.runs.record import Identity, Numerics, Request, Run
from tokenglass.sampling.settings import Settings

FORMAT, WIDTH = 1, 120
_TEXTS = ("content", "text")  # of a message, a document or a raw prompt


@dataclass(frozen=True, kw_only=True)
class Pinned:
    """One run. The keys of a snapshot are these, less those that have their defaults."""

    request: Request
    answer: str
    stop_reason: str
    digest: str | None = None  # None for an observed run
    settings: Settings = field(default_factory=Settings)
    choice: int = 0
    forced: dict[int, int] = field(default_factory=dict)
    model: Identity
    numerics: Numerics | None = None
    run: Any = None  # the whole run, where it is at hand; never written

    @classmethod
    def of(cls, run: Run) -> Self:
        request = replace(without_origins(run.request), tags=None, trace=None, retrieval=None, left_out=())
        unused = run.kind == "exact" and not run.settings.temperature  # a greedy run's seed may be chosen afresh
        return cls(
            request=request,
            answer=whole_answer(run),
            stop_reason=run.stop_reason,
            digest=run.digest,
            settings=replace(run.settings, seed=0) if unused else run.settings,
            choice=run.choice,
            forced=forced_steps(run),
            model=run.model,
            numerics=run.numerics,
            run=run,
        )

    def rebuilt(self, later: Run, given: Any) -> tuple[Run, list[Model]]:
        """Return the whole run, and the models at hand. Its model is sought where the later run's is, or in `given`."""
        refs = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
        if self.run:
            return self.run, refs
        if self.numerics is None or later.kind != "exact":
            raise InputError("An endpoint's answer cannot be computed again.")
        models, outline = RunModels(), replace(later, model=self.model, numerics=self.numerics, trusted=False)
        models.models = [ref if isinstance(ref, Model) else load(ref) for ref in refs]
        model = unrecorded(models.combined((outline, later), self.model, self.numerics))
        settings = self.settings if self.settings.temperature else replace(self.settings, seed=later.settings.seed)
        prepared = prepare_again(model, self.request, settings, later.setting_sources, quiet=True)
        if (run := model.start(prepared, choice=self.choice, forced=self.forced).run).digest != self.digest:
            raise TokenglassError("The snapshot's request does not give its digest. It may have been edited.")
        used = {self.model.weights, later.model.weights}
        return run, [one for one in models.models if one.identity.weights in used]


def _stated(record: Any) -> Any:
    """Turn a record into JSON's types, without the fields that have their defaults."""
    if isinstance(record, tuple):
        return [_stated(item) for item in record]
    if not hasattr(record, "__dataclass_fields__"):
        return msgspec.to_builtins(record, str_keys=True)
    defaults = {f.name: f.default_factory() if callable(f.default_factory) else f.default for f in fields(record)}
    return {name: _stated(value) for name, default in defaults.items() if (value := getattr(record, name)) != default}


def _each_text(entry: Any, change: Callable[[Any], Any]) -> None:
    request = entry["request"]
    holders = [request, *(item for name in ("messages", "documents", "notes") for item in request.get(name, ()))]
    for holder, name in ((entry, "answer"), *((holder, name) for holder in holders for name in _TEXTS)):
        if name in holder:
            holder[name] = change(holder[name])


def _laid_out(value: Any, indent: str = "", used: int = 0) -> str:
    """Write JSON with each value on one line where it fits, so that a diff shows a changed sentence and little else."""
    line = json.dumps(value, ensure_ascii=False, allow_nan=False)
    if not isinstance(value, dict | list) or len(indent) + used + len(line) < WIDTH:
        return line
    keys = (
        [f"{json.dumps(key, ensure_ascii=False)}: " for key in value] if isinstance(value, dict) else [""] * len(value)
    )
    items = zip(keys, value.values() if isinstance(value, dict) else value, strict=True)
    inner = ",\n".join(f"{indent}  {key}{_laid_out(item, f'{indent}  ', len(key))}" for key, item in items)
    return f"{line[0]}\n{inner}\n{indent}{line[-1]}"


def write_snapshot(path: Path, pinned: Sequence[Pinned]) -> None:
    """A text of several lines is written as a list of them."""
    entries = [_stated(replace(one, run=None)) for one in pinned]
    for entry in entries:
        _each_text(entry, lambda text: text.split("\n") if isinstance(text, str) and "\n" in text else text)
    write_whole(path, f"{_laid_out({'snapshot': FORMAT, 'runs': entries})}\n".encode())


def read_snapshot(path: Path) -> list[Pinned]:
    if "snapshot" not in (data := read_json(path)):
        return [Pinned.of(read_run_file(path).run)]
    if data["snapshot"] != FORMAT:
        raise InputError(f"{path} has format {data['snapshot']!r:.20}; this tokenglass reads {FORMAT}. Upgrade it.")
    try:
        for entry in data["runs"]:
            _each_text(entry, lambda text: "\n".join(text) if isinstance(text, list) else text)
        return [replace(one, run=None) for one in msgspec.convert(data["runs"], list[Pinned], str_keys=True)]
    except (msgspec.ValidationError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a valid snapshot ({error!s:.200}).") from None
