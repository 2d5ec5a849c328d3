"""The fields of a request for a response, and what they are in a chat completion."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from tokenglass.prompt.messages import Message
from tokenglass.runs.record import INSTRUCTIONS
from tokenglass.server.dialects.responses.items import items_of, run_of_item
from tokenglass.server.errors import ApiError, missing_field
from tokenglass.server.generation.chat_form import ChatForm, FindRun, function_tool, schema_format, text_part, tool_call
from tokenglass.server.generation.fields import (
    FAIL_FAST,
    Alternatives,
    Effort,
    Fields,
    Other,
    Texts,
    by_type,
    either,
    or_text,
)
from tokenglass.server.generation.unsupported import unknown_fields

LOGPROBS = "message.output_text.logprobs"
SAME_NAME = {"model", "temperature", "top_p", "parallel_tool_calls", "stream", "user", "metadata"}
NAMES = {"max_tokens": "max_output_tokens", "messages": "input", "reasoning_effort": "reasoning.effort"}
# Settings of a chat completion that this API lacks. They are taken under the same names.
ADDITIONS = (
    "interventions",
    *("seed", "stop", "top_k", "min_p", "logit_bias", "presence_penalty", "frequency_penalty", "repetition_penalty"),
    *("penalty_window", "ignore_eos", "stop_token_ids", "logprobs_mode", "chat_template_kwargs", "overflow"),
)
REFUSED = {
    "conversation": "Use previous_response_id, or send the earlier items in input",
    "prompt": "Send the text in instructions and input",
    "background": "Leave it out, and wait for the response",
    "context_management": "Use truncation",
    "moderation": "Leave it out",
    "messages": "Use input",
}


class InputText(Fields):
    type: Literal["input_text", "output_text", "reasoning_text", "summary_text", "text", "refusal"]
    text: str = ""
    refusal: str = ""
    annotations: Any = None
    logprobs: Any = None
    parsed: Any = None


Part = Annotated[InputText | Other, by_type(InputText)]
Parts = Annotated[list[Part], FAIL_FAST, or_text(list[InputText], "text", type="input_text")]


class Item(Fields):
    """An item of an earlier response comes back with its id and status, which the model is not shown."""

    id: str | None = None
    status: str | None = None


class InputMessage(Item):
    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system", "developer"]
    content: Parts


class FunctionCall(Item):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str
    parsed_arguments: Any = None


class FunctionCallOutput(Item):
    type: Literal["function_call_output"]
    call_id: str
    output: Parts


class ReasoningItem(Item):
    type: Literal["reasoning"]
    content: Parts | None = None
    summary: Parts | None = None


class ItemReference(Fields):
    type: Literal["item_reference"]
    id: str


KINDS = InputMessage, FunctionCall, FunctionCallOutput, ReasoningItem, ItemReference
InputItem = InputMessage | FunctionCall | FunctionCallOutput | ReasoningItem | ItemReference


class FunctionTool(Fields):
    type: Literal["function"]
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None
    """False means unset: the schema is enforced as far as it can be. In this API clients send it for any tool."""


class TextFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    strict: bool | None = None
    definition: dict[str, Any] | None = Field(None, alias="schema")


class TextOptions(Fields):
    format: TextFormat | None = None


class Reasoning(Fields):
    effort: Effort | None = None


class ResponsesBody(Fields):
    """`seed`, `stop`, `top_k` and the other settings of a chat completion are taken too."""

    model_config = ConfigDict(json_schema_extra={"example": {"input": "Name a river.", "max_output_tokens": 30}})
    model: str | None = None
    input: Annotated[
        list[Annotated[InputItem | Other, by_type(*KINDS, default="message")]],
        FAIL_FAST,
        or_text(list[InputItem], "content", role="user"),
    ] = Field(default_factory=list)
    instructions: str | None = None
    previous_response_id: str | None = None
    """Go on from a stored response. Its instructions are not inherited."""
    tools: Annotated[list[Annotated[FunctionTool | Other, by_type(FunctionTool)]], FAIL_FAST] | None = None
    tool_choice: Annotated[
        Literal["auto", "none", "required"] | dict[str, Any] | None,
        either("auto, none, required, or an object that names a function or allowed_tools"),
    ] = None
    parallel_tool_calls: bool | None = None
    text: TextOptions | None = None
    reasoning: Reasoning | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_output_tokens: int | None = None
    include: Texts | None = None
    top_logprobs: Alternatives | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    """auto drops the oldest turns of an input that does not fit."""
    store: bool = True
    """False has no effect: what is recorded is the server's choice."""
    stream: bool = False
    user: Any = None
    metadata: Any = None


def _content(parts: Sequence[InputText | Other], where: str, form: ChatForm) -> list[dict[str, str]]:
    return [
        form.not_text(f"{where}[{n}]", part.type) if isinstance(part, Other) else text_part(part.text or part.refusal)
        for n, part in enumerate(parts)
    ]


