"""Reading a steering vector from a safetensors or .npy file. Neither reader runs code, so a pickle is refused."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from tokenglass.base.errors import InputError, ModelError
from tokenglass.base.files import parse_json, reading
from tokenglass.base.wording import counted
from tokenglass.checkpoints.safetensors import KINDS, read_tensors
from tokenglass.runs.interventions import MOST_NUMBERS, SAVED_WITH_VECTOR, VECTOR_FORMAT

SAVE = "Save the vector with numpy.save, safetensors, or the save method of what tokenglass.steer returns."


def _safetensors(path: Path) -> tuple[NDArray[Any], dict[str, Any]]:
    try:
        tensors = list(read_tensors(path).values())
        with safe_open(path, "numpy") as file:
            saved = parse_json((file.metadata() or {}).get("tokenglass", "{}"), f"The metadata of {path}")
    except (ModelError, SafetensorError):
        raise InputError(f"{path} is cut off, or is not a safetensors file. {SAVE}") from None
    if len(tensors) != 1:
        raise InputError(f"{path} holds {counted(len(tensors), 'tensor')}. Save the one vector in a file of its own.")
    if tensors[0].kind not in KINDS.values() or not tensors[0].shape or not tensors[0].size:
        raise InputError(f"{path} does not hold a vector of float32, float16 or bfloat16. Convert it to one.")
    if saved.get("format", VECTOR_FORMAT) != VECTOR_FORMAT:
        raise InputError(
            f"{path} has format {saved['format']!r:.20}; this tokenglass reads {VECTOR_FORMAT}. Upgrade it."
        )
    return tensors[0].floats(), {name: saved[name] for name in SAVED_WITH_VECTOR if name in saved}


def read_vector(path: Path) -> tuple[NDArray[Any], dict[str, Any]]:
    """Return a file's numbers, and the place and scale that were saved with them."""
    if path.suffix.lower() not in (".safetensors", ".npy"):
        raise InputError(f"{path} is not a .safetensors or .npy file, and a pickle such as .pt is never opened. {SAVE}")
    with reading(path):
        if path.stat().st_size > 8 * MOST_NUMBERS:
            raise InputError(f"{path} is larger than the limit of {8 * MOST_NUMBERS >> 20} MiB. Give one vector.")
        if path.suffix.lower() == ".safetensors":
            return _safetensors(path)
        try:  # a mapped file cannot hold objects, nor claim more numbers than it has
            return np.array(np.lib.format.open_memmap(path, "r")), {}
        except (ValueError, OverflowError):
            raise InputError(f"{path} is cut off, holds a pickle, or is not a .npy file. {SAVE}") from None
