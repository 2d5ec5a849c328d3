"""Recording a proxied completion. Whatever fails here, the application gets its reply."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.prompt.messages import json_copy
from tokenglass.remote.incoming import requests_in
from tokenglass.remote.keys import Keys
from tokenglass.remote.observing import Sent, observe, request_hash, told
from tokenglass.remote.transcript import Transcript
from tokenglass.runs.record import Request, Run, Usage
from tokenglass.server.body import json_object
from tokenglass.server.errors import ApiError
from tokenglass.server.labels import labels_of

SECRET_FIELD = re.compile("(?i)api[-_]?key|secret|password|authorization|access[-_]?token")


@dataclass(frozen=True)
class Recorder:
    sent: Sent
    requests: list[Request]
    transcript: Transcript = field(default_factory=Transcript)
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
    endpoint: str, route: str, content: bytes, keys: Keys, tags: Mapping[str, str], traceparent: str | None
) -> Recorder | None:
    try:
        body = json_copy(json_object(content), "The body")
        secret = (value for name, value in body.items() if SECRET_FIELD.search(name) and isinstance(value, str))
        keys = keys.adding(secret)
        requests, notices = requests_in(route, body)
    except (InputError, ApiError) as error:
        announce(f"A request is passed on, and not recorded. {told(str(error), keys)}")
        return None
    labels, more = labels_of(tags, body.get("user"), body.get("metadata"), traceparent)
    sent = Sent(endpoint, route, request_hash(endpoint, route, body), body, keys, notices=(*notices, *more))
    return Recorder(sent, [replace(request, **labels) for request in requests])
