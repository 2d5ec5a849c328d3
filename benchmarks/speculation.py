"""Generation with speculation on and off, in turns: the ratio of speeds, and whether the runs are the same.

python benchmarks/speculation.py [--model NAME] [--quantize q8] [--draft NAME]
"""

import argparse
import sys
from collections.abc import Sequence
from statistics import median

import tokenglass as tg
from tokenglass.kernels.batch import Feed
from tokenglass.models.network import Logits

CODE = '''def tide_table(ports, day):
    """Return the high and low water for each port on the given day."""
    rows = []
    for port in sorted(ports, key=lambda port: port.name):
        heights = [port.height_at(day, hour) for hour in range(24)]
        if not heights:
            raise ValueError(f"No readings were found for {port.name} on {day}")
        highest = max(range(24), key=lambda hour: heights[hour])
        lowest = min(range(24), key=lambda hour: heights[hour])
        rows.append({"port": port.name, "high": highest, "low": lowest, "range": heights[highest] - heights[lowest]})
    return rows
'''
PROSE = (
    "The ferry leaves the north pier at seven each morning and calls at three islands before noon. Passengers with "
    "bicycles should board early, because the rack holds twelve and the crew will not carry more. In winter the last "
    "crossing is at four, and it may be cancelled at short notice when the wind is from the west. Tickets are sold on "
    "board, by card or in cash, and children under five travel free. Dogs are welcome on the open deck, but must stay "
    "out of the cabin, where tea and soup are served until half an hour before the boat ties up."
)
PROMPTS = {
    "edit code": (f"Rename the function to tides and change nothing else.\n\n```python\n{CODE}```", 0.0),
    "edit prose": (f'Repeat this text word for word, but change "seven" to "eight".\n\n{PROSE}', 0.0),
    "story": ("Tell a long story about a lighthouse.", 0.8),
    "explanation": ("Explain in detail why the sky is blue.", 0.0),
    "new code": ("Write a Python class for a bank account, with tests.", 0.0),
    "questions": (f"{PROSE}\n\nWrite five questions about this text, each with its answer.", 0.8),
    "hard to guess": ("Write a strange poem.", 2.0),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model")
    parser.add_argument("--quantize")
    parser.add_argument("--draft")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=170)
    parser.add_argument("--only", nargs="+", choices=PROMPTS, default=[*PROMPTS])
    given = parser.parse_args()
    model = tg.load(given.model, quantize=given.quantize, draft=given.draft)
    rows, forward = list[int](), model.engine.network.forward

    def counting(feeds: Sequence[Feed]) -> Logits:
        rows.append(feeds[0].wanted)
        return forward(feeds)

    model.engine.network.forward = counting  # type: ignore[method-assign]
    print(f"{'prompt':12} tokens passes {'wrong guesses':>13}  median ratio (range)")
    for name in given.only:
        (prompt, temperature), ratios, runs, fed = PROMPTS[name], [], {}, {}
        for turn in range(given.rounds):
            for on in (bool(turn % 2), not turn % 2):
                model.engine.speculate = on
                rows.clear()
                runs[on] = model.chat(prompt, temperature=temperature, seed=1, max_tokens=given.tokens)
                fed[on] = list(filter(None, rows))
            if runs[True].digest != runs[False].digest:
                sys.exit(f"{name}: the runs differ")
            ratios.append(runs[False].timing.generation_seconds / runs[True].timing.generation_seconds)
        steps, spread = len(runs[True].steps), f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name:12} {steps:6} {len(fed[True]):6} {sum(fed[True]) - steps:13}  {spread}", flush=True)


if __name__ == "__main__":
    main()
