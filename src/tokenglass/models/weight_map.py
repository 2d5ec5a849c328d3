"""Which tensor fills which role. Every role is filled and every tensor used, or the load fails. No weights are read."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.hashes import hash_of_tensor
from tokenglass.checkpoints.tensors import Tensor
from tokenglass.kernels.blocks import FLOAT_BYTES, KINDS
from tokenglass.models.architecture import Architecture

Key = tuple[str, int | None]  # a role and its layer


@dataclass(frozen=True)
class Naming:
    """What a checkpoint calls the tensor that fills each role."""

    names: Mapping[str, str]  # role to tensor, with {} for the layer; roles that share a tensor are stacked in it
    prefixes: tuple[str, ...] = ("model.", "")  # any of these may stand before a name
    transposed: bool = False  # the layers' matrices are stored [inputs, outputs]
    paired: bool = False  # query and key rows are ordered for rotating neighbours, not halves
    norm_offset: float = 0  # to be added to the stored weights of norms
    not_weights: tuple[str, ...] = ("rotary_emb.inv_freq",)  # endings of tensors that follow from the config
    not_text: tuple[str, ...] = ()  # beginnings of tensors that read images


@dataclass(frozen=True)
class Stored:
    """The outputs of one role inside a tensor, and the oddities to mend as they are read."""

    tensor: Tensor
    first: int
    shape: tuple[int, ...]
    transposed: bool = False
    paired_in: int = 0  # the size of the heads whose rows are ordered in rotary pairs
    offset: float = 0


@dataclass(frozen=True)
class WeightMap:
    weights: dict[Key, Stored] = field(default_factory=dict)
    biases: dict[Key, Stored] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)

    @property
    def tensors(self) -> set[Tensor]:
        return {stored.tensor for stored in (*self.weights.values(), *self.biases.values())}


@dataclass(frozen=True)
class Place:
    """Where a role belongs: `shape[0]` outputs from `first` on, among the `outputs` of the tensor `name`."""

    key: Key
    name: str
    shape: tuple[int, ...]
    first: int
    outputs: int


def places(naming: Naming, architecture: Architecture) -> Iterator[Place]:
    shapes = architecture.shapes()
    for role, shape in shapes.items():
        pattern = naming.names[role]
        stack = [other for other in shapes if naming.names[other] == pattern]
        first, outputs = (sum(shapes[other][0] for other in roles) for roles in (stack[: stack.index(role)], stack))
        for layer in range(architecture.layers) if "{}" in pattern else [None]:
            yield Place((role, layer), pattern.format(layer), shape, first, outputs)


def parameter_count(naming: Naming, architecture: Architecture) -> int:
    """Count the weights, without biases or a tied head."""
    return sum(math.prod(p.shape) for p in places(naming, architecture) if p.key[0] != "head" or not architecture.tied)


def check_tensor(tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.kind not in (kinds := KINDS if len(shape) == 2 else FLOAT_BYTES):
        raise ModelError(f"{tensor.name} is stored as {tensor.kind}. Use a model in {', '.join(kinds)}.")
    if tensor.shape != shape:
        raise ModelError(
            f"{tensor.name} has shape {list(tensor.shape)}, but the config implies {list(shape)}. "
            "Use the config that belongs to these weights."
        )


def _find(naming: Naming, tensors: Mapping[str, Tensor], name: str) -> Tensor | None:
    return next((tensors[prefix + name] for prefix in naming.prefixes if prefix + name in tensors), None)


def map_weights(naming: Naming, architecture: Architecture, tensors: Mapping[str, Tensor]) -> WeightMap:
    found = WeightMap()
    for place in places(naming, architecture):
        role, layer = place.key
        parts = [("weight", found.weights, place.shape), ("bias", found.biases, place.shape[:1])]
        for suffix, into, shape in parts if role in architecture.biased else parts[:1]:
            tensor = _find(naming, tensors, name := f"{place.name}.{suffix}")
            if tensor is None and role == "head" and architecture.tied:
                continue
            if tensor is None:
                name = name if role == "head" else naming.prefixes[0] + name
                raise ModelError(f"The tensor {name} is missing. Use complete weights, with their own config.")
            transposed = naming.transposed and layer is not None and len(shape) == 2
            check_tensor(tensor, (place.outputs, *shape[1:])[:: -1 if transposed else 1])
            paired_in = architecture.head_size if naming.paired and role in ("query", "key") else 0
            offset = naming.norm_offset if role.endswith("norm") else 0
            into[place.key] = Stored(tensor, place.first, shape, transposed, paired_in, offset)
    unused = sorted(tensors.keys() - {tensor.name for tensor in found.tensors})
    if spare := [n for n in unused if not n.endswith(naming.not_weights) and not n.startswith(naming.not_text)]:
        raise ModelError(
            f"The config leaves no place for {len(spare)} of the tensors, such as {spare[0]}. "
            "Use the config that belongs to these weights."
        )
    if any(name.startswith(naming.not_text) for name in unused):
        found.notices.append("This model also reads images. Those weights are not loaded: it runs on text alone.")
    head, embedding = found.weights.get(("head", None)), found.weights["embedding", None]
    if head and architecture.tied and _same_content(head.tensor, embedding.tensor):
        del found.weights["head", None]  # a tied head that was saved anyway; one that differs is used as stored
    return found


def _same_content(a: Tensor, b: Tensor) -> bool:
    size = min(a.size, b.size, 4096)
    return a.read(0, size).tobytes() == b.read(0, size).tobytes() and hash_of_tensor(a) == hash_of_tensor(b)
