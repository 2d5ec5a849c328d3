"""The fields of each response. `run_id`, `digest` and `tokenglass` are additions to OpenAI's."""

from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one on Python 3.11


class TopLogprob(TypedDict):
    token: str
    logprob: float
    bytes: list[int]


class TokenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob]


class ChatLogprobs(TypedDict):
    content: list[TokenLogprob]
    refusal: None


class CompletionLogprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class Choice(TypedDict):
    """A chat's choice has `message`, or `delta` in a stream. A completion's has `text`."""

    index: int
    message: NotRequired[dict[str, Any]]
    delta: NotRequired[dict[str, Any]]
    text: NotRequired[str]
    logprobs: ChatLogprobs | CompletionLogprobs | None
    finish_reason: str | None
    run_id: NotRequired[str]
    digest: NotRequired[str]


class PromptTokensDetails(TypedDict):
    cached_tokens: int


class CompletionUsage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails


class LeftOutPart(TypedDict):
    source: str
    name: str
    reason: str


class Remarks(TypedDict):
    """What the runs note, what did not reach the model, and the ids of any runs that are not in the store."""

    notices: list[str]
    left_out: list[LeftOutPart]
    not_recorded: NotRequired[list[str]]


class Completion(TypedDict):
    """`id` is the run of choice 0."""

    id: str
    object: str
    created: int
    model: str
    system_fingerprint: str
    choices: list[Choice]
    usage: NotRequired[CompletionUsage | None]
    tokenglass: NotRequired[Remarks]


class ModelCard(TypedDict):
    id: str
    object: str
    created: int
    owned_by: str
    max_model_len: int
    system_fingerprint: str


class ModelList(TypedDict):
    object: str
    data: list[ModelCard]


class TokenizeResponse(TypedDict):
    """A piece is a token's text, or its bytes where it holds part of a character."""

    tokens: list[int]
    pieces: list[str | tuple[int, ...]]
    count: int
    max_model_len: int
    tokenglass: Remarks


class PromptPart(TypedDict):
    source: str
    name: str
    tokens: tuple[int, int]
    characters: tuple[int, int]


class RenderResponse(TokenizeResponse):
    prompt: str
    parts: list[PromptPart]


class Detokenized(TypedDict):
    prompt: str


class ErrorDetail(TypedDict):
    message: str
    type: str
    param: str | None
    code: str | None


class Error(TypedDict):
    error: ErrorDetail
