"""The fields of a request for a message, and what they are in a chat completion."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from tokenglass.prompt.messages import Message
from tokenglass.runs.record import Run
from tokenglass.server.errors import missing_field
from tokenglass.server.generation.chat_form import ChatForm, FindRun, function_tool, schema_format, text_part, tool_call
from tokenglass.server.generation.fields import FAIL_FAST, Effort, Fields, Other, Texts, by_type, or_text
from tokenglass.server.generation.unsupported import unknown_fields

BILLING = "x-anthropic-billing-header:"
BILLING_NOTICE = (
    f"The first system block is a header ({BILLING} ...) that differs in each request and would defeat the prefix "
    "cache, so the model was not given it."
)
NAMES = {"stop": "stop_sequences", "reasoning_effort": "output_config.effort", "thinking.type": "thinking"}
ADDITIONS = ("seed", "min_p", "chat_template_kwargs", "overflow", "interventions")  # as in a chat completion
PREVIOUS = "thread.previous_message_id"
REFUSED = ("container", "mcp_servers")


class TextBlock(Fields):
    type: Literal["text"]
    text: str
    parsed_output: Any = None


TextBlocks = Annotated[
    list[Annotated[TextBlock | Other, by_type(TextBlock)]], FAIL_FAST, or_text(list[TextBlock], "text", type="text")
]


class ThinkingBlock(Fields):
    type: Literal["thinking"]
    thinking: str
    signature: str | None = None


class ToolUseBlock(Fields):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class ToolResultBlock(Fields):
    type: Literal["tool_result"]
    tool_use_id: str
    content: TextBlocks | None = None
    is_error: bool | None = None
    """No chat template has a place for it. The model sees the content alone."""


ContentBlock = TextBlock | ThinkingBlock | ToolUseBlock | ToolResultBlock


class MessageParam(Fields):
    role: Literal["user", "assistant", "system"]
    content: Annotated[
        list[Annotated[ContentBlock | Other, by_type(TextBlock, ThinkingBlock, ToolUseBlock, ToolResultBlock)]],
        FAIL_FAST,
        or_text(list[ContentBlock], "text", type="text"),
    ]


class CustomTool(Fields):
    type: Literal["custom"] = "custom"
    name: str
    description: str | None = None
    input_schema: dict[str, Any]
    strict: bool | None = None


AnyTool = Annotated[CustomTool | Other, by_type(CustomTool, default="custom")]


class ToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(Fields):
    type: Literal["enabled", "disabled", "adaptive", "between_tools"]


class OutputFormat(Fields):
    type: Literal["json_schema"]
    definition: dict[str, Any] = Field(alias="schema")


class OutputConfig(Fields):
    effort: Effort | None = None
    format: OutputFormat | None = None


class Metadata(Fields):
    user_id: str | None = None


class Thread(Fields):
    type: Literal["create", "continue"]
    previous_message_id: str | None = None


class MessagesBody(Fields):
    model_config = ConfigDict(
        json_schema_extra={"example": {"messages": [{"role": "user", "content": "Name a river."}], "max_tokens": 30}}
    )
    model: str | None = None
    messages: Annotated[list[MessageParam], FAIL_FAST, Field(min_length=1)]
    system: TextBlocks | None = None
    max_tokens: int | None = None
    stop_sequences: Texts | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    tools: Annotated[list[AnyTool], FAIL_FAST] | None = None
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    """Given to a chat template that has a switch for reasoning. Thinking blocks come only if asked for."""
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None
    """The earlier name of output_config.format."""
    thread: Thread | None = None
    """Go on from a stored message, with its system prompt and tools. The official client's tool runner does."""
    metadata: Metadata | None = None
    stream: bool = False

    @property
    def shows_thinking(self) -> bool:
        return self.thinking is not None and self.thinking.type != "disabled"


def _texts(blocks: Sequence[TextBlock | Other], where: str, form: ChatForm) -> list[dict[str, str]]:
    return [
        text_part(block.text) if isinstance(block, TextBlock) else form.not_text(f"{where}[{n}]", block.type)
        for n, block in enumerate(blocks)
    ]


