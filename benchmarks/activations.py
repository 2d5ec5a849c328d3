"""bfloat16 activations beside float32 ones, in turns: the ratio of speeds, and what the rounding costs on a text.

python benchmarks/activations.py TEXT_FILE [--model NAME]
"""

import argparse
from pathlib import Path
from statistics import median

import numpy as np

import tokenglass as tg
from tokenglass.api.bench import generation_speed, prompt_speed
from tokenglass.kernels.machine import cpu_name
from tokenglass.sampling.sampler import Distribution

PROMPT, GENERATED, COMPARED = 512, 32, 1024  # tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    kinds = "float32", "bfloat16"
    models = [tg.load(given.model, activations=kind, speculate=False, prefix_cache_bytes=0) for kind in kinds]

    ids = models[0].complete(given.text.read_text()[: 8 * COMPARED], max_tokens=0).prompt.ids[:COMPARED]
    divergences, changed = [], 0
    for rows in zip(*(model.logits(ids) for model in models), strict=True):
        plain, rounded = (Distribution(row, models[0].token_ids).logprobs() for row in rows)
        divergences.append(np.exp(plain) @ (plain - rounded))
        changed += plain.argmax() != rounded.argmax()
    print(f"{cpu_name()}; over {len(ids):,} tokens the top one changes {changed} times")
    print(f"KL in nats a token: mean {np.mean(divergences):.2g}, most {max(divergences):.2g}")

    speeds = np.array(
        [
            [(prompt_speed(model, PROMPT), generation_speed(model, GENERATED)[0]) for model in models]
            for _ in range(given.rounds)
        ]
    )
    for name, (plain, rounded) in zip(("prompt", "generation"), speeds.T, strict=True):
        ratios = rounded / plain
        spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name}: {median(plain):.1f} and {median(rounded):.1f} tokens a second; ratio {spread}")


if __name__ == "__main__":
    main()
