"""`ablate`, `patch` and `steer`. Each works out its numbers once, and the run that uses them keeps them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tokenglass.api.capturing import Capture, TextLike, capture, sequence_for
from tokenglass.api.internals import read_sites
from tokenglass.api.model import Model, require_loaded, transformer_of
from tokenglass.api.recorded_model import ModelRef, model_for
from tokenglass.api.site_edits import columns_of, positions_in, shape_at, site_key
from tokenglass.api.vector_file import read_vector
from tokenglass.base.errors import InputError
from tokenglass.base.wording import counted
from tokenglass.kernels.library import ieee_arithmetic
from tokenglass.runs.interventions import SAVED_WITH_VECTOR, Intervention, as_positions, checked_intervention, encoded
from tokenglass.runs.record import Run

Indices = int | Sequence[int] | None
Positions = int | Sequence[int] | str | None
Texts = Sequence[TextLike]
_ANY_VALUES = [0.0]  # to check a place before its values are computed


def with_values(one: Intervention, values: NDArray[Any], source: str | None) -> Intervention:
    with ieee_arithmetic(), np.errstate(over="ignore"):
        return checked_intervention(replace(one, values=encoded(values.astype("<f4").tobytes()), source=source))


def _mean(model: Model | None, texts: Texts, one: Intervention, *, last: bool) -> NDArray[np.float64]:
    """Average a place over all positions of some texts, or over the last of each.

    Rows are added one at a time in float64, in the order given, so the result is the same on every machine.
    """
    if model is None:
        raise InputError("A mean over texts is computed by a model. Give it, as in model=tokenglass.load(...).")
    if not isinstance(texts, list | tuple) or not texts:
        raise InputError("A mean needs a list of one or more texts. Put even a single text in a list.")
    network = transformer_of(require_loaded(model))
    columns = columns_of(shape_at(network, key := site_key(network, one.site, one.layer)), one)
    total, count = np.zeros(len(columns)), 0
    for text in texts:
        length = len((sequence := sequence_for(model, text)[0]).ids)
        rows = read_sites(model, sequence, [key], length - 1 if last else 0, length)[key]
        with ieee_arithmetic():
            for row in rows[:, columns]:
                total += row
        count += len(rows)
    with ieee_arithmetic():
        return total / count


def ablate(
    layer: int,
    head: int | None = None,
    *,
    site: str | None = None,
    neurons: Indices = None,
    positions: Positions = None,
    mean: Texts | None = None,
    model: Model | None = None,
) -> Intervention:
    """Set a head, some neurons or a whole site to zero, or to its mean over every position of the texts in `mean`.

    `positions` count in the prompt, with -1 for its last token. By default it applies everywhere, in the answer too.
    """
    place = {"layer": layer, "head": head, "site": site, "neurons": neurons, "positions": positions}
    one = checked_intervention({"kind": "ablate", **place})
    if mean is not None:
        return with_values(one, _mean(model, mean, one, last=False), f"of {counted(len(mean), 'text')}")
    if model is not None:
        raise InputError("model computes a mean, and has no effect on an ablation to zero. Give mean, or leave it out.")
    return one


def _captured(source: Capture | TextLike, model: ModelRef | None, one: Intervention) -> Capture:
    if isinstance(source, Capture):
        if model is not None:
            raise InputError("A capture holds its values already, so model has no effect. Leave it out.")
        return source
    if isinstance(source, Run) and not isinstance(model, Model):
        model = model_for(source, model)
    if model is None:
        raise InputError(
            "A patch from a text is computed by a model. Give model=, or a run or a capture as the source."
        )
    return capture(require_loaded(model), source, one.site, one.layer)


def patch(
    source: Capture | TextLike,
    layer: int,
    head: int | None = None,
    *,
    site: str | None = None,
    neurons: Indices = None,
    positions: Positions = None,
    source_positions: Indices = None,
    model: ModelRef | None = None,
) -> Intervention:
    """Put in what a head or a site held in another run, in a capture, or in a text that `model` reads.

    By default it patches the whole prompt, which must be as long as the source's. `source_positions` says where in
    the source's prompt the values of `positions` come from, if not from the same positions.
    """
    place = {"layer": layer, "head": head, "site": site, "neurons": neurons}
    where = "prompt" if positions is None else positions
    one = checked_intervention({"kind": "patch", **place, "positions": where, "values": _ANY_VALUES})
    origins = one.positions if source_positions is None else as_positions(source_positions)
    paired = isinstance(origins, tuple) and isinstance(one.positions, tuple) and len(origins) == len(one.positions)
    if source_positions is not None and not paired:
        raise InputError(
            "source_positions says where each of positions comes from. Give as many of one as of the other."
        )
    captured = _captured(source, model, one)
    rows = captured[one.site, one.layer][list(positions_in(origins, captured.prompt_length, "source's prompt"))]
    values = rows.reshape(len(rows), -1)[:, columns_of(rows.shape[1:], one)]
    return with_values(one, values, f"from run {source.id}" if isinstance(source, Run) else "from another text")


def _as_vector(given: Any, name: str) -> NDArray[Any]:
    try:
        vector = np.asarray(given)
    except (TypeError, ValueError, RuntimeError):
        vector = np.asarray(None)
    if vector.dtype.kind not in "fiu":
        raise InputError(f"{name} is not an array of real numbers. Give a NumPy array, a list, or a file's path.")
    if vector.squeeze().ndim > 1:
        raise InputError(f"{name} has the shape {vector.shape}. Give one row, for one layer.")
    return vector


def steer(
    vector: ArrayLike | os.PathLike[str] | Intervention | None = None,
    layer: int | None = None,
    head: int | None = None,
    *,
    scale: float | None = None,
    site: str | None = None,
    positions: Positions = None,
    toward: Texts | None = None,
    away: Texts | None = None,
    model: Model | None = None,
) -> Intervention:
    """Add `scale` times a vector to a site, by default to the residual stream after `layer`, at every position.

    The vector is an array, a file, or what `steer` returned before. Or it is made by `model`: the mean at the last
    token of the texts in `toward`, less that of the texts in `away`.
    """
    if (vector is None) == (toward is None) or (toward is None) != (away is None) or (toward is None and model):
        raise InputError("steer needs either a vector, or toward, away and model to make one. Give one of the two.")
    saved, source, name = dict[str, Any](), None, "The vector"
    if isinstance(vector, Intervention):
        saved = {key: getattr(vector, key) for key in SAVED_WITH_VECTOR}
        source, vector = vector.source, vector.vector
    elif isinstance(vector, str | os.PathLike):
        source, name = Path(vector).name, os.fspath(vector)
        vector, saved = read_vector(Path(vector))
    given = {"layer": layer, "head": head, "site": site, "positions": positions, "scale": scale}
    place = saved | {key: value for key, value in given.items() if value is not None}
    if place.get("layer") is None:
        raise InputError(f"{name} does not say which layer it is for. Give --steer-layer (in Python, layer=).")
    one = checked_intervention({"kind": "steer", **place, "values": _ANY_VALUES})
    if toward is None or away is None:
        return with_values(one, _as_vector(vector, name), source)
    means = [_mean(model, texts, one, last=True) for texts in (toward, away)]
    with ieee_arithmetic():
        return with_values(one, means[0] - means[1], f"from {counted(len(toward), 'text')} against {len(away):,}")
