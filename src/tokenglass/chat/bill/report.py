"""The bill for a conversation: keeping all of it, trimming it and summarising it, side by side."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from tokenglass.api.names import ModelLike, language_of
from tokenglass.api.requests import build_request
from tokenglass.base.errors import InputError
from tokenglass.base.validate import real, whole
from tokenglass.base.wording import counted
from tokenglass.chat.bill.simulation import MOST_TOKENS, POLICIES, Prices, TurnBill, Workload, simulate, total
from tokenglass.chat.bill.workloads import as_recorded, measured, planned, read_transcript
from tokenglass.chat.saved import NAME, SavedConversation, conversations_folder, read_conversation
from tokenglass.checkpoints.sources import local_path
from tokenglass.display.drawing import one_line, sections, stack, table, title
from tokenglass.display.report import TableReport, as_row
from tokenglass.prompt.budget import UNKNOWN_WINDOW, Budget, budget_for, summary_allowance
from tokenglass.runs.record import Request
from tokenglass.runs.store import Store

MOST_ROWS = 30
Source = str | os.PathLike[str] | Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class PolicyBill:
    name: str  # keep-all, trim or summarise
    total: TurnBill
    turns: tuple[TurnBill, ...]


@dataclass(frozen=True, repr=False)
class Bill(TableReport):
    source: str
    transcript_tokens: int
    context: int  # the window that trim and summarise keep to
    reserve: int
    summary_tokens: int
    prices: Prices
    policies: tuple[PolicyBill, ...]
    remarks: tuple[str, ...]

    def __getitem__(self, policy: str) -> PolicyBill:
        return {one.name: one for one in self.policies}[policy]

    def _turns(self) -> RenderableType | None:
        count = len(self.policies[0].turns)
        rows = table(">\nturn", *(heading for name in POLICIES for heading in (f">{name}\nsent", ">\nreused")))
        for n in sorted({round(k * (count - 1) / (MOST_ROWS - 1)) for k in range(MOST_ROWS)}):
            lines = (policy.turns[n] for policy in self.policies)
            rows.add_row(f"{n + 1:,}", *(f"{tokens:,}" for line in lines for tokens in (line.sent, line.reused)))
        return stack(rows, f"These are {MOST_ROWS} of the turns; the JSON has them all." if count > MOST_ROWS else None)

    def _totals(self) -> RenderableType:
        rows, totals = table("total", *(f">{name}" for name in POLICIES)), [policy.total for policy in self.policies]
        names = {"sent": "sent", "reused": "  of which reused", "output": "output"}
        names |= {"summary_sent": "sent to be summarised", "summary_output": "output as summaries"}
        for field, name in (names | {"left_out": "history left out at the end"}).items():
            if field in ("sent", "reused") or any(getattr(line, field) for line in totals):
                rows.add_row(name, *(f"{getattr(line, field):,}" for line in totals))
        if costs := [line.cost for line in totals if line.cost is not None]:
            places = next((places for places in (2, 4) if min(costs) >= 10 ** (2 - places)), 6)
            rows.add_row("cost", *(f"{cost:,.{places}f}" for cost in costs), style="bold")
        return rows

    def _table_rows(self) -> Iterable[Any]:
        return (
            {"policy": p.name, "turn": n} | as_row(turn) for p in self.policies for n, turn in enumerate(p.turns, 1)
        )

    def __rich__(self) -> RenderableType:
        size = f"{counted(self.policies[0].total.turn, 'turn')}, a transcript of {self.transcript_tokens:,} tokens"
        remarks = stack(*map(one_line, self.remarks))
        return sections(title(f"{one_line(self.source)}: {size}"), self._turns(), self._totals(), remarks)


def _open(source: Source) -> tuple[str, SavedConversation | Mapping[str, Any], bool]:
    """What to call it, what it holds, and whether it is the user's own. A saved name goes before a file's."""
    if not isinstance(source, str | os.PathLike):
        return "The messages", {"messages": source}, True
    named = isinstance(source, str) and NAME.fullmatch(source) and not source.lower().endswith((".json", ".jsonl"))
    if named and ((conversations_folder() / f"{source}.json").exists() or not Path(source).exists()):
        saved = read_conversation(source)
        return saved.name, saved, True
    data = read_transcript(path := Path(source))
    if "messages" not in data and "turns" not in data:
        raise InputError(f"{path} holds no messages. Give a JSON list of them, or an object with the key messages.")
    return path.name, data if "messages" in data else read_conversation(path), False


def _latest_request(saved: SavedConversation) -> Request | None:
    """Return the latest stored run's request, which holds the tools and documents that the file only names."""
    store = Store()
    for name in (name for turn in reversed(saved.turns) for name in reversed(turn.runs)):
        with suppress(InputError):
            return store.get(name).request
    return None


