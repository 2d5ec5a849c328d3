"""How long it takes to fit a long history to its budget and assemble the prompt. It loads a tokenizer and no weights.

The target is under 100 ms for 1,000 turns, growing linearly.
"""

import argparse
import random
import statistics
import time

from tokenglass.api.names import load_language
from tokenglass.api.requests import build_request
from tokenglass.checkpoints.folder import Language
from tokenglass.prompt.budget import budget_for
from tokenglass.prompt.fitting import fit
from tokenglass.text.tokenizer import Tokenizer

TEXT = "the tide at harbour comes in about seven and it should reach four metres by tomorrow morning with wind"
WINDOWS = {"trimmed to 8,192": 8192, "sent whole": 1 << 24}


def history(turns: int, words: int) -> list[dict[str, str]]:
    """No two messages are alike. The last turn is a question alone."""
    chance = random.Random(1)
    roles = ("user", "assistant") * turns
    texts = (f"{' '.join(chance.choices(TEXT.split(), k=words))} {n}." for n in range(2 * turns - 1))
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def measure(language: Language, turns: int, words: int, window: int) -> tuple[float, float, int]:
    """Seconds for a history that was never seen, as on resuming; for its next turn; and the tokens of that prompt."""
    tokenizer, messages, seconds = Tokenizer(language.tokenizer.source), history(turns, words), []
    fit(build_request(language, "Compile the template."), tokenizer, budget_for(window), "trim")
    for request in (build_request(language, messages[:-2]), build_request(language, messages)):
        start = time.perf_counter()
        fitted = fit(request, tokenizer, budget_for(window), "trim")
        seconds.append(time.perf_counter() - start)
    return seconds[0], seconds[1], len(fitted.prompt.ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--turns", type=int, nargs="+", default=[500, 1000, 2000, 4000])
    parser.add_argument("--words", type=int, default=12, help="in each message")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    language = load_language(options.model)
    print(f"{'history':<18}{'turns':>7}{'tokens sent':>13}{'unseen, ms':>12}{'next turn, ms':>15}{'µs a turn':>11}")
    for name, window in WINDOWS.items():
        for turns in options.turns:
            found = [measure(language, turns, options.words, window) for _ in range(options.repeats)]
            cold, warm = (1000 * statistics.median(times[n] for times in found) for n in (0, 1))
            print(f"{name:<18}{turns:>7,}{found[0][2]:>13,}{cold:>12.1f}{warm:>15.1f}{1000 * warm / turns:>11.1f}")


if __name__ == "__main__":
    main()
