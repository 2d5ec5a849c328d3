"""Hold the causes that `why` names against a search of every subset, on seeded pairs with two to five changes.

    python benchmarks/why_against_exhaustive.py [--pairs 30] [--threads N]

The search builds each mix from the arguments that made the two runs, and uses none of the code behind `why`.
"""

import argparse
import random
import sys
from collections import Counter
from itertools import combinations
from typing import Any

import tokenglass as tg
from tokenglass.api.requests import build_request

MODEL, STEPS = "HuggingFaceTB/SmolLM2-135M-Instruct", 12
Inputs = dict[str, Any]
CHOICES: dict[str, list[Any]] = {  # under the names that `why` gives them
    "system": ["Be brief.", "Answer in one word.", "You are cheerful."],
    "user": ["What colour is the car?", "How old is Ann?", "Where does Ann live?"],
    "car": ["The car is red.", "The car is blue.", "The car is green."],
    "age": ["Ann is 31.", "Ann is 47.", "Ann is 62."],
    "home": ["Ann lives in Oslo.", "Ann lives in Lima.", "Ann lives in Rome."],
    "temperature": [0.3, 0.7, 1.1],
    "top_k": [0, 3, 20],
    "repetition_penalty": [1.0, 1.1, 1.3],
    "seed": list(range(100)),
}


def answer(model: tg.Model, inputs: Inputs, opening: list[int] | None = None) -> tg.Run:
    """The whole answer, or else the one step that follows a forced opening."""
    documents = [tg.Document(name, inputs[name]) for name in ("car", "age", "home")]
    settings = {name: inputs[name] for name in ("temperature", "top_k", "repetition_penalty", "seed")}
    settings["max_tokens"] = STEPS if opening is None else len(opening) + 1
    order = model.prepare(build_request(model.language, inputs["user"], inputs["system"], documents), settings)
    return model.start(order, forced=dict(enumerate(opening or [])), draft=opening or []).run


def exhaustive(model: tg.Model, one: Inputs, changes: Inputs, a: tg.Run, b: tg.Run) -> set[frozenset[str]]:
    fork = next(n for n, (x, y) in enumerate(zip(a.steps, b.steps, strict=False)) if x.id != y.id)
    opening = [step.id for step in a.steps[:fork]]
    flipping = [
        frozenset(subset)
        for size in range(len(changes) + 1)
        for subset in combinations(changes, size)
        if answer(model, one | {name: changes[name] for name in subset}, opening).steps[fork].id == b.steps[fork].id
    ]
    return {subset for subset in flipping if len(subset) == len(flipping[0])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=30)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    model, matched, sizes = tg.load(MODEL, threads=arguments.threads), 0, Counter[int]()
    for number in range(arguments.pairs):
        chance = random.Random(number)
        while True:  # until the answers differ
            one = {name: chance.choice(values) for name, values in CHOICES.items()}
            names = chance.sample(list(CHOICES), 2 + number % 4)
            changes = {name: chance.choice([v for v in CHOICES[name] if v != one[name]]) for name in names}
            a, b = answer(model, one), answer(model, one | changes)
            if a.text != b.text:
                break
        expected, result = exhaustive(model, one, changes, a, b), tg.why(a, b, model=model, first_fork=True)
        agrees = (
            {frozenset(change.name for change in found) for found in result.smallest_sets} == expected
            and {change.name for change in result.causes} == set().union(*expected)
            and {change.name for change in result.changed} == set(changes)
        )
        matched += agrees
        sizes[min(map(len, expected))] += 1
        print(f"{number:2} {'ok' if agrees else 'DIFFERS'} {sorted(map(sorted, expected))} of {names}")
        print(f"   {result.verdict}", flush=True)
    print(f"{matched} of {arguments.pairs} match. Pairs by size of cause: {dict(sorted(sizes.items()))}")
    sys.exit(matched != arguments.pairs)


if __name__ == "__main__":
    main()
