"""Held-out bits per byte of the default transformer, and of trigrams on the same tokens and the same split.

python benchmarks/transformer_against_trigram.py FILE [--bytes 1000000]

The strongest trigram is modified Kneser-Ney with its nine discounts fitted to the held-out text itself, an advantage
that the transformer does not get. Exits with 1 if the transformer loses, or if `score` disagrees with the trainer.
"""

import argparse
import math
import os
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import tokenglass as tg
from tokenglass.models.ngram import Ngram

ORDER = 3


def fitted_loss(folder: Path, text: str) -> float:
    """The Kneser-Ney model's lowest loss on the text, by coordinate descent on its discounts."""
    model = tg.load(folder)
    network, ids = model.engine.network, model.tokenizer.encode(text, add_special=True).ids
    assert isinstance(network, Ngram)
    seen, totals = np.zeros((2, ORDER, len(ids) - 1), np.int64)
    kinds = np.zeros((ORDER, len(ids) - 1, 3))  # how many followers were seen once, twice and more
    for at in range(1, len(ids)):
        context = network.context_at(ids, at)
        for length in range(len(context) + 1):
            followers, counts = network.followers(context[len(context) - length :])
            seen[length, at - 1], totals[length, at - 1] = counts[followers == ids[at]].sum(), counts.sum()
            kinds[length, at - 1] = np.bincount(np.minimum(counts, 3) - 1, minlength=3)

    def loss(discounts: NDArray[np.float64]) -> float:
        p = np.full(len(ids) - 1, network.even_share(1.0))
        for count, total, kind, d in zip(seen, totals, kinds, discounts, strict=True):
            kept = count - np.append(0, d)[np.minimum(count, 3)]
            p = np.where(total > 0, (kept + kind @ d * p) / np.maximum(total, 1), p)
        return float(-np.log(p).mean())

    best = np.array(network.config.discounts)
    for _, level, kind in product(range(3), range(ORDER), range(3)):
        trials = np.repeat(best[None], 26, axis=0)
        trials[1:, level, kind] = np.linspace(0.04, 1, 25) * (kind + 1)
        best = min(trials, key=loss)
    return loss(best)


def compare(corpus: Path, scratch: Path, steps: int | None, threads: int | None) -> bool:
    began, cpu, folder = time.perf_counter(), time.process_time(), scratch / "transformer"
    trained = tg.train_transformer(corpus, folder, steps=steps, threads=threads)
    seconds, cpu, held = time.perf_counter() - began, time.process_time() - cpu, trained.held_out
    assert held and held.loss and held.bits_per_byte and trained.settings.held_out
    print(f"{trained.parameters:,} parameters, {trained.settings.steps:,} steps: {seconds:.0f} s, {cpu:.0f} s of CPU")
    print("along the way:", *(f"{check.bits_per_byte:.3f}" for check in trained.curve.checks))

    text, losses = (folder / "training/held-out.txt").read_text(encoding="utf-8"), {}
    for smoothing in ("interpolate", "kneser-ney"):
        counted = tg.train_ngram(
            corpus, scratch / smoothing, tokenizer=folder, smoothing=smoothing, held_out=trained.settings.held_out
        ).held_out
        assert counted and counted.loss and counted.tokens == held.tokens
        losses[f"trigram, {smoothing}"] = counted.loss
    losses["trigram, kneser-ney, fitted"] = fitted_loss(scratch / "kneser-ney", text)
    scored = math.log(tg.score(tg.load(folder, threads=threads), text).texts[0].perplexity or math.inf)
    print(f"{f'{held.tokens:,} held-out tokens':30}    loss  bits a byte")
    for name, loss in (losses | {"transformer": held.loss, "transformer, by score": scored}).items():
        print(f"{name:30} {loss:.5f}  {loss * held.bits_per_byte / held.loss:.3f}")
    return held.loss < min(losses.values()) and abs(scored - held.loss) < 1e-3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--bytes", type=int, default=1_000_000, help="use this much of the file")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, given.file.open("rb") as file:
        os.environ["TOKENGLASS_HOME"] = scratch
        corpus = Path(scratch, "corpus.txt")
        corpus.write_text(file.read(given.bytes).decode(errors="ignore"), encoding="utf-8", newline="")
        passed = compare(corpus, Path(scratch), given.steps, given.threads)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
