"""Time `tokenglass serve` and llama-server in turns, over HTTP, and print the median ratios.

    python benchmarks/against_llama_server.py --llama-server PATH --gguf WEIGHTS.gguf [--model NAME]

Both get the same chat requests and threads. Every prompt is new, and answers are sampled, so neither the prefix cache
nor guessing ahead has much to gain. tokenglass records every run, as it does by default. A server that is not being
timed is suspended. Last comes the time to the first token, with a long prefix cold and then cached.
"""

import argparse
import json
import random
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlsplit

import psutil
from soak import served

from tokenglass.kernels.machine import cpu_name, default_threads

SLOTS = 8
SUBJECTS = ("lighthouse keeper", "beekeeper", "ferry pilot", "clockmaker", "glassblower", "night nurse", "cartographer")
PLACES = ("a flooded valley", "a desert railway", "an arctic port", "a mountain school", "a city market", "an orchard")
EVENTS = ("finds a letter", "loses a wager", "meets a rival", "breaks a promise", "inherits a goat", "hears a bell")
# llama-server's defaults differ, so every stage is stated.
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "ignore_eos": True}


def sentence(rng: random.Random) -> str:
    return f"In {rng.randint(1500, 2100)} a {rng.choice(SUBJECTS)} in {rng.choice(PLACES)} {rng.choice(EVENTS)}."


def post(url: str, path: str, body: dict[str, Any]) -> Iterator[bytes]:
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=600)) as connection:
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        if (response := connection.getresponse()).status != 200:
            sys.exit(f"{url}{path} answered {response.status}: {response.read().decode()}")
        yield from response


def ask(url: str, text: str, tokens: int) -> tuple[float, dict[str, Any]]:
    """Seconds to the first token, and the usage."""
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": tokens, "seed": 1, "stream": True}
    began, waited, chunk = time.perf_counter(), 0.0, {}
    for line in post(url, "/v1/chat/completions", body | SAMPLING | {"stream_options": {"include_usage": True}}):
        if line.startswith(b"data: {"):
            if "error" in (chunk := json.loads(line[6:])):
                sys.exit(f"{url} failed: {chunk['error']}")
            if not waited and any(c["delta"].get("content") or c["finish_reason"] for c in chunk["choices"]):
                waited = time.perf_counter() - began
    return waited, chunk["usage"]


def speed(url: str, prompts: Sequence[str], tokens: int) -> float:
    """Tokens written for all clients, over the time until the last has its answer."""
    began = time.perf_counter()
    with ThreadPoolExecutor(len(prompts)) as pool:
        written: int = sum(pool.map(lambda prompt: ask(url, prompt, tokens)[1]["completion_tokens"], prompts))
    return written / (time.perf_counter() - began)


@contextmanager
def peer(given: argparse.Namespace, flash: str) -> Iterator[tuple[str, int]]:
    threads, context = given.threads, SLOTS * (given.tokens + 192)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    options = {"-m": given.gguf, "-t": threads, "-tb": threads, "-np": SLOTS, "-c": context, "-fa": flash}
    command = [str(given.llama_server), "--host", "127.0.0.1", "--port", str(port), "--offline"]
    command += [*(str(word) for option in options.items() for word in option), *shlex.split(given.peer_options)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while process.poll() is None:
            with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", "/health")
                if connection.getresponse().status == 200:
                    break
            time.sleep(0.2)
        else:
            sys.exit(f"This failed: {' '.join(command)}")
        yield f"http://127.0.0.1:{port}", process.pid
    finally:
        process.kill()
        process.wait()


@contextmanager
def alone(name: str, servers: dict[str, tuple[str, int]]) -> Iterator[str]:
    others = [psutil.Process(pid) for other, (_, pid) in servers.items() if other != name]
    try:
        for process in others:
            process.suspend()
        yield servers[name][0]
    finally:
        for process in others:
            process.resume()


def long_prefix(url: str, rng: random.Random, tokens: int) -> str:
    text = ""
    while json.loads(b"".join(post(url, "/tokenize", {"prompt": text})))["count"] < tokens:
        text += sentence(rng) + " "
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama-server", type=Path, required=True)
    parser.add_argument("--gguf", type=Path, required=True)
    parser.add_argument("--model", help="what tokenglass runs; by default the same GGUF file")
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--flash", nargs="+", choices=("on", "off"), default=["on", "off"], help="the best one counts")
    parser.add_argument("--peer-options", default="", help="more for llama-server, such as --peer-options=-kvu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=64, help="in each answer")
    parser.add_argument("--prefix-tokens", type=int, default=2000, help="0 leaves that test out")
    parser.add_argument("--prefix-rounds", type=int, default=1)
    given = parser.parse_args()
    for path in (given.llama_server, given.gguf):
        if not path.is_file():
            parser.error(f"{path} is not a file")

    rng, model = random.Random(1), given.model or str(given.gguf)
    with ExitStack() as stack:
        servers = {flash: stack.enter_context(peer(given, flash)) for flash in given.flash}
        servers["ours"] = stack.enter_context(served("--model", model, "--threads", str(given.threads)))
        for name in servers:
            with alone(name, servers) as url:
                ask(url, "Hello.", 4)
        print(f"{model} beside {given.gguf.name} on {cpu_name()}, {given.threads} threads, tokens/s")
        print(f"clients flash {'llama-server':>12} {'tokenglass':>10}  median ratio (range)")
        for clients in (1, SLOTS):
            speeds: dict[str, list[float]] = {name: [] for name in servers}
            for number in range(given.rounds):
                prompts = [f"{sentence(rng)} Tell that story." for _ in range(clients)]
                for name in list(servers)[:: -1 if number % 2 else 1]:
                    with alone(name, servers) as url:
                        speeds[name].append(speed(url, prompts, given.tokens))
            ours = speeds.pop("ours")
            flash, theirs = max(speeds.items(), key=lambda item: median(item[1]))
            ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
            spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            print(f"{clients:7} {flash:5} {median(theirs):12.1f} {median(ours):10.1f}  {spread}", flush=True)

        with alone("ours", servers) as url:
            for _ in range(given.prefix_rounds if given.prefix_tokens else 0):
                prefix = long_prefix(url, rng, given.prefix_tokens)
                cold, _ = ask(url, prefix + "\nWho finds a letter?", 2)
                warm, usage = ask(url, prefix + "\nWhich of them inherits a goat, and where?", 2)
                counts = f"{usage['prompt_tokens_details']['cached_tokens']:,} of {usage['prompt_tokens']:,} tokens"
                print(f"first token: {cold:.2f} s cold, {warm:.3f} s with {counts} cached: {cold / warm:.0f}x sooner")


if __name__ == "__main__":
    main()