def _messages(given: MessageParam, where: str, form: ChatForm) -> Iterator[Message]:
    """Yield a message for each result of a tool, and one for the rest."""
    message: Message = {"role": given.role, "content": []}
    results = 0
    for n, block in enumerate(given.content):
        match block:
            case TextBlock():
                message["content"].append(text_part(block.text))
            case ThinkingBlock() if given.role == "assistant":
                texts = message.get("reasoning_content"), block.thinking
                message["reasoning_content"] = "\n".join(filter(None, texts))
            case ToolUseBlock() if given.role == "assistant":
                message.setdefault("tool_calls", []).append(tool_call(block.id, block.name, block.input))
            case ToolResultBlock():
                results += 1
                form.ignored += ["messages.content.is_error"] if block.is_error else []
                content = _texts(block.content or (), f"{where}[{n}].content", form)
                yield {"role": "tool", "tool_call_id": block.tool_use_id, "content": content}
            case Other(type="redacted_thinking"):
                form.ignored.append("messages.content.redacted_thinking")
            case _:
                message["content"].append(form.not_text(f"{where}[{n}]", block.type))
    if not results or results < len(given.content):
        yield message


def _system(blocks: Sequence[TextBlock | Other], form: ChatForm, whole: bool) -> list[Message]:
    parts = _texts(blocks, "system", form)
    first = parts[0].get("text", "") if parts[1:] and not whole else ""
    if first.startswith(BILLING) and "\n" not in first.strip():
        form.notices.append(BILLING_NOTICE)
        del parts[0]
    return [{"role": "system", "content": parts}] if any(part != text_part("") for part in parts) else []


def _tool(n: int, tool: CustomTool | Other, form: ChatForm) -> dict[str, Any]:
    if isinstance(tool, CustomTool):
        return function_tool(tool.name, tool.description, tool.input_schema, tool.strict)
    form.refuse(f"tools[{n}]", f"Its type is {tool.type!r:.40}, which is Anthropic's own: give an input_schema instead")
    return {"type": tool.type}


def _tool_choice(choice: ToolChoice) -> Any:
    if choice.type != "tool":
        return "required" if choice.type == "any" else choice.type
    if choice.name is None:
        raise missing_field("tool_choice.name")
    return {"type": "function", "function": {"name": choice.name}}


def _thread(thread: Thread | None, form: ChatForm, find: FindRun) -> Run | None:
    """Find the run that a thread has come to. A new thread needs nothing, since every answer is stored."""
    if thread is None or thread.type == "create":
        return None
    if thread.previous_message_id is None:
        raise missing_field(PREVIOUS)
    return form.earlier(find, thread.previous_message_id, PREVIOUS)


def as_chat(body: MessagesBody, find: FindRun, *, whole_system: bool = False) -> ChatForm:
    """`whole_system` keeps a billing header, as the record of a proxied request must."""
    extra, form = body.model_extra or {}, ChatForm(names=NAMES)
    for name in (name for name in REFUSED if extra.get(name)):
        form.refuse(name)
    form.ignored += (name for name in unknown_fields(body) if name not in (*ADDITIONS, *REFUSED))
    config, choice = body.output_config or OutputConfig(), body.tool_choice
    turns = [own for n, given in enumerate(body.messages) for own in _messages(given, f"messages[{n}].content", form)]
    wanted, effort = config.format or body.output_format, config.effort if body.shows_thinking else None
    form.ignored += ["output_config.effort"] if config.effort and not effort else []
    system, earlier = _system(body.system or (), form, whole_system), _thread(body.thread, form, find)
    tools = [_tool(n, tool, form) for n, tool in enumerate(body.tools or ())]
    form.set(
        **body.model_dump(include={"model", "max_tokens", "temperature", "top_p", "top_k", "stream"}),
        **{name: extra.get(name) for name in ADDITIONS},
        messages=[*form.history(earlier, system), *turns],
        stop=body.stop_sequences or None,
        tools=tools or (list(earlier.request.tools) if earlier else None) or None,
        tool_choice=choice and _tool_choice(choice),
        parallel_tool_calls=False if choice and choice.disable_parallel_tool_use else None,
        thinking=body.thinking and {"type": "enabled" if body.shows_thinking else "disabled"},
        reasoning_effort=effort,
        response_format=wanted and schema_format(wanted.definition),
        user=body.metadata and body.metadata.user_id,
    )
    return form
