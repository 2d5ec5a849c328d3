"""The vocabulary in a SentencePiece `tokenizer.model`.

It is a protocol buffer, of which a dozen fields matter. Its own reader needs two compiled packages, and hides some.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenglass.base.errors import ModelError
from tokenglass.base.files import TEXT_LIMIT, reading

_VARINT, _BYTES, _WIDTHS = 0, 2, {1: 8, 5: 4}  # wire types


@dataclass(frozen=True)
class SentencePieceModel:
    tokens: list[str]
    scores: list[float]
    types: list[int]
    is_unigram: bool  # or else BPE
    byte_fallback: bool
    special: dict[str, str]  # bos_token, eos_token and unk_token, where it has them
    charsmap: bytes  # its normalisation, precompiled
    add_dummy_prefix: bool
    remove_extra_whitespaces: bool


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Return the number at a place, and the place after it."""
    value = 0
    for n in range(10):
        value |= (data[at + n] & 127) << 7 * n
        if data[at + n] < 128:
            return value, at + n + 1
    raise ValueError


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """Yield each field's number, with its value as a number or as bytes."""
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        value, at = _varint(data, at) if key & 7 in (_VARINT, _BYTES) else (_WIDTHS[key & 7], at)
        if key & 7 == _VARINT:
            yield key >> 3, value
        elif (at := at + value) <= len(data):
            yield key >> 3, data[at - value : at]
        else:
            raise ValueError


def _parse(data: bytes) -> SentencePieceModel:
    """The field numbers and defaults are those of sentencepiece_model.proto."""
    fields = list(_fields(data))
    pieces = [dict(_fields(value)) for number, value in fields if number == 1]
    trainer, normalizer = (dict(_fields(dict(fields)[number])) for number in (2, 3))
    tokens = [piece[1].decode() for piece in pieces]
    ids = {"unk_token": trainer.get(40, 0), "bos_token": trainer.get(41, 1), "eos_token": trainer.get(42, 2)}
    return SentencePieceModel(
        tokens,
        scores=[struct.unpack("<f", piece.get(2, bytes(4)))[0] for piece in pieces],
        types=[piece.get(3, 1) for piece in pieces],
        is_unigram={1: True, 2: False}[trainer.get(3, 1)],
        byte_fallback=bool(trainer.get(35)),
        special={name: tokens[n] for name, n in ids.items() if n < len(tokens) or name == "unk_token"},  # -1 is 2**64-1
        charsmap=b"" + normalizer.get(2, b""),
        add_dummy_prefix=bool(normalizer.get(3, 1)),
        remove_extra_whitespaces=bool(normalizer.get(4, 1)),
    )


def read_sentencepiece(path: Path) -> SentencePieceModel:
    with reading(path) as stream:
        data = stream.read(TEXT_LIMIT)
    try:
        return _parse(data)
    except (AttributeError, LookupError, TypeError, ValueError, struct.error):  # a field is cut off, or of another type
        raise ModelError(
            f"{path} is cut off, or not a SentencePiece model of BPE or unigrams. "
            "Load the tokenizer in transformers and save it again, to make a tokenizer.json."
        ) from None
