"""How near the products of each type of weights come to this machine's limits, on random matrices.

    python benchmarks/weight_types.py [TYPE ...]

A pass of 264 rows is set against the peak of multiply-adds, and one row against the read bandwidth.
"""

import argparse
import time
from statistics import median

import numpy as np

from tokenglass.api.bench import memory_bandwidth
from tokenglass.kernels.batch import ALL_ROWS
from tokenglass.kernels.blocks import KINDS, row_bytes
from tokenglass.kernels.limits import multiply_add_peak
from tokenglass.kernels.machine import default_threads
from tokenglass.kernels.matrix import Matrix
from tokenglass.kernels.memory import Arena
from tokenglass.kernels.pages import PageShape
from tokenglass.kernels.program import Program
from tokenglass.kernels.thread_pool import ThreadPool

ROWS, OUTPUTS, DEPTH, BYTES = 264, 8192, 2048, 300e6


def shares(kind: str, threads: int) -> tuple[float, float]:
    p, arena, rng = Program(ROWS, 1, 1, PageShape((), 1), threads=threads), Arena(), np.random.default_rng(0)
    x, y = p.buffer(DEPTH), p.buffer(OUTPUTS)
    x.values[:] = rng.normal(size=x.values.shape)
    data = rng.integers(0, 256, OUTPUTS * row_bytes(kind, DEPTH), np.uint8) & 0x37 | 0x10  # no float is odd
    for _ in range(count := int(BYTES / len(data))):
        (w := Matrix(kind, OUTPUTS, DEPTH, arena)).data[:] = data
        p.linear(x, (w, y))
    pool = ThreadPool(threads, p.scratch)

    def products_a_second(rows: int, products: int) -> float:
        p.batch.counts[ALL_ROWS], began = rows, time.perf_counter()
        for _ in range(4):
            p.run(pool, 0, len(p) // count * products)
        return 4 * products / (time.perf_counter() - began)

    rounds = [
        (
            products_a_second(ROWS, 3) * 2 * ROWS * OUTPUTS * DEPTH / multiply_add_peak(threads, kind),
            products_a_second(1, count) * len(data) / memory_bandwidth(threads),
        )
        for _ in range(3)
    ]
    return median(many for many, _ in rounds), median(one for _, one in rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", metavar="TYPE", default=KINDS)
    if unknown := set(kinds := parser.parse_args().kinds) - set(KINDS):
        parser.error(f"{min(unknown)} is not one of {', '.join(KINDS)}")
    print(f"{'type':10} {'of the peak':>12} {'of the bandwidth':>17}")
    for kind in kinds:
        print("{:10} {:12.0%} {:17.0%}".format(kind, *shares(kind, default_threads())), flush=True)


if __name__ == "__main__":
    main()
