"""How much of a token's time could be shared among many threads, from the job counts of a one-token pass.

    python benchmarks/stages.py MODEL [MODEL ...] [--threads 32] [--position 2048]

The pass is cut into jobs for that many threads, and each kind of stage is then timed on one. This shows where work
is lacking. It does not measure scaling, which also depends on the memory and on the cost of a stage's end.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np

import tokenglass as tg
from tokenglass.kernels import layout
from tokenglass.kernels.batch import Feed
from tokenglass.kernels.pages import Page, State, WindowPart
from tokenglass.kernels.thread_pool import ThreadPool
from tokenglass.models.transformer import Transformer


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(9):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return median(times)


def report(name: str, threads: int, position: int) -> None:
    network = tg.load(name, threads=threads).engine.network
    assert isinstance(network, Transformer)
    shape, program = network.page_shape, network.program
    pages = [Page(shape) for _ in range(shape.pages(position + 1))]
    for page in pages:
        page.window = WindowPart(shape)
        page.data[:] = page.window.data[:] = 0  # so that each has memory of its own
    program.batch.load([Feed([1] * (position + 1), position, position + 1, 1, pages, state=State(shape))])
    table, pool = program.operations(), ThreadPool(1, program.scratch)
    stage = np.cumsum(table[:, layout.BESIDE] == 0)
    jobs = np.bincount(stage, table[:, layout.JOBS])[stage]  # of each operation's stage
    kinds = {
        "1": jobs == 1,
        f"2 to {threads - 1}": (jobs > 1) & (jobs < threads),
        f"{threads} or more": jobs >= threads,
    }
    times = {kind: seconds(partial(pool.run, table[chosen])) for kind, chosen in kinds.items()}
    print(f"{name} at position {position:,}: {1000 * sum(times.values()):.1f} ms on one thread")
    for kind, chosen in kinds.items():
        counts = ", ".join(str(int(count)) for count in np.unique(jobs[chosen]))
        share = times[kind] / sum(times.values())
        print(f"  {len(np.unique(stage[chosen])):4} stages with {kind} jobs take {share:6.2%}. Jobs: {counts}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="+")
    parser.add_argument("--threads", type=int, default=32)
    parser.add_argument("--position", type=int, default=2048)
    given = parser.parse_args()
    for name in given.model:
        report(name, given.threads, given.position)


if __name__ == "__main__":
    main()
