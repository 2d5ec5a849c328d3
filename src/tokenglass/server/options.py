"""A server's options, and the limits that docs/reference/limits.md states."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenglass.base.addresses import is_loopback
from tokenglass.base.errors import InputError
from tokenglass.base.validate import invalid, whole
from tokenglass.runs.tags import as_tags
from tokenglass.sampling.settings import checked

BODY_LIMIT = 8 << 20
DEEPEST_BODY = 64
MOST_CHOICES = 128  # n, times the number of prompts
MOST_EMBEDDED = 16_384  # inputs of one request
MOST_TOP_LOGPROBS = 20
MOST_ECHOED_LOGPROBS = 4_000_000
LONGEST_QUEUE, LONGEST_WAIT = 100_000, 86_400  # answers; seconds
LONGEST_TOKENIZED = 1 << 20
LONGEST_UNBROKEN = 256 << 10  # bytes of such a text without the end of a word

_HOST = r"(?:[a-z0-9_.-]+|\[[0-9a-f:.]+\])"


@dataclass(frozen=True)
class Options:
    host: str = "127.0.0.1"  # where it listens
    api_key: str | None = field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()  # names that it answers to besides loopback's, as behind a proxy
    allowed_origins: tuple[str, ...] = ()  # web pages that may call it
    record: bool = True
    name: str | None = None  # what responses call the model
    max_queue: int = 256  # answers being written or waiting
    drain_seconds: int = 30
    client_timeout: int = 60  # seconds that a client may send none of its request, or read none of its response
    tags: Mapping[str, str] = field(default_factory=dict, hash=False)  # for every run; a request's own win
    defaults: Mapping[str, Any] = field(default_factory=dict, hash=False)  # settings for requests that lack them
    think: bool | None = None  # whether the model reasons, for requests that do not say
    otel: bool = False  # send each run as an OpenTelemetry span
    otel_content: bool = False  # with its prompt and answer

    def __post_init__(self) -> None:
        whole("--max-queue", self.max_queue, 1, LONGEST_QUEUE)
        whole("--drain-seconds", self.drain_seconds, 0, LONGEST_WAIT)
        whole("--client-timeout", self.client_timeout, 1, LONGEST_WAIT)
        as_tags(self.tags)
        checked(self.defaults)
        if self.api_key is None and not is_loopback(self.host):
            raise InputError(
                f"On {self.host or 'every address'}, other machines could use the model and read your runs. "
                "Set TOKENGLASS_API_KEY or --api-key, or keep to --host 127.0.0.1."
            )
        if self.api_key is not None and not re.fullmatch("[!-~]+", self.api_key):
            raise InputError("The API key is empty, or holds a space or a character outside ASCII. Choose another.")
        for host in self.allowed_hosts:
            if not re.fullmatch(_HOST, host.lower()):
                raise invalid("--allow-host", host, "a bare name, such as models.example.org")
        for origin in self.allowed_origins:
            if not re.fullmatch(rf"[a-z][a-z0-9+.-]*://{_HOST}(:\d+)?", origin.lower()):
                expected = "a scheme, a host and any port, with no path or final slash, such as http://localhost:3000"
                raise invalid("--allow-origin", origin, expected)
