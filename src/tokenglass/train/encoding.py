"""A whole corpus to ids. Real text repeats its words, so each different word is encoded once."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, islice

import numpy as np
import tokenizers
from numpy.typing import NDArray

from tokenglass.base.errors import InputError
from tokenglass.checkpoints.folder import Language

Ids = NDArray[np.int32]

BLOCK, BATCH = 1 << 18, 1 << 14  # characters; chunks
_SPACE = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"  # Python's own \s holds four more
SPACED = re.compile(f"[{_SPACE}]*[^{_SPACE}]+|[{_SPACE}]+")  # no token of `byte_level` spans two of these chunks
BARE = re.compile(f"[^{_SPACE}]+")  # the same for `word_level`, which drops the white space
_BETWEEN_WORDS = re.compile(r"(?<=\S) (?=\S)")
_CHUNK_END = re.compile(f"(?<=[^{_SPACE}])[{_SPACE}]")


def byte_level() -> tokenizers.pre_tokenizers.PreTokenizer:
    """Split as GPT-2 does: letters, digits and other signs apart, and a space with what follows it."""
    return tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)


def word_level() -> tokenizers.pre_tokenizers.PreTokenizer:
    """Split into words: `It's late.` gives ▁It's, ▁late and a full stop. Any white space counts as one space."""
    p, word = tokenizers.pre_tokenizers, tokenizers.Regex(r"▁?(?:\w+(?:['\x{2019}]\w+)*|[^\w▁])")
    return p.Sequence([p.WhitespaceSplit(), p.Metaspace(split=False), p.Split(word, "isolated")])


def blocks(text: str, boundary: re.Pattern[str] = _CHUNK_END) -> Iterator[str]:
    start = 0
    while start < len(text):
        found = boundary.search(text, start + BLOCK)
        end = found.start() if found else len(text)
        yield text[start:end]
        start = end


@dataclass(frozen=True)
class Chunks:
    distinct: list[str]  # the first is empty, and ends each text
    order: Ids


def chunks_of(texts: Sequence[str], chunk: re.Pattern[str]) -> Chunks:
    numbers, order = defaultdict[str, int](count(1).__next__, {"": 0}), array("i")
    for text in texts:
        for block in blocks(text) if len(text) > BLOCK else (text,):
            order.extend(map(numbers.__getitem__, chunk.findall(block)))
        order.append(0)
    return Chunks(list(numbers), np.frombuffer(order, np.int32))


@dataclass(frozen=True)
class Encoded:
    ids: Ids  # of all the texts, one after another
    ends: NDArray[np.int64]

    def text(self, n: int) -> Ids:
        return self.ids[self.ends[n - 1] if n else 0 : self.ends[n]]

    @property
    def starts(self) -> NDArray[np.int64]:
        return np.concatenate([[0], self.ends[:-1]]).astype(np.int64)


class Encoder:
    def __init__(self, language: Language) -> None:
        self.language, self.tokenizer = language, language.tokenizer
        self._backend = self.tokenizer.build_backend()
        prefix = self.tokenizer.encode("", add_special=True).ids
        self.eos = self.tokenizer.id_of(language.special_tokens.get("eos_token", ""))
        self.bos = prefix[0] if prefix else None  # what the tokenizer puts before every raw prompt
        if len(prefix) > 1:
            raise InputError("This tokenizer adds several tokens to every text, and training handles one. Use another.")

    @cached_property
    def _chunk(self) -> re.Pattern[str] | None:
        """The pattern of chunks that can be encoded apart, if the tokenizer splits by one of the two rules above."""
        rule, added = self._backend.pre_tokenizer, self._backend.get_added_tokens_decoder().values()
        known = {byte_level().__getstate__(): SPACED, word_level().__getstate__(): BARE}
        plain = not any(t.lstrip or t.rstrip or t.content.split() != [t.content] for t in added)
        return known.get(rule.__getstate__()) if rule and plain and not self._backend.normalizer else None

    def _each(self, pieces: Iterator[str], batch: int) -> Encoded:
        ids, ends = array("i"), array("q")
        while some := list(islice(pieces, batch)):
            try:
                encodings = self._backend.encode_batch_fast(some, add_special_tokens=False)
            except Exception as error:  # the library raises nothing narrower
                raise InputError(f"The tokenizer cannot encode the text ({error}). Use another tokenizer.") from None
            for encoding in encodings:
                ids.extend(encoding.ids)
                ends.append(len(ids))
        return Encoded(np.frombuffer(ids, np.int32), np.frombuffer(ends, np.int64))

    def _by_chunks(self, chunks: Chunks) -> Encoded:
        table = self._each(iter(chunks.distinct), BATCH)
        sizes, parts, ends, done = table.ends - table.starts, [], [], 0
        for start in range(0, len(chunks.order), BLOCK):
            some = chunks.order[start : start + BLOCK]
            reached = np.cumsum(sizes[some])
            parts.append(table.ids[np.arange(reached[-1]) + np.repeat(table.ends[some] - reached, sizes[some])])
            ends.append(done + reached[some == 0])
            done += int(reached[-1])
        return Encoded(np.concatenate(parts), np.concatenate(ends))

    def _by_blocks(self, texts: Sequence[str]) -> Encoded:
        """Encode in blocks. A tokenizer that starts every text with a space gives back the one dropped at each cut."""
        dropped = int(self.tokenizer.spelling.dummy_space)
        cut = [[block[dropped if n else 0 :] for n, block in enumerate(blocks(text, _BETWEEN_WORDS))] for text in texts]
        encoded = self._each(chain.from_iterable(cut), max(1, 8 * BLOCK // min(BLOCK, max(map(len, texts)))))
        return Encoded(encoded.ids, encoded.ends[np.cumsum([len(pieces) for pieces in cut]) - 1])

    def encode(self, texts: Sequence[str]) -> Encoded:
        """Encode each text as a raw prompt, without BOS."""
        if not texts:
            return Encoded(np.zeros(0, np.int32), np.zeros(0, np.int64))
        return self._by_chunks(chunks_of(texts, self._chunk)) if self._chunk else self._by_blocks(texts)

    def framed(self, texts: Sequence[str], *, bos: bool = True, eos: bool = True) -> Encoded:
        """Encode each text between BOS and EOS, where the tokenizer has them and the text lacks them."""
        encoded = self.encode(texts)
        ids, ends, starts = encoded.ids, encoded.ends, encoded.starts
        if not len(ids):
            return encoded
        empty = starts == ends
        closed = (empty | (ids[ends - 1] != self.eos)) & (eos and self.eos is not None)
        opened = (empty | (ids[starts % len(ids)] != self.bos)) & (bos and self.bos is not None)
        wanted = np.stack([opened, closed], axis=1)
        tokens = np.broadcast_to([self.bos or 0, self.eos or 0], wanted.shape)[wanted]
        return Encoded(np.insert(ids, np.stack([starts, ends], axis=1)[wanted], tokens), ends + wanted.sum(1).cumsum())

    def bytes_of(self, ids: Ids) -> int:
        """Count the bytes of text that the ids stand for. Control tokens have none."""
        controls, counts = set(self.tokenizer.controls.values()), np.bincount(ids).tolist()
        return sum(
            times * len(self.tokenizer.piece(n)) for n, times in enumerate(counts) if times and n not in controls
        )
