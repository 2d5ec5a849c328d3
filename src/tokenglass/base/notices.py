"""Things the user should hear about that are not errors. They go to the `tokenglass` logger."""

import logging

log = logging.getLogger("tokenglass")


def announce(message: str) -> None:
    """With logging unconfigured, Python prints a warning's bare message on stderr."""
    log.warning("%s", message)
