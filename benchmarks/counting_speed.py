"""Time and peak memory of `train bpe` and `train ngram` as the text grows.

python benchmarks/counting_speed.py FILE [FILE ...] [--megabytes 25 50 100]

The files must hold as much text as the largest size, since repeated text would flatter both. Each size takes the same
share of every file. Exits with 1 past 2 minutes or 4 GB.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

COMMANDS = {"bpe": ["bpe"], "trigram": ["ngram", "--order", "3"]}
MOST_SECONDS, MOST_BYTES = 120, 4e9


def write_corpus(files: Sequence[Path], share: float, corpus: Path) -> None:
    with corpus.open("w", encoding="utf-8", newline="") as joined:
        for path in files:
            with path.open("rb") as file:
                joined.write(file.read(round(path.stat().st_size * share)).decode(errors="ignore"))


def measure(arguments: Sequence[str]) -> tuple[float, float, int]:
    """Seconds, seconds of CPU, and the most resident memory seen, looking every 10 ms."""
    began, cpu, peak = time.perf_counter(), 0.0, 0
    process = psutil.Popen([sys.executable, "-m", "tokenglass", "train", *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            cpu, peak = sum(process.cpu_times()[:2]), max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"train {' '.join(arguments)} failed")
    return time.perf_counter() - began, cpu, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--megabytes", type=float, nargs="+", default=[25, 50, 100])
    given, passed = parser.parse_args(), True
    available = sum(path.stat().st_size for path in given.files) / 1e6
    if available < max(given.megabytes):
        parser.error(f"the files hold {available:.1f} MB, and {max(given.megabytes):g} are needed")
    print("            MB  seconds  of CPU  peak GB")
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch, "corpus.txt")
        for megabytes in given.megabytes:
            write_corpus(given.files, megabytes / available, corpus)
            for name, command in COMMANDS.items():
                seconds, cpu, peak = measure([*command, str(corpus), "--out", str(Path(scratch, name)), "--force"])
                print(f"{name:8} {megabytes:5g} {seconds:8.1f} {cpu:7.1f} {peak / 1e9:8.2f}", flush=True)
                passed &= seconds < MOST_SECONDS and peak < MOST_BYTES
    sys.exit(not passed)


if __name__ == "__main__":
    main()
