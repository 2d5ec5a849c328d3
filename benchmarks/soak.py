"""Send a server mixed requests, with bad ones and disconnects among them, and one request over and over.

    python benchmarks/soak.py --model NAME [--requests 10000] [--same 1000] [--cache-limit 200MB]

It passes if no response is a 5xx, the repeated request always has the digest of `tokenglass run`, memory is flat,
and no page is held at the end. Choose a cache limit that a few prompts fill, so that pages are evicted.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

import psutil
from prometheus_client.parser import text_string_to_metric_families

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
QUESTION, SETTINGS = "Name a river in the north.", {"temperature": 0.8, "seed": 7, "max_tokens": 6}
WORDS = ("river", "north", "the", "tide", "a", "café", "otter 🦦", "in", "thin", "<|im_end|>", "\n", "42")
TOOL = {"type": "function", "function": {"name": "tide", "parameters": {"type": "object", "properties": {}}}}
GOOD: Sequence[dict[str, Any]] = (
    *({}, {}, {"n": 3}, {"stop": ["e", "th"]}, {"top_k": 3, "repetition_penalty": 1.3}, {"logit_bias": {"5": 4}}),
    {"logprobs": True, "top_logprobs": 3, "logprobs_mode": "post_sampler", "top_p": 0.5},
    {"response_format": {"type": "json_object"}},
    {"tools": [TOOL], "tool_choice": "required"},
    {"overflow": "trim", "colour": "blue"},
)
BAD: Sequence[dict[str, Any]] = (
    *({"temperature": -1}, {"n": 0}, {"messages": "hello"}, {"mirostat": 2}, {"logit_bias": {"99999999": 1}}),
    {"messages": [{"role": "user", "content": "\ud800"}]},
    {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "string", "pattern": "[a-"}}}},
    {"tool_choice": {"type": "function", "function": {"name": "absent"}}},
)


@dataclass
class Tally:
    outcomes: Counter[tuple[str, int]] = field(default_factory=Counter)  # by kind and status
    digests: Counter[str] = field(default_factory=Counter)  # of the repeated request
    cached: Counter[int] = field(default_factory=Counter)  # likewise

    @property
    def faults(self) -> list[tuple[str, int]]:
        """A good request may find a small context too short."""
        expected = {"same": (200,), "good": (200, 400), "bad": (400,), "left": (0,)}
        return [(kind, status) for kind, status in self.outcomes if status not in expected[kind]]


def _good(rng: random.Random) -> tuple[str, dict[str, Any]]:
    """Prompts share a few openings, the repeated question among them."""
    opening = rng.choice((QUESTION, "Say which of these is a river: ", ""))
    text = opening + " ".join(rng.choices(WORDS, k=rng.randint(1, 24)))
    body = {"max_tokens": rng.randint(0, 12), "stream": rng.random() < 0.5, "seed": rng.getrandbits(31)}
    if rng.random() < 0.25:
        prompt = rng.choice((text, [text, opening + "."], rng.choices(range(3, 200), k=rng.randint(1, 40))))
        return COMPLETIONS, body | {"prompt": prompt, "echo": rng.random() < 0.5, "logprobs": 1}
    return CHAT, body | {"messages": [{"role": "user", "content": text}]} | rng.choice(GOOD)


def _send(url: str, kind: str, seed: int) -> tuple[int, Any]:
    """The status, and the last JSON value of the response. An error in a stream counts as a 500."""
    rng = random.Random(seed)
    path, body = _good(rng)
    if kind == "same":
        path, body = CHAT, {"messages": [{"role": "user", "content": QUESTION}], **SETTINGS}
    elif kind == "bad":
        path, body = CHAT, {"messages": [{"role": "user", "content": "Hello"}]} | rng.choice(BAD)
    elif kind == "left":
        body |= {"max_tokens": 200, "ignore_eos": True}
    data = json.dumps(body)
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=600)) as connection:
        connection.request("POST", path, data[: -1 if kind == "bad" and rng.random() < 0.1 else None])
        if kind == "left":
            if body["stream"] and rng.random() < 0.7:
                with connection.getresponse() as response:
                    for _ in range(rng.randint(0, 8)):
                        response.readline()
            else:
                time.sleep(rng.random() / 50)
            return 0, None
        response = connection.getresponse()
        text = response.read().decode()
    if not text.startswith(("data: ", ": ")):
        return response.status, json.loads(text)
    *events, end = [line[6:] for line in text.split("\n") if line.startswith("data: ")]
    last = json.loads(events[-1])
    return 500 if "error" in last or end != "[DONE]" else response.status, last


def storm(url: str, requests: int, same: int, clients: int, tick: Callable[[int], object] = lambda done: None) -> Tally:
    rng, tally = random.Random(1), Tally()
    kinds = ["same"] * same + rng.choices(("good", "bad", "left"), (6, 2, 2), k=requests - same)
    rng.shuffle(kinds)
    with ThreadPoolExecutor(clients) as pool:
        answers = pool.map(_send, [url] * requests, kinds, range(requests))
        for done, (kind, (status, answer)) in enumerate(zip(kinds, answers, strict=True), 1):
            tally.outcomes[kind, status] += 1
            if (kind, status) == ("same", 200):
                tally.digests[answer["choices"][0]["digest"]] += 1
                tally.cached[answer["usage"]["prompt_tokens_details"]["cached_tokens"]] += 1
            tick(done)
    return tally


def metrics(url: str) -> Counter[str]:
    """Each metric's total over its labels, once the engine has nothing left to do."""
    for _ in range(600):
        with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
            connection.request("GET", "/metrics")
            families = text_string_to_metric_families(connection.getresponse().read().decode())
        totals = Counter[str]()
        for sample in (sample for family in families for sample in family.samples):
            totals[sample.name.removeprefix("tokenglass_")] += int(sample.value)
        if not totals["num_requests_running"] + totals["num_requests_waiting"]:
            break
        time.sleep(0.1)
    return totals


