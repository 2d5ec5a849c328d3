"""What this machine can do at best, measured with the same threads that run a model."""

import time

import numpy as np

from tokenglass.kernels.memory import allocate
from tokenglass.kernels.program import operation
from tokenglass.kernels.target import target
from tokenglass.kernels.team import Team

PIECE = 1 << 20
ROUNDS = 100_000


def _best_seconds(team: Team, operations: list[list[int]], tries: int) -> float:
    times = []
    for row in operations * tries:
        table, start = np.array([row], np.int64), time.perf_counter()
        team.run(table)
        times.append(time.perf_counter() - start)
    return min(times)


def read_bandwidth(threads: int, size: int) -> float:
    """Bytes a second from a block of `size`, at the best of one, four and eight streams for each thread."""
    pieces = max(1, size // PIECE)
    data = allocate(pieces * PIECE, huge=True)
    data[:] = 1
    reads = [operation(f"read_{streams}", pieces, [data, PIECE]) for streams in (1, 4, 8)]
    return len(data) / _best_seconds(Team(threads, 4096), reads, 4)


def multiply_add_peak(threads: int) -> float:
    """float32 operations a second, counting a fused multiply-add as two."""
    jobs, rounds = 16 * threads, ROUNDS if target().lanes > 4 or target().arm else ROUNDS // 100
    seconds = _best_seconds(Team(threads, 4096), [operation("multiply", jobs, [rounds])], 4)
    return 2 * jobs * rounds * target().tile_rows * target().panel / seconds
