"""Which tensor fills which role. Every role is filled and every tensor used, or the load fails. No weights are read."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.hashes import hash_of_tensor
from tokenglass.checkpoints.tensors import SplitMxfp4, Tensor
from tokenglass.kernels.blocks import FLOAT_BYTES, KINDS
from tokenglass.kernels.program import Floats
from tokenglass.models.architecture import Architecture
from tokenglass.models.roles import Key, is_matrix

Mend = Callable[[Floats], Floats]
# Layers that guess further tokens, as transformers and GGUF name them. A match begins each of their names.
_PREDICTING = re.compile(r"(model\.)?mtp\.|blk\.\d+\.(?=nextn\.)")


@dataclass(frozen=True)
class Naming:
    """What a checkpoint calls the tensor that fills each role.

    A name has {} for the layer, and {expert} if each expert has a tensor. It may be followed by ".weight". Roles that
    share a tensor are stacked in it.
    """

    names: Mapping[str, str]
    prefixes: tuple[str, ...] = ("model.", "")  # any of these may stand before a name
    alternatives: tuple[Mapping[str, str], ...] = ()  # other names, which count in a layer that has the first of them
    transposed: tuple[str, ...] = ()  # the roles whose floats are stored [inputs, outputs]
    alternating: tuple[str, ...] = ()  # roles that are not stacked in the tensor that they share, but take turns
    paired: bool = False  # query and key rows are ordered for rotating neighbours, not halves
    mends: Mapping[str, Mend] = field(default_factory=dict)  # by role: from the stored numbers to those that are used
    not_weights: tuple[str, ...] = ("rotary_emb.inv_freq",)  # endings of tensors that follow from the config
    not_text: tuple[str, ...] = ()  # beginnings of tensors that read images or sound


@dataclass(frozen=True)
class Stored:
    """The outputs of one role inside a tensor, and the oddities to mend as they are read."""

    tensor: Tensor
    first: int  # its first output, among those of its matrix
    shape: tuple[int, ...]
    transposed: bool = False
    paired_in: int = 0  # the size of the heads whose rows are ordered in rotary pairs
    mend: Mend | None = None
    experts: tuple["Stored", ...] = ()  # the matrix of each, if there are many
    start: int = 0  # the tensor's row at which its matrix begins
    step: int = 1  # from one of its outputs to the next

    def outputs(self, first: int, count: int) -> slice:
        """Return where some of its outputs lie among those of its matrix."""
        return slice(self.first + first * self.step, self.first + (first + count - 1) * self.step + 1, self.step)


@dataclass(frozen=True)
class WeightMap:
    weights: dict[Key, Stored] = field(default_factory=dict)
    biases: dict[Key, Stored] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)

    @property
    def tensors(self) -> set[Tensor]:
        every = (*self.weights.values(), *self.biases.values())
        return {part for stored in every for one in stored.experts or (stored,) for part in one.tensor.parts}

    @property
    def parameters(self) -> int:
        return sum(math.prod(stored.shape) for stored in (*self.weights.values(), *self.biases.values()))


@dataclass(frozen=True)
class Place:
    """Where a role belongs: its outputs lie from `first` on, among the `outputs` of the tensor `name`."""

    key: Key
    name: str
    shape: tuple[int, ...]
    first: int
    outputs: int
    step: int = 1


def _outputs(shape: tuple[int, ...]) -> int:
    return shape[-2:][0]


def places(
    naming: Naming, architecture: Architecture, has: Callable[[str], object] = lambda _: None
) -> Iterator[Place]:
    """Yield the place of each role. `has` says whether there is a tensor of some name."""
    for layer, shapes in architecture.shapes():
        names = dict(naming.names)
        for other in naming.alternatives:
            names |= other if has(next(iter(other.values())).format(layer, expert=0)) else {}
        for role, shape in shapes.items():
            stack = [other for other in shapes if names[other] == names[role]]
            first, outputs = (sum(_outputs(shapes[r]) for r in roles) for roles in (stack[: stack.index(role)], stack))
            first, step = (stack.index(role), len(stack)) if role in naming.alternating else (first, 1)
            yield Place((role, layer), names[role].format(layer, expert="{}"), shape, first, outputs, step)


def parameter_count(architecture: Architecture) -> int:
    """Count the weights, without biases or a tied head."""
    every = (item for _, shapes in architecture.shapes() for item in shapes.items())
    return sum(math.prod(shape) for role, shape in every if role != "head" or not architecture.default_head)


def check_tensor(tensor: Tensor, shape: tuple[int, ...], role: str = "") -> None:
    """Check a tensor's type and shape. Formats differ in whether they keep a dimension of 1, so those do not count."""
    if tensor.kind not in (kinds := KINDS if is_matrix(role, shape) else FLOAT_BYTES):
        raise ModelError(f"{tensor.name} is stored as {tensor.kind}. Use a model in {', '.join(kinds)}.")
    squeezed = len(tensor.shape) != len(shape) and [n for n in tensor.shape if n != 1] == [n for n in shape if n != 1]
    if tensor.shape != shape and not (squeezed and tensor.shape[-1:] == shape[-1:]):
        raise ModelError(
            f"{tensor.name} has shape {list(tensor.shape)}, but the config implies {list(shape)}. "
            "Use the config that belongs to these weights."
        )


