"""Patching each of GPT-2's 144 heads, beside a loop of forward hooks on transformers, in turns.

python benchmarks/patching.py
"""

import argparse
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import tokenglass as tg
from tokenglass.kernels.machine import cpu_name

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import hooks
import reference

MODEL, SIZE = "openai-community/gpt2", 64
TEXT = "<|endoftext|>When Mary and John went to the store, {} gave a drink to"


def with_hooks(net: Any, source: list[int], target: list[int], tokens: list[int]) -> NDArray[np.float64]:
    def difference(ids: list[int], *changes: Any) -> float:
        logits = hooks.logits(net, ids, *changes)[-1]
        return float(logits[tokens[0]] - logits[tokens[1]])

    seen = list[Any]()
    after = difference(source, *(("head_out", layer, seen.append) for layer in range(12)))
    before, shares = difference(target), np.zeros((12, 12))
    for layer, head in np.ndindex(12, 12):
        cells = slice(None), slice(head * SIZE, (head + 1) * SIZE)
        patched = difference(target, ("head_out", layer, hooks.setting(cells, seen[layer][cells])))
        shares[layer, head] = (patched - before) / (after - before)
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    net, times = reference.load(MODEL), []
    for _ in range(parser.parse_args().rounds):
        model = tg.load(MODEL)  # afresh, so that no round finds another's pages in the prefix cache
        source, target = (model.tokenizer.encode(TEXT.format(name)).ids for name in ("John", "Mary"))
        tokens = model.tokenizer.encode(" Mary John").ids
        began = time.perf_counter()
        ours = tg.patch_sweep(model, source, target, *tokens).values
        between = time.perf_counter()
        theirs = with_hooks(net, source, target, tokens)
        times.append((between - began, time.perf_counter() - between))
    own, other = map(median, zip(*times, strict=True))
    ratios = [hooked / swept for swept, hooked in times]
    print(f"{cpu_name()}, {torch.get_num_threads()} threads; the shares differ by {np.abs(ours - theirs).max():.1e}")
    print(
        f"tokenglass {own:.2f} s, hooks {other:.2f} s: {median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
    )


if __name__ == "__main__":
    main()
