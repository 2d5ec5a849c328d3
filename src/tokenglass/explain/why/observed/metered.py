"""A connection to an endpoint that sends no more than a given number of requests, retries included."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tokenglass.base.errors import TokenglassError
from tokenglass.remote.client import Client
from tokenglass.remote.endpoint import Endpoint
from tokenglass.remote.transcript import Transcript

RETRIES = 3


class MeteredClient(Client):
    def __init__(self, endpoint: Endpoint, budget: int) -> None:
        super().__init__(endpoint, RETRIES)
        self.budget, self.sent = budget, 0

    def listen(
        self, route: str, body: Mapping[str, Any] | None, heard: Transcript, on_retry: Callable[[str], object]
    ) -> Iterator[None]:
        def retrying(notice: str) -> None:
            self.sent += 1
            on_retry(notice)

        if self.sent == self.budget:
            raise TokenglassError("The budget ran out before the search ended. Raise it with --budget.")
        self.sent += 1
        self.retries = min(RETRIES, self.budget - self.sent)  # the openai client ignores what `retrying` may raise
        return super().listen(route, body, heard, retrying)
