"""A reply in its two finished forms: in the record, and as a message for the next request."""

from collections.abc import Sequence

from tokenglass.prompt.messages import Message
from tokenglass.runs.record import Reply, Run, ToolCall
from tokenglass.text.reply import Delta


def reply_of(deltas: Sequence[Delta], text: str | None = None) -> Reply | None:
    """Join deltas into a reply, or None if all is content. Given `text`, an empty <think> block counts too."""
    arguments: dict[int | None, list[str]] = {}
    for delta in deltas:
        arguments.setdefault(delta.call, []).append(delta.arguments)
    calls = tuple(ToolCall(d.id, d.name, "".join(arguments[d.call])) for d in deltas if d.id and d.name)
    content, reasoning = "".join(d.content for d in deltas), "".join(d.reasoning for d in deltas)
    return Reply(content, reasoning or None, calls) if calls or reasoning or text not in (None, content) else None


def _extra(holder: Reply | ToolCall) -> Message:
    return {"extra_content": holder.extra_content} if holder.extra_content else {}


def reply_message(run: Run) -> Message:
    """The assistant's message that stands for this run in a history, in OpenAI's form."""
    reply = run.reply or Reply(run.text)
    message: Message = {"role": "assistant", "content": reply.content}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.reasoning_details and run.stop_reason not in ("cancelled", "error"):  # a cut block lacks its signature
        message["reasoning_details"] = list(reply.reasoning_details)
    if reply.tool_calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | _extra(call)
            for call in reply.tool_calls
        ]
    return message | _extra(reply)
