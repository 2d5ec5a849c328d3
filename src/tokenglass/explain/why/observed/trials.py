"""Experiments at an endpoint: each mix of two requests is sent until the rate of some words is clear."""

import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.explain.why.changes import Change
from tokenglass.explain.why.experiments import Experiment, Progress
from tokenglass.explain.why.inputs import Key, RunPair
from tokenglass.explain.why.observed.evidence import CLEAR, ESTABLISHED, Outcomes, evidence, expected_rates, is_high
from tokenglass.explain.why.observed.pairing import SEED, mixed_body
from tokenglass.explain.why.observed.phrases import Phrase
from tokenglass.remote.call import EndpointCall
from tokenglass.remote.endpoint import Endpoint
from tokenglass.remote.incoming import requests_in
from tokenglass.remote.observing import Sent, request_hash
from tokenglass.remote.outgoing import route_of
from tokenglass.runs.record import Run

if TYPE_CHECKING:
    from tokenglass.explain.why.observed.metered import MeteredClient

MOST_ANSWERS = 24  # to one mix in one test
HOPELESS = 0.1  # evidence so low that more answers are not worth their cost


@dataclass
class AnswerBatch:
    """The answers that one mix got in one test."""

    test: str  # requests, search or check
    from_b: frozenset[Key]
    answers: list[Run] = field(default_factory=list)
    flips: bool | None = None  # whether the test found the words' rate to be the high one

    def count(self, phrase: Phrase) -> int:
        return sum(map(phrase.is_in, self.answers))


class MixSender:
    """Sends mixes. Once the budget is spent or the endpoint has failed, `stopped` says so and nothing is sent."""

    def __init__(self, run_pair: RunPair, endpoint: Endpoint, client: "MeteredClient", progress: Progress) -> None:
        self.run_pair, self.client, self._endpoint, self._progress = run_pair, client, endpoint, progress
        self.batches: list[AnswerBatch] = []
        self.problems: list[str] = []
        self.stopped = False
        seeds = [seed for own in run_pair.inputs if type(seed := own.get(SEED)) is int]
        self._seed = max(0, *seeds) if seeds else None

    def batch(self, test: str, from_b: Collection[Key]) -> AnswerBatch:
        self.batches.append(AnswerBatch(test, frozenset(from_b)))
        return self.batches[-1]

    def _send(self, from_b: frozenset[Key]) -> Run:
        run_pair, endpoint = self.run_pair, self._endpoint
        body, route = mixed_body(run_pair, from_b), route_of(run_pair.runs[0].request)
        if self._seed is not None:  # one seed would give one answer again and again, and pass for a rate
            body["seed"] = (self._seed + 1 + self.client.sent) % 2**31
        request = requests_in(route, body)[0][0]
        sent = Sent(endpoint.name, route, request_hash(endpoint.name, route, body), body, endpoint.keys)
        for _ in (call := EndpointCall(endpoint, sent, (), [])).pieces(self.client):
            pass
        run = call.record(request, secrets.token_hex(6), 0)
        if run.stop_reason == "error":
            raise TokenglassError(run.stop_detail)
        return replace(run, parent=run_pair.runs[0].id)

    def answers(self, batch: AnswerBatch, what: str, most: int = MOST_ANSWERS) -> Iterator[Run]:
        """Yield new answers to a mix, and add them to its batch. Each is sent for only when it is wanted."""
        while len(batch.answers) < most and not self.stopped:
            self._progress(self.client.sent, self.client.budget, what)
            try:
                batch.answers.append(self._send(batch.from_b))
            except TokenglassError as error:
                if not any(own.answers for own in self.batches):
                    raise
                self.problems.append(str(error))
                self.stopped = not isinstance(error, InputError)  # a refusal is of this mix alone
                return
            yield batch.answers[-1]


def _outcomes(phrase: Phrase, a: Run, b: Run) -> Outcomes:
    return (phrase.is_in(a), phrase.is_in(b)) if phrase.holder else (phrase.is_in(b), phrase.is_in(a))


