"""The fields of OpenAI's two requests, and parts for those of any API.

The OpenAPI page is made from them; `sampling/settings.py` checks their ranges.
"""

from typing import Annotated, Any, Literal, Union, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError, WrapValidator

from tokenglass.server.generation.unsupported import refuse_media
from tokenglass.server.options import MOST_CHOICES, MOST_TOP_LOGPROBS


def either(forms: str) -> WrapValidator:
    """Report one plain error for a union, where pydantic reports one for each form."""

    def check(value: Any, validate: Any) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"Give {forms}") from None

    return WrapValidator(check)


FAIL_FAST = Field(fail_fast=True)  # or a long wrong list would make an error for each item
Ids = Annotated[list[int], FAIL_FAST]
Texts = Annotated[list[str], FAIL_FAST]
Alternatives = Annotated[int, Field(ge=0, le=MOST_TOP_LOGPROBS)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
OneOrMorePrompts = Annotated[
    str | Ids | Texts | Annotated[list[Ids], FAIL_FAST], either("a string, a list of token ids, or a list of either")
]


def each_prompt(given: OneOrMorePrompts) -> list[Any]:
    return list(given) if isinstance(given, list) and given and not isinstance(given[0], int) else [given]


class Fields(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow", use_attribute_docstrings=True)


class Other(Fields):
    """An item of a type that no local model takes. It is refused by name, or passed on to an upstream."""

    model_config = ConfigDict(extra="ignore")
    type: str


def by_type(*kinds: type[Fields], default: str | None = None) -> PlainValidator:
    """Check an item as the kind that its `type` names, so that an error is about that kind alone."""
    named = {name: kind for kind in kinds for name in get_args(kind.model_fields["type"].annotation)}

    def check(value: Any) -> Fields:
        if not isinstance(value, dict):
            raise ValueError("Give an object")
        value = value | {"type": value.get("type") or default}
        return named.get(str(value["type"]), Other).model_validate(value)

    return PlainValidator(check, json_schema_input_type=Union[kinds])  # noqa: UP007


def or_text(items: Any, key: str, **more: str) -> BeforeValidator:
    """Take a string for a list of one item, which has the string under `key`."""

    def listed(value: Any) -> Any:
        return [{**more, key: value}] if isinstance(value, str) else value

    return BeforeValidator(listed, json_schema_input_type=str | items)


class StreamOptions(Fields):
    include_usage: bool | None = None


class Sampling(Fields):
    model: str | None = None
    """Where one model is served, any name is accepted. The response names the model that answered."""
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    """0 or -1 keeps all tokens."""
    min_p: float | None = None
    seed: int | None = None
    """The same request with the same seed gives the same answer. Unset, one is chosen and recorded."""
    logit_bias: Annotated[
        dict[Annotated[str, Field(pattern="^[0-9]{1,10}$")], float] | None,
        either('token ids, each a whole number, with their biases, such as {"504": -100}'),
    ] = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    penalty_window: int | None = None
    max_tokens: int | None = None
    """-1 writes until the context is full."""
    max_completion_tokens: int | None = None
    """Wins over max_tokens."""
    stop: Annotated[str | Texts | None, either("a string or a list of strings")] = None
    stop_token_ids: Ids | None = None
    ignore_eos: bool | None = None
    n: int = Field(1, ge=1, le=MOST_CHOICES)
    stream: bool = False
    stream_options: StreamOptions | None = None
    logprobs_mode: Literal["raw", "post_sampler"] = "raw"
    """raw is the model's own distribution. post_sampler is what the token was drawn from, after every stage."""
    user: Any = None
    """Becomes the run's tag `user`."""
    metadata: Any = None
    """Each key becomes a tag of the run."""
    interventions: Annotated[list[dict[str, Any]], FAIL_FAST] | None = None
    """Changes to the forward pass, such as {"kind": "ablate", "layer": 9, "head": 6}. The run records them."""


class JsonSchema(Fields):
    name: str | None = None
    description: str | None = None
    strict: bool | None = None
    """If true, a schema is refused unless all of it can be enforced. Otherwise the rest is announced."""
    definition: dict[str, Any] = Field(alias="schema")


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class TextPart(Fields):
    type: Literal["text"]
    text: str


class Message(Fields):
    """Further keys are recorded and handed to the chat template."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        str | Annotated[list[TextPart], FAIL_FAST] | None,
        either('a string, or a list of parts like {"type": "text", "text": "Hello"}'),
    ] = None
    reasoning_content: str | None = None
    tool_calls: Annotated[list[dict[str, Any]], FAIL_FAST] | None = None
    tool_call_id: str | None = None


class ReasoningOptions(Fields):
    effort: Effort | None = None
    enabled: bool | None = None


class ThinkingOptions(Fields):
    type: Literal["enabled", "disabled", "adaptive"]


class ChatBody(Sampling):
    model_config = ConfigDict(
        json_schema_extra={"example": {"messages": [{"role": "user", "content": "Name a river."}], "max_tokens": 30}}
    )
    messages: Annotated[list[Message], FAIL_FAST, Field(min_length=1), BeforeValidator(refuse_media)]
    logprobs: bool = False
    top_logprobs: Alternatives | None = None
    tools: Annotated[list[dict[str, Any]], FAIL_FAST] | None = None
    tool_choice: Annotated[
        Literal["auto", "none", "required", "any"] | dict[str, Any] | None,
        either("auto, none, required, or an object that names a function or allowed_tools"),
    ] = None
    parallel_tool_calls: bool = True
    response_format: ResponseFormat | None = None
    continue_final_message: bool | None = None
    """Go on writing the last message. By default that happens when it is the assistant's."""
    add_generation_prompt: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    """Variables for the chat template."""
    reasoning_effort: Effort | None = None
    """Given to a chat template that has levels of reasoning, or a switch for it. Otherwise it has no effect."""
    reasoning: ReasoningOptions | None = None
    """The same, as OpenRouter has it."""
    thinking: ThinkingOptions | None = None
    """The same, as DeepSeek has it."""
    think: Annotated[bool | Effort | None, either("true, false or a level such as low")] = None
    """The same, as Ollama has it."""
    overflow: Literal["error", "trim", "summarise", "summarize"] = "error"
    """What to do when the messages exceed the context: refuse, drop the oldest turns, or summarise them."""


class CompletionBody(Sampling):
    model_config = ConfigDict(json_schema_extra={"example": {"prompt": "The capital of France is", "logprobs": 3}})
    prompt: OneOrMorePrompts
    max_tokens: int | None = 16
    logprobs: Alternatives | None = None
    echo: bool = False
    """The text starts with the prompt. With logprobs, its tokens are scored too."""
    response_format: ResponseFormat | None = None
