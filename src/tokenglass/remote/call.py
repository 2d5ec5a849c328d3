"""One request to an endpoint, from sending it to its record."""

import json
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from tokenglass.base import patterns
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.remote import refusals, wire
from tokenglass.remote.endpoint import Endpoint
from tokenglass.remote.observing import Sent, observe
from tokenglass.remote.refusals import Concession
from tokenglass.remote.transcript import ReceivedChoice, Transcript
from tokenglass.runs.record import Request, Run

if TYPE_CHECKING:
    from tokenglass.remote.client import Client

FIRST_WAIT, LONGEST_WAIT = 0.5, 8.0  # seconds, as the openai client waits


def _schema_notices(run: Run) -> tuple[str, ...]:
    """Check a whole answer against its schema, since an endpoint may take one and ignore it."""
    schema, called = run.request.schema, run.reply and run.reply.tool_calls
    if schema is None or called or run.stop_reason not in ("end_token", "endpoint"):
        return ()
    try:
        value = json.loads(run.text)
    except (ValueError, RecursionError):
        return ("The endpoint did not enforce the schema: its answer is not JSON.",)
    try:
        patterns.check_schema(schema)
        fault = patterns.schema_fault(schema, value)
    except InputError as error:
        return (f"The answer could not be checked against the schema. {error}",)
    return (f"The endpoint did not enforce the schema: {fault}.",) if fault else ()


class EndpointCall:
    def __init__(self, endpoint: Endpoint, sent: Sent, allowed: tuple[Concession, ...], made: list[Concession]) -> None:
        """The calls to one model share `made`, so that it refuses each thing once."""
        self._endpoint, self._sent, self._allowed, self._made = endpoint, sent, allowed, made
        self._heard, self._ended = Transcript(), False
        for concession in allowed:
            if concession in made:
                self._concede(concession)

    def _concede(self, concession: Concession) -> None:
        notices = (*self._sent.notices, *filter(None, [concession.notice]))
        self._sent = replace(self._sent, body=concession.change(dict(self._sent.body)), notices=notices)

    def _again(self, why: str | None = None) -> None:
        self._sent = replace(self._sent, attempts=self._sent.attempts + 1)
        if why:
            announce(why)

    def _listen(self, client: "Client") -> Generator[None, None, None]:
        conceded, retried = [], 0
        while True:
            heard = self._heard = Transcript()
            yield from client.listen(self._sent.route, self._sent.body, heard, self._again)
            if concession := refusals.concession_for(heard, dict(self._sent.body), self._allowed):
                conceded.append(concession)
                self._concede(concession)
                self._again()
                continue
            if refusals.is_refusal(heard):
                raise refusals.refusal(heard, self._endpoint)
            heard.close()
            if retried >= client.retries or not refusals.is_passing(heard):  # the client sees only the status line
                break
            wait, retried = min(FIRST_WAIT * 2**retried, LONGEST_WAIT), retried + 1
            self._again(f"The endpoint reported {heard.stated_status} in its reply. Trying again in {wait:.1f} s.")
            time.sleep(wait)
        self._made += [concession for concession in conceded if concession.lasting and not heard.failed]
        self._ended = True
        yield

    def pieces(self, client: "Client") -> Generator[str, None, None]:
        """Yield the run's text as it arrives."""
        held, taken = "", 0
        with closing(self._listen(client)) as listening:
            for _ in listening:
                fresh = self._heard.answers.get(0, ReceivedChoice()).pieces[taken:]
                taken, held = taken + len(fresh), held + "".join(fresh)
                if not "\ud800" <= held[-1:] <= "\udbff":  # else the character's other half is still to come
                    shown, held = self._sent.keys.release(wire.valid(held))
                    yield from filter(None, [shown])
        yield from filter(None, [self._sent.keys.hidden(wire.valid(held))])

    def record(self, request: Request, run_id: str, choice: int) -> Run:
        run = observe(self._sent, request, self._heard, run_id, cancelled=not self._ended)
        return replace(run, choice=choice, notices=(*run.notices, *_schema_notices(run)))
