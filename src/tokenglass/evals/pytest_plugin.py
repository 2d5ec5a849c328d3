"""The pytest plug-in. pytest imports this in every project that has tokenglass installed, so it imports nothing."""

from collections.abc import Callable

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tokenglass").addoption(
        "--update-runs", action="store_true", help="Write the snapshots of pin_run that are missing or differ."
    )


@pytest.fixture
def pin_run(request: pytest.FixtureRequest) -> Callable[..., None]:
    """`pin_run(run)` fails the test, and says why, if the run is not the one in the test's snapshot file.

    It also takes a client's response from tokenglass, its id, a trace, or a list of those.
    """
    from tokenglass.evals.snapshots import difference, snapshot_path

    names: list[str] = []

    def pin(run: object, name: str | None = None, *, match: str = "digest", model: object = None) -> None:
        __tracebackhide__ = True
        label = name if name is not None else str(len(names) + 1) if names else ""
        if label in names:
            pytest.fail(f"This test pins two runs as {label!r}. Give each its own name.", pytrace=False)
        names.append(label)
        path = snapshot_path(request.path, request.node.nodeid.partition("::")[2], label)
        if message := difference(path, run, match, model, request.config.getoption("update_runs")):
            pytest.fail(message, pytrace=False)

    return pin
