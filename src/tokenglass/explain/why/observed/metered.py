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

    def _count(self, situation: str = "") -> None:
        if self.sent == self.budget:
            raise TokenglassError(f"{situation}The budget ran out before the search ended. Raise it with --budget.")
        self.sent += 1

    def listen(
        self, route: str, body: Mapping[str, Any] | None, heard: Transcript, on_retry: Callable[[str], object]
    ) -> Iterator[None]:
        def retrying(notice: str) -> None:
            self._count("The last request failed. ")
            on_retry(notice)

        self._count()
        return super().listen(route, body, heard, retrying)
