"""Generation speed beside other busy processes and with more threads than cores, and the CPU that an idle model uses.

python benchmarks/threads.py [--model NAME]
"""

import argparse
import subprocess
import sys
import time
from statistics import median

import tokenglass as tg
from tokenglass.api.bench import generation_speed
from tokenglass.kernels.machine import default_threads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model")
    given, cores = parser.parse_args(), default_threads()
    models = {n: tg.load(given.model, threads=n, speculate=False) for n in sorted({1, cores, 4 * cores})}
    for busy in sorted({0, 1, cores}):
        others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(busy)]
        try:
            speeds = {n: median(generation_speed(model, 24)[0] for _ in range(3)) for n, model in models.items()}
        finally:
            for other in others:
                other.kill()
                other.wait()
        print(f"{busy} busy:", ", ".join(f"{n} threads {speed:.1f}" for n, speed in speeds.items()), "tokens/s")
    time.sleep(0.2)
    before = time.process_time()
    time.sleep(2)
    print(f"idle for 2 s: {1e3 * (time.process_time() - before):.1f} ms of CPU")


if __name__ == "__main__":
    main()
