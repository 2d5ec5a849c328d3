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


@contextmanager
def announcing_once() -> Iterator[None]:
    """Drop a notice that has been given within the block already."""
    given = set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in given
        given.add(record.getMessage())
        return new

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def announce(message: str) -> None:
    """Log a warning, which Python prints bare on stderr if logging is unconfigured."""
    log.warning("%s", message)
