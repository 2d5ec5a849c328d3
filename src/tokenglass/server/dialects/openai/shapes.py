"""The fields of each response. `run_id`, `digest` and `tokenglass` are additions to OpenAI's."""

from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one on Python 3.11

from tokenglass.server.generation.logprobs import TokenLogprob
from tokenglass.server.remarks import Remarks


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


class Embedding(TypedDict):
    object: str
    index: int
    embedding: list[float] | str


class EmbeddingUsage(TypedDict):
    prompt_tokens: int
    total_tokens: int


class EmbeddingList(TypedDict):
    """`digest` is the SHA-256 of the vectors, as little-endian float32."""

    object: str
    model: str
    data: list[Embedding]
    usage: EmbeddingUsage
    digest: str
    tokenglass: Remarks


class ModelCard(TypedDict):
    """The last three fields are Anthropic's."""

    id: str
    object: str
    created: int
    owned_by: str
    max_model_len: int | None
    system_fingerprint: str | None
    type: str
    display_name: str
    created_at: str


class ModelList(TypedDict):
    object: str
    data: list[ModelCard]
    has_more: bool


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
