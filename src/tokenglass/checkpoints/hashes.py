"""Content hashes. Those of weights are cached, since they take as long as reading the model twice."""

import hashlib
import json
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import xxhash

from tokenglass.base.files import write_whole
from tokenglass.base.paths import cache_folder
from tokenglass.checkpoints.tensors import Tensor

PIECE = 4 << 20
SETTLED_SECONDS = 2  # a file younger than this could change again within one tick of its clock


def hash_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def cached_text(name: str, build: Callable[[], str]) -> str:
    """Return a text from the cache folder. It is built, and kept there, if it is missing or fails its checksum."""
    with suppress(OSError):
        check, _, data = (cache_folder() / name).read_bytes().partition(b" ")
        if check == xxhash.xxh3_128_hexdigest(data).encode():
            return data.decode()
    data = (text := build()).encode()
    with suppress(OSError):  # the next load builds it again, and no more is lost
        write_whole(cache_folder() / name, b"%s %s" % (xxhash.xxh3_128_hexdigest(data).encode(), data))
    return text


def hash_of_tensor(tensor: Tensor) -> str:
    digest = hashlib.sha256()
    for start in range(0, tensor.size, PIECE):
        digest.update(tensor.read(start, min(PIECE, tensor.size - start)).data)
    return hash_of([tensor.kind, tensor.shape, digest.hexdigest()])


def hash_of_weights(tensors: Collection[Tensor], threads: int) -> str:
    """Hash each tensor's name, type, shape and bytes, but not how they are sharded or ordered."""
    stats = {str(path.resolve()): path.stat() for path in {tensor.path for tensor in tensors}}
    stamps = {path: (s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for path, s in stats.items()}
    settled = all(abs(time.time() - s.st_ctime) > SETTLED_SECONDS for s in stats.values())
    cached = cache_folder() / "hashes" / hash_of([stamps, sorted(tensor.name for tensor in tensors)])
    with suppress(OSError, ValueError):
        digest, check = cached.read_text().split()
        if check == hash_of(digest):
            return digest
    with ThreadPoolExecutor(threads) as pool:
        digest = hash_of(dict(zip((t.name for t in tensors), pool.map(hash_of_tensor, tensors), strict=True)))
    if settled:
        with suppress(OSError):  # the next load hashes again, and no more is lost
            write_whole(cached, f"{digest} {hash_of(digest)}".encode())
    return digest
