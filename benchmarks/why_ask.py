"""How often `why --ask` names the planted edit and no other, and how often it names a cause where there is none.

    llama-server -m SmolLM2-135M-Instruct-Q8_0.gguf --port 8080
    python benchmarks/why_ask.py http://localhost:8080/v1 [--pairs 20] [--seed 0] [--only planted]

planted: five to ten edits, among the pairs whose answers follow the deciding one.
draw: one request that got two answers.
inert: likewise, but B adds a stop string that never comes, so that only the statistics can clear it.
Every answer is sampled. Half of the pairs are sent with seeds.
"""

import argparse
import logging
import sys
from collections.abc import Iterator
from itertools import islice
from statistics import median
from typing import Any

from planted_edits import Pair, make_pair

import tokenglass as tg

TOKENS, TEMPERATURE, MOST_TRIES = 16, 0.7, 500
WANTED = {"planted": 0.9, "draw": 0.95, "inert": 0.95}


def cases(model: tg.RemoteModel, kind: str, seed: int, edits: int | None) -> Iterator[tuple[Pair, tg.Run, tg.Run]]:
    for number in range(MOST_TRIES):
        pair, runs = make_pair(number, seed, edits), []
        for side in (0, 1):
            given: dict[str, Any] = {"seed": 2 * number + side} if number % 2 else {}
            given |= {"stop": ["@@@"]} if side and kind == "inert" else {}
            messages = pair.messages[side if kind == "planted" else 0]
            runs.append(model.chat(messages, temperature=TEMPERATURE, max_tokens=TOKENS, **given))
        a, b = runs
        if pair.followed_by(a.text, b.text) if kind == "planted" else a.text != b.text:
            yield pair, a, b


def measure(url: str, model: tg.RemoteModel, kind: str, given: argparse.Namespace) -> bool:
    right, wrong, requests = 0, 0, []
    for pair, a, b in islice(cases(model, kind, given.seed, given.edits), given.pairs):
        result = tg.why(a, b, ask=url, budget=given.budget)
        named = [pair.is_planted(edit.kind, edit.before, edit.after) for edit in result.edits if edit.cause]
        good = named == [True] if kind == "planted" else not result.causes
        right, wrong = right + good, wrong + (False in named if kind == "planted" else not good)
        requests.append(len(result.runs))
        detail = "right" if good else f"missed\n  A: {a.text!r}\n  B: {b.text!r}\n  {result.verdict}"
        print(f"{kind} {len(requests)} ({pair.kind}), {requests[-1]} requests: {detail}", flush=True)
    print(
        f"{kind}: {right} of {len(requests)} right, {wrong} with a false cause; "
        f"median {median(requests):g} requests, most {max(requests)}"
    )
    return bool(right >= WANTED[kind] * given.pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--edits", type=int, help="so many in each pair, for a slow endpoint")
    parser.add_argument("--budget", type=int)
    parser.add_argument("--only", choices=list(WANTED))
    given = parser.parse_args()
    logging.getLogger("tokenglass").setLevel(logging.ERROR)
    model = tg.connect(given.url)
    passed = [measure(given.url, model, kind, given) for kind in WANTED if given.only in (None, kind)]
    sys.exit(0 if all(passed) else f"Expected these shares to be right: {WANTED}.")


if __name__ == "__main__":
    main()
