"""Log-probabilities, alternatives and text offsets."""

import codecs
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from typing_extensions import TypedDict  # pydantic needs this one on Python 3.11

from tokenglass.api.prepared import PreparedRequest
from tokenglass.kernels.elementary import log
from tokenglass.sampling.sampler import StageTrace, TokenScore, Top
from tokenglass.text.pieces import as_piece
from tokenglass.text.tokenizer import Tokenizer

FLOOR = -9999.0  # OpenAI's stand-in, here for a prompt's token that the model rules out


class TopLogprob(TypedDict):
    token: str
    logprob: float
    bytes: list[int]


class TokenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob]


@dataclass(frozen=True, slots=True)
class Scored:
    id: int
    logprob: float | None  # None for a prompt's first token, which nothing predicts
    top: Top
    offset: int
    written: bool = True  # False for an end token, and for one inside a stop string


class Offsets:
    """Finds the character at which each token starts. Tokens that share one all start at it."""

    def __init__(self, drop_leading_space: bool) -> None:
        self._at, self._drop_space = 0, drop_leading_space
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def of(self, piece: bytes) -> int:
        if piece and self._drop_space:
            piece, self._drop_space = piece.removeprefix(b" "), False
        breaks_off = bool(self._utf8.getstate()[0] and piece) and not 0x80 <= piece[0] < 0xC0
        start = self._at + breaks_off  # past the U+FFFD that the unfinished character becomes
        self._at += len(self._utf8.decode(piece))
        return start


def final_top(trace: StageTrace, count: int) -> Top:
    """Return the best tokens after the stages, without those that cannot be drawn."""
    final = trace.final
    shares = [(int(final.ids[place]), float(final.weights[place]) / final.total) for place in final.best(count)]
    return tuple((token, log(share)) for token, share in shares if share)


def _prompt_offsets(prepared: PreparedRequest, tokenizer: Tokenizer) -> Iterator[int]:
    if prepared.request.text is None:
        offsets = Offsets(tokenizer.spelling.dummy_space)
        yield from (offsets.of(tokenizer.piece(token)) for token in prepared.prompt.ids)
        return
    reached = 0
    for start, end in tokenizer.encode(prepared.prompt.text, add_special=True).offsets:
        yield min(start, reached) if end > start else reached  # some tokenizers leave a token's space out of its span
        reached = max(reached, end)


def echoed(prepared: PreparedRequest, scores: Sequence[TokenScore], tokenizer: Tokenizer) -> list[Scored]:
    """Place the scores of a prompt's tokens in its text. The first token has none."""
    offsets = list(_prompt_offsets(prepared, tokenizer))[1:]
    rest = (
        Scored(s.id, s.logprob if s.logprob > -math.inf else FLOOR, s.top, at)
        for s, at in zip(scores, offsets, strict=True)
    )
    return [Scored(prepared.prompt.ids[0], None, (), 0), *rest]


def spelled(data: bytes) -> str:
    """Spell a token as OpenAI does, in bytes if it holds part of a character."""
    return piece if isinstance(piece := as_piece(data), str) else "bytes:" + "".join(f"\\x{n:02x}" for n in data)


def entry(data: bytes, logprob: float | None) -> TopLogprob:
    return {"token": spelled(data), "logprob": FLOOR if logprob is None else logprob, "bytes": list(data)}


def entries(tokens: Sequence[Scored], tokenizer: Tokenizer) -> list[TokenLogprob]:
    """List the tokens of a reply, as all the APIs do."""
    return [
        {
            **entry(tokenizer.piece(token.id), token.logprob),
            "top_logprobs": [entry(tokenizer.piece(other), logprob) for other, logprob in token.top],
        }
        for token in tokens
        if token.written
    ]
