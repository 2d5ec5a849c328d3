"""What asking an endpoint and passing traffic on to one have in common."""

import httpx2

from tokenglass.remote.endpoint import Endpoint
from tokenglass.remote.keys import Keys

LONGEST_ERROR = 1 << 20


def hidden_headers(headers: httpx2.Headers, keys: Keys) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), keys.hidden(value.decode("latin-1")).encode("latin-1")) for name, value in headers.raw]


def explained(error: BaseException, endpoint: Endpoint) -> str:
    if isinstance(error, httpx2.TimeoutException):
        return f"{endpoint.name} was silent for {endpoint.timeout:g} s. Try again, or raise --timeout."
    if isinstance(error, httpx2.ConnectError | httpx2.ProxyError):
        return f"Cannot connect to {endpoint.name} ({error}). Check the URL, and that its server is running."
    return f"The connection to {endpoint.name} was cut before the answer ended ({str(error) or type(error).__name__})."
