"""Remembering the tokens of each message, since a conversation sends them all again with every turn."""

from collections.abc import Sequence
from dataclasses import dataclass

import tokenizers
from cachetools import LRUCache

from tokenglass.base.forking import fork_safe_lock

MOST_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class Encoding:
    ids: list[int]
    starts: list[int]  # in code points; a token that the tokenizer added ends where it starts
    ends: list[int]

    @property
    def offsets(self) -> list[tuple[int, int]]:
        return list(zip(self.starts, self.ends, strict=True))


def encoding_of(encoded: tokenizers.Encoding) -> Encoding:
    offsets = encoded.offsets
    return Encoding(encoded.ids, [start for start, _ in offsets], [end for _, end in offsets])


def can_cut_at_controls(backend: tokenizers.Tokenizer) -> bool:
    """Whether a text has the same tokens whole, and cut just before each control token.

    The library takes added tokens out before all else, and encodes what lies between them piece by piece.
    """
    added = backend.get_added_tokens_decoder().values()
    controls = [token for token in added if token.special and token.content]
    heads = {token.content[0] for token in controls}
    looks_back = any(t.lstrip or t.single_word or (t.normalized and backend.normalizer is not None) for t in controls)
    return not looks_back and all(t.special or (not t.single_word and heads.isdisjoint(t.content[1:])) for t in added)


class Segments:
    """Encodes a text piece by piece, and keeps the pieces that were used last."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self._backend, self._lock = backend, fork_safe_lock()
        self._kept = LRUCache[str, Encoding](MOST_CHARACTERS, lambda piece: 1 + max(piece.ends, default=0))

    def encode(self, text: str, cuts: Sequence[int]) -> Encoding:
        starts = [0, *cuts]
        segments = [text[start:end] for start, end in zip(starts, [*cuts, len(text)], strict=True)]
        with self._lock:
            known = {segment: self._kept[segment] for segment in segments if segment in self._kept}
        fresh = list(set(segments) - known.keys())
        encoded = self._backend.encode_batch(fresh, add_special_tokens=False)
        known |= dict(zip(fresh, map(encoding_of, encoded), strict=True))
        with self._lock:
            self._kept.update((segment, known[segment]) for segment in fresh if len(segment) < MOST_CHARACTERS)
        placed = [(start, known[segment]) for start, segment in zip(starts, segments, strict=True)]
        return Encoding(
            [token for _, piece in placed for token in piece.ids],
            [start + at for start, piece in placed for at in piece.starts],
            [start + at for start, piece in placed for at in piece.ends],
        )
