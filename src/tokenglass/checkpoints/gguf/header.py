"""The header of a GGUF file.

The gguf package's reader makes two NumPy views for each vocabulary entry, which takes seconds, so it is read here.
"""

import math
import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.hub import HubSource
from tokenglass.checkpoints.tensors import Tensor, incomplete
from tokenglass.kernels.blocks import KINDS, row_bytes

HEADER_LIMIT = 64 << 20
MOST_ENTRIES = 1 << 14  # keys, and tensors
MOST_ELEMENTS = 1 << 21  # in all arrays together

SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
STRING, ARRAY = 8, 9
TYPES = {0: "float32", 1: "float16", 30: "bfloat16", 2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0"}
TYPES |= {10: "Q2_K", 11: "Q3_K", 12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 39: "MXFP4"}
TYPES |= {16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS"}
TYPES |= {19: "IQ1_S", 29: "IQ1_M", 34: "TQ1_0", 35: "TQ2_0", 40: "NVFP4"}  # to be refused by name


@dataclass(frozen=True)
class GgufFile:
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]


class _Reader:
    def __init__(self, path: Path, read: Callable[[int], bytes], size: int) -> None:
        self.path, self.size, self.at = path, size, 0
        self._read, self._elements = read, 0

    def damaged(self, cause: str) -> ModelError:
        return ModelError(f"{self.path} is not a sound GGUF file: {cause}. Download it again.")

    def take(self, count: int) -> bytes:
        self.at += count
        if self.at > HEADER_LIMIT:
            raise self.damaged(f"its header claims more than {HEADER_LIMIT >> 20} MiB")
        if self.at > self.size:
            raise incomplete(self.path, self.at, self.size)
        return self._read(count)

    def numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        return struct.unpack(f"<{count}{code}", self.take(count * struct.calcsize(f"<{code}")))

    def string(self) -> str:
        return self.take(int.from_bytes(self.take(8), "little")).decode(errors="replace")

    def value(self, kind: int) -> Any:
        if kind == STRING:
            return self.string()
        if kind in SCALARS:
            return self.numbers(SCALARS[kind])[0]
        if kind != ARRAY:
            raise self.damaged(f"it holds a value of unknown type {kind}")
        (kind,), (count,) = self.numbers("I"), self.numbers("Q")
        self._elements += count
        if self._elements > MOST_ELEMENTS or (kind != STRING and kind not in SCALARS):
            raise self.damaged(f"it claims an array of {count:,} values of type {kind}")
        return [self.string() for _ in range(count)] if kind == STRING else list(self.numbers(SCALARS[kind], count))


def _entry(reader: _Reader) -> tuple[str, str, tuple[int, ...], int]:
    name, (dimensions,) = reader.string(), reader.numbers("I")
    if not 1 <= dimensions <= 4:
        raise reader.damaged(f"{name!r:.80} claims {dimensions} dimensions")
    shape, (code,), (offset,) = reader.numbers("Q", dimensions)[::-1], reader.numbers("I"), reader.numbers("Q")
    if (kind := TYPES.get(code, f"type {code}")) not in KINDS:
        raise ModelError(
            f"{reader.path} stores {name!r:.80} as {kind}, which is not supported. "
            "Use another of the model's files, such as Q4_K_M, IQ4_XS or Q8_0."
        )
    return name, kind, shape, offset


def _parse(reader: _Reader, stat: os.stat_result | None = None) -> GgufFile:
    if reader.take(4) != b"GGUF":
        raise reader.damaged("it does not begin with GGUF")
    if (version := reader.numbers("I")[0]) not in (2, 3):
        raise reader.damaged(f"its version is {version}, and little-endian 2 and 3 are read")
    tensor_count, key_count = reader.numbers("Q", 2)
    if max(tensor_count, key_count) > MOST_ENTRIES:
        raise reader.damaged(f"it claims {tensor_count:,} tensors and {key_count:,} keys")
    metadata = {reader.string(): reader.value(reader.numbers("I")[0]) for _ in range(key_count)}
    entries = [_entry(reader) for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1:
        raise reader.damaged(f"its alignment is {alignment!r:.80}")
    start, end, tensors = reader.at + -reader.at % alignment, 0, {}
    for name, kind, shape, offset in sorted(entries, key=lambda entry: entry[3]):
        try:
            size = math.prod(shape[:-1]) * row_bytes(kind, shape[-1])
        except ValueError as error:
            raise reader.damaged(f"in {name!r:.80}, {error}") from None
        if offset < end or not size:
            raise reader.damaged(f"{name!r:.80} is empty or overlaps another tensor")
        tensors[name], end = Tensor(name, kind, shape, reader.path, start + offset, size, stat), offset + size
    if len(metadata) < key_count or len(tensors) < tensor_count:
        raise reader.damaged("it names a key or a tensor twice")
    if tensors and reader.size < start + end:
        raise incomplete(reader.path, start + end, reader.size)
    return GgufFile(metadata, tensors)


def read_gguf(path: Path) -> GgufFile:
    try:
        with path.open("rb") as file:
            stat = path.stat()
            return _parse(_Reader(path, file.read, stat.st_size), stat)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


@dataclass(frozen=True, kw_only=True)
class HubTensor(Tensor):
    """A tensor of a file that has not been downloaded. Only the small ones that belong to the config are read."""

    source: HubSource
    file: str

    def read(self, start: int, size: int) -> NDArray[np.uint8]:
        with self.source.streaming(self.file, self.offset + start) as (read, _):
            return np.frombuffer(read(size), np.uint8)


def read_on_the_hub(source: HubSource, file: str) -> GgufFile:
    with source.streaming(file) as (read, size):
        found = _parse(_Reader(Path(source.name, file), read, size))
    tensors = {name: HubTensor(**vars(tensor), source=source, file=file) for name, tensor in found.tensors.items()}
    return GgufFile(found.metadata, {**tensors})
