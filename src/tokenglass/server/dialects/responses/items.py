"""A response and its output items. All of it can be made again from the run, so nothing else is stored."""

from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any

from tokenglass.api.prepared import PreparedRequest
from tokenglass.prompt.messages import called_name
from tokenglass.runs.record import INSTRUCTIONS, Reply, Request, Run
from tokenglass.server.generation.events import ReplyBlock
from tokenglass.server.generation.logprobs import TokenLogprob
from tokenglass.server.outcome import finish_reason
from tokenglass.text.pieces import piece_bytes

Data = dict[str, Any]
PREFIX = "resp_"
_ITEM_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}
_STATUS = {"length": "incomplete", "abort": "cancelled", "error": "failed"}


def item_id(run_id: str, block: ReplyBlock, blocks: Sequence[ReplyBlock]) -> str:
    """Name an item by its run and kind, and from the second of a kind on by a number too."""
    earlier = sum(other.kind == block.kind for other in blocks[: block.index])
    return f"{_ITEM_PREFIXES[block.kind]}_{run_id}" + (f"_{earlier}" if earlier else "")


def run_of_item(name: str) -> str:
    return PREFIX + name.partition("_")[2].partition("_")[0]


def part_of(block: ReplyBlock, logprobs: Sequence[TokenLogprob] = ()) -> Data:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": list(logprobs)}


def item_of(name: str, block: ReplyBlock, status: str, logprobs: Sequence[TokenLogprob] = ()) -> Data:
    head, content = {"id": name, "status": status}, [] if status == "in_progress" else [part_of(block, logprobs)]
    if block.kind == "call":
        return head | {"type": "function_call", "call_id": block.id, "name": block.name, "arguments": block.text}
    if block.kind == "reasoning":
        return head | {"type": "reasoning", "summary": [], "content": content}
    return head | {"type": "message", "role": "assistant", "content": content}


def status_of(run: Run) -> str:
    return "failed" if run.stop_reason == "refused" else _STATUS.get(finish_reason(run), "completed")


def last_status(run: Run) -> str:
    """The status of a run's last item."""
    return "completed" if status_of(run) == "completed" else "incomplete"


def items_of(run: Run) -> list[Data]:
    reply, blocks = run.reply or Reply(run.text), list[ReplyBlock]()
    if reply.reasoning:
        blocks.append(ReplyBlock(0, "reasoning", pieces=[reply.reasoning]))
    if reply.content or not (reply.reasoning or reply.tool_calls):
        blocks.append(ReplyBlock(len(blocks), "text", pieces=[reply.content]))
    for number, call in enumerate(reply.tool_calls):
        blocks.append(ReplyBlock(len(blocks), "call", number, call.id, call.name, [call.arguments]))
    return [
        item_of(item_id(run.id, b, blocks), b, last_status(run) if b is blocks[-1] else "completed") for b in blocks
    ]


def _reasoning_tokens(run: Run) -> int:
    """Count the steps up to the end of the reasoning."""
    if not (reasoning := run.reply and run.reply.reasoning) or (start := run.text.find(reasoning)) < 0:
        return 0
    end = len(run.text[: start + len(reasoning)].encode())
    return sum(at < end for at in accumulate((len(piece_bytes(step.token)) for step in run.steps[:-1]), initial=0))


def _text_format(request: Request) -> Data:
    if request.schema is None:
        return {"type": "text"}
    return {"type": "json_schema", "name": "response", "schema": request.schema, "strict": request.strict}


def begun(run_id: str, model: str, created: float, asked: PreparedRequest | Run) -> Data:
    """Return a response that has no output yet."""
    request, settings, named = asked.request, asked.settings, called_name(asked.request.tool_choice)
    functions = (tool["function"] for tool in request.tools if isinstance(tool.get("function"), dict))
    return {
        "id": PREFIX + run_id,
        "object": "response",
        "created_at": int(created),
        "status": "in_progress",
        "model": model,
        "output": [],
        **dict.fromkeys(("usage", "error", "incomplete_details", "previous_response_id")),
        "instructions": next((m["content"] for m in request.messages or () if m.get(INSTRUCTIONS)), None),
        "tools": [{"type": "function", "parameters": None, "strict": None} | function for function in functions],
        "tool_choice": {"type": "function", "name": named} if named else request.tool_choice or "auto",
        "parallel_tool_calls": request.parallel_tool_calls,
        "text": {"format": _text_format(request)},
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "max_output_tokens": settings.max_tokens,
        "metadata": request.tags or {},
    }


def ending(run: Run) -> Data:
    """Return the fields that a response has once its run has ended, but for its output."""
    status, sent, written = status_of(run), run.usage.prompt_tokens or 0, run.usage.completion_tokens or 0
    return {
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
        "error": {"code": "server_error", "message": run.stop_detail or ""} if status == "failed" else None,
        "usage": {
            "input_tokens": sent,
            "input_tokens_details": {"cached_tokens": run.usage.cached_tokens or 0, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": _reasoning_tokens(run)},
            "total_tokens": sent + written,
        },
        "run_id": run.id,
        "digest": run.digest,
    }


def stored_response(run: Run) -> Data:
    created = datetime.fromisoformat(run.timing.started).timestamp()
    return begun(run.id, run.model.name, created, run) | ending(run) | {"output": items_of(run)}
