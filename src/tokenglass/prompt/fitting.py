"""Making a request fit its budget. Only earlier turns ever go; all else is pinned."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tokenglass.base.errors import ContextLengthError
from tokenglass.prompt import history
from tokenglass.prompt.assembly import assemble
from tokenglass.prompt.budget import Budget, policy_named, summary_allowance, turns_to_drop
from tokenglass.prompt.history import NO_PAST, Past, Summary, Turn, split_turns
from tokenglass.prompt.overlong import refuse_overlong
from tokenglass.runs.record import Prompt, Request, Withheld
from tokenglass.text.tokenizer import Tokenizer

Summarise = Callable[[Summary | None, Sequence[Turn], int], Summary]  # the summary so far, turns to add, most tokens

TRIMMED, SUMMARISED = "trimmed to fit the window", "replaced by the summary"
HOPELESS = 8  # characters for each token of the budget, beyond which trying the whole history is wasted work
SOURCES = {"system": "system prompt", "note": "notes", "document": "documents", "tool": "tools", "user": "question"}


@dataclass(frozen=True)
class Fitted:
    request: Request
    prompt: Prompt
    dropped: int = 0  # how many of the oldest turns are left out
    summary: Summary | None = None  # of those turns
    notices: tuple[str, ...] = ()


def tokens_by_source(prompt: Prompt) -> dict[str, int]:
    """Count tokens by source, in order of first appearance. They add up to the prompt's length."""
    counts: Counter[str] = Counter()
    for part in prompt.parts:
        counts[SOURCES.get(part.source, part.source)] += part.tokens[1] - part.tokens[0]
    return dict(counts)


def without_turns(request: Request, turns: Sequence[Turn], cut: int, summary: Summary | None) -> Request:
    if not cut and not summary:
        return request
    messages, start = request.messages or (), turns[cut].start
    pinned = [message for message in messages[:start] if message["role"] in history.PINNED]
    return replace(
        request,
        messages=(*pinned, *(summary.messages if summary else ()), *messages[start:]),
        left_out=(*history.withheld(turns[:cut], SUMMARISED if summary else TRIMMED), *request.left_out),
        summaries=(len(pinned) + 1,) if summary else (),
    )


def pinned_prompt(request: Request, tokenizer: Tokenizer) -> Prompt:
    """The prompt without any earlier turn."""
    messages = request.messages or ()
    if len(turns := split_turns(messages)) > 1:
        start = turns[-1].start
        pinned = [message for message in messages[:start] if message["role"] in history.PINNED]
        request = replace(request, messages=(*pinned, *messages[start:]))
    return assemble(request, tokenizer).prompt


def _too_much_pinned(prompt: Prompt, budget: Budget) -> ContextLengthError:
    shares = sorted(tokens_by_source(prompt).items(), key=lambda share: -share[1])
    names = ", ".join(f"{'this turn so far' if name == 'history' else name} {count:,}" for name, count in shares)
    return ContextLengthError(
        f"The parts that are never trimmed have {len(prompt.ids):,} tokens ({names}), and the budget is {budget}. "
        "Shorten them, raise the context, or lower the reserve."
    )


def _framing(request: Request, tokenizer: Tokenizer) -> int:
    """The tokens that the template puts around one message."""
    ask, answer = {"role": "user", "content": "a"}, {"role": "assistant", "content": "a"}
    bare = Request(template=request.template, variables=request.variables, date=request.date)
    one, three = (len(assemble(replace(bare, messages=m), tokenizer).prompt.ids) for m in ((ask,), (ask, answer, ask)))
    return max(0, (three - one - 1) // 2)


def _sizes(turns: Sequence[Turn], tokenizer: Tokenizer, framing: int) -> list[int]:
    """Estimate each turn's tokens, to choose a cut by. The result is then counted exactly."""
    counts = tokenizer.count(list(map(history.joined_text, turns)))
    return [count + framing * len(turn.messages) for turn, count in zip(turns, counts, strict=True)]


def _notice(cut: int, summary: Summary | None, budget: Budget) -> str:
    which = history.span_of_turns(1, cut).capitalize()
    fate = "replaced by a summary" if summary else "left out"
    return f"{which} {'was' if cut == 1 else 'were'} {fate}, to fit the window of {budget.context:,} tokens."


def fit(
    request: Request,
    tokenizer: Tokenizer,
    budget: Budget,
    policy: str,
    *,
    summarise: Summarise | None = None,
    summary: Summary | None = None,
    past: Past = NO_PAST,
) -> Fitted:
    """Drop or summarise the oldest turns until the prompt fits. An earlier `summary` of them is used and extended.

    The cut is the same whether the turns of the `past` are in the request or not. The caller records those as left out.
    """
    policy, turns = policy_named(policy), split_turns(request.messages or (), past.turns + 1)
    if policy == "summarise" and summarise is None:
        raise TypeError("the policy summarise needs a function that writes summaries")
    refuse_overlong(request, tokenizer, budget.context)
    summary = summary if policy == "summarise" and summary and summary.turns < past.turns + len(turns) else None

    def attempt(cut: int, summary: Summary | None) -> Fitted:
        shorter, dropped = without_turns(request, turns, cut, summary), past.turns + cut
        notices = (_notice(dropped, summary, budget),) if dropped else ()
        return Fitted(shorter, assemble(shorter, tokenizer).prompt, dropped, summary, notices)

    cut, tried = summary.turns - past.turns if summary else 0, None
    characters = sum(len(message["content"]) for turn in turns[cut:] for message in turn.messages)
    hopeless = characters > HOPELESS * budget.limit or (past.turns and not summary)
    if policy == "error" or len(turns) < 2 or not hopeless:
        tried = attempt(cut, summary)
        if len(tried.prompt.ids) <= budget.limit:
            return tried
    if len((pinned := pinned_prompt(request, tokenizer)).ids) > budget.limit:
        raise _too_much_pinned(pinned, budget)
    if policy == "error" and tried:
        raise ContextLengthError(
            f"The conversation has {len(tried.prompt.ids):,} tokens, and the budget is {budget}. "
            "Raise the context, or choose the overflow policy trim or summarise."
        )

    first, framing, allowance = cut, _framing(request, tokenizer), summary_allowance(budget)
    sizes = _sizes(turns[first:], tokenizer, framing)
    gone = 0 if summary else past.tokens + framing * past.messages
    room = budget.limit - len(pinned.ids) + sizes[-1]
    if policy == "summarise":
        room -= allowance + 2 * framing + tokenizer.count([history.SUMMARY_REQUEST])[0]
    while tried is None or (len(tried.prompt.ids) > budget.limit and cut < len(turns) - 1):
        if tried:
            room = min(room, sum(sizes[cut - first :]) - (len(tried.prompt.ids) - budget.limit))
        before, cut = cut, max(cut + bool(tried), first + turns_to_drop(sizes, room, gone))
        if policy == "summarise" and summarise and cut > before:
            summary = summarise(summary, turns[before:cut], allowance)
        tried = attempt(cut, summary)
    if summary and len(tried.prompt.ids) > budget.limit:
        return _without_summary(attempt(cut, None), summary, tokenizer)
    return tried


def _without_summary(bare: Fitted, summary: Summary, tokenizer: Tokenizer) -> Fitted:
    """Record the summary as left out, for lack of room. It is still returned, for later turns."""
    left_out = (*bare.request.left_out, Withheld("history", "summary", summary.text, TRIMMED))
    request, notices = replace(bare.request, left_out=left_out), (*bare.notices, "The summary did not fit either.")
    return Fitted(request, assemble(request, tokenizer).prompt, bare.dropped, summary, notices)
