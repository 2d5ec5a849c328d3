"""The record of a run. Its fields are the keys of the run file, which docs/reference/json.md lists."""

import hashlib
import html
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from tokenglass.base.validate import Range
from tokenglass.runs.interventions import Intervention
from tokenglass.sampling.settings import Settings
from tokenglass.text.pieces import Piece
from tokenglass.text.tool_formats import NEWEST
from tokenglass.text.visible import harmless

KINDS = ("user", "assistant", "call", "tool")  # of the texts in a turn
TEXT_PARTS = "text_parts"  # a message's key, from format 3: the lengths of the texts that its content joins
INSTRUCTIONS = "instructions"  # a message's key: it came as those of a response, which the next does not inherit
GRAMMAR = 2  # the version of the mask, and of the prompt that describes tools, that a new run has at least
FORMAT = 5  # the newest. A run has the lowest format that holds it, from 2 up
STOPS = {
    "end_token": "the model wrote an end token",
    "stop_string": "the text reached a stop string",
    "max_tokens": "the answer reached its limit of tokens",
    "context_full": "the context has no room for another token",
    "no_continuation": "the model allows no token here",
    "grammar_end": "the JSON value or the last tool call closed",
    "endpoint": "the endpoint ended it",
    "refused": "the prompt is longer than the context",
    "cancelled": "it was stopped from outside",
    "error": "a step failed",
}

# None in an observed run, and never in an exact one. Like typeshed's MaybeNone, it spares code for exact runs a check.
if TYPE_CHECKING:
    Unseen: TypeAlias = Any
else:
    Unseen = None


def since(version: int, default: Any, *, compare: bool = True) -> Any:
    """Declare a field that a later format added. From format 3 on, it is written only when it is not its default."""
    return field(default=default, compare=compare, metadata={"since": version})


def hash_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class Numerics:
    """What the bits depend on besides the weights and the ids."""

    version: int = 1
    quantization: str | None = None  # q8, q4, or the block types of a file
    cache: str = "float32"
    rotary: str | None = None  # short or long, in a model that has rotary factors for each
    activations: str = since(4, "float32")  # float32 or bfloat16: what the inputs of bfloat16 matrices are rounded to


@dataclass(frozen=True)
class Identity:
    name: str
    revision: str | None
    weights: str | Unseen  # SHA-256, like the next four; sharding does not change it
    config: str | Unseen
    tokenizer: str | Unseen
    template: str | None
    adapter: str | None = None
    adapter_name: str | None = None


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    origin: str | None = None  # the file it was read from
    lines: Annotated[tuple[int, int] | None, Range(1)] = since(2, None)  # first and last, if it is a passage
    # Of a passage: the hash of its whole document's text, and the character at which it starts there.
    within: Annotated[tuple[str, int] | None, Range(0)] = since(3, None, compare=False)


@dataclass(frozen=True)
class Withheld:
    """Something that the application had and did not send."""

    source: str  # history, tool, document or note
    name: str
    text: str
    reason: str
    turn: Annotated[int | None, Range(1)] = since(3, None, compare=False)  # of a conversation, if it is part of one
    kind: str | None = since(3, None, compare=False)  # within that turn: user, assistant, call or tool
    within: Annotated[tuple[str, int] | None, Range(0)] = since(3, None, compare=False)  # as in a Document


@dataclass(frozen=True)
class Closeness:
    """How close a passage or a note is to the question in meaning."""

    source: str  # document or note
    name: str
    cosine: Annotated[float, Range(-1.0, 1.0)]
    score: Annotated[float, Range(0, 1.0)]  # the cosine on a scale where unrelated text has 0


@dataclass(frozen=True)
class Retrieval:
    """The embedder that chose a request's passages and notes, and what it found."""

    embedder: Identity
    scores: tuple[Closeness, ...]  # of those sent and the best of the others: notes, then passages, the best first


