"""Fitting interventions to a model and a prompt: each becomes an edit that the engine can apply."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tokenglass.base.errors import InputError
from tokenglass.base.validate import index
from tokenglass.base.wording import capital, counted
from tokenglass.kernels.sites import SiteEdit, SiteKey
from tokenglass.models.transformer import Transformer
from tokenglass.runs.interventions import FARTHEST, SITES, Intervention


def site_key(network: Transformer, site: str, layer: int) -> SiteKey:
    """Check that a layer has a site. As in Python, -1 is the last layer."""
    layer = index("layer", layer, len(network.architecture.layers))
    if (site, layer) not in network.sites:
        own = ", ".join(name for name in SITES if (name, layer) in network.sites)
        raise InputError(f"Layer {layer} of this model has no {site}. Give another layer, or one of its sites: {own}.")
    return site, layer


def shape_at(network: Transformer, key: SiteKey) -> tuple[int, ...]:
    """Return the shape of a site at one position: (heads, size), or (width,)."""
    site = network.sites[key]
    return (site.heads, site.width // site.heads) if site.heads else (site.width,)


def columns_of(shape: tuple[int, ...], one: Intervention) -> NDArray[np.intp]:
    """Return the columns that an intervention changes, in a site of this shape."""
    columns = np.arange(math.prod(shape))
    if one.head is not None:
        if one.head >= shape[0]:
            raise InputError(f"Layer {one.layer} has no head {one.head}. Give 0 to {shape[0] - 1}.")
        columns = columns.reshape(shape)[one.head]
    if one.neurons and max(one.neurons) >= len(columns):
        raise InputError(f"There is no neuron {max(one.neurons)} at {one.site}. Give 0 to {len(columns) - 1}.")
    return columns[list(one.neurons)] if one.neurons else columns


def positions_in(given: tuple[int, ...] | str | None, length: int, text: str = "prompt") -> Sequence[int]:
    """Count positions from 0, in a prompt of this length. The answer's begin with the one that predicts it."""
    if not isinstance(given, tuple):
        return {None: range(FARTHEST), "prompt": range(length), "answer": range(length - 1, FARTHEST)}[given]
    for position in (position for position in given if not -length <= position < length):
        remedy = f"Give 0 to {length - 1}, or -1 for the last"
        raise InputError(f"There is no position {position}: the {text} has {counted(length, 'token')}. {remedy}.")
    if len(set(counted_from_0 := [position % length for position in given])) < len(given):
        raise InputError(f"Two positions name one token of the {text}. Give each once.")
    return counted_from_0


def _edit(network: Transformer, one: Intervention, length: int) -> SiteEdit:
    key = site_key(network, one.site, one.layer)
    columns, positions = columns_of(shape_at(network, key), one), positions_in(one.positions, length)
    values = one.vector * np.float32(one.scale) if one.values else np.zeros(len(columns), np.float32)
    rows = len(positions) if one.kind == "patch" else 1
    if one.positions == "prompt" and one.kind == "patch" and len(values) % len(columns) == 0:
        if (patched := len(values) // len(columns)) != rows:
            raise InputError(
                f"The {one.name} comes from a prompt of {counted(patched, 'token')}, and this one has {length:,}. "
                "Say where it goes, as in positions=-1."
            )
    elif len(values) != rows * len(columns):
        raise InputError(
            f"{capital(one.place)} takes {counted(rows * len(columns), 'number')}, and was given "
            f"{len(values):,}. Give values that were made for this model and site."
        )
    values = values.reshape(rows, -1)
    if isinstance(positions, list):
        values, positions = values[np.argsort(positions)] if rows > 1 else values, sorted(positions)
    described = repr((key, positions, one.kind == "steer", len(columns))).encode()
    digest = hashlib.sha256(described + columns.tobytes() + values.tobytes()).digest()
    return SiteEdit(key, columns, positions, values, one.kind == "steer", digest)


def site_edits(network: Transformer, interventions: Sequence[Intervention], length: int) -> tuple[SiteEdit, ...]:
    """Return the edits for a prompt of `length` tokens. Those of one site are applied in the order given."""
    return tuple(_edit(network, one, length) for one in interventions)
