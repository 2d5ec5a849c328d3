"""Seconds from starting a process to its first token, once the model is downloaded and the kernels are compiled.

    python benchmarks/start.py MODEL [--checkout OTHER] [--llama-bench PATH --gguf SAME.gguf] [--rounds 9]

The programs take turns. llama-bench is timed to its exit, over a prompt of the same length. With `--pause`, freed
memory has time to go back to the host of a virtual machine, as it has before a user's command.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tokenglass.kernels.machine import default_threads

HERE = Path(__file__).resolve().parents[1]
PROMPT_TOKENS = 31  # "Hello" in SmolLM2's template


def seconds(command: list[str], environment: dict[str, str], *, to_exit: bool) -> float:
    began = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        process.stdout.read(-1 if to_exit else 1)
        taken = time.perf_counter() - began
        process.stdout.read()
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed. Run it by itself to see why.")
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--checkout", type=Path)
    parser.add_argument("--llama-bench")
    parser.add_argument("--gguf")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--pause", type=float, default=0)
    given = parser.parse_args()
    if bool(given.llama_bench) != bool(given.gguf):
        parser.error("--llama-bench and --gguf go together")
    run = [sys.executable, "-m", "tokenglass", "run", "Hello", "-m", given.model, "--max-tokens", "1", "--no-record"]
    with tempfile.TemporaryDirectory() as bytecode:  # as an installed wheel has it
        plain = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        roots = {"tokenglass": HERE, "other checkout": given.checkout}
        programs = {name: (run, plain | {"PYTHONPATH": str(root / "src")}) for name, root in roots.items() if root}
        if given.llama_bench:
            sizes = ["-p", str(PROMPT_TOKENS), "-n", "0", "-r", "1", "-t", str(default_threads())]
            programs["llama.cpp"] = [given.llama_bench, "-m", given.gguf, "--no-warmup", *sizes], plain
        times: dict[str, list[float]] = {name: [] for name in programs}
        for _ in range(given.rounds + 1):
            for name, program in programs.items():
                time.sleep(given.pause)
                times[name].append(seconds(*program, to_exit=name == "llama.cpp"))
    for name, (_, *warm) in times.items():
        print(f"{name:15} {median(warm):.2f} s ({min(warm):.2f} to {max(warm):.2f})")


if __name__ == "__main__":
    main()