class _Finder:
    def __init__(self, naming: Naming, architecture: Architecture, tensors: Mapping[str, Tensor]) -> None:
        self._naming, self._attention, self._tensors = naming, architecture.attention, tensors

    def find(self, name: str) -> Tensor | None:
        forms = f"{name}.weight", name, name.replace(".bias", "_bias")
        names = (prefix + form for form in forms for prefix in self._naming.prefixes)
        return next((self._tensors[name] for name in names if name in self._tensors), None)

    def _take(self, name: str, shape: tuple[int, ...], role: str) -> Tensor:
        if (codes := self.find(f"{name}_blocks")) and (scales := self.find(f"{name}_scales")):
            tensor: Tensor | None = SplitMxfp4.of(codes, scales)
        else:
            tensor = self.find(name)
        if tensor is None:
            name = ("" if role == "head" else self._naming.prefixes[0]) + name + ".weight" * (name[-5:] != ".bias")
            raise ModelError(f"The tensor {name} is missing. Use complete weights, with their own config.")
        check_tensor(tensor, shape, role)
        return tensor

    def stored(self, place: Place, *, bias: bool = False) -> Stored:
        naming, (role, layer), shape = self._naming, place.key, place.shape[:1] if bias else place.shape
        if len(place.shape) == 3:
            return self._experts_biases(place) if bias else self._experts(place)
        transposed = role in naming.transposed and not bias
        tensor = self._take(place.name + ".bias" * bias, (place.outputs, *shape[1:])[:: -1 if transposed else 1], role)
        paired_in = self._attention[layer or 0].size if naming.paired and role in ("query", "key") else 0
        return Stored(tensor, place.first, shape, transposed, paired_in, None if bias else naming.mends.get(role))

    def _experts(self, place: Place) -> Stored:
        (count, outputs, depth), role = place.shape, place.key[0]
        transposed = role in self._naming.transposed and not self.find(f"{place.name}_blocks")
        shape = (place.outputs, depth)[:: -1 if transposed else 1]
        if "{}" in place.name:
            found = [(self._take(place.name.format(n), shape, role), 0) for n in range(count)]
        else:
            whole = self._take(place.name, (count, *shape), role)
            found = [(whole, n * shape[0]) for n in range(count)]
        if len({tensor.kind for tensor, _ in found}) > 1:
            raise ModelError(f"The experts of {found[0][0].name} are stored in different types. Save them in one.")
        first = Stored(found[0][0], place.first, (outputs, depth), transposed, step=place.step)
        each = tuple(replace(first, tensor=tensor, start=start) for tensor, start in found)
        return Stored(first.tensor, 0, place.shape, experts=each)

    def _experts_biases(self, place: Place) -> Stored:
        tensor = self._take(f"{place.name}.bias", (place.shape[0], place.outputs), "bias")
        return Stored(tensor, place.first, place.shape[:2], transposed=True, step=place.step)

    def unread(self) -> set[str]:
        """Name any tensors for the keys and values of layers that use another's. Published models still hold them."""
        roles, layers = ("key", "value", "key_norm"), (n for n, a in self._attention.items() if a.reads is not None)
        found = (self.find(self._naming.names[role].format(layer)) for layer in layers for role in roles)
        return {tensor.name for tensor in found if tensor}


def map_weights(naming: Naming, architecture: Architecture, tensors: Mapping[str, Tensor]) -> WeightMap:
    found, finder = WeightMap(), _Finder(naming, architecture, tensors)
    for place in places(naming, architecture, finder.find):
        if place.key[0] != "head" or not architecture.default_head or finder.find(place.name):
            found.weights[place.key] = finder.stored(place)
        if place.key[0] in architecture.biased:
            found.biases[place.key] = finder.stored(place, bias=True)
    unused = sorted(tensors.keys() - {tensor.name for tensor in found.tensors} - finder.unread())
    predicting = tuple({match[0] for name in unused if (match := _PREDICTING.match(name))})
    if spare := [
        n for n in unused if not (n.endswith(naming.not_weights) or n.startswith(naming.not_text + predicting))
    ]:
        raise ModelError(
            f"The config leaves no place for {len(spare)} of the tensors, such as {spare[0]}. "
            "Use the config that belongs to these weights."
        )
    if media := [name for name in unused if name.startswith(naming.not_text)]:
        kinds = "images and sound" if any("audio" in name for name in media) else "images"
        found.notices.append(f"This model also reads {kinds}. Those weights are not loaded: it runs on text alone.")
    if predicting:
        found.notices.append(
            "This model has layers that draft further tokens. They change no result, and are not loaded."
        )
    head, embedding = found.weights.get(("head", None)), found.weights["embedding", None]
    if head and architecture.default_head and _same_content(head.tensor, embedding.tensor):
        del found.weights["head", None]  # a tied head that was saved anyway; one that differs is used as stored
    return found


def _same_content(a: Tensor, b: Tensor) -> bool:
    size = min(a.size, b.size, 4096)
    return a.read(0, size).tobytes() == b.read(0, size).tobytes() and hash_of_tensor(a) == hash_of_tensor(b)
