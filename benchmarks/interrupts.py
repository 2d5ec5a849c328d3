"""Send Ctrl-C at random moments of an answer. What is printed must be what is stored, and the model must stay usable.

python benchmarks/interrupts.py [--signals 2000] [-m MODEL]
"""

import argparse
import io
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stdout, suppress

import tokenglass as tg
from tokenglass.cli.answering import follow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signals", type=int, default=2000)
    parser.add_argument("-m", "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    given = parser.parse_args()
    model, store, chance = tg.load(given.model), tg.Store(), random.Random(1)
    prepared = model.prepare(model.request("Count to ten."), {"max_tokens": 4, "seed": 1})
    expected, began = model.start(prepared).run, time.perf_counter()
    follow(model.start(prepared), record=True, as_json=False)
    seconds, ends, faults = time.perf_counter() - began, Counter[str](), 0
    sent = 0

    def interrupt(*_: object) -> None:
        nonlocal sent
        sent += 1
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGALRM, interrupt)
    for number in range(given.signals):
        stream, printed = model.start(prepared), io.StringIO()
        with redirect_stdout(printed), suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, seconds))
            follow(stream, record=True, as_json=False)
            while sent <= number:  # the answer ended first
                time.sleep(0.001)
        try:
            run = store.get(stream.id)
        except tg.InputError:  # the signal came before the answer was first read
            ends["not begun"] += 1
            faults += printed.getvalue() != ""
            stream.cancel()
        else:
            ends[f"{run.stop_reason} after {len(run.steps)} steps"] += 1
            faults += printed.getvalue() != f"{run.text}\n" or not expected.text.startswith(run.text)
        if number % 20 == 19:
            faults += model.start(prepared).run.digest != expected.digest
    print(f"{given.signals:,} signals, {faults} faults: {dict(sorted(ends.items()))}")
    sys.exit(bool(faults))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["TOKENGLASS_HOME"] = home
        main()
