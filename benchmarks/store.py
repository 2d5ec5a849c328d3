"""Fill a scratch store, then time the `runs` commands on it, start-up included, and measure the bytes a step costs.

    python benchmarks/store.py [--runs 100000] [--model NAME]
    python benchmarks/store.py --growth

Exits 1 if listing takes 0.5 s or more, or a step costs 300 bytes or more. With --growth it measures how bytes and CPU
time grow with a chat's turns, with questions on one document, and with the runs that are erased, under a table model.
"""

import argparse
import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import tokenglass as tg
from tokenglass.kernels.machine import cpu_name
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store, database, rows

TOPICS = ("rivers", "the moon", "bread", "chess", "volcanoes", "bees", "jazz", "glaciers")
CLERK = Path(__file__).parents[1] / "examples" / "tutorial" / "clerk-a.json"


def bytes_per_step(store: Store, runs: list[Run]) -> float:
    """The growth of the file: prompts, the search index and half-empty pages all count."""
    store.keep(runs[0])
    before = store.path.stat().st_size
    for run in runs[1:]:
        store.keep(run)
    return (store.path.stat().st_size - before) / sum(len(run.steps) for run in runs[1:])


def fill(store: Store, run: Run, count: int) -> None:
    """Each copy has its own id, question and answer. One transaction spares a flush to disk for each."""
    source = random.Random(0)
    words = [source.randbytes(3).hex() for _ in range(20_000)]
    with database.connected(store.path, create=True) as db, database.transaction(db, write=True):
        for number in range(count):
            question = {"role": "user", "content": f"Question {number} about {source.choice(TOPICS)}"}
            request, text = replace(run.request, messages=(question,)), " ".join(source.choices(words, k=30))
            rows.insert(db, replace(run, id=source.randbytes(6).hex(), request=request, text=text))


def seconds(folder: Path, *words: str) -> float:
    began = time.perf_counter()
    environment = os.environ | {"TOKENGLASS_HOME": str(folder)}
    subprocess.run([sys.executable, "-m", "tokenglass", *words], env=environment, capture_output=True, check=True)
    return time.perf_counter() - began


def sentences(seed: int) -> Iterator[str]:
    source = random.Random(seed)
    words = [source.randbytes(3).hex() for _ in range(5000)]
    while True:
        yield " ".join(source.choices(words, k=9)) + "."


def chat_growth(overflow: str) -> None:
    store, said = tg.Store(), sentences(0)
    chat = tg.Conversation(tg.load(CLERK, record=True), name="long", overflow=overflow, context=1000, temperature=0)
    began = time.process_time()
    for turn in range(1, 901):
        chat.send(next(said))
        if turn in (30, 300, 900):
            taken, file = time.process_time() - began, store.path.parent / "conversations" / "long.json"
            sizes = f"store {store.status().bytes / 1e6:.2f} MB, conversation {file.stat().st_size / 1e6:.2f} MB"
            print(f"{turn} turns under {overflow}: {sizes}, {taken:.2f} s of CPU")


def document_growth() -> None:
    store, said, model, sizes = tg.Store(), sentences(1), tg.load(CLERK, record=True), []
    lines = [next(said) for _ in range(7656)]
    document = tg.Document("long.txt", "\n".join(lines))
    for n in range(10):
        question = f"What of {lines[n * 700][: 14 + 5 * n]}?"
        tg.Conversation(model, documents=[document], context=4096, temperature=0).send(question)
        sizes.append(store.status().bytes / 1e3)
    later = f"{(sizes[-1] - sizes[0]) / 9:.1f} kB for each of nine more"
    print(f"a document of {len(document.text) / 1e3:.0f} kB: {sizes[0]:.0f} kB for the first question, {later}")


def erasing_growth(count: int) -> None:
    fill(store := tg.Store(), tg.load(CLERK).chat("Hello"), count)
    began = time.process_time()
    found = tg.holders(store, "question")
    searched = time.process_time()
    erased = store.delete(*(holder.id for holder in found))
    taken = f"{searched - began:.2f} s of CPU to find them, {time.process_time() - searched:.2f} s to erase them"
    print(f"a text in {len(erased):,} runs: {taken}")


def growth() -> int:
    logging.disable(logging.WARNING)
    print(cpu_name())
    chats = [partial(chat_growth, overflow) for overflow in ("trim", "summarise")]
    for measure in (*chats, partial(document_growth), partial(erasing_growth, 500), partial(erasing_growth, 5000)):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["TOKENGLASS_HOME"] = scratch
            measure()
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--growth", action="store_true")
    given = parser.parse_args()
    if given.growth:
        return growth()
    model = tg.load(given.model)

    def answers(length: int, count: int) -> list[Run]:
        options = {"temperature": 0.8, "top_p": 0.9, "max_tokens": length, "ignore_eos": True}
        asked = [f"Give fact {n} about {TOPICS[n % len(TOPICS)]}." for n in range(count)]
        streams = [model.chat(question, stream=True, seed=n, **options) for n, question in enumerate(asked)]
        return [stream.run for stream in streams]

    print(f"{cpu_name()}, {given.model}")
    with tempfile.TemporaryDirectory() as scratch:
        short, long = answers(20, 24), answers(200, 6)
        costs = [bytes_per_step(Store(Path(scratch, runs[0].id)), runs) for runs in (short, long)]
        print(f"bytes a step: {costs[0]:.0f} in runs of 20 steps, {costs[1]:.0f} in runs of 200")
        store = Store(scratch)
        fill(store, answers(4, 1)[0], given.runs)
        print(f"{store.status().runs:,} runs in {store.status().bytes / 1e6:.0f} MB; medians of 5:")
        began = time.perf_counter()
        store.keep(long[0])
        print(f"  {time.perf_counter() - began:6.3f} s  keeping a run of 200 steps (once)")
        commands = ("--version", "runs", "runs --pinned", "runs search glaciers", "runs search question", "runs cap")
        times = {c: median(seconds(Path(scratch), *c.split()) for _ in range(5)) for c in commands}
        times["runs delete last (once)"] = seconds(Path(scratch), "runs", "delete", "last")
        for command, taken in times.items():
            print(f"  {taken:6.3f} s  tokenglass {command}")
    return int(times["runs"] >= 0.5 or max(costs) >= 300)


if __name__ == "__main__":
    sys.exit(main())
