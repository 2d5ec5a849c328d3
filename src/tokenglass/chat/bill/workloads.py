"""The sizes that a bill is worked out from: those of a plan, of a list of messages or of a saved conversation."""

import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.files import json_lines, parse_json, read_text
from tokenglass.base.prefix import common_length
from tokenglass.base.validate import whole
from tokenglass.chat.bill.simulation import MOST_TOKENS, MOST_TURNS, RequestSize, TurnSize, Workload
from tokenglass.chat.saved import SavedConversation
from tokenglass.prompt.assembly import assemble
from tokenglass.prompt.history import PINNED, Summary, Turn, split_turns, texts_of
from tokenglass.prompt.messages import Message
from tokenglass.runs.record import Document, Request
from tokenglass.text.tokenizer import Tokenizer

_A, _B = ({"role": "user", "content": text} for text in "ab")


def _is_json_lines(text: str) -> bool:
    first, _, rest = text.strip().partition("\n")
    try:
        return bool(rest) and isinstance(json.loads(first), dict)
    except (ValueError, RecursionError):
        return False


def read_transcript(path: Path) -> dict[str, Any]:
    """Read a list of messages, one message a line, or a request's body. A list goes under "messages"."""
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty. Give a JSON list of messages, each with a role and content.")
    if text.lstrip().startswith("["):
        return parse_json(f'{{"messages":{text}}}', str(path))
    if _is_json_lines(text):
        return {"messages": [message for _, message in json_lines(text.split("\n"), path)]}
    data = parse_json(text, str(path))
    return {"messages": [data]} if "role" in data else data


def planned(turns: int, tokens_per_turn: int, reply_tokens: int, system_tokens: int) -> Workload:
    """Make a workload of equal turns. A reply is output in its own turn, and input in every later one."""
    asked = whole("tokens_per_turn", tokens_per_turn, 1, MOST_TOKENS)
    reply = whole("reply_tokens", reply_tokens, 0, MOST_TOKENS)
    turn = TurnSize(asked + reply, (RequestSize(asked, reply),))
    return Workload(
        whole("system_tokens", system_tokens, 0, MOST_TOKENS), (turn,) * whole("turns", turns, 1, MOST_TURNS)
    )


def measured(request: Request, tokenizer: Tokenizer) -> Workload:
    """Count a request's tokens, the template's included, a turn at a time so that the work grows linearly.

    The request's documents count as the start of every prompt, as those do that a chat sends whole.
    """
    messages = request.messages or ()
    turns = split_turns(messages)
    if not 0 < len(turns) <= MOST_TURNS:
        raise InputError(f"A bill takes 1 to {MOST_TURNS:,} turns, and these messages have {len(turns):,}.")
    system = messages[: turns[0].start]
    stand_in = tuple(message | {"content": "a"} for message in system)  # a long one need not be encoded for each turn

    def ids(*given: Message, documents: tuple[Document, ...] = ()) -> tuple[int, ...]:
        return assemble(replace(request, messages=given, documents=documents), tokenizer).prompt.ids

    def output(reply: Message) -> int:
        return sum(tokenizer.count([text for _, text in texts_of(Turn(1, 0, (reply,)))])) + 1  # and the end token

    prefix = common_length(*(ids(*system, question, documents=request.documents) for question in (_A, _B)))
    shared, bare = common_length(ids(*stand_in, _A), ids(*stand_in, _B)), len(ids(*stand_in, _A))
    sizes = []
    for turn, end in zip(turns, [*(turn.start for turn in turns[1:]), len(messages)], strict=True):
        own = messages[turn.start : end]
        replies = [n for n, message in enumerate(own) if n and message["role"] == "assistant"]
        calls = [RequestSize(len(ids(*stand_in, *own[:n])) - shared, output(own[n])) for n in replies]
        last = end == len(messages)
        if last and own[-1]["role"] not in ("assistant", *PINNED):  # it waits for its answer
            calls.append(RequestSize(len(ids(*stand_in, *own)) - shared, 0))
        if last and own[-1]["role"] != "assistant":  # a template may refuse a further question
            sizes.append(TurnSize(max((call.tokens for call in calls), default=0), tuple(calls)))
        else:
            sizes.append(TurnSize(len(ids(*stand_in, *own, _A)) - bare, tuple(calls)))
    one, other = (ids(*stand_in, *Summary(text, 1).messages, _A) for text in "ab")
    return Workload(prefix, tuple(sizes), len(one) - bare - 1, common_length(one, other) - shared)


def _pause(earlier: str, later: str) -> float:
    try:
        return max(0.0, (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds())
    except (ValueError, TypeError):  # a turn that was given, not generated, has no time
        return 0.0


def as_recorded(work: Workload, saved: SavedConversation, tokenizer: Tokenizer) -> Workload:
    """Put in the real pauses and output. Prompt tokens beyond those measured were passages and notes."""
    if len(work.turns) != len(saved.turns):
        return work
    sizes, attaches = [], bool(saved.documents or saved.attached or saved.notes or saved.tools)
    for n, (size, turn) in enumerate(zip(work.turns, saved.turns, strict=True)):
        size = replace(size, pause=_pause(saved.turns[n - 1].started, turn.started) if n else 0.0)
        if size.calls and len(turn.usage) == len(size.calls) and not saved.endpoint:
            calls = (replace(c, output=u.completion_tokens) for c, u in zip(size.calls, turn.usage, strict=True))
            known = work.prefix + sum(s.tokens for s in work.turns[turn.dropped : n]) + size.calls[-1].tokens
            if turn.summary and turn.dropped:
                known += work.summary_framing + tokenizer.count([turn.summary.text])[0]
            attached = max(0, turn.usage[-1].prompt_tokens - known) if attaches else 0
            size = replace(size, calls=tuple(calls), attached=attached)
        sizes.append(size)
    return replace(work, turns=tuple(sizes))