@dataclass(frozen=True)
class Request:
    """All that is needed to assemble the prompt again. One of `messages`, `text` and `ids` is set."""

    messages: tuple[dict[str, Any], ...] | None = None
    text: str | None = None
    ids: Annotated[tuple[int, ...] | None, Range(0)] = None
    documents: tuple[Document, ...] = ()
    template: str | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    date: str | None = None  # what the template was told is now
    notes: tuple[Document, ...] = since(2, ())
    left_out: tuple[Withheld, ...] = since(2, ())
    tools: tuple[dict[str, Any], ...] = since(2, ())  # in OpenAI's form
    tool_choice: str | dict[str, Any] | None = since(2, None)  # in OpenAI's form
    parallel_tool_calls: bool = since(2, True)
    schema: dict[str, Any] | None = since(2, None)  # the answer is JSON that follows it
    prefill: bool = since(2, False)  # the last message is the assistant's, and the answer continues it
    documents_first: bool = since(2, False)  # they go with the first message from the user, not the last
    summaries: tuple[int, ...] = since(3, ())  # the indices of the messages that stand in for earlier turns
    strict: bool = since(3, True)  # a schema that cannot be enforced in full is refused, and not enforced in part
    grammar: Annotated[int, Range(1, NEWEST)] = since(3, 1)  # the version of its mask, syntaxes and tools' prompt
    structure_tokens: tuple[str, ...] = since(3, ())  # not special in the tokenizer, and yet kept as text in messages
    tags: dict[str, str] | None = since(3, None)  # the application's labels. Like `trace`, they never reach the model
    trace: str | None = since(3, None, compare=False)  # the id of a traceparent or a conversation
    retrieval: Retrieval | None = since(4, None, compare=False)  # None unless something was chosen by meaning
    interventions: tuple[Intervention, ...] = since(5, ())


@dataclass(frozen=True)
class Part:
    source: str  # template, system, history, document, note, tool or user
    name: str
    hash: str
    # A half-open span; a token that straddles the template and another part belongs to the other.
    tokens: Annotated[tuple[int, int], Range(0)]
    characters: Annotated[tuple[int, int], Range(0)]


@dataclass(frozen=True)
class LeftOut:
    source: str
    name: str
    hash: str
    reason: str


@dataclass(frozen=True)
class Prompt:
    """What the model was given. An observed run has just the texts sent: the endpoint applies its own template."""

    text: str
    ids: Annotated[tuple[int, ...], Range(0)]
    tokens: Annotated[tuple[Piece, ...], Range(0, 255)]
    parts: tuple[Part, ...]  # they cover the prompt without gaps
    left_out: tuple[LeftOut, ...] = ()

    def part_at(self, token: int) -> str | None:
        return next((part.name for part in self.parts if token in range(*part.tokens)), None)


@dataclass(frozen=True, slots=True)
class Alternative:
    id: Annotated[int | Unseen, Range(0)]
    token: Piece
    logprob: Annotated[float, Range(-math.inf, 0)]


@dataclass(frozen=True, slots=True)
class Step:
    id: Annotated[int | Unseen, Range(0)]
    token: Piece  # its text, or a list of bytes where it holds part of a character
    logprob: Annotated[float | None, Range(-math.inf, 0)]  # the raw model's; None if it rules the token out, or unknown
    top: tuple[Alternative, ...]  # the raw model's best tokens
    kept: Annotated[dict[str, int], Range(0)]  # how many tokens were left after each stage that was on
    probability: Annotated[float | Unseen, Range(0, 1.0)]  # after the stages
    draw: Annotated[float | Unseen, Range(0, 1 - 2**-53)]  # the random number
    interval: Annotated[tuple[float, float] | None, Range(0, 1.0)]  # the token's stretch of 0 to 1; None if it had none
    logits_hash: str | Unseen  # XXH3-64 of the float32 logits
    forced: bool  # the token was given, not drawn


