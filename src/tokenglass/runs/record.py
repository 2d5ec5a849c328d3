"""The record of a run. Its fields are the keys of the run file, which docs/run-file.md describes."""

import hashlib
import html
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from tokenglass.sampling.settings import Settings
from tokenglass.text.visible import harmless

FORMAT = 2

# None in an observed run, and never in an exact one. Like typeshed's MaybeNone, it spares code for exact runs a check.
if TYPE_CHECKING:
    Unseen: TypeAlias = Any
else:
    Unseen = None

# A token's text, or its bytes as numbers where it holds part of a character.
Piece = str | tuple[int, ...]


def as_piece(data: bytes) -> Piece:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return tuple(data)


def piece_bytes(piece: Piece) -> bytes:
    return piece.encode() if isinstance(piece, str) else bytes(piece)


def hash_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class Numerics:
    """What the bits depend on besides the weights and the ids."""

    version: int = 1
    quantization: str | None = None
    cache: str = "float32"
    rotary: str | None = None  # short or long, in a model that has rotary factors for each


@dataclass(frozen=True)
class Identity:
    name: str
    revision: str | None
    weights: str | Unseen
    config: str | Unseen
    tokenizer: str | Unseen
    template: str | None
    adapter: str | None = None  # a hash, like those above
    adapter_name: str | None = None


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    origin: str | None = None  # the file it was read from
    lines: tuple[int, int] | None = None  # first and last, from 1, if it is a passage of that file


@dataclass(frozen=True)
class Withheld:
    """Something that the application had and did not send."""

    source: str  # history, tool, document or note
    name: str
    text: str
    reason: str


@dataclass(frozen=True)
class Request:
    """All that is needed to assemble the prompt again. One of `messages`, `text` and `ids` is set."""

    messages: tuple[dict[str, Any], ...] | None = None
    text: str | None = None
    ids: tuple[int, ...] | None = None
    documents: tuple[Document, ...] = ()
    template: str | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    date: str | None = None  # what the template was told is now
    notes: tuple[Document, ...] = ()
    left_out: tuple[Withheld, ...] = ()
    tools: tuple[dict[str, Any], ...] = ()  # in OpenAI's form
    tool_choice: str | dict[str, Any] | None = None  # likewise
    parallel_tool_calls: bool = True
    schema: dict[str, Any] | None = None  # the answer is JSON that follows it
    prefill: bool = False  # the last message is the assistant's, and the answer continues it
    documents_first: bool = False  # they go with the first message from the user, not the last


@dataclass(frozen=True)
class Part:
    source: str  # template, system, history, document, note, tool or user
    name: str
    hash: str
    tokens: tuple[int, int]
    characters: tuple[int, int]


@dataclass(frozen=True)
class LeftOut:
    source: str
    name: str
    hash: str
    reason: str


@dataclass(frozen=True)
class Prompt:
    """In an observed run, the texts that were sent, with no ids or tokens: the endpoint applies its own template."""

    text: str
    ids: tuple[int, ...]
    tokens: tuple[Piece, ...]
    parts: tuple[Part, ...]
    left_out: tuple[LeftOut, ...] = ()

    def part_at(self, token: int) -> str | None:
        return next((part.name for part in self.parts if token in range(*part.tokens)), None)


@dataclass(frozen=True, slots=True)
class Alternative:
    id: int | Unseen
    token: Piece
    logprob: float


@dataclass(frozen=True, slots=True)
class Step:
    id: int | Unseen
    token: Piece
    logprob: float | None  # the raw model's; None for a forced token that it rules out, or if an endpoint gave none
    top: tuple[Alternative, ...]
    kept: dict[str, int]  # how many tokens were left after each stage that was on
    probability: float | Unseen  # after the stages
    draw: float | Unseen
    interval: tuple[float, float] | None
    logits_hash: str | Unseen
    forced: bool


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int | Unseen
    cached_tokens: int | Unseen
    completion_tokens: int | Unseen


@dataclass(frozen=True)
class Reuse:
    """Why the prefix cache gave no more than `usage.cached_tokens`."""

    ended: str  # whole_prompt, differs, new_text, evicted or off
    part: str | None  # the name of the prompt's part that holds the next token
    recomputed_tokens: int  # computed a second time, after giving way to other runs


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON, as the model wrote it


@dataclass(frozen=True)
class Reply:
    """An answer's text taken apart."""

    content: str
    reasoning: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()


@dataclass(frozen=True)
class Timing:
    started: str
    prompt_seconds: float  # until the opening token was chosen
    generation_seconds: float  # from then on


@dataclass(frozen=True)
class Exchange:
    """What passed between tokenglass and the endpoint of an observed run. It holds no key."""

    endpoint: str
    route: str  # chat/completions or completions
    request_hash: str  # of the two above and the whole body; playback finds a reply by it
    parameters: dict[str, Any]  # the body as sent, less its messages or prompt
    status: int | None = None  # None if no reply began
    attempts: int = 1
    served_model: str | None = None  # these four are the endpoint's own words
    provider: str | None = None
    fingerprint: str | None = None
    finish_reason: str | None = None
    received: str | None = None  # the reply's body; None if it cannot be played back


@dataclass(frozen=True, kw_only=True, repr=False)
class Run:
    format: int = FORMAT
    id: str
    kind: str = "exact"  # or observed: an endpoint wrote it, and `exchange` is set
    choice: int = 0
    parent: str | None = None
    numerics: Numerics | Unseen
    model: Identity
    request: Request
    settings: Settings
    setting_sources: dict[str, str]
    prompt: Prompt
    steps: tuple[Step, ...]
    text: str
    reply: Reply | None = None  # None if the text holds neither reasoning nor a tool call
    overruled: tuple[int, ...] = ()  # the steps at which the grammar mask removed the best token
    stop_reason: str
    stop_detail: str | None = None  # the stop string that matched, or what the error was
    notices: tuple[str, ...] = ()
    digest: str | Unseen
    usage: Usage
    reuse: Reuse | None = None
    timing: Timing
    exchange: Exchange | None = None

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        observed = ", observed" * (self.kind == "observed")
        return f"<Run {self.id}: {self.text!r:.200}, {len(self.steps)} steps, {self.stop_reason}{observed}>"

    def _repr_html_(self) -> str:
        facts = f"run {self.id}, {self.model.name}, {len(self.steps)} steps, stopped by {self.stop_reason}"
        facts += f", observed at {self.exchange.endpoint}" if self.exchange else ""
        text, facts = (html.escape(harmless(text)) for text in (self.text, facts))
        return f'<pre style="white-space: pre-wrap">\n{text}</pre><pre style="opacity: 0.6">{facts}</pre>'


def digest_of(prompt_ids: Sequence[int], steps: Sequence[Step]) -> str:
    digest = hashlib.sha256(struct.pack(f"<{len(prompt_ids) + 1}q", len(prompt_ids), *prompt_ids))
    for step in steps:
        digest.update(step.logits_hash.encode() + struct.pack("<q", step.id))
    return digest.hexdigest()
