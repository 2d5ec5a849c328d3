"""The fields of Ollama's requests, and what they are in a chat completion."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from tokenglass.prompt.messages import Message
from tokenglass.server.errors import ApiError
from tokenglass.server.generation.chat_form import ChatForm, FindRun, schema_format, text_part, tool_call
from tokenglass.server.generation.fields import FAIL_FAST, Alternatives, Effort, Fields, Ids, Texts, either
from tokenglass.server.generation.unsupported import unknown_fields
from tokenglass.text.tool_formats.syntax import call_id

RENAMED = {"num_predict": "max_tokens", "repeat_penalty": "repetition_penalty", "repeat_last_n": "penalty_window"}


class ModelOptions(Fields):
    """Options about loading, such as num_ctx and num_thread, are the server's, and have no effect in a request."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    seed: int | None = None
    """-1 has one chosen."""
    num_predict: int | None = None
    """Below 0, the model writes until it ends or the context is full."""
    stop: Annotated[str | Texts | None, either("a string or a list of strings")] = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    """How far the penalties look back. -1 is all the way, and 0 turns them off."""
    typical_p: float | None = None
    tfs_z: float | None = None
    mirostat: int | None = None
    """Refused unless it is off, like typical_p and tfs_z."""


NAMES = {RENAMED.get(name, name): f"options.{name}" for name in ModelOptions.model_fields}


class OllamaFields(Fields):
    model: str | None = None
    options: ModelOptions | None = None
    format: Annotated[Literal["", "json"] | dict[str, Any] | None, either('"json" or a JSON schema')] = None
    think: Annotated[bool | Effort | None, either("true, false or a level such as low")] = None
    logprobs: bool | None = None
    top_logprobs: Alternatives | None = None
    stream: bool = True
    interventions: list[dict[str, Any]] | None = None
    """As in a chat completion."""


class CalledFunction(Fields):
    name: str
    arguments: dict[str, Any] | None = None
    index: int | None = None


class OllamaCall(Fields):
    id: str | None = None
    type: str | None = None
    function: CalledFunction


class OllamaMessage(Fields):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = None
    thinking: str | None = None
    images: list[Any] | None = None
    tool_calls: Annotated[list[OllamaCall], FAIL_FAST] | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None


class OllamaChatBody(OllamaFields):
    model_config = ConfigDict(
        json_schema_extra={"example": {"messages": [{"role": "user", "content": "Name a river."}]}}
    )
    messages: Annotated[list[OllamaMessage], FAIL_FAST] = Field(default_factory=list)
    """With none, the model is loaded and nothing is written."""
    tools: Annotated[list[dict[str, Any]], FAIL_FAST] | None = None


class GenerateBody(OllamaFields):
    model_config = ConfigDict(json_schema_extra={"example": {"prompt": "Name a river.", "stream": False}})
    prompt: str = ""
    """With none, the model is loaded and nothing is written."""
    system: str | None = None
    raw: bool = False
    """Continue the prompt as it is, with no chat template."""
    context: Ids | None = None
    """That of an earlier response, to go on from it. It names a stored run, and is not token ids."""
    images: list[Any] | None = None
    suffix: str | None = None
    template: str | None = None


def context_of(run_id: str) -> list[int]:
    return list(bytes.fromhex(run_id))


def _settings(options: ModelOptions) -> dict[str, Any]:
    given = {RENAMED.get(name, name): getattr(options, name) for name in ModelOptions.model_fields}
    if options.repeat_last_n == 0:
        given |= {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
    given["penalty_window"] = options.repeat_last_n and max(0, options.repeat_last_n)
    given["max_tokens"] = options.num_predict and max(-1, options.num_predict)
    return given | {"seed": None if options.seed == -1 else options.seed}


def _form(body: OllamaFields) -> ChatForm:
    form = ChatForm(names=NAMES, ignored=list(unknown_fields(body)))
    wanted = {"type": "json_object"} if body.format == "json" else body.format and schema_format(body.format)
    form.set(
        model=body.model,
        stream=body.stream,
        interventions=body.interventions,
        response_format=wanted or None,
        **_settings(body.options or ModelOptions()),
    )
    return form


def _content(text: str | None, images: Sequence[Any] | None, where: str, form: ChatForm) -> Any:
    return [text_part(text or ""), form.not_text(where, "image")] if images else text or ""


def _messages(given: Sequence[OllamaMessage], form: ChatForm) -> Iterator[Message]:
    """Give each call an id, and each result that of its call. Most clients send neither, and templates want both."""
    unanswered: dict[str, str] = {}  # names, by id
    for n, own in enumerate(given):
        message = {"role": own.role, "content": _content(own.content, own.images, f"messages[{n}].images", form)}
        if own.thinking:
            message["reasoning_content"] = own.thinking
        if own.tool_calls:
            called = [(call.id or call_id(f"{n} {k}"), call.function) for k, call in enumerate(own.tool_calls)]
            message["tool_calls"] = [tool_call(name, function.name, function.arguments) for name, function in called]
            unanswered = {name: function.name for name, function in called}
        if own.role == "tool":
            matching = (name for name, tool in unanswered.items() if own.tool_name in (None, "", tool))
            if answered := own.tool_call_id or next(matching, None):
                message["tool_call_id"] = answered
                unanswered.pop(answered, None)
            elif own.tool_name:
                message["name"] = own.tool_name
        yield message


def chat_as_chat(body: OllamaChatBody) -> ChatForm:
    form = _form(body)
    form.set(**body.model_dump(include={"think", "logprobs", "top_logprobs"}), tools=body.tools or None)
    form.set(messages=list(_messages(body.messages, form)))
    return form


def generate_as_chat(body: GenerateBody, find: FindRun) -> ChatForm:
    form = _form(body)
    if body.suffix:
        form.refuse("suffix", "Write the model's own markers for filling in into a raw prompt")
    if body.template:
        form.refuse("template", "Lay out the prompt yourself, and set raw")
    content = _content(body.prompt, body.images, "images", form)
    if body.raw:
        if body.system or body.context:
            raise ApiError(400, "A raw prompt takes no system or context. Leave those out, or raw.", param="raw")
        form.ignored += [] if body.think is None else ["think"]
        form.set(prompt=body.prompt, logprobs=(body.top_logprobs or 0) if body.logprobs else None)
        form.fields.setdefault("max_tokens", -1)
        return form
    named = bytes(byte & 0xFF for byte in (body.context or ())[:7]).hex()
    system = [{"role": "system", "content": body.system}] if body.system else []
    earlier = form.history(form.earlier(find, named, "context") if named else None, system)
    form.set(**body.model_dump(include={"think", "logprobs", "top_logprobs"}))
    form.set(messages=[*earlier, {"role": "user", "content": content}])
    return form
