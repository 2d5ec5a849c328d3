"""What this machine can do at best, measured with the same threads that run a model."""

import time

import numpy as np

from tokenglass.kernels.blocks import FLOAT_BYTES
from tokenglass.kernels.layout import WAYS_TO_READ
from tokenglass.kernels.library import call
from tokenglass.kernels.memory import allocate
from tokenglass.kernels.pairs import kernels_for
from tokenglass.kernels.program import operation
from tokenglass.kernels.target import target
from tokenglass.kernels.thread_pool import ThreadPool

PIECE = 1 << 20
IN_A_JOB = 40_000_000  # multiply-adds


def _best_seconds(pool: ThreadPool, operations: list[list[int]], tries: int) -> float:
    times = []
    for row in operations * tries:
        table, start = np.array([row], np.int64), time.perf_counter()
        pool.run(table)
        times.append(time.perf_counter() - start)
    return min(times)


def read_bandwidth(threads: int, size: int) -> float:
    """Bytes a second from a block of `size`, in the best of several ways to read it."""
    pieces = max(1, size // PIECE)
    data = allocate(pieces * PIECE, huge=True)
    data[:] = 1
    reads = [operation(f"read_{streams}_{distance}", pieces, [data, PIECE]) for streams, distance in WAYS_TO_READ]
    return len(data) / _best_seconds(ThreadPool(threads, 4096), reads, 3)


def multiply_add_peak(threads: int, kind: str = "float32") -> float:
    """Operations a second for weights of this type, counting a multiply-add as two. Blocks multiply as integers."""
    kernel = "multiply" if kind in FLOAT_BYTES else f"multiply_{kernels_for(kind)}"
    pool, jobs = ThreadPool(threads, 4096), 16 * threads
    in_a_round = call(kernel, 0, pool.scratch.ctypes.data, 0)
    rounds = (IN_A_JOB if target().lanes > 4 or target().arm else IN_A_JOB // 100) // in_a_round
    return 2 * jobs * rounds * in_a_round / _best_seconds(pool, [operation(kernel, jobs, [rounds])], 8)
