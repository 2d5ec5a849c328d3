"""The bytes that each token stands for, worked out from a tokenizer's decoder settings."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from tokenglass.base.errors import ModelError
from tokenglass.base.validate import Range

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_SHIFTED = [byte for byte in range(256) if byte not in _PRINTABLE]
# Byte-level vocabularies spell every byte as one printable character: a space is "Ġ".
BYTE_SYMBOLS = {byte: chr(byte) for byte in _PRINTABLE} | {byte: chr(256 + n) for n, byte in enumerate(_SHIFTED)}
_SYMBOL_BYTES = {symbol: byte for byte, symbol in BYTE_SYMBOLS.items()}
BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")


@dataclass(frozen=True)
class Spelling:
    byte_level: bool = False
    byte_fallback: bool = False  # "<0x0A>" is one byte
    replacements: tuple[tuple[str, str], ...] = ()
    spaced: bool = False  # tokens are words, with a space before each
    joiner: str = ""  # WordPiece's mark on a token that goes on with a word, and so has no space before it
    dummy_space: bool = False  # the space before a text's first token is not part of the text

    def piece(self, token: str) -> bytes:
        if self.byte_level and all(symbol in _SYMBOL_BYTES for symbol in token):
            return bytes(_SYMBOL_BYTES[symbol] for symbol in token)
        if self.byte_fallback and (byte := BYTE_TOKEN.fullmatch(token)):
            return bytes.fromhex(byte[1])
        if self.joiner and token.startswith(self.joiner):
            return token.removeprefix(self.joiner).encode()
        for old, new in self.replacements:
            token = token.replace(old, new)
        return (f" {token}" if self.spaced else token).encode()


def _steps(decoder: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if decoder["type"] != "Sequence":
        yield decoder
    for inner in decoder.get("decoders", []):
        yield from _steps(inner)


def spelling_of(decoder: dict[str, Any] | None) -> Spelling:
    if decoder is None:
        return Spelling(spaced=True, dummy_space=True)
    if decoder["type"] == "WordPiece":
        return Spelling(spaced=True, joiner=decoder["prefix"], dummy_space=True)
    kinds, replacements, dummy_space = set(), [], False
    for step in _steps(decoder):
        kinds.add(kind := step["type"])
        if kind == "Replace" and "String" in step["pattern"]:
            replacements.append((step["pattern"]["String"], step["content"]))
        elif kind == "Metaspace":
            replacements.append((step["replacement"], " "))
            dummy_space = step["prepend_scheme"] != "never"
        elif kind == "Strip" and (step["content"], step["start"], step["stop"]) == (" ", 1, 0):
            dummy_space = True
        elif kind not in ("ByteLevel", "ByteFallback", "Fuse"):
            raise ModelError(
                f"The tokenizer's {kind} decoder is not supported. Use a byte-level, SentencePiece or word-level one."
            )
    return Spelling("ByteLevel" in kinds, "ByteFallback" in kinds, tuple(replacements), dummy_space=dummy_space)


# A token's text, or its bytes as numbers where it holds part of a character.
Piece = Annotated[str | tuple[int, ...], Range(0, 255)]


def as_piece(data: bytes) -> Piece:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return tuple(data)


def piece_bytes(piece: Piece) -> bytes:
    return piece.encode() if isinstance(piece, str) else bytes(piece)
