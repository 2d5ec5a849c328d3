"""Time the inspector in Chromium: opening a long run, moving a slider, and what looking does to another client.

    python benchmarks/inspector.py [--model NAME] [--prompt-tokens 8000] [--steps 2000] [--studied-tokens 1500]

The long run is a table model's, since opening reads the record alone. The sliders and the other client use --model.
Exits 1 if opening takes 1 s or more, a slider 100 ms or more, or the other client ever waits 1 s for a token.
"""

import argparse
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

import httpx2
from playwright.sync_api import Page, sync_playwright

import tokenglass as tg
from tokenglass.kernels.machine import cpu_name

WORDS = [f" {a}{b}{c}" for a in "bdfgklmnprst" for b in ("a", "e", "i", "o", "ou") for c in ("n", "ll", "ter", "sh")]
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
SLIDE = f"""async ([name, value]) => {{
    const slider = document.querySelector(`input[aria-label="${{name}}"]`);
    const station = slider.closest(".station");
    const table = station.querySelector("table");
    const began = performance.now();
    slider.value = value;
    slider.dispatchEvent(new Event("input"));
    await new Promise((done) => new MutationObserver(() => table.isConnected || done())
        .observe(station, {{childList: true, subtree: true}}));
    return await {PAINTED} - began;
}}"""


def long_run(folder: Path, prompt_tokens: int, steps: int) -> tg.Run:
    source = random.Random(0)
    shares = 0.4, 0.3, 0.2, 0.06, 0.035, 0.005
    rules = [{"after": word, "next": dict(zip(source.sample(WORDS, 6), shares, strict=True))} for word in WORDS]
    table = {"format": 1, "vocabulary": WORDS, "rules": rules, "context": prompt_tokens + steps}
    (folder / "words.json").write_text(json.dumps(table))
    text = "".join(source.choices(WORDS, k=prompt_tokens))
    return tg.load(folder / "words.json").complete(text, max_tokens=steps, seed=1)


@contextmanager
def server(model: str, home: Path, threads: int | None) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "tokenglass", "serve", "-m", model, "--port", str(port)]
    command += ["--threads", str(threads)] * bool(threads)
    environment = os.environ | {"TOKENGLASS_HOME": str(home)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            if not any("inspector" in line for line in process.stderr):
                raise SystemExit("The server did not start.")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@contextmanager
def another_client(url: str, model: str) -> Iterator[list[float]]:
    """It streams an answer meanwhile. The list ends up with the seconds between its tokens."""
    arrivals, gaps, writing, enough = list[float](), list[float](), threading.Event(), threading.Event()
    body = {"model": model, "prompt": "Once", "max_tokens": 4000, "ignore_eos": True, "seed": 1, "stream": True}

    def listen() -> None:
        with httpx2.stream("POST", f"{url}/v1/completions", json=body, timeout=None, trust_env=False) as response:
            for _ in filter(None, response.iter_lines()):
                arrivals.append(time.perf_counter())
                writing.set()
                if enough.is_set():
                    break

    (thread := threading.Thread(target=listen, daemon=True)).start()
    writing.wait()
    yield gaps
    enough.set()
    thread.join()
    gaps += [later - earlier for earlier, later in pairwise(arrivals)]


def opening(page: Page, link: str) -> float:
    """Seconds from a blank tab until the run has been painted."""
    page.goto("about:blank")
    page.goto(link)
    page.wait_for_selector(".parts", state="attached")
    return float(page.evaluate(PAINTED)) / 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt-tokens", type=int, default=8000)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--studied-tokens", type=int, default=1500, help="the prompt of the run whose step is opened")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        store = tg.Store(home := Path(scratch))
        long = long_run(home, given.prompt_tokens, given.steps)
        text = " ".join(random.Random(0).choices(["the", "river", "runs", "to", "a", "sea"], k=given.studied_tokens))
        studied = tg.load(given.model, threads=given.threads).complete(text, max_tokens=2, seed=1)
        store.keep(long)
        store.keep(studied)
        arguments = ["--disable-background-networking", "--no-proxy-server"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments).new_page()
        page.set_default_timeout(300_000)
        with server(given.model, home, given.threads) as url:
            page.goto(f"{url}/health")  # the browser's own start is no part of it
            opened = [opening(page, f"{url}/#/runs/{long.id}") for _ in range(given.repeats)]
            with another_client(url, given.model) as alone:
                time.sleep(3)
            with another_client(url, given.model) as beside:
                opening(page, f"{url}/#/runs/{long.id}")
                page.goto(f"{url}/#/runs/{studied.id}/steps/0")
                page.wait_for_selector(".attended mark")
            shares = [(n + 1) / (given.repeats + 1) for n in range(given.repeats)]
            ranges = {"Temperature": 2, "Top-p": 1, "Top-k": 100}
            slid = [page.evaluate(SLIDE, [name, most * share]) for name, most in ranges.items() for share in shares]

    print(f"{cpu_name()}, {given.model}")
    print(f"opening {len(long.prompt.ids):,} prompt tokens and {len(long.steps):,} steps:", end=" ")
    print(f"{opened[0]:.2f} s with nothing cached, median {median(opened):.2f} s")
    print(f"a slider, until the paint: median {median(slid):.0f} ms, most {max(slid):.0f} ms")
    for name, gaps in (("alone", alone), (f"while a step after {len(studied.prompt.ids):,} tokens is opened", beside)):
        print(f"another client's tokens, {name}: median {1000 * median(gaps):.0f} ms, most {1000 * max(gaps):.0f} ms")
    return int(opened[0] >= 1 or median(slid) >= 100 or max(beside) >= 1)


if __name__ == "__main__":
    sys.exit(main())
