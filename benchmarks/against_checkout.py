"""Speed and digests beside another checkout of tokenglass, such as the last release, in alternating pairs.

    git archive COMMIT | tar -x -C /tmp/other
    python benchmarks/against_checkout.py /tmp/other [--model NAME] [--quantize q8] [--pairs 20]

A ratio above 1 says that this checkout is the faster.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median, quantiles

HERE = Path(__file__).resolve().parents[1]
JOBS = ("prompt", "generation", "batch", "score", "beam")


def work(name: str, quantize: str | None) -> None:
    """Read a job and a number from each line of stdin, and print its seconds and result. No text is read twice."""
    import tokenglass as tg

    model, text = tg.load(name, quantize=quantize), (HERE / "tests/samples/text.txt").read_text()[:2000]

    def batch(n: str) -> object:
        streams = [model.complete(f"{n} {k}", stream=True, max_tokens=24, seed=k, ignore_eos=True) for k in range(8)]
        return [stream.run.digest for stream in streams]

    jobs: dict[str, Callable[[str], object]] = {
        "prompt": lambda n: model.complete(n + text, max_tokens=1, seed=1).digest,
        "generation": lambda n: model.complete(n, max_tokens=64, temperature=0.8, seed=1, ignore_eos=True).digest,
        "batch": batch,
        "score": lambda n: tg.score(model, [f" answer {k}" for k in range(20)], after=f"{n}: {text}").to_data(),
        "beam": lambda n: tg.beam(model, f"{n} is the way to", raw=True, ignore_eos=True).to_data(),
    }
    for job, number in map(str.split, sys.stdin):
        began = time.perf_counter()
        result = jobs[job](number)
        print(json.dumps([time.perf_counter() - began, result]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--quantize")
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.worker:
        return work(given.model, given.quantize)
    environments = [os.environ | {"PYTHONPATH": str(root / "src")} for root in (given.other, HERE)]
    command = [sys.executable, __file__, *sys.argv[1:], "--worker"]
    workers = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=e) for e in environments
    ]

    def ask(side: int, job: str, number: int) -> tuple[float, object]:
        worker = workers[side]
        assert worker.stdin and worker.stdout
        print(job, number, file=worker.stdin, flush=True)
        seconds, result = json.loads(worker.stdout.readline())
        return seconds, result

    for job in JOBS:
        ratios = []
        for number in range(given.pairs + 1):
            found = {side: ask(side, job, 1000 + number) for side in ((0, 1), (1, 0))[number % 2]}
            if found[0][1] != found[1][1]:
                sys.exit(f"{job} {number}: the results differ")
            ratios.append(found[0][0] / found[1][0])
        low, _, high = quantiles(ratios := ratios[1:])  # the first pair warms up
        print(f"{job:10} {median(ratios):.3f} (quartiles {low:.3f} to {high:.3f}); equal results", flush=True)
    for worker in workers:
        worker.communicate()
    return None


if __name__ == "__main__":
    main()