def _measure(held: SavedConversation | Mapping[str, Any], own: bool, model: "ModelLike") -> tuple[Workload, list[str]]:
    """Count the tokens of each turn. Also returns remarks on how they were counted."""
    revision = None
    if model is None and isinstance(held, SavedConversation):
        if held.endpoint:
            raise InputError(
                f"{held.name} was held at an endpoint, whose tokenizer cannot be seen. Name a similar model with -m."
            )
        if not own and local_path(held.model):
            raise InputError(f"The file names a path, {held.model}, which is not opened unasked. Give it as the model.")
        model, revision = held.model, held.loading.get("revision")
    name, language = language_of(model, revision)
    remarks = [f"Tokens are counted as {name} counts them."]
    if not isinstance(held, SavedConversation):
        request = build_request(language, held["messages"], tools=held.get("tools"))
        return measured(request, language.tokenizer), remarks
    if not held.turns:
        raise InputError(f"The conversation {held.name} has no turn yet, so there is nothing to bill.")
    if (latest := _latest_request(held)) is None and (held.documents or held.attached or held.tools):
        remarks.append(
            "None of its runs is stored, so its documents and tools count as never cached. A real bill may be lower."
        )
    latest = latest or Request()
    documents = latest.documents if latest.documents_first else ()
    request = build_request(language, held.messages, None, documents, tools=latest.tools)
    return as_recorded(measured(request, language.tokenizer), held, language.tokenizer), remarks


def _budget(work: Workload, context: int | None, reserve: int) -> Budget:
    """Return the budget. With no context it is half the longest prompt, so that the policies differ."""
    pinned = work.prefix + max(t.attached + max((call.tokens for call in t.calls), default=0) for t in work.turns)
    if context is None:
        limit = max(pinned, (work.prefix + max(work.whole_prompts())) // 2)
        return Budget(limit + whole("reserve", reserve, 0, MOST_TOKENS), reserve)
    if pinned > (budget := budget_for(whole("context", context, 1, MOST_TOKENS), reserve=reserve)).limit:
        raise InputError(
            f"One turn and the system prompt have {pinned:,} tokens, and the budget is {budget}. Raise it."
        )
    return budget


def _remarks(work: Workload, budget: Budget, given: bool, summary: int, prices: Prices) -> Iterator[str]:
    over = next((n for n, tokens in enumerate(work.whole_prompts(), 1) if tokens > budget.limit), None)
    if over and given:
        yield f"From turn {over:,} on, keep-all is over the budget of {budget}."
    elif over:
        yield f"No context was given, so trim and summarise keep to a window of {budget.context:,}."
    else:
        yield f"Every turn fits a window of {budget.context:,}, so the policies agree. Try a smaller context."
    if over:
        yield f"A summary is taken to be {counted(summary, 'token')}."
    if any(turn.attached for turn in work.turns):
        yield "What went with each question, such as notes and passages, counts as recorded and is never reused."
    writes = over or any(call.output for turn in work.turns for call in turn.calls)
    if writes and prices.input is not None and prices.output is None:
        yield "No output price was given, so the cost is that of the input alone."


def bill(
    source: Source | None = None,
    *,
    turns: int | None = None,
    tokens_per_turn: int | None = None,
    reply_tokens: int | None = None,
    system_tokens: int | None = None,
    model: "ModelLike" = None,
    context: int | None = None,
    reserve: int | None = None,
    summary_tokens: int | None = None,
    seconds_between: float | None = None,
    input_price: float | None = None,
    output_price: float | None = None,
    cache_discount: float = 0.0,
    cache_write_surcharge: float = 0.0,
    cache_min_prefix: int = 0,
    cache_lifetime: float | None = None,
) -> Bill:
    """Compare the tokens and cost of keeping, trimming and summarising a conversation's history.

    `source` is a saved conversation's name, a file or a list of messages. For a plan, give `turns` instead.
    Prices are for a million tokens. `model` lends its tokenizer and template; no weights are loaded.
    """
    prices = Prices(input_price, output_price, cache_discount, cache_write_surcharge, cache_min_prefix, cache_lifetime)
    held, remarks = None, list[str]()
    if source is None:
        if turns is None or tokens_per_turn is None or model is not None:
            raise InputError("Give a conversation, a file of messages, or --turns and --tokens-per-turn with no model.")
        name, work = "A plan", planned(turns, tokens_per_turn, reply_tokens or 0, system_tokens or 0)
    elif any(value is not None for value in (turns, tokens_per_turn, reply_tokens, system_tokens)):
        raise InputError("Turns and tokens describe a plan, and a conversation has its own. Give one or the other.")
    else:
        name, held, own = _open(source)
        work, remarks = _measure(held, own, model)
    if seconds_between is not None:
        pause = real("seconds_between", seconds_between, 0, 1e9)
        work = replace(work, turns=tuple(replace(turn, pause=pause) for turn in work.turns))
    elif cache_lifetime is not None and not isinstance(held, SavedConversation):
        raise InputError("The cache's lifetime matters only against the time between turns. Give --seconds-between.")
    if isinstance(held, SavedConversation):
        known = None if held.context == UNKNOWN_WINDOW else held.context
        context = known if context is None else whole("context", context, 1, MOST_TOKENS)
        if reserve is None:
            kept = held.reserve if context == held.context else None
            reserve = budget_for(context or UNKNOWN_WINDOW, held.settings.get("max_tokens"), kept).reserve
    elif reserve is None:
        reserve = max((call.output for turn in work.turns for call in turn.calls), default=0)
    budget = _budget(work, context, reserve)
    summary = summary_allowance(budget) if summary_tokens is None else summary_tokens
    summary = whole("summary_tokens", summary, 1, budget.limit)
    lines = {policy: tuple(simulate(work, policy, budget, summary, prices)) for policy in POLICIES}
    return Bill(
        name,
        work.prefix + sum(turn.tokens for turn in work.turns),
        budget.context,
        budget.reserve,
        summary,
        prices,
        tuple(PolicyBill(policy, total(own), own) for policy, own in lines.items()),
        (*remarks, *_remarks(work, budget, context is not None, summary, prices)),
    )
