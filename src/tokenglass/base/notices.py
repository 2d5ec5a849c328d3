"""Things the user should hear about that are not errors. They go to the `tokenglass` logger."""

import logging

log = logging.getLogger("tokenglass")


def announce(message: str) -> None:
    """Log a warning, which Python prints bare on stderr if logging is unconfigured."""
    log.warning("%s", message)