def _resolved(body: ResponsesBody, form: ChatForm, find: FindRun) -> Iterator[tuple[str, InputItem | Other]]:
    """Yield each item with its place, and for a reference the stored item."""
    for n, item in enumerate(body.input):
        if not isinstance(item, ItemReference):
            yield f"input[{n}]", item
        elif run := form.earlier(find, run_of_item(item.id), f"input[{n}].id"):
            stored = [own for own in items_of(run) if own["id"] == item.id]
            if not stored and not item.id.startswith("msg_"):  # a stored response has all its text in one message
                raise ApiError(400, f"Run {run.id} has no item {item.id!r:.80}.", "invalid_value", f"input[{n}].id")
            yield from ((f"input[{n}]", own) for own in ResponsesBody(input=stored).input)  # type: ignore[arg-type]


def _messages(body: ResponsesBody, form: ChatForm, find: FindRun) -> list[Message]:
    """Turn items into messages. The reasoning, text and calls of one reply are separate items, and one message."""
    messages: list[Message] = []

    def reply(fresh_if: str = "") -> Message:
        last = messages[-1] if messages else {}
        if last.get("role") != "assistant" or (fresh_if and last.get(fresh_if) and not last.get("tool_calls")):
            messages.append({"role": "assistant", "content": []})
        return messages[-1]

    for where, item in _resolved(body, form, find):
        match item:
            case InputMessage(role="assistant"):
                reply("content")["content"] += _content(item.content, f"{where}.content", form)
            case InputMessage():
                messages.append({"role": item.role, "content": _content(item.content, f"{where}.content", form)})
            case FunctionCall():
                reply().setdefault("tool_calls", []).append(tool_call(item.call_id, item.name, item.arguments))
            case FunctionCallOutput():
                content = _content(item.output, f"{where}.output", form)
                messages.append({"role": "tool", "tool_call_id": item.call_id, "content": content})
            case ReasoningItem():
                if parts := _content(item.content or item.summary or (), f"{where}.content", form):
                    texts = (message := reply("content")).get("reasoning_content"), *(p.get("text") for p in parts)
                    message["reasoning_content"] = "\n".join(filter(None, texts))
            case _:
                form.refuse(where, f"Its type is {item.type!r:.40}: send messages, function calls and their outputs")
                messages.append({"role": "tool", "content": [{"type": item.type}]})
    return messages


def _tool(n: int, tool: FunctionTool | Other, form: ChatForm) -> dict[str, Any]:
    if isinstance(tool, FunctionTool):
        return function_tool(tool.name, tool.description, tool.parameters, tool.strict or None)
    form.refuse(f"tools[{n}]", f"Its type is {tool.type!r:.40}, and this server runs no tool itself: offer functions")
    return {"type": tool.type}


def _tool_choice(choice: Any, form: ChatForm) -> Any:
    match choice:
        case {"type": "function", "name": name}:
            return {"type": "function", "function": {"name": name}}
        case {"type": kind} if kind != "allowed_tools":
            form.refuse("tool_choice", f"Its type is {kind!r:.40}: name a function")
    return choice


def _format(wanted: TextFormat | None) -> dict[str, Any] | None:
    if wanted is None or wanted.type != "json_schema":
        return {"type": wanted.type} if wanted else None
    if wanted.definition is None:
        raise missing_field("text.format.schema")
    return schema_format(wanted.definition, wanted.name or "response", wanted.strict)


def as_chat(body: ResponsesBody, find: FindRun) -> ChatForm:
    extra, form = body.model_extra or {}, ChatForm(names=NAMES)
    for name in (name for name in REFUSED if extra.get(name)):
        form.refuse(name, REFUSED[name])
    form.ignored += (name for name in unknown_fields(body) if name not in (*ADDITIONS, *REFUSED))
    form.ignored += (f"include.{name}" for name in body.include or () if name != LOGPROBS)
    if not body.store:
        form.ignored.append("store")
    first = [{"role": "system", "content": body.instructions, INSTRUCTIONS: True}] if body.instructions else []
    earlier = form.earlier(find, named, "previous_response_id") if (named := body.previous_response_id) else None
    if not (messages := [*first, *form.history(earlier), *_messages(body, form, find)]):
        form.refusals.append(missing_field("input"))
    form.set(
        **body.model_dump(include=SAME_NAME),
        messages=messages,
        continue_final_message=False if messages and messages[-1]["role"] == "assistant" else None,
        max_tokens=body.max_output_tokens,
        tools=[_tool(n, tool, form) for n, tool in enumerate(body.tools or ())] or None,
        tool_choice=_tool_choice(body.tool_choice, form),
        response_format=_format(body.text.format) if body.text else None,
        reasoning_effort=body.reasoning and body.reasoning.effort,
        logprobs=(LOGPROBS in (body.include or ()) or bool(body.top_logprobs)) or None,
        top_logprobs=body.top_logprobs,
        overflow="trim" if body.truncation == "auto" else None,
    )
    form.set(**{name: extra.get(name) for name in ADDITIONS})
    return form
