"""Time tokenglass and llama.cpp in turns, on the same GGUF files, threads and cache type.

    python benchmarks/against_llama_cpp.py --llama-bench PATH MODEL.gguf [MODEL.gguf ...]

Prints the median ratio, and how near tokenglass comes to this machine's limit, which is measured in the same rounds.
docs/performance.md says how to build the peer and convert the weights.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

import tokenglass as tg
from tokenglass.api.bench import Work, generation_speed, memory_bandwidth, prompt_speed
from tokenglass.kernels.machine import cpu_name, default_threads
from tokenglass.kernels.target import target
from tokenglass.models.transformer import Transformer

PEER_CACHE_TYPES = {"float16": "f16", "float32": "f32"}


def peer_speeds(given: argparse.Namespace, gguf: Path, flash: int) -> list[float]:
    """Of the prompt and of generation. llama-bench warms up by itself, and neither samples nor records."""
    cache = PEER_CACHE_TYPES[given.cache_type]
    options = {"-m": gguf, "-t": given.threads, "-fa": flash, "-ctk": cache, "-ctv": cache, "-d": given.depth}
    options |= {"-p": given.prompt_tokens, "-n": given.generated_tokens, "-r": 1, "-o": "json"}
    command = [str(given.llama_bench), *(str(word) for option in options.items() for word in option)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return [float(test["avg_ts"]) for test in json.loads(done.stdout)]


def compare(given: argparse.Namespace, gguf: Path) -> None:
    """One round tries the peer with flash attention off and on. Later ones keep what was best for either test."""
    threads, depth, sizes = given.threads, given.depth, (given.prompt_tokens, given.generated_tokens)
    model = tg.load(
        gguf, threads=threads, cache_type=given.cache_type, prefix_cache_bytes=2**40 if depth else 0, speculate=False
    )
    network = model.engine.network
    assert isinstance(network, Transformer)
    reading, writing = (Work.of(network, depth + tokens // 2) for tokens in sizes)
    prompt_speed(model, 264, depth)
    flashes, rounds = {0, 1}, []
    for _ in range(given.rounds):
        peer = {flash: peer_speeds(given, gguf, flash) for flash in flashes}
        ours = prompt_speed(model, sizes[0], depth), generation_speed(model, sizes[1], depth)[0]
        limits = 1 / reading.seconds_at_peak(threads), memory_bandwidth(threads) / writing.bytes_read
        best = [max((speeds[test], flash) for flash, speeds in peer.items()) for test in (0, 1)]
        flashes = {flash for _, flash in best}
        rounds.append([(best[test][0], ours[test], limits[test]) for test in (0, 1)])
    for name, rows in zip(("prompt", "generation"), zip(*rounds, strict=True), strict=True):
        theirs, own, limit = zip(*rows, strict=True)
        ratios = [a / b for a, b in zip(own, theirs, strict=True)]
        print(
            f"{gguf.stem:16} {name:10} {median(theirs):9.1f} {median(own):10.1f} {median(own) / max(limit):8.0%}  "
            f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gguf", type=Path, nargs="+")
    parser.add_argument("--llama-bench", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prompt-tokens", type=int, default=512)
    parser.add_argument("--generated-tokens", type=int, default=64)
    parser.add_argument("--depth", type=int, default=0)
    parser.add_argument("--cache-type", choices=PEER_CACHE_TYPES, default="float16")
    given = parser.parse_args()
    for path in (given.llama_bench, *given.gguf):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    print(f"{cpu_name()}, {target().path}, {given.threads} threads, depth {given.depth}, {given.cache_type} cache")
    print(f"{'weights':16} {'test':10} {'llama.cpp':>9} {'tokenglass':>10} {'of limit':>8}  median ratio (range)")
    for gguf in given.gguf:
        compare(given, gguf)


if __name__ == "__main__":
    main()
