"""Send a server mixed requests, with bad ones, disconnects and stalled readers among them, and one over and over.

    python benchmarks/soak.py --model NAME [--requests 10000] [--same 1000] [--kills 20] [--cache-limit 200MB]

The first round passes if no response is a 5xx, the repeated request always has the digest of `tokenglass run`, memory
is flat, and no page is held at the end. Choose a cache limit that a few prompts fill, so that pages are evicted.

In the second, as many requests go to a server that is killed again and again, while another writer holds the store
now and then. It passes if every id in a finished response opens, unless that response said that it was not recorded.
"""

import argparse
import json
import os
import random
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from itertools import count
from typing import Any
from urllib.parse import urlsplit

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tokenglass import Store, TokenglassError
from tokenglass.server.run_writer import PATIENCE

CLIENT_TIMEOUT = 2
KINDS = {"good": 600, "bad": 200, "left": 200, "stalled": 4}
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
    {"response_format": {"type": "json_schema", "json_schema": {"schema": {"pattern": "[a-"}, "strict": True}}},
    {"tool_choice": {"type": "function", "function": {"name": "absent"}}},
)


@dataclass
class Tally:
    outcomes: Counter[tuple[str, int]] = field(default_factory=Counter)  # by kind and status
    digests: Counter[str] = field(default_factory=Counter)  # of the repeated request
    cached: Counter[int] = field(default_factory=Counter)  # likewise
    promised: set[str] = field(default_factory=set)  # ids in finished responses
    disclaimed: set[str] = field(default_factory=set)  # those that their response said were not recorded

    def add(self, kind: str, status: int, values: Sequence[Any]) -> None:
        self.outcomes[kind, status] += 1
        for value in values if status == 200 else ():
            self.promised |= {value["id"], *(choice["run_id"] for choice in value["choices"] if "run_id" in choice)}
            self.disclaimed.update(value.get("tokenglass", {}).get("not_recorded", ()))
        if (kind, status) == ("same", 200):
            self.digests[values[0]["choices"][0]["digest"]] += 1
            self.cached[values[0]["usage"]["prompt_tokens_details"]["cached_tokens"]] += 1

    def __str__(self) -> str:
        return ", ".join(f"{kind} {status or 'cut'}: {n:,}" for (kind, status), n in sorted(self.outcomes.items()))

    @property
    def faults(self) -> list[tuple[str, int]]:
        """A good request may find a small context too short. Status 0 is that of a response that was cut."""
        expected = {"same": (200,), "good": (200, 400), "bad": (400,), "left": (0,), "stalled": (0, 200)}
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


def narrow_connection(url: str) -> HTTPConnection:
    """Connect with small buffers, so that a client that does not read soon stalls the server's writing."""
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.sock = socket.socket()
    connection.sock.settimeout(600)
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    with suppress(OSError):  # not every system lets it be set
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)
    try:
        connection.sock.connect((connection.host, connection.port))
    except OSError:
        connection.close()
        raise
    return connection


def _send(url: str, kind: str, seed: int) -> tuple[int, list[Any]]:
    """The status, or 0 if the response was cut, and its JSON values. An error in a stream counts as a 500."""
    try:
        return _exchange(url, kind, seed)
    except (OSError, HTTPException):
        return 0, []


def _exchange(url: str, kind: str, seed: int) -> tuple[int, list[Any]]:
    rng = random.Random(seed)
    path, body = _good(rng)
    if kind == "same":
        path, body = CHAT, {"messages": [{"role": "user", "content": QUESTION}], **SETTINGS}
    elif kind == "bad":
        path, body = CHAT, {"messages": [{"role": "user", "content": "Hello"}]} | rng.choice(BAD)
    elif kind == "left":
        body |= {"max_tokens": 200, "ignore_eos": True}
    elif kind == "stalled":
        path, body = CHAT, {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 50, "ignore_eos": True}
        body |= {"n": 8, "stream": True, "logprobs": True, "top_logprobs": 20}
    data = json.dumps(body)
    connection = narrow_connection(url) if kind == "stalled" else HTTPConnection(urlsplit(url).netloc, timeout=600)
    with closing(connection):
        connection.request("POST", path, data[: -1 if kind == "bad" and rng.random() < 0.1 else None])
        if kind == "left":
            if body["stream"] and rng.random() < 0.7:
                with connection.getresponse() as response:
                    for _ in range(rng.randint(0, 8)):
                        response.readline()
            else:
                time.sleep(rng.random() / 50)
            return 0, []
        if kind == "stalled":
            time.sleep(2 * CLIENT_TIMEOUT)
        response = connection.getresponse()
        text = response.read().decode()
    if not text.startswith(("data: ", ": ")):
        return response.status, [json.loads(text)]
    *events, end = [line[6:] for line in text.split("\n") if line.startswith("data: ")]
    values = list(map(json.loads, events))
    return 500 if "error" in values[-1] or end != "[DONE]" else response.status, values


