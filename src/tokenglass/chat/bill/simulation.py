"""What a conversation sends turn by turn under each policy, and what a provider would charge. Numbers only."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

from tokenglass.base.errors import InputError
from tokenglass.base.validate import real, whole
from tokenglass.prompt.budget import Budget, turns_to_drop

POLICIES = ("keep-all", "trim", "summarise")
MOST_TURNS, MOST_TOKENS = 10_000, 10**9


@dataclass(frozen=True)
class Prices:
    """Prices for a million tokens, in any currency, and a provider's rules for its cache."""

    input: float | None = None
    output: float | None = None
    cache_discount: float = 0.0  # the share of the input price that a reused token is spared
    cache_write_surcharge: float = 0.0  # the share added for a token that is put into the cache
    cache_min_prefix: int = 0  # fewer tokens than this are neither cached nor reused
    cache_lifetime: float | None = None  # seconds since the last request; None is for ever

    def __post_init__(self) -> None:
        optional = {"input_price": self.input, "output_price": self.output, "cache_lifetime": self.cache_lifetime}
        for name, value in optional.items():
            if value is not None:
                real(name, value, 0, 1e9)
        real("cache_discount", self.cache_discount, 0, 1, ", such as 0.9 for 90% off")
        real("cache_write_surcharge", self.cache_write_surcharge, 0, 10, ", such as 0.25 for 25% more")
        whole("cache_min_prefix", self.cache_min_prefix, 0, MOST_TOKENS)
        if self.input is None and (self.output is not None or self.cache_discount or self.cache_write_surcharge):
            raise InputError("A cost needs the input price too. Give the price of a million input tokens.")

    def cost(self, sent: int, reused: int, written: int, output: int) -> float | None:
        if self.input is None:
            return None
        billed = sent - reused * self.cache_discount + written * self.cache_write_surcharge
        return (billed * self.input + output * (self.output or 0)) / 1e6


@dataclass(frozen=True)
class RequestSize:
    """One request. A turn with tools makes several."""

    tokens: int  # of its own turn so far
    output: int


@dataclass(frozen=True)
class TurnSize:
    tokens: int  # once it has become history
    calls: tuple[RequestSize, ...]
    attached: int = 0  # documents and notes, which go with the question and are not sent again
    pause: float = 0.0  # seconds since the turn before


@dataclass(frozen=True)
class Workload:
    prefix: int  # the tokens that begin every prompt: system prompt, tools and the template's own
    turns: tuple[TurnSize, ...]
    summary_framing: int = 0  # the tokens around a summary in a prompt
    summary_heading: int = 0  # those of them that come before it

    def whole_prompts(self) -> Iterator[int]:
        """The longest prompt of each turn, if nothing is ever left out."""
        before = self.prefix
        for turn in self.turns:
            yield before + turn.attached + max((call.tokens for call in turn.calls), default=0)
            before += turn.tokens


@dataclass(frozen=True)
class TurnBill:
    turn: int  # from 1; in a total, how many
    sent: int
    reused: int  # of those sent
    written: int  # of those sent, into the cache
    output: int
    left_out: int  # tokens of history that were not sent; in a total, those of the last turn
    summary_sent: int  # by the extra request that writes a summary, which the counts above leave out
    summary_output: int
    cost: float | None  # that request included


def total(lines: Sequence[TurnBill]) -> TurnBill:
    sums = {f.name: sum(getattr(line, f.name) for line in lines) for f in fields(TurnBill) if f.name != "cost"}
    cost = None if lines[0].cost is None else math.fsum(line.cost or 0 for line in lines)
    return TurnBill(**sums | {"turn": len(lines), "left_out": lines[-1].left_out}, cost=cost)


def _cut(policy: str, sizes: list[int], cut: int, room: int, summary: int) -> int:
    """Return how many turns a chat drops. Trimming keeps no state; a summary moves the start of the history."""
    if policy == "trim":
        return turns_to_drop(sizes, room)
    if policy == "keep-all" or sum(sizes[cut:]) + (summary if cut else 0) <= room:
        return cut
    return cut + turns_to_drop(sizes[cut:], room - summary)


def simulate(work: Workload, policy: str, budget: Budget, summary_tokens: int, prices: Prices) -> Iterator[TurnBill]:
    """Yield each turn's bill. A cache serves only exact prefixes, so a new cut forfeits the history."""
    summary = summary_tokens + work.summary_framing if policy == "summarise" else 0
    history: list[int] = []
    cut = cached = 0  # `cached` is how much of the last prompt the next one begins with, unless its shape changes
    shape = 0, False
    for number, turn in enumerate(work.turns, 1):
        if prices.cache_lifetime is not None and turn.pause > prices.cache_lifetime:
            cached = 0
        sent = reused = written = summary_sent = summary_output = before = 0
        for call in turn.calls:
            own = call.tokens + turn.attached
            old, cut = cut, _cut(policy, [*history, own], cut, budget.limit - work.prefix, summary)
            if summary and cut != old:
                summary_sent += sum(history[old:cut]) + (summary_tokens if old else 0)
                summary_output += summary_tokens
            before = work.prefix + sum(history[cut:])
            summed_up = bool(summary and cut) and before + summary + own <= budget.limit  # or it too is left out
            before += summary if summed_up else 0
            if (cut, summed_up) != shape:
                shared = work.prefix + (work.summary_heading if summed_up and shape[1] else 0)
                cached, shape = min(cached, shared), (cut, summed_up)
            hit = min(cached, before + own) if cached >= prices.cache_min_prefix else 0
            cached = before + own
            sent, reused = sent + cached, reused + hit
            written += cached - hit if cached >= prices.cache_min_prefix else 0
        if turn.attached:
            cached = before
        output = sum(call.output for call in turn.calls)
        cost = prices.cost(sent + summary_sent, reused, written, output + summary_output)
        yield TurnBill(number, sent, reused, written, output, sum(history[:cut]), summary_sent, summary_output, cost)
        history.append(turn.tokens)
