"""How often `why` names the planted edit and no other, and how long a prompt of 1,000 tokens takes.

python benchmarks/why_edits.py [--pairs 100] [--seed 0]
"""

import argparse
import sys
import time
from collections import Counter

from planted_edits import Pair, make_pair

import tokenglass as tg

MODEL, TOKENS, TEMPERATURE = "HuggingFaceTB/SmolLM2-360M-Instruct", 32, 0.7
FOLLOWING, SHARE, SECONDS, TIMED = 0.6, 0.95, 30, 3


def answers(model: tg.Model, pair: Pair, sampled: bool, seed: int) -> list[tg.Run]:
    temperature, sides = TEMPERATURE if sampled else 0, enumerate(pair.messages, 2 * seed)
    return [model.chat(messages, seed=own, temperature=temperature, max_tokens=TOKENS) for own, messages in sides]


def is_right(pair: Pair, a: tg.Run, b: tg.Run, model: tg.Model) -> bool:
    result = tg.why(a, b, model=model)
    right = [pair.is_planted(edit.kind, edit.before, edit.after) for edit in result.edits if edit.cause] == [True]
    if not right:
        print(
            f"Missed {pair.sentences[1]!r} {pair.traits}\n  A: {a.text!r}\n  B: {b.text!r}\n  {result.verdict}",
            flush=True,
        )
    return right


def accuracy(pairs: int, seed: int) -> bool:
    model, followed, right = tg.load(MODEL, quantize="q8"), Counter[str](), Counter[str]()
    for number in range(pairs):
        pair, sampled = make_pair(number, seed), (number + number // 8) % 2 == 1
        a, b = answers(model, pair, sampled, number)
        if pair.followed_by(a.text, b.text):
            groups = ["all", pair.kind, *pair.traits, "sampled" if sampled else "greedy"]
            followed.update(groups)
            right.update(groups if is_right(pair, a, b, model) else [])
    print(f"Of {pairs} pairs, those that follow the planted edit, and those where it alone is named:")
    for group, count in followed.most_common():
        print(f"  {group:12} {count:3} {right[group]:3}")
    return followed["all"] >= FOLLOWING * pairs and right["all"] >= SHARE * followed["all"]


def speed(seed: int) -> bool:
    """Time pairs with ten edits. The model is loaded afresh for `why`, so loading counts and nothing is cached."""
    model, times = tg.load(MODEL, quantize="q8"), list[float]()
    for number in range(100):
        pair = make_pair(number, seed, edits=10, fillers=7)
        a, b = answers(model, pair, number % 2 == 1, number)
        if pair.followed_by(a.text, b.text):
            began = time.perf_counter()
            right = is_right(pair, a, b, tg.load(MODEL, quantize="q8"))
            times.append(time.perf_counter() - began)
            print(f"{len(b.prompt.ids):,} tokens: {times[-1]:.1f} s, {'right' if right else 'wrong'}", flush=True)
        if len(times) == TIMED:
            break
    return max(times) < SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["accuracy", "speed"])
    given = parser.parse_args()
    passed = given.only == "speed" or accuracy(given.pairs, given.seed)
    passed &= given.only == "accuracy" or speed(given.seed)
    sys.exit(0 if passed else f"Expected {SHARE:.0%} right of {FOLLOWING:.0%} that follow, in under {SECONDS} s.")


if __name__ == "__main__":
    main()
