"""`connect`: a model at an OpenAI-compatible endpoint. Its runs are observed, not exact."""

import json
import secrets
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.protocol import LanguageModel
from tokenglass.api.stream import RemoteStream
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.forking import fork_safe_lock
from tokenglass.base.notices import announce
from tokenglass.base.validate import invalid, require_unicode, whole
from tokenglass.prompt.budget import UNKNOWN_WINDOW
from tokenglass.remote import outgoing, refusals
from tokenglass.remote.call import EndpointCall
from tokenglass.remote.endpoint import Endpoint, endpoint_at
from tokenglass.remote.incoming import settings_in
from tokenglass.remote.observing import Sent, request_hash, told
from tokenglass.remote.transcript import Transcript
from tokenglass.runs.record import Identity, Request, Run
from tokenglass.runs.store import Store
from tokenglass.sampling.settings import Settings, checked

if TYPE_CHECKING:
    from tokenglass.remote.client import Client

MOST_RETRIES = 100


class RemoteModel(LanguageModel[RemoteStream]):
    """A model at an endpoint, which applies its own template and its own value for any setting left unset."""

    def __init__(self, endpoint: Endpoint, name: str | None, retries: int, offline: bool) -> None:
        super().__init__()
        self.endpoint, self.offline = endpoint.name, offline
        self._endpoint, self._retries = endpoint, retries
        self._client: Client | None = None
        self._connecting = fork_safe_lock()
        self._conceded: list[refusals.Concession] = []
        name = name or (
            self._recorded([self.endpoint], 0, "any request").model.name if offline else self._only_listed()
        )
        self.identity = Identity(name, None, None, None, None, None)

    def __repr__(self) -> str:
        return f"<RemoteModel {self.identity.name} at {self.endpoint}>"

    def resolve(self, given: Mapping[str, Any]) -> tuple[Settings, dict[str, str]]:
        """Return the settings and their sources. Those from `endpoint` are not sent, nor is `context`."""
        settings, sources = settings_in({"top_logprobs": Settings().top_logprobs} | checked(given))
        return replace(settings, context=given.get("context") or UNKNOWN_WINDOW), sources

    def prepare(self, request: Request, given: Mapping[str, Any]) -> PreparedRequest:
        require_unicode(request.text or "")
        sent, notices = outgoing.sendable(request, given)
        settings, sources = settings_in({"top_logprobs": Settings().top_logprobs} | sent)
        self._announce(notices)
        return PreparedRequest(request, outgoing.prompt_of(request), settings, sources, tuple(notices), given=sent)

    def start(self, order: PreparedRequest, *, choice: int = 0, parent: str | None = None) -> RemoteStream:
        """Begin an answer. `choice` is added to a given seed, unless the answer is greedy."""
        self._announced.update(order.notices)  # whoever prepared it has printed these, and the run will hold them too
        given, endpoint, route = dict(order.given), self._endpoint, outgoing.route_of(order.request)
        if "seed" in given and given.get("temperature") != 0:
            given["seed"] += choice
        body = outgoing.body_of(order.request, given, self.identity.name, endpoint.host, order.streamed)
        digest = request_hash(endpoint.name, route, body)
        if self.offline:
            earlier = request_hash(endpoint.name, route, refusals.without_strict(body))  # as the first release asked
            run = self._recorded([digest, earlier], choice, "this request with these settings")
            return RemoteStream(run.id, (text for text in [run.text] if text), lambda: self._ended(run))
        allowed = tuple(c for c in refusals.CONCESSIONS if not (c is refusals.LOGPROBS and "top_logprobs" in given))
        sent = Sent(endpoint.name, route, digest, body, endpoint.keys, notices=order.notices)
        call, run_id = EndpointCall(endpoint, sent, allowed, self._conceded), secrets.token_hex(6)
        pieces = call.pieces(self._connected())
        return RemoteStream(
            run_id, pieces, lambda: self._ended(replace(call.record(order.request, run_id, choice), parent=parent))
        )

    def _ended(self, run: Run) -> Run:
        self._announce(run.notices)
        if self.on_run:
            self.on_run(run)
        return run

    def _connected(self) -> "Client":
        from tokenglass.remote.client import Client

        with self._connecting:
            if self._client is None:
                self._client = Client(self._endpoint, self._retries)
                weakref.finalize(self, self._client.close).atexit = False
            return self._client

    def _recorded(self, digests: Sequence[str], choice: int, what: str) -> Run:
        for digest in digests:
            if found := Store().observed(digest, choice):
                return Store().get(found[-1])
        which = f" as answer {choice + 1}" if choice else ""
        raise InputError(f"No reply from {self.endpoint} is recorded for {what}{which}. Ask once without --offline.")

    def _only_listed(self) -> str:
        heard, names = Transcript(), []
        for _ in self._connected().listen("models", None, heard, announce):
            pass
        if heard.status in (401, 403):
            raise refusals.refusal(heard, self._endpoint)
        if heard.fault:
            raise TokenglassError(told(heard.fault, self._endpoint.keys))
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            names = [told(str(entry["id"]), self._endpoint.keys) for entry in json.loads(heard.received)["data"]]
        if len(names) == 1:
            return names[0]
        some = f"{len(names):,} models, such as {', '.join(names[:3])}" if names else "no models, so check the URL"
        raise InputError(f"{self.endpoint} lists {some}. Name the model with -m.")


def connect(
    url: str,
    model: str | None = None,
    *,
    key_env: str | None = None,
    timeout: float | None = None,
    retries: int = 3,
    offline: bool = False,
    record: bool = False,
) -> RemoteModel:
    """Return a model at an OpenAI-compatible endpoint.

    `model` may be left out if the endpoint lists just one. `offline` answers from the store, and needs no key.
    """
    if not isinstance(model, str | None):
        raise invalid("model", model, "the name that the endpoint knows it by")
    require_unicode(model or "")
    endpoint = endpoint_at(url, None if offline else key_env, timeout)
    remote = RemoteModel(endpoint, model, whole("retries", retries, 0, MOST_RETRIES), offline)
    remote.on_run = Store().keep if record else None
    return remote
