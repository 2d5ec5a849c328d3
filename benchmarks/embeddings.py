"""Embeddings against sentence-transformers on the CPU: how close the vectors are, and how fast they come.

python benchmarks/embeddings.py [MODEL ...] [--threads N] [--rounds N] [--cpu-time]

The texts are this manual's sentences, and passages of about 200 tokens made of them. The two libraries take turns,
and each one's best round counts. Exits with 1 if a number is off by more than 1e-4, if a text's bits depend on its
batch, or if tokenglass is the slower.
"""

import argparse
import re
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from tokenglass.api.embedding import Embedder, load_embedder
from tokenglass.kernels.machine import default_threads
from tokenglass.kernels.target import target

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
ODD = [
    "",
    "  Émile's café\r\n",
    "Где находится вокзал? 😀",
    "火车站在哪里",
    "a [SEP] b </s> c <pad>",
    "and so on " * 400,
]
SENTENCES, PASSAGES, PASSAGE_TOKENS, TOLERANCE = 256, 32, 200, 1e-4


def sentences() -> list[str]:
    manual = " ".join(path.read_text("utf-8") for path in sorted((Path(__file__).parents[1] / "docs").glob("*.md")))
    return re.findall(r"(?<=\. )[A-Z][a-z ,']{20,160}\.", " ".join(manual.split()))


def passages(embedder: Embedder, texts: Sequence[str]) -> list[str]:
    found = [""]
    for text in texts:
        if embedder.count(found[-1:])[0] >= PASSAGE_TOKENS - 8:
            found.append("")
        found[-1] += f"{text} "
    return found[:-1][:PASSAGES]


def best_seconds(works: Sequence[Callable[[], object]], rounds: int, clock: Callable[[], float]) -> list[float]:
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for n, work in enumerate(works):
            time.sleep(0.2)  # the other library's threads stop spinning
            began = clock()
            work()
            best[n] = min(best[n], clock() - began)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="time the CPU and not the clock, on a busy machine")
    given, passed, short = parser.parse_args(), True, sentences()
    import_module("torch").set_num_threads(given.threads)
    clock = time.process_time if given.cpu_time else time.perf_counter
    print(f"{target().cpu} ({target().path}), {given.threads} threads")
    for name in given.models:
        embedder = load_embedder(name, threads=given.threads)
        ours = partial(embedder.embed, truncate=True, quiet=True)
        theirs = import_module("sentence_transformers").SentenceTransformer(name, device="cpu").encode
        loads = {"sentences": short[:SENTENCES], "passages": passages(embedder, short)}
        sample = [*ODD, *loads["sentences"][:24], *loads["passages"][:4]]
        together = ours(sample)
        error = np.abs(together.vectors - theirs(sample)).max()
        same = np.array_equal(together, [ours(text)[0] for text in sample])
        print(f"{name}: off by {error:.1e} at most; {'the same' if same else 'OTHER'} bits alone and in a batch")
        passed &= same and bool(error <= TOLERANCE)
        for kind, texts in loads.items():
            own, other = best_seconds([partial(ours, texts), partial(theirs, texts)], given.rounds, clock)
            tokens = np.minimum(embedder.count(texts), embedder.context).mean()
            rates = f"{len(texts) / own:.1f} a second against {len(texts) / other:.1f}"
            print(f"  {len(texts)} {kind} of {tokens:.0f} tokens: {rates}, ratio {other / own:.2f}", flush=True)
            passed &= own <= other
    sys.exit(not passed)


if __name__ == "__main__":
    main()