@contextmanager
def served(*arguments: str) -> Iterator[tuple[str, int]]:
    """The URL and process id of `tokenglass serve`, recording into a store that is then thrown away."""
    with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(1) as reader:
        command = [sys.executable, "-m", "tokenglass", "serve", "--port", "0", *arguments]
        environment = {name: value for name, value in os.environ.items() if name != "TOKENGLASS_API_KEY"}
        process = subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=environment | {"TOKENGLASS_HOME": home}
        )
        try:
            lines = process.stderr or ()
            for line in lines:
                if line.startswith("Serving "):
                    reader.submit(lambda: sum(1 for _ in lines))  # a full pipe would stall the server
                    yield line.split()[-1].removesuffix("/v1"), process.pid
                    return
                print(line, end="", file=sys.stderr)
            sys.exit("The server did not start.")
        finally:
            process.terminate()
            process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--same", type=int, default=1000, help="how many of them are the repeated one")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--cache-limit", default="200MB")
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    if not 0 < given.same <= given.requests >= 10:
        parser.error("give at least 10 requests, and a --same from 1 to their number")
    model = ["--model", given.model, *(["--threads", str(given.threads)] if given.threads else [])]
    flags = [word for name, value in SETTINGS.items() for word in ("--" + name.replace("_", "-"), str(value))]
    alone = [sys.executable, "-m", "tokenglass", "run", QUESTION, *model, *flags, "--json", "--no-record"]
    expected = json.loads(subprocess.run(alone, stdout=subprocess.PIPE, check=True).stdout)["digest"]

    megabytes: list[float] = []
    with served(*model, "--cache-limit", given.cache_limit) as (url, pid):

        def tick(done: int) -> None:
            if done % (given.requests // 10) == 0:
                megabytes.append(psutil.Process(pid).memory_info().rss / 1e6)
                print(f"{done:7,} requests, {megabytes[-1]:7.1f} MB", flush=True)

        tally = storm(url, given.requests, given.same, given.clients, tick)
        totals = metrics(url)

    held, idle, limit = (totals[f"kv_cache_pages_{state}"] for state in ("held", "idle", "limit"))
    print(", ".join(f"{kind} {status or ''}: {count:,}" for (kind, status), count in sorted(tally.outcomes.items())))
    print(f"{totals['request_success_total']:,} runs; {totals['recomputed_tokens_total']:,} tokens computed again")
    print(f"The repeated request found {min(tally.cached, default=0)} to {max(tally.cached, default=0)} tokens cached")
    growth = megabytes[-1] - max(megabytes[:3])
    checks = {
        "every status as expected, and no 5xx": not tally.faults,
        f"one digest, that of `tokenglass run` ({expected[:12]})": tally.digests == {expected: given.same},
        f"memory flat after the opening 30% ({growth:+.1f} MB)": growth < 0.05 * megabytes[2],
        f"pages accounted for ({held} held, {idle} idle, limit {limit})": not held and idle <= limit,
        "every run recorded": not totals["runs_not_recorded_total"],
    }
    for name, passed in checks.items():
        print("pass" if passed else "FAIL", name)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
