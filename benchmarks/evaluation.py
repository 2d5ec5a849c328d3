"""Measure `eval`: its speed in batches, and its memory over many cases.

    python benchmarks/evaluation.py speed [--model NAME] [--cases 32] [--alone 8] [--threads N]
    python benchmarks/evaluation.py memory [--cases 10000] [--target]

`speed` gives each case 32 prompt tokens and 64 generated ones, and exits 1 if batches are less than 2.5 times as fast
as one case at a time, or give another digest. `memory` runs the command's own path on a tiny transformer, and exits 1
if the process grows by 5 MB between the end of the opening fifth of the cases and the end.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import psutil

import tokenglass as tg
from tokenglass.evals import exports
from tokenglass.kernels.machine import cpu_name, default_threads

PROMPT_TOKENS, GENERATED, LEAST_GAIN, MOST_GROWTH = 32, 64, 2.5, 5e6


def prompts(model: tg.Model, count: int) -> list[str]:
    """Each has its own opening word, so that the prefix cache helps neither side."""
    source, tokenizer = random.Random(0), model.tokenizer
    pieces = (tokenizer.piece(int(token)).decode(errors="replace") for token in model.token_ids[:5000])
    words = [piece for piece in pieces if piece[:1] == " " and piece[1:].isalpha() and piece.isascii()]
    made = []
    for text in source.sample(words, count):
        while len(tokenizer.encode(text, add_special=True).ids) < PROMPT_TOKENS:
            text += source.choice(words)
        made.append(text)
    return made


def speed(given: argparse.Namespace) -> int:
    model = tg.load(given.model, threads=given.threads, quantize=given.quantize, prefix_cache_bytes=0)
    cases = [{"prompt": prompt, "contains": "the"} for prompt in prompts(model, given.cases or 32)]
    model.complete("Warm the weights.", max_tokens=2)
    print(f"{given.model}; {cpu_name()}, {given.threads} threads; {psutil.Process().memory_info().rss / 1e6:,.0f} MB")
    rates, digests = [], []
    for name, some, batch in (("one at a time", cases[: given.alone], 1), ("batched", cases, None)):
        began = time.perf_counter()
        result = tg.evaluate(model, some, raw=True, batch=batch, record=True, max_tokens=GENERATED, ignore_eos=True)
        rates.append(len(some) / (time.perf_counter() - began))
        runs = [result.run(case.samples[0].run) for case in result.results()]
        assert {(run.usage.prompt_tokens, len(run.steps)) for run in runs} == {(PROMPT_TOKENS, GENERATED)}
        digests.append([run.digest for run in runs[: given.alone]])
        print(f"{name}: {len(some)} cases, {rates[-1]:.3f} cases/s, {rates[-1] * GENERATED:.1f} generated tokens/s")
    same = digests[0] == digests[1]
    print(f"batched is {rates[1] / rates[0]:.2f} times as fast, with {'the same' if same else 'OTHER'} digests")
    return int(rates[1] < LEAST_GAIN * rates[0] or not same)


APPLICATION = """
from openai import OpenAI

client = OpenAI()

def answer(case):
    reply = client.chat.completions.create(model="any", messages=[{"role": "user", "content": case.prompt}])
    return reply.choices[0].message.content
"""


def write_tiny_model(folder: Path) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import_module("tiny").llama(folder)


def memory(given: argparse.Namespace, folder: Path) -> int:
    writer = get_context("spawn").Process(target=write_tiny_model, args=[folder / "model"])  # it imports torch
    writer.start()
    writer.join()
    count, sizes, workers = given.cases or 10_000, list[int](), list[int]()
    with (folder / "cases.jsonl").open("w", encoding="utf-8") as file:
        for number in range(count):
            print(json.dumps({"prompt": f"Case {number}", "contains": "e"}), file=file)

    def progress(done: int, total: int) -> None:
        if done and done % max(1, total // 5) == 0:
            sizes.append(psutil.Process().memory_info().rss)
            workers.append(sum(child.memory_info().rss for child in psutil.Process().children()))
            print(f"{done:>7,} cases: {sizes[-1] / 1e6:.1f} MB, and {workers[-1] / 1e6:.1f} MB in workers", flush=True)

    model = tg.load(folder / "model", threads=1, prefix_cache_bytes=4 << 20)  # full long before the opening fifth ends
    began = time.perf_counter()
    (folder / "app.py").write_text(APPLICATION, encoding="utf-8")
    target = f"{folder / 'app.py'}:answer" if given.target else None
    result = tg.evaluate(model, folder / "cases.jsonl", target=target, record=True, max_tokens=4, progress=progress)
    print(f"{count / (time.perf_counter() - began):,.0f} cases/s, checked and stored")
    with (folder / "result").open("w", encoding="utf-8") as out:
        for write in (exports.write_json, exports.write_csv, exports.write_junit):
            write(result, out)
    sizes.append(psutil.Process().memory_info().rss)
    print(f"with JSON, CSV and JUnit written: {sizes[-1] / 1e6:.1f} MB; {tg.Store().status().runs:,} runs in the store")
    return int(max(max(series) - series[0] for series in (sizes, workers)) >= MOST_GROWTH or not result)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["speed", "memory"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--cases", type=int)
    parser.add_argument("--alone", type=int, default=8, help="how many of the cases to run one at a time")
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--quantize")
    parser.add_argument("--target", action="store_true", help="ask through a function and the openai client")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TOKENGLASS_HOME"] = folder
        return speed(given) if given.what == "speed" else memory(given, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
