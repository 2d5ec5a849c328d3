"""Time tokenglass and llama.cpp in turns, on the same weights and threads, and print the median ratios.

    python benchmarks/against_llama_cpp.py --llama-bench PATH --gguf SAME-WEIGHTS.gguf [--gguf ...] [--model NAME]

docs/performance.md says how to build the peer and convert the weights.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

import tokenglass as tg
from tokenglass.api.bench import generation_speed, prompt_speed
from tokenglass.kernels.machine import cpu_name, default_threads
from tokenglass.kernels.target import target


def peer_speed(program: Path, gguf: Path, threads: int, flash: int, prompt: int, generated: int) -> float:
    """llama-bench warms up by itself, and neither samples nor records."""
    options = {"-m": gguf, "-t": threads, "-fa": flash, "-p": prompt, "-n": generated, "-r": 1, "-o": "json"}
    command = [str(program), *(str(word) for option in options.items() for word in option)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return float(json.loads(done.stdout)[0]["avg_ts"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama-bench", type=Path, required=True)
    parser.add_argument("--gguf", type=Path, required=True, action="append")
    parser.add_argument(
        "--model", help="what tokenglass runs, which may be the GGUF file; by default its default model"
    )
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--prompt-tokens", type=int, default=512)
    parser.add_argument("--generated-tokens", type=int, default=128)
    given = parser.parse_args()
    for path in (given.llama_bench, *given.gguf):
        if not path.is_file():
            parser.error(f"{path} is not a file")

    model = tg.load(given.model, threads=given.threads, prefix_cache_bytes=0)
    prompt_speed(model, given.prompt_tokens)
    digest = generation_speed(model, 8)[1]
    print(f"{model.identity.name} on {cpu_name()}, {target().path}, {given.threads} threads, digest {digest[:12]}")
    print(f"{'test':15} {'peer':18} {'flash':5} {'llama.cpp':>9} {'tokenglass':>10}  median ratio (range)")
    for prompt, generated in ((given.prompt_tokens, 0), (0, given.generated_tokens)):
        for gguf in given.gguf:
            ours, theirs = [], {0: list[float](), 1: list[float]()}
            for _ in range(given.rounds):  # ours runs between the peer's two settings, so it is next to both
                theirs[0].append(peer_speed(given.llama_bench, gguf, given.threads, 0, prompt, generated))
                ours.append(prompt_speed(model, prompt) if prompt else generation_speed(model, generated)[0])
                theirs[1].append(peer_speed(given.llama_bench, gguf, given.threads, 1, prompt, generated))
            flash = int(median(theirs[1]) > median(theirs[0]))
            ratios = [a / b for a, b in zip(ours, theirs[flash], strict=True)]
            print(
                f"{f'prompt {prompt}' if prompt else f'generation {generated}':15} {gguf.stem:18} "
                f"{'on' if flash else 'off':5} {median(theirs[flash]):9.1f} {median(ours):10.1f}  "
                f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
