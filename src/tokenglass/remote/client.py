"""Asking an endpoint through the openai client, which retries and waits as the endpoint tells it to."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

import httpx2
import openai

from tokenglass.remote.endpoint import OPENAI, Endpoint
from tokenglass.remote.transcript import Transcript
from tokenglass.remote.transport import LONGEST_ERROR, explained, hidden_headers

PLACEHOLDER = "http://endpoint/"  # the client logs its URLs, so it is not told the real one
PLAIN_HEADERS = ("accept", "accept-encoding", "content-length", "content-type", "user-agent")


class _Addressed(httpx2.BaseTransport):
    """Gives a request its own endpoint's key alone. The client adds OPENAI_* variables to any request."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._inner = endpoint, httpx2.HTTPTransport(proxy=endpoint.proxy())

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        endpoint = self._endpoint
        kept = (*PLAIN_HEADERS, "openai-organization", "openai-project") if endpoint.host == OPENAI else PLAIN_HEADERS
        headers = {name: request.headers[name] for name in kept if name in request.headers}
        headers |= {"authorization": endpoint.authorization} if endpoint.authorization else {}
        url, content = endpoint.url(request.url.path.lstrip("/")), request.read()
        real = httpx2.Request(request.method, url, headers=headers, content=content, extensions=request.extensions)
        try:
            reply = self._inner.handle_request(real)
        except httpx2.TimeoutException as error:  # in this form it is not retried: the endpoint may be at work on it
            raise openai.APITimeoutError(request) from error
        shown = hidden_headers(reply.headers, endpoint.keys)
        if reply.is_success:
            return httpx2.Response(reply.status_code, headers=shown, stream=reply.stream)
        with closing(reply):
            body = next(reply.iter_bytes(LONGEST_ERROR), b"").decode(errors="replace")
        shown = [(name, value) for name, value in shown if name.startswith((b"retry-", b"x-should-retry"))]
        return httpx2.Response(reply.status_code, headers=shown, text=endpoint.keys.hidden(body))

    def close(self) -> None:
        self._inner.close()


class Client:
    """A connection that threads may share."""

    def __init__(self, endpoint: Endpoint, retries: int) -> None:
        self._endpoint, self.retries = endpoint, retries
        http = httpx2.Client(transport=_Addressed(endpoint), follow_redirects=False, trust_env=False)
        self._openai = openai.OpenAI(api_key="unused", base_url=PLACEHOLDER, timeout=endpoint.timeout, http_client=http)

    def close(self) -> None:
        self._openai.close()

    def listen(
        self, route: str, body: Mapping[str, Any] | None, heard: Transcript, on_retry: Callable[[str], object]
    ) -> Iterator[None]:
        """Feed the reply to `heard`, and pause after each piece. Without a body, the request is a GET."""

        def waiting(event: openai.RetryEvent) -> None:
            what = f"answered {event.status_code}" if event.status_code else "could not be reached"
            on_retry(f"The endpoint {what}. Trying again in {event.planned_delay:.1f} s.")

        client, events = self._openai.with_options(on_retry=waiting, max_retries=self.retries), openai.Stream[object]
        try:
            if body is None:
                stream = client.get(route, cast_to=object, stream=True, stream_cls=events)
            else:
                content = json.dumps(body).encode()
                stream = client.post(route, cast_to=object, content=content, stream=True, stream_cls=events)
            with closing(stream.response) as reply:
                heard.status, heard.last_data = reply.status_code, time.monotonic()
                yield from self._pieces(reply, heard)
        except openai.APIStatusError as error:
            heard.status = error.status_code
            heard.feed(error.response.content)
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            cause = error.__cause__ if isinstance(error, openai.APIConnectionError) else error
            heard.fail(explained(cause or error, self._endpoint))

    def _pieces(self, reply: httpx2.Response, heard: Transcript) -> Iterator[None]:
        for data in reply.iter_bytes():
            heard.feed(data)
            if heard.fault or heard.done:
                return
            if time.monotonic() - heard.last_data > self._endpoint.timeout:
                raise httpx2.ReadTimeout("nothing came but signs of life")
            paused = time.monotonic()
            yield
            heard.last_data += time.monotonic() - paused  # a slow reader is not the endpoint's silence
