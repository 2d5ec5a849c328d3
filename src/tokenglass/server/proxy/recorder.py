"""Recording a proxied completion. Whatever fails here, the application gets its reply."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.prompt.messages import json_copy
from tokenglass.remote.endpoint import OLLAMA_CHAT, OLLAMA_GENERATE
from tokenglass.remote.incoming import HELD_UPSTREAM, requests_in
from tokenglass.remote.keys import Keys
from tokenglass.remote.observing import Sent, observe, request_hash, told
from tokenglass.remote.transcript import Transcript
from tokenglass.runs.record import Request, Run, Usage
from tokenglass.server.body import json_object
from tokenglass.server.errors import ApiError
from tokenglass.server.generation.chat_form import FindRun
from tokenglass.server.proxy.apis import APIS, recorded_fields

SECRET_FIELD = re.compile("(?i)api[-_]?key|secret|password|authorization|access[-_]?token")


@dataclass(frozen=True)
class Recorder:
    sent: Sent
    requests: list[Request]
    transcript: Transcript
    id: str = field(default_factory=lambda: secrets.token_hex(6))  # of the first choice's run

    def runs(self, cancelled: bool) -> list[Run]:
        """Return a run for each choice. The endpoint numbers them prompt by prompt."""
        if not cancelled:
            self.transcript.close()
        each = n if type(n := self.sent.body.get("n")) is int and n > 0 else 1
        runs = []
        for index in sorted({0, *self.transcript.answers}):
            request = self.requests[min(index // each, len(self.requests) - 1)]
            name = secrets.token_hex(6) if index else self.id
            run = observe(self.sent, request, self.transcript, name, index=index, cancelled=cancelled)
            usage = Usage(None, None, None) if self.requests[1:] else run.usage  # the endpoint adds the prompts up
            runs.append(replace(run, choice=index % each, usage=usage))
        return runs


def recorder_for(
    endpoint: str,
    route: str,
    content: bytes,
    keys: Keys,
    find: FindRun,
    labels: Callable[[Any, Any], tuple[dict[str, Any], list[str]]],
) -> Recorder | None:
    """`labels` makes the tags, the trace and notices from a request's `user` and `metadata`."""
    try:
        body = json_copy(json_object(content), "The body")
        secret = (value for name, value in body.items() if SECRET_FIELD.search(name) and isinstance(value, str))
        keys = keys.adding(secret)
        if route in (OLLAMA_CHAT, OLLAMA_GENERATE) and not (body.get("messages") or body.get("prompt")):
            return None  # it only has the model loaded
        fields = recorded_fields(form := APIS[route].form(body, find), body)
        requests, notices = requests_in(route, fields)
    except (InputError, ApiError) as error:
        announce(f"A request is passed on, and not recorded. {told(str(error), keys)}")
        return None
    labelled, more = labels(fields.get("user"), fields.get("metadata"))
    notices += [HELD_UPSTREAM] if form.lacks_earlier else []
    sent = Sent(endpoint, route, request_hash(endpoint, route, body), fields, keys, notices=(*notices, *more))
    return Recorder(sent, [replace(request, **labelled) for request in requests], Transcript(route))
