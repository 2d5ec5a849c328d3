"""Time tokenglass, llama.cpp and ik_llama.cpp in turns, on the same GGUF files, threads and cache type.

    python benchmarks/against_llama_cpp.py --llama-bench PATH --ik-llama-bench PATH MODEL.gguf [MODEL.gguf ...]

Either peer may be left out. Prints the median ratio to the faster one, and how near tokenglass comes to this machine's
limit, which is measured in each round. docs/performance.md says how to build the peers and convert the weights.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import median

import tokenglass as tg
from tokenglass.api.bench import WHOLE_DEPTH, Work, generation_speed, memory_bandwidth, prompt_speed
from tokenglass.kernels.machine import cpu_name, default_threads
from tokenglass.kernels.target import target
from tokenglass.models.transformer import Transformer

PEER_CACHE_TYPES = {"float16": "f16", "float32": "f32"}
TESTS = ("prompt", "generation")
Setting = tuple[int, int]  # flash attention and repacking, each off or on


@dataclass
class Peer:
    """One engine's llama-bench on one file. It neither samples nor records."""

    name: str
    program: Path
    gguf: Path
    given: argparse.Namespace
    best: dict[str, Setting] = field(default_factory=dict)  # for each test

    def speed(self, test: str) -> float:
        """The first call for a test tries every setting. Later ones keep the best."""
        settings = [self.best[test]] if test in self.best else product(self.given.flash, self.given.repack)
        speed, self.best[test] = max((self._run(test, setting), setting) for setting in settings)
        return speed

    def _run(self, test: str, setting: Setting) -> float:
        given, ik, cache = self.given, self.name == "ik_llama.cpp", PEER_CACHE_TYPES[self.given.cache_type]
        options = {"-m": self.gguf, "-t": given.threads, "-ctk": cache, "-ctv": cache, "-r": 1, "-o": "json"}
        options |= {"-fa": setting[0], "-rtr" if ik else "--repack": setting[1], "-p": 0, "-n": 0}
        if test == "prompt":
            options["-p"] = given.prompt_tokens
        elif ik and given.depth:
            options["-gp"] = f"{given.depth},{given.generated_tokens}"
        else:
            options |= {"-n": given.generated_tokens} | ({"-d": given.depth} if given.depth else {})
        command = [str(self.program), *(str(word) for option in options.items() for word in option)]
        command += ["--no-warmup"] if test == "prompt" and given.prompt_tokens > 2048 and not ik else []  # a whole read
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
        return float(json.loads(done.stdout[done.stdout.index("[") :])[0]["avg_ts"])


def compare(given: argparse.Namespace, gguf: Path, programs: dict[str, Path]) -> None:
    threads, depth, peers = given.threads, given.depth, [Peer(*named, gguf, given) for named in programs.items()]
    numerics, kept = {"cache_type": given.cache_type, "activations": given.activations}, WHOLE_DEPTH if depth else 0
    model = tg.load(gguf, threads=threads, prefix_cache_bytes=kept, speculate=False, **numerics)
    network = model.engine.network
    assert isinstance(network, Transformer)
    reading, writing = Work.of(network, given.prompt_tokens // 2), Work.of(network, depth + given.generated_tokens // 2)
    prompt_speed(model, 32, depth if "generation" in given.tests else 0)
    for test in given.tests:
        rounds = []
        for _ in range(given.rounds):
            theirs = [peer.speed(test) for peer in peers]
            generation_speed(model, 2, depth if test == "generation" else 0)  # the peers warm up too
            if test == "prompt":
                own, limit = prompt_speed(model, given.prompt_tokens), 1 / reading.seconds_at_peak(threads)
            else:
                own = generation_speed(model, given.generated_tokens, depth)[0]
                limit = memory_bandwidth(threads) / writing.bytes_read
            rounds.append((*theirs, own, own / limit, own / max(theirs)))
        *speeds, shares, ratios = zip(*rounds, strict=True)
        print(
            f"{gguf.stem:16} {test:10}",
            *(f"{median(column):12.1f}" for column in speeds),
            f"{median(shares):8.0%}  {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            *(f" {peer.name}: flash {peer.best[test][0]}, repack {peer.best[test][1]}" for peer in peers),
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gguf", type=Path, nargs="+")
    parser.add_argument("--llama-bench", type=Path)
    parser.add_argument("--ik-llama-bench", type=Path)
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=TESTS)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--prompt-tokens", type=int, default=512)
    parser.add_argument("--generated-tokens", type=int, default=64)
    parser.add_argument("--depth", type=int, default=0, help="tokens in the cache when generation starts")
    parser.add_argument("--cache-type", choices=PEER_CACHE_TYPES, default="float16")
    parser.add_argument("--activations", choices=("float32", "bfloat16"))
    for setting in ("--flash", "--repack"):
        parser.add_argument(setting, type=int, nargs="+", choices=(0, 1), default=(0, 1), help="what the peers try")
    given = parser.parse_args()
    named = {"llama.cpp": given.llama_bench, "ik_llama.cpp": given.ik_llama_bench}
    if not (programs := {name: path for name, path in named.items() if path}):
        parser.error("give --llama-bench, --ik-llama-bench or both")
    for path in (*programs.values(), *given.gguf):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    print(f"{cpu_name()}, {target().path}, {given.threads} threads, depth {given.depth}, {given.cache_type} cache")
    print(f"{'weights':16} {'test':10}", *(f"{name:>12}" for name in (*programs, "tokenglass")), "of limit  ratio")
    for gguf in given.gguf:
        compare(given, gguf, programs)


if __name__ == "__main__":
    main()
