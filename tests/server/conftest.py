import json
import threading
import time
import warnings
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx2
import openai
import pytest
import tiny

import tokenglass as tg
from tokenglass.inspector.app import with_inspector
from tokenglass.runs.store import Store
from tokenglass.server.app import create_app
from tokenglass.server.options import Options
from tokenglass.server.running import in_background


def not_in_json(name):
    raise AssertionError(f"The response holds {name}")


class Site:
    """A real server on a free port, with the official client and a plain one."""

    def __init__(self, url, service, http):
        self.url, self.service, self.http, self.store = url, service, http, service.store
        self.name = next((offer.name for offer in service.catalog.offers), None)
        key = service.options.api_key or "none"
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, http_client=http)

    @property
    def model(self):
        return self.service.catalog.chat[0].slot.model

    def chat(self, prompt=">", **fields):
        return self.client.chat.completions.create(**self._chat(prompt, fields))

    def accumulated(self, prompt=">", **fields):
        """What the client's own accumulator makes of a stream, and the chunks."""
        with self.client.chat.completions.stream(**self._chat(prompt, fields)) as stream:
            chunks = [event.chunk for event in stream if event.type == "chunk"]
            return stream.current_completion_snapshot, chunks

    def complete(self, prompt=">", **fields):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # OpenAI's own route is legacy
            return self.client.completions.create(model=self.name, prompt=prompt, **fields)

    def _chat(self, prompt, fields):
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return {"model": self.name, "messages": messages, **fields}

    def post(self, path, body, **options):
        """The status and the strictly parsed body."""
        content = body if isinstance(body, bytes) else json.dumps(body)
        response = self.http.post(self.url + path, content=content, **options)
        return response.status_code, json.loads(response.text, parse_constant=not_in_json)

    def begin(self, path="/v1/completions", **body):
        """Send a request and return its connection, for the test to read or close."""
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=60)
        connection.request("POST", path, json.dumps(body))
        return connection

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "It never happened."
            time.sleep(0.002)


@pytest.fixture(scope="session")
def opening(tmp_path_factory):
    with httpx2.Client(timeout=60, trust_env=False) as http:

        @contextmanager
        def opened(model, **options):
            app = with_inspector(create_app(model, Options(**options), store=Store(tmp_path_factory.mktemp("store"))))
            with in_background(app) as url:
                yield Site(url, app.state.service, http)

        yield opened


@pytest.fixture
def serving(opening):
    """`serving(model, **options)` gives a Site for this test."""
    with ExitStack() as stack:
        yield lambda model, **options: stack.enter_context(opening(model, **options))


@pytest.fixture(scope="session")
def site(opening, llama_folder):
    """The tiny Llama, shared."""
    with opening(tg.load(llama_folder, threads=1), name="tiny") as opened:
        yield opened


@pytest.fixture
def saying(serving, tmp_path):
    """`saying("a", "b")` serves a model that answers any chat with those tokens, and continues ">" with them."""

    def make(*tokens, **options):
        template = tiny.CHATML.replace("assistant\n{% endif", "assistant\n>{% endif")
        return serving(tg.load(tiny.scripted(tmp_path / "s.json", tokens, **{"chat_template": template} | options)))

    return make


class Gate:
    """Holds the engine at the start of each pass until the test lets it through."""

    def __init__(self, model):
        self.passes, self._tickets, self._forward = [], threading.Semaphore(0), model.engine.network.forward
        model.engine.network.forward = self._held

    def _held(self, feeds):
        self.passes.append([(feed.ids[0], feed.start, feed.stop) for feed in feeds])
        assert self._tickets.acquire(timeout=60)
        return self._forward(feeds)

    def let(self, passes=1_000_000):
        self._tickets._value += passes - 1
        self._tickets.release()


@pytest.fixture
def gated(serving, llama_folder):
    """`gated(**options)` gives a Site for the tiny Llama, and its Gate."""
    gates = []

    def make(loading=(), **options):
        model = tg.load(llama_folder, threads=1, speculate=False, **dict(loading))
        gates.append(Gate(model))
        return serving(model, **options), gates[-1]

    yield make
    for gate in gates:
        gate.let()
