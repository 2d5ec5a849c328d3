"""The header of a safetensors file.

The safetensors library cannot hand bfloat16 to NumPy, nor say where a tensor lies, so the header is read here.
"""

import math
import os
from pathlib import Path
from typing import Annotated, Any

import msgspec

from tokenglass.base.errors import InputError, ModelError
from tokenglass.base.files import parse_json
from tokenglass.checkpoints.tensors import Tensor, incomplete
from tokenglass.kernels import blocks

HEADER_LIMIT = 32 << 20
KINDS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
Count = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct):
    dtype: str
    shape: Annotated[tuple[Count, ...], msgspec.Meta(max_length=8)]
    data_offsets: tuple[Count, Count]


def _damaged(path: Path, cause: str) -> ModelError:
    return ModelError(f"{path} is not a sound safetensors file: {cause}. Download it again, or restore it.")


def _header(path: Path) -> tuple[dict[str, Any], int, os.stat_result]:
    try:
        stat = path.stat()
        with path.open("rb") as file:
            prefix = file.read(8)
            length = int.from_bytes(prefix, "little")
            if prefix == b"version ":
                raise ModelError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder.")
            if length > HEADER_LIMIT:
                raise _damaged(path, f"its header claims {length:,} bytes")
            if stat.st_size < 8 + length:
                raise incomplete(path, 8 + length, stat.st_size)
            text = file.read(length).decode(errors="replace")
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Download it again, or restore it.") from None
    try:
        return parse_json(text, path.name), 8 + length, stat
    except InputError:
        raise _damaged(path, "its header is not a JSON object") from None


def read_tensors(path: Path) -> dict[str, Tensor]:
    header, start, stat = _header(path)
    header.pop("__metadata__", None)
    try:
        entries = msgspec.convert(header, dict[str, _Entry])
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _damaged(path, str(error)) from None
    tensors, end, size = {}, 0, stat.st_size
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        kind, (begin, stop) = KINDS.get(entry.dtype, entry.dtype), entry.data_offsets
        needed = math.prod(entry.shape) * blocks.FLOAT_BYTES[kind] if entry.dtype in KINDS else max(0, stop - begin)
        if begin != end or stop - begin != needed or entry.dtype in blocks.KINDS:
            raise _damaged(path, f"the place of {name} does not fit its type and shape")
        tensors[name], end = Tensor(name, kind, entry.shape, path, start + begin, needed, stat), stop
    if size < start + end:
        raise incomplete(path, start + end, size)
    if size > start + end:
        raise _damaged(path, f"{size - start - end:,} bytes follow its last tensor")
    return tensors
