"""Compare perplexity with llama.cpp's on the same GGUF files, scored the way that llama-perplexity does.

python benchmarks/perplexity.py --llama-perplexity PATH --text FILE MODEL.gguf [MODEL.gguf ...]
"""

import argparse
import math
import re
import subprocess
import sys
from pathlib import Path

import tokenglass as tg
from tokenglass.sampling.sampler import Distribution

WINDOW = 512


def ours(gguf: Path, text: str, windows: int) -> float:
    """Each window stands alone, and its later half is scored."""
    model, logprobs = tg.load(gguf), []
    ids, opening = (model.tokenizer.encode(given, add_special=True).ids for given in (text, ""))
    for start in range(0, windows * WINDOW, WINDOW):
        window = [*opening, *ids[start + len(opening) : start + WINDOW]]
        for row, token in zip(model.logits(window[:-1], WINDOW // 2), window[WINDOW // 2 + 1 :], strict=True):
            logprobs.append(Distribution(row, model.token_ids).logprob(token))
    return math.exp(-math.fsum(logprobs) / len(logprobs))


def theirs(program: Path, gguf: Path, text: Path, windows: int) -> float:
    command = [str(word) for word in (program, "-m", gguf, "-f", text, "-c", WINDOW, "--chunks", windows)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    found = re.search(r"Final estimate: PPL = ([\d.]+)", done.stdout + done.stderr)
    if not found:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama-perplexity", type=Path, required=True)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--windows", type=int, default=6)
    parser.add_argument("gguf", type=Path, nargs="+")
    given = parser.parse_args()
    print(f"{'file':20} {'llama.cpp':>9} {'tokenglass':>10}  difference")
    for gguf in given.gguf:
        peer = theirs(given.llama_perplexity, gguf, given.text, given.windows)
        own = ours(gguf, given.text.read_text(encoding="utf-8"), given.windows)
        print(f"{gguf.stem:20} {peer:9.3f} {own:10.3f}  {own / peer - 1:+.2%}", flush=True)


if __name__ == "__main__":
    main()
