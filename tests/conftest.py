import os
import signal

import pytest
import tiny
from hypothesis import HealthCheck, settings

import tokenglass as tg
from tokenglass.cli.main import invoke
from tokenglass.kernels import pages

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
os.environ["TOKENGLASS_WEIGHT_CACHE_GB"] = "0"  # the tests leave no copy of a real model behind
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts a background job with Ctrl-C ignored


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENGLASS_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("TOKENGLASS_MODEL", raising=False)


@pytest.fixture(scope="session")
def llama_folder(tmp_path_factory):
    return tiny.llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def llama(llama_folder):
    return tg.load(llama_folder)


@pytest.fixture
def table(tmp_path):
    """`table(rules, ...)` loads a table model; see `tiny.table`."""
    return lambda *arguments, **options: tg.load(tiny.table(tmp_path / "table.json", *arguments, **options))


@pytest.fixture
def scripted(tmp_path):
    """`scripted("a", "b")` loads a model that writes those tokens after the raw prompt ">"."""
    return lambda *tokens, **options: tg.load(tiny.scripted(tmp_path / "scripted.json", tokens, **options))


@pytest.fixture
def cli(capsys):
    """`cli("run", ...)` runs a command in this process, and returns its status, stdout and stderr."""

    def command(*arguments):
        capsys.readouterr()
        status = invoke([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return command


@pytest.fixture
def memory_full_of_nan(monkeypatch):
    """Start every page, window part and state as NaN, so that reading what was never written shows."""

    def poisoning(plain):
        def start(self, *arguments):
            plain(self, *arguments)
            self.data.view("uint8")[:] = 0xFF

        return start

    for kind in (pages.Page, pages.WindowPart, pages.State):
        monkeypatch.setattr(kind, "__init__", poisoning(kind.__init__))
