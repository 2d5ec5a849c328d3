"""An intervention as a run records it: which site of the forward pass is changed, where, and with which numbers."""

import base64
import json
import math
import os
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenglass.base.errors import InputError
from tokenglass.base.files import write_whole
from tokenglass.base.validate import invalid, real, require_unicode, whole
from tokenglass.base.wording import listed, some_of

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

SITES = {
    "resid_pre": "the residual stream before the layer",
    "head_out": "each head's output, before the heads are combined",
    "mixer_out": "what attention, or the mixer in its place, adds to the stream",
    "mlp_act": "the MLP's neurons, after their activation",
    "expert_act": "the neurons of all experts, side by side; zero where an expert was not chosen",
    "mlp_out": "what the MLP or the experts add to the stream",
    "resid_post": "the residual stream after the layer",
}
NOUNS = {"ablate": "ablation", "patch": "patch", "steer": "steering"}
MOST_INTERVENTIONS, MOST_NUMBERS = 4096, 1 << 22  # in one request
VECTOR_FORMAT, SAVED_WITH_VECTOR = 1, ("site", "layer", "head", "neurons", "positions", "scale")
LARGEST, FARTHEST = 1e30, 2**31 - 1  # of a number, and of a position


@dataclass(frozen=True, repr=False)
class Intervention:
    """A change to one site of the forward pass, as `ablate`, `patch` and `steer` make it."""

    kind: str  # ablate and patch set the site to the values, and steer adds them
    site: str
    layer: int
    head: int | None = None
    neurons: tuple[int, ...] | None = None  # columns of the site, or of the head. None is all of them
    positions: tuple[int, ...] | str | None = None  # in the prompt, or "prompt" or "answer". None is everywhere
    values: str | None = None  # little-endian float32, in base64. A patch has a row for each position. None is zeros
    scale: float = 1.0  # multiplies a steering vector
    source: str | None = field(default=None, compare=False)  # where the values came from

    @property
    def place(self) -> str:
        """Name what it changes, as in: head 9.6, or mlp_out in layer 3."""
        place = f"{self.site} in layer {self.layer}" if self.head is None else f"head {self.layer}.{self.head}"
        if self.neurons:
            return f"neuron{'s' if self.neurons[1:] else ''} {some_of([*map(str, self.neurons)], 3)} of {place}"
        return place

    @property
    def name(self) -> str:
        return f"{NOUNS[self.kind]} of {self.place}"

    @property
    def detail(self) -> str:
        """Say with what it changes its place, and at which positions."""
        what = {"ablate": "set to a mean", "patch": "patched", "steer": f"{self.scale:g} times a vector added"}
        how = (what[self.kind] + (f" ({self.source})" if self.source else "")) if self.values else "set to zero"
        if isinstance(at := self.positions, tuple):
            return f"{how} at position{'s' if at[1:] else ''} {some_of([*map(str, at)], 6)}"
        return f"{how} at every position" + (f" of the {at}" if at else "")

    @property
    def vector(self) -> "NDArray[np.float32]":
        """The values, in one row."""
        import numpy as np  # the commands that only read runs start faster without it

        return np.frombuffer(base64.b64decode(self.values or ""), "<f4")

    def __repr__(self) -> str:
        return f"<Intervention: {self.name}, {self.detail}>"

    def to_data(self) -> dict[str, Any]:
        """Return it as JSON's types, for the `interventions` of a request to the server."""
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a steering vector with its place and scale, as a safetensors file that `steer` and --steer read."""
        from safetensors.numpy import save

        if self.kind != "steer" or Path(path).suffix != ".safetensors":
            raise InputError("save writes a steering vector, to a name that ends in .safetensors. Give both.")
        kept = {name: getattr(self, name) for name in SAVED_WITH_VECTOR}
        write_whole(
            Path(path), save({"vector": self.vector}, {"tokenglass": json.dumps({"format": VECTOR_FORMAT, **kept})})
        )


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def site_named(site: Any) -> str:
    if not isinstance(site, str) or site not in SITES:
        raise InputError(f"There is no site {site!r:.80}. Give {listed(SITES, 'or', len(SITES))}.")
    return site


def _indices(noun: str, given: Any, low: int) -> tuple[int, ...]:
    given = given.tolist() if hasattr(given, "tolist") else given
    items = given if isinstance(given, list | tuple | range) else [given]
    if not 0 < len(items) <= MOST_NUMBERS:
        raise InputError(f"There are {len(items):,} {noun}s. Give 1 to {MOST_NUMBERS:,}, or None for all.")
    numbers = tuple(whole(f"A {noun}", item, low) for item in items)
    if len(set(numbers)) < len(numbers):
        raise InputError(f"A {noun} is given twice. Give each once.")
    return numbers


def as_positions(given: Any) -> tuple[int, ...] | str | None:
    if isinstance(given, str) and given not in ("prompt", "answer"):
        raise invalid("positions", given, 'positions in the prompt, "prompt" or "answer"')
    return given if given is None or isinstance(given, str) else _indices("position", given, -FARTHEST)


def _values(given: Any) -> str:
    """Check numbers that come in base64 or as one list, and return them in base64."""
    try:
        data = (
            base64.b64decode(given, validate=True) if isinstance(given, str) else struct.pack(f"<{len(given)}f", *given)
        )
        numbers = struct.unpack(f"<{len(data) // 4}f", data) if len(data) <= 4 * MOST_NUMBERS else ()
    except (TypeError, ValueError, OverflowError, struct.error):
        raise InputError("The values are not float32 numbers. Give a flat list, or the bytes in base64.") from None
    if not numbers:
        raise InputError(f"There are {len(data) // 4:,} values. Give 1 to {MOST_NUMBERS:,}.")
    if any(map(math.isnan, numbers)) or max(map(abs, numbers)) > LARGEST:
        raise InputError(f"The values hold NaN, infinity or a number beyond {LARGEST:g}. Give ordinary numbers.")
    return encoded(data)


def _from_mapping(given: Mapping[str, Any]) -> Intervention:
    names = [f.name for f in fields(Intervention)]
    for key in given.keys() - set(names):
        raise InputError(f"An intervention has no key {key!r:.80}. Give {listed(names, 'or', len(names))}.")
    required: dict[str, Any] = dict.fromkeys(("kind", "site", "layer"))
    return Intervention(**required | {key: value for key, value in given.items() if value is not None})


def checked_intervention(given: Intervention | Mapping[str, Any]) -> Intervention:
    """Check all that needs no model, and return the plain form. A missing site is the head's, or the layer's end."""
    one = given if isinstance(given, Intervention) else _from_mapping(given)
    if not isinstance(one.kind, str) or one.kind not in NOUNS:
        raise invalid("An intervention's kind", one.kind, listed(NOUNS, "or"))
    if one.site is None and one.head is None and one.neurons is None and one.kind == "ablate":
        raise InputError('An ablation needs a head, some neurons or a site. Give one, such as site="mlp_out".')
    usual = "head_out" if one.head is not None else "resid_post" if one.neurons is None else "mlp_act"
    one = replace(
        one,
        site=site_named(usual if one.site is None else one.site),
        layer=whole("layer", one.layer, -FARTHEST),
        head=None if one.head is None else whole("head", one.head, 0),
        neurons=None if one.neurons is None else _indices("neuron", one.neurons, 0),
        positions=as_positions(one.positions),
        values=None if one.values is None else _values(one.values),
        scale=real("scale", one.scale, -1e6, 1e6),
    )
    if one.head is not None and one.site != "head_out":
        raise InputError(f"{one.site} has no heads. Leave out the head, or the site.")
    if one.values is None and one.kind != "ablate":
        raise InputError(f"The {one.name} has no values. Give them, or make it with tokenglass.{one.kind}.")
    if one.scale != 1 and one.kind != "steer":
        raise InputError(f"scale is for a steering vector, and has no effect on the {one.name}. Leave it out.")
    if one.kind == "patch" and one.positions in (None, "answer"):
        raise InputError('A patch has a row of values for each position. Give those positions, or "prompt".')
    if not isinstance(one.source, str | None):
        raise invalid("source", one.source, "a text that says where the values came from")
    require_unicode(one.source or "")
    return one


Interventions = Sequence[Intervention | Mapping[str, Any]] | Intervention | None


def as_interventions(given: Interventions) -> tuple[Intervention, ...]:
    items = () if given is None else [given] if isinstance(given, Intervention) else given
    if not isinstance(items, list | tuple) or not all(isinstance(one, Intervention | Mapping) for one in items):
        raise InputError("interventions must be a list of what tokenglass.ablate, patch and steer return.")
    if len(items) > MOST_INTERVENTIONS:
        raise InputError(f"There are {len(items):,} interventions. Give at most {MOST_INTERVENTIONS:,}.")
    found, numbers = [], 0
    for item in items:
        found.append(one := checked_intervention(item))
        if (numbers := numbers + len(one.values or "") * 3 // 16) > MOST_NUMBERS:
            raise InputError(f"The interventions hold over {MOST_NUMBERS:,} numbers. Patch fewer positions or layers.")
    return tuple(found)
