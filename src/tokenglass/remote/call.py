"""One request to an endpoint, from sending it to its record."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from tokenglass.base.notices import announce
from tokenglass.remote import refusals, wire
from tokenglass.remote.endpoint import Endpoint
from tokenglass.remote.observing import Sent, observe
from tokenglass.remote.refusals import Concession
from tokenglass.remote.transcript import ReceivedChoice, Transcript
from tokenglass.runs.record import Request, Run

if TYPE_CHECKING:
    from tokenglass.remote.client import Client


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
        conceded = []
        while True:
            heard = self._heard = Transcript()
            yield from client.listen(self._sent.route, self._sent.body, heard, self._again)
            if not (concession := refusals.concession_for(heard, dict(self._sent.body), self._allowed)):
                break
            conceded.append(concession)
            self._concede(concession)
            self._again()
        if refusals.is_refusal(heard):
            raise refusals.refusal(heard, self._endpoint)
        self._made += [] if heard.failed else conceded
        heard.close()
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
        return replace(run, choice=choice)