def establish(
    sender: MixSender, changes: Mapping[Key, Change], weights: Mapping[Phrase, float]
) -> tuple[Phrase, list[Outcomes] | None]:
    """Send both requests in turns. Returns the phrase that differs most, and its outcomes if the requests do differ.

    The recorded answers are not counted, since they chose the phrases. Averaging over the phrases allows for having
    tried them all.
    """
    most = max(sender.client.budget // 6, min(sender.client.budget // 2, 8), 1)
    a, b = sender.batch("requests", ()), sender.batch("requests", changes)
    seen, shares = {phrase: list[Outcomes]() for phrase in weights}, dict(weights)
    for pair in zip(sender.answers(a, "A's request", most), sender.answers(b, "B's request", most), strict=False):
        for phrase, outcomes in seen.items():
            outcomes.append(_outcomes(phrase, *pair))
            shares[phrase] = weights[phrase] * evidence(outcomes)
        if sum(shares.values()) >= ESTABLISHED or all(shares[p] < HOPELESS * weights[p] for p in weights):
            break
    best = max(shares, key=shares.__getitem__)
    if sum(shares.values()) < ESTABLISHED:
        return max(weights, key=weights.__getitem__), None
    a.flips, b.flips = not best.holder, bool(best.holder)
    return best, seen[best]


class EndpointTrials:
    """Swaps changes into the request whose answers lack a phrase. A set flips if the phrase gets the other's rate."""

    def __init__(
        self, sender: MixSender, changes: Mapping[Key, Change], phrase: Phrase, outcomes: Sequence[Outcomes]
    ) -> None:
        self.run_pair, self.changes, self.holder = sender.run_pair, dict(changes), phrase.holder
        self.threshold: float | None = None
        self.words = phrase.text
        self._sender, self._phrase, self._rates = sender, phrase, expected_rates(outcomes)
        self.requests = sender.batches[:2]  # those of A and of B
        self._ends = self.requests[1 - self.holder], self.requests[self.holder]

    def from_b(self, swapped: Collection[Key]) -> set[Key]:
        return set(swapped) if self.holder else self.changes.keys() - set(swapped)

    def _is_of(self, batch: AnswerBatch, from_b: Collection[Key]) -> bool:
        return repr(mixed_body(self.run_pair, batch.from_b)) == repr(mixed_body(self.run_pair, from_b))

    def _rate(self, batch: AnswerBatch) -> float | None:
        return batch.count(self._phrase) / len(batch.answers) if batch.answers else None

    def _known(self, from_b: Collection[Key]) -> AnswerBatch | None:
        return next((batch for batch in self._sender.batches if self._is_of(batch, from_b)), None)

    def probability(self, swapped: Collection[Key], side: int) -> float | None:
        """Return the rate so far, if this mix has been sent."""
        return None if (batch := self._known(self.from_b(swapped))) is None else self._rate(batch)

    def attempt(self, from_b: Collection[Key], what: str, threshold: float | None = None) -> Experiment:
        """Judge one mix. The two rates decide, not a threshold."""
        if self._sender.stopped:
            return Experiment((), None, None, None)
        if (batch := self._known(from_b)) is None:
            batch = self._sender.batch("search", from_b)
            batch.flips = is_high(map(self._phrase.is_in, self._sender.answers(batch, what)), self._rates)
        return Experiment((), None, batch.flips, self._rate(batch))

    def check(self, without: Collection[Key], along: Collection[Key]) -> tuple[AnswerBatch, AnswerBatch] | None:
        """Test on new answers that one mix has a higher rate than another. Returns their batches if it has.

        The search takes many decisions, and picks what looked best, so its own answers would prove too much.
        """
        if self._is_of(self._ends[0], without) and self._is_of(self._ends[1], along):
            return self._ends
        low, high = (self._sender.batch("check", from_b) for from_b in (without, along))
        outcomes, what = list[Outcomes](), "checking a cause"
        for one, other in zip(self._sender.answers(low, what), self._sender.answers(high, what), strict=False):
            outcomes.append((self._phrase.is_in(one), self._phrase.is_in(other)))
            if (ratio := evidence(outcomes, [self._rates])) >= CLEAR:
                low.flips, high.flips = False, True
                return low, high
            if ratio < HOPELESS:
                break
        return None
