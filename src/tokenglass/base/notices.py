"""Things the user should hear about that are not errors. They go to the `tokenglass` logger."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("tokenglass")
_announcing = ContextVar("announcing", default=True)
log.addFilter(lambda record: _announcing.get())


@contextmanager
def announcing(wanted: bool) -> Iterator[None]:
    """Switch notices on or off. A server keeps them from its log, since they may quote a request."""
    token = _announcing.set(wanted)
    try:
        yield
    finally:
        _announcing.reset(token)


def announce(message: str) -> None:
    """Log a warning, which Python prints bare on stderr if logging is unconfigured."""
    log.warning("%s", message)