@dataclass(frozen=True)
class Usage:
    prompt_tokens: Annotated[int | Unseen, Range(0)]
    cached_tokens: Annotated[int | Unseen, Range(0)]
    completion_tokens: Annotated[int | Unseen, Range(0)]


@dataclass(frozen=True)
class Reuse:
    """Why the prefix cache gave no more than `usage.cached_tokens`."""

    ended: str  # whole_prompt, differs, new_text, evicted, no_snapshot or off
    part: str | None  # the name of the prompt's part that holds the next token
    recomputed_tokens: Annotated[int, Range(0)]  # computed a second time, after giving way to other runs


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON, as the model wrote it
    extra_content: dict[str, Any] | None = since(3, None, compare=False)  # an endpoint's own data, which it wants back


@dataclass(frozen=True)
class Reply:
    """An answer's text taken apart."""

    content: str
    reasoning: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning_details: tuple[dict[str, Any], ...] = since(3, (), compare=False)  # signed reasoning, to be sent back
    extra_content: dict[str, Any] | None = since(3, None, compare=False)  # as in a call


@dataclass(frozen=True)
class Timing:
    started: str
    prompt_seconds: Annotated[float, Range(0, math.inf)]  # until the first token was chosen
    generation_seconds: Annotated[float, Range(0, math.inf)]  # from then on


@dataclass(frozen=True)
class Exchange:
    """What passed between tokenglass and the endpoint of an observed run. It holds no key."""

    endpoint: str
    route: str  # chat/completions or completions
    request_hash: str  # of the two above and the whole body; playback finds a reply by it
    parameters: dict[str, Any]  # the body as sent, less its messages or prompt
    status: Annotated[int | None, Range(100, 999)] = None  # None if no reply began
    attempts: Annotated[int, Range(1)] = 1
    served_model: str | None = None  # this and the next three are the endpoint's own words
    provider: str | None = None
    fingerprint: str | None = None
    finish_reason: str | None = None
    received: str | None = None  # the reply's body; None if it cannot be played back


@dataclass(frozen=True, kw_only=True, repr=False)
class Run:
    format: int = 2  # the lowest format that holds the run, from 2 up
    id: str  # 12 random hex digits
    kind: str = "exact"  # exact, or observed: an endpoint wrote it, and `exchange` is set
    choice: Annotated[int, Range(0)] = 0  # which of several answers to one request
    parent: str | None = None  # the run that it branched from, or asks again
    numerics: Numerics | Unseen
    model: Identity
    request: Request
    settings: Settings  # every setting in effect
    setting_sources: dict[str, str]  # request, server, load, generation_config, model, default, chosen or endpoint
    prompt: Prompt
    steps: tuple[Step, ...]  # one for each token, the end token too
    text: str
    reply: Reply | None = since(2, None)  # None if the text holds neither reasoning nor a tool call
    overruled: tuple[int, ...] = since(2, ())  # the steps at which the grammar mask removed the best token
    stop_reason: str
    stop_detail: str | None = None  # the stop string that matched, or what the error was
    schema_failed: bool = since(3, False)  # the error is the fault of the request's schema, or a tool's
    notices: tuple[str, ...] = ()  # what the user was told about this run
    digest: str | Unseen  # SHA-256 of the prompt's ids, and each step's logits hash and id
    usage: Usage
    reuse: Reuse | None = since(2, None)
    timing: Timing
    exchange: Exchange | None = since(2, None)
    # Whether the paths that it names may be opened unasked. It is never written, so no file can claim it.
    trusted: bool = field(default=True, compare=False)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        observed = ", observed" if self.kind == "observed" else ""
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


def records_in(record: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Yield a record and each one inside it, with the keys that lead there."""
    yield path, record
    for name in record.__dataclass_fields__:
        if hasattr(value := getattr(record, name), "__dataclass_fields__"):
            yield from records_in(value, (*path, name))
        elif type(value) is tuple and value and hasattr(value[0], "__dataclass_fields__"):
            for n, item in enumerate(value):
                yield from records_in(item, (*path, name, n))
