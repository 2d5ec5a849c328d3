"""Packed weights, kept on disk so that a later load maps them and needs no new memory.

A file is the packed block, then its checksum. Its name is a hash of all that decides the block, so files of another
CPU or release are never read.
"""

import math
import mmap
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenglass.base.files import replacing
from tokenglass.base.notices import announce
from tokenglass.base.paths import cache_folder
from tokenglass.base.validate import invalid

CAP, DEFAULT_GIGABYTES = "TOKENGLASS_WEIGHT_CACHE_GB", 10
LEAST_BYTES = 100_000_000  # a smaller model is packed in no time
IN_USE_SECONDS = 86_400  # a file used since then is not evicted, or two models would be written by turns
PIECE = 32 << 20
Block = NDArray[np.uint8]


def _cap() -> float:
    given = os.environ.get(CAP) or str(DEFAULT_GIGABYTES)
    with suppress(ValueError):
        if 0 <= float(given) < math.inf:
            return 1e9 * float(given)
    raise invalid(CAP, given, "a number of gigabytes, or 0 to keep no weights")


def _path(name: str) -> Path:
    return cache_folder() / "weights" / f"{name}.bin"


def _checksum(block: Block, threads: int) -> bytes:
    def of_piece(start: int) -> bytes:
        return xxhash.xxh3_128(block[start : start + PIECE].data).digest()

    with ThreadPoolExecutor(threads) as pool:
        return xxhash.xxh3_128_digest(b"".join(pool.map(of_piece, range(0, len(block), PIECE))))


def takes(size: int) -> bool:
    return _cap() >= size >= LEAST_BYTES


def find(name: str, size: int, threads: int) -> Block | None:
    """Map a kept block, unless it is missing or damaged."""
    try:
        with _path(name).open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None
    with suppress(OSError):  # a read-only cache
        os.utime(_path(name))
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # a kernel built without them
            mapped.madvise(mmap.MADV_HUGEPAGE)
    block = np.frombuffer(mapped, np.uint8)[:size]
    return block if mapped[size:] == _checksum(block, threads) else None


def _make_room(path: Path, size: int) -> bool:
    """Evict the longest unused files, if that makes room. The folder never takes over half of the disk's free space."""
    files = sorted((file.stat().st_mtime, file.stat().st_size, file) for file in path.parent.iterdir() if file != path)
    held = sum(taken for _, taken, _ in files)
    excess = held + size - min(_cap(), (shutil.disk_usage(path.parent).free + held) / 2)
    idle = [(taken, file) for used, taken, file in files if time.time() - used > IN_USE_SECONDS]
    if excess > sum(taken for taken, _ in idle):
        return False
    for taken, file in idle:
        if excess > 0:
            file.unlink()
            excess -= taken
    return True


def keep(name: str, block: Block, threads: int) -> None:
    path = _path(name)
    with suppress(OSError):  # the next load packs again, and no more is lost
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _make_room(path, len(block)):
            announce(
                f"Keeping {len(block) / 1e9:.1f} GB of packed weights in {path.parent}, for a quicker start next time. "
                f"{CAP}=0 switches that off."
            )
            with replacing(path) as out:
                out.write(block.data)  # in one piece, which lets Linux hold it in huge pages
                out.write(_checksum(block, threads))
