import endpoints
import pytest

import tokenglass as tg


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setenv("MOCK_KEY", endpoints.KEY)
    with endpoints.Mock() as server:
        yield server


@pytest.fixture
def remote(mock):
    return tg.connect(mock.url, "mock", key_env="MOCK_KEY", record=True)


@pytest.fixture
def ask(cli, mock):
    """`ask("run", ...)` is `cli`, at the mock."""
    return lambda *arguments: cli(*arguments, "--endpoint", mock.url, "-m", "mock", "--key-env", "MOCK_KEY")
