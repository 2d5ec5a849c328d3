"""Serve two models under a memory limit that holds one, to 8 clients that ask both, through all four APIs.

    python benchmarks/several_models.py [--models A B] [--memory-limit 1.3GB] [--requests 96]

It passes if every response is a 200 with the digest that its model gives alone, the models did take turns, and the
server's resident memory, read every 10 ms, stayed within the limit.
"""

import argparse
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import httpx2
import psutil
from soak import served

import tokenglass as tg
from tokenglass.runs.store.cap import parse_cap, size_text

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
QUESTIONS = ["Name a river.", "What is the capital of France?", "Say which of these is a fish: " + "otter, eel, " * 60]
CLIENTS, TOKENS = 8, 12
LIMITS: dict[str, dict[str, Any]] = {
    "/v1/chat/completions": {"max_tokens": TOKENS},
    "/v1/responses": {"max_output_tokens": TOKENS},
    "/v1/messages": {"max_tokens": TOKENS},
    "/api/chat": {"options": {"num_predict": TOKENS}},
}


def digests_alone(name: str) -> dict[str, str]:
    model = tg.load(name)
    return {question: model.chat(question, temperature=0, max_tokens=TOKENS).digest for question in QUESTIONS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs=2, default=MODELS)
    parser.add_argument("--memory-limit", default="1.3GB")
    parser.add_argument("--requests", type=int, default=96)
    given = parser.parse_args()
    expected, limit = {name: digests_alone(name) for name in given.models}, parse_cap(given.memory_limit) or 0
    arguments = "-m", given.models[0], "-m", given.models[1], "--memory-limit", given.memory_limit, "--temperature", "0"
    with served(*arguments) as (url, pid), httpx2.Client(base_url=url, timeout=600, trust_env=False) as http:

        def ask(seed: int) -> tuple[int, bool, int]:
            """Return the status, whether the digest is right, and how many models are in memory afterwards."""
            rng = random.Random(seed)
            name, question, path = rng.choice(given.models), rng.choice(QUESTIONS), rng.choice(list(LIMITS))
            said = {"input" if path == "/v1/responses" else "messages": [{"role": "user", "content": question}]}
            response = http.post(path, json={"model": name, "stream": False} | said | LIMITS[path])
            loaded = len(http.get("/api/ps").json()["models"])
            return response.status_code, expected[name][question] in response.text, loaded

        server, peak, began = psutil.Process(pid), 0, time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as clients:
            asked = [clients.submit(ask, seed) for seed in range(given.requests)]
            while wait(asked, 0.01).not_done:
                peak = max(peak, server.memory_info().rss)
    statuses, right, loaded = zip(*(one.result() for one in asked), strict=True)
    print(f"{len(asked)} requests in {time.perf_counter() - began:.0f} s. Statuses: {dict(Counter(statuses))}")
    print(f"Right digests: {sum(right)}. Models in memory at once: {max(loaded)}")
    print(f"Peak memory: {size_text(peak)} of {size_text(limit)}")
    sys.exit(not (set(statuses) == {200} and all(right) and max(loaded) == 1 and peak <= limit))


if __name__ == "__main__":
    main()