def storm(
    url: str,
    requests: int,
    same: int,
    clients: int,
    tick: Callable[[int], object] = lambda done: None,
    *,
    stalled: bool = False,
) -> Tally:
    rng, tally, shares = random.Random(1), Tally(), KINDS | ({} if stalled else {"stalled": 0})
    kinds = ["same"] * same + rng.choices(list(shares), list(shares.values()), k=requests - same)
    rng.shuffle(kinds)
    with ThreadPoolExecutor(clients) as pool:
        answers = pool.map(_send, [url] * requests, kinds, range(requests))
        for done, (kind, answer) in enumerate(zip(kinds, answers, strict=True), 1):
            tally.add(kind, *answer)
            tick(done)
    return tally


@contextmanager
def store_held(store: Store) -> Iterator[None]:
    """Hold the store as another writer would."""
    with closing(sqlite3.connect(store.path, timeout=60, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


def until_killed(arguments: Sequence[str], home: str, life: int, requests: int, clients: int, tally: Tally) -> None:
    """Start a server, and kill it amid its traffic after `requests`. Of four lives, two meet a busy store."""
    seeds, counting, killed, answered = count(life << 32), threading.Lock(), threading.Event(), threading.Semaphore(0)

    def client(url: str) -> None:
        while not killed.is_set():
            kind = random.Random(-(seed := next(seeds))).choices(list(KINDS), list(KINDS.values()))[0]
            status, values = _send(url, kind, seed)
            with counting:
                tally.add(kind if status or not killed.is_set() else "left", status, values)
            answered.release()

    with served(*arguments, home=home) as (url, pid), ThreadPoolExecutor(clients) as pool, ExitStack() as holding:
        try:
            running = [pool.submit(client, url) for _ in range(clients)]
            for done in range(1, requests + 1):
                assert answered.acquire(timeout=600)
                if (life % 4, done) in ((1, requests // 2), (3, requests)):
                    holding.enter_context(store_held(Store(home)))
                    time.sleep(PATIENCE + 1)
                    if done < requests:  # otherwise the kill finds runs that are waiting for the store
                        holding.close()
        finally:
            killed.set()
            psutil.Process(pid).kill()
    for ended in running:
        ended.result()


def missing(store: Store, ids: Iterable[str]) -> set[str]:
    """The ids that do not open."""
    left = set(ids)
    for name in list(left):
        with suppress(TokenglassError):
            left.remove(store.get(name).id)
    return left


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
def served(*arguments: str, home: str | None = None) -> Iterator[tuple[str, int]]:
    """The URL and process id of `tokenglass serve`, recording into `home`, or a store that is thrown away."""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as reader:
        command = [sys.executable, "-m", "tokenglass", "serve", "--port", "0", *arguments]
        environment = {name: value for name, value in os.environ.items() if name != "TOKENGLASS_API_KEY"}
        process = subprocess.Popen(
            command,
            stderr=subprocess.PIPE,
            text=True,
            env=environment | {"TOKENGLASS_HOME": home or scratch},
            start_new_session=True,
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


def _kills(arguments: Sequence[str], requests: int, kills: int, clients: int) -> dict[str, bool]:
    tally = Tally()
    with tempfile.TemporaryDirectory() as home:
        for life in range(kills):
            until_killed(arguments, home, life, -(-requests // kills), clients, tally)
            print(f"{tally.outcomes.total():7,} requests, kill {life + 1}", flush=True)
        gone = missing(Store(home), tally.promised)
    print(tally)
    print(f"Of {len(tally.disclaimed):,} runs said not to be recorded, {len(tally.disclaimed & gone):,} never were")
    lost, promised = gone - tally.disclaimed, tally.promised - tally.disclaimed
    return {
        "between kills, every status as expected": not tally.faults,
        f"every other id opens ({len(lost):,} of {len(promised):,} lost)": not lost,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--same", type=int, default=1000, help="how many of them are the repeated one")
    parser.add_argument("--kills", type=int, default=20, help="0 leaves the second round out")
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
    arguments = [*model, "--cache-limit", given.cache_limit, "--client-timeout", str(CLIENT_TIMEOUT)]
    with served(*arguments) as (url, pid):

        def tick(done: int) -> None:
            if done % (given.requests // 10) == 0:
                megabytes.append(psutil.Process(pid).memory_info().rss / 1e6)
                print(f"{done:7,} requests, {megabytes[-1]:7.1f} MB", flush=True)

        tally = storm(url, given.requests, given.same, given.clients, tick, stalled=True)
        totals = metrics(url)

    held, idle, limit = (totals[f"kv_cache_pages_{state}"] for state in ("held", "idle", "limit"))
    print(tally)
    print(f"{totals['request_success_total']:,} runs; {totals['recomputed_tokens_total']:,} tokens computed again")
    print(f"The repeated request found {min(tally.cached, default=0)} to {max(tally.cached, default=0)} tokens cached")
    growth = megabytes[-1] - max(megabytes[:3])
    checks = {
        "every status as expected, and no 5xx": not tally.faults,
        f"one digest, that of `tokenglass run` ({expected[:12]})": tally.digests == {expected: given.same},
        f"memory flat after the opening 30% ({growth:+.1f} MB)": growth < 0.05 * megabytes[2],
        f"pages accounted for ({held} held, {idle} idle, limit {limit})": not held and idle <= limit,
        "every run recorded": not totals["runs_not_recorded_total"],
    } | (_kills(arguments, given.requests, given.kills, given.clients) if given.kills else {})
    for name, passed in checks.items():
        print("pass" if passed else "FAIL", name)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
