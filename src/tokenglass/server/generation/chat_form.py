"""A request of any other API, put into the fields of a chat completion. The server and the proxy both start from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.prompt.messages import Message
from tokenglass.prompt.replies import reply_message
from tokenglass.runs.record import INSTRUCTIONS, Run
from tokenglass.server.errors import ApiError
from tokenglass.server.generation.unsupported import unsupported

FindRun = Callable[[str], Run]  # by an id that a request names; raises InputError


@dataclass
class ChatForm:
    fields: dict[str, Any] = field(default_factory=dict)  # with `prompt` and no `messages`, those of a completion
    names: Mapping[str, str] = field(default_factory=dict)  # what this API calls them
    ignored: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    refusals: list[ApiError] = field(default_factory=list)  # what a local model cannot take, though an upstream may
    lacks_earlier: bool = False  # it goes on from messages that were not found

    def set(self, **fields: Any) -> None:
        self.fields |= {name: value for name, value in fields.items() if value is not None}

    def refuse(self, name: str, remedy: str = "Leave it out") -> None:
        self.refusals.append(unsupported(name, remedy))

    def not_text(self, name: str, kind: str) -> dict[str, str]:
        """Refuse a part of a message by its type. Returns what stands for it in the record of a proxied request."""
        self.refuse(name, f"Its type is {kind!r:.40}: send text")
        return {"type": kind}

    def earlier(self, find: FindRun, name: str, param: str) -> Run | None:
        """Find the run that a request goes on from."""
        try:
            return find(name)
        except InputError as error:
            self.refusals.append(ApiError(400, str(error), "previous_response_not_found", param))
            self.lacks_earlier = True
            return None

    def history(self, run: Run | None, system: Sequence[Message] = ()) -> list[Message]:
        """Return a run's messages and its reply, under a new system prompt if there is one.

        The instructions of a response were for that request alone.
        """
        if run is None:
            return list(system)
        request = run.request
        if request.messages is None or request.documents or request.notes or request.prefill:
            raise InputError(f"Run {run.id} is not a plain chat, so no request can go on from it. Send the messages.")
        if request.left_out:
            self.notices.append(f"The turns that run {run.id} left out are missing here too.")
        kept = (m for m in request.messages if not (m.get(INSTRUCTIONS) or (system and m["role"] == "system")))
        return [*system, *kept, reply_message(run)]


def text_part(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def function_tool(name: str, description: str | None, parameters: Any, strict: bool | None) -> dict[str, Any]:
    function = {"name": name, "description": description, "parameters": parameters, "strict": strict}
    return {"type": "function", "function": {key: value for key, value in function.items() if value is not None}}


def tool_call(call_id: str, name: str, arguments: Any) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def schema_format(schema: dict[str, Any], name: str = "response", strict: bool | None = None) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema, "strict": bool(strict)}}
