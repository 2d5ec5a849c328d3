"""A `tokenizer.json`, with control over which stretches of a text may yield control tokens."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

import tokenizers

from tokenglass.base.errors import InputError, ModelError
from tokenglass.base.validate import require_unicode
from tokenglass.text.pieces import BYTE_SYMBOLS, Piece, as_piece, spelling_of
from tokenglass.text.segments import Encoding, Segments, can_cut_at_controls, encoding_of
from tokenglass.text.tool_formats import MARKERS

Span = tuple[int, int]
MOST_COUNTS, MOST_COPIES = 1 << 16, 2
LONG, MANY = 4000, 64  # characters; control tokens
_UNENCODABLE = "The tokenizer cannot encode this text ({}). Use words that it knows."
_MARKER = re.compile("|".join(map(re.escape, sorted(MARKERS))))


def unused_characters(text: str) -> Iterator[str]:
    """Private-use characters that `text` lacks, to serve as marks inside it."""
    used = set() if text.isascii() else set(text)
    yield from (chr(point) for point in range(0xF0000, 0x10FFFE) if chr(point) not in used)
    raise InputError("The text holds every private-use character, which leaves none to mark it with. Remove some.")


def _encoded(backend: tokenizers.Tokenizer, text: str, add_special: bool) -> Encoding:
    """Encode a text; a long one as a batch, which lets other threads run meanwhile."""
    if len(text) < LONG:
        return encoding_of(backend.encode(text, add_special_tokens=add_special))
    return encoding_of(backend.encode_batch([text], add_special_tokens=add_special)[0])


def _outside(spans: Sequence[Span], others: Sequence[Span], length: int) -> list[Span]:
    covered = bytearray(length)
    for start, end in others:
        covered[start:end] = b"\1" * (end - start)
    return [(start, end) for start, end in spans if 1 not in covered[start:end]]


class Tokenizer:
    def __init__(self, source: str, name: str = "tokenizer.json") -> None:
        self.source = source
        self.hash = hashlib.sha256(source.replace("\r\n", "\n").encode()).hexdigest()
        try:
            self._backend = self.build_backend()
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"{name} is cut off or not a tokenizer ({error}). Get a fresh copy.") from None
        decoder = self._backend.decoder
        self.spelling = spelling_of(json.loads(decoder.__getstate__()) if decoder else None)
        self._added = self._backend.get_added_tokens_decoder()
        self.controls = {token.content: n for n, token in self._added.items() if token.special and token.content}
        self._control = re.compile("|".join(map(re.escape, sorted(self.controls, key=len, reverse=True))) or "(?!)")
        self.ordinary_added = tuple(token.content for _, token in sorted(self._added.items()) if not token.special)
        self._copies: dict[frozenset[str], Tokenizer] = {}
        self._pieces: dict[int, bytes] = {}
        self._counts: dict[int, int] = {}  # by a text's hash; a conversation counts its turns again with each new one
        self._aliased: tuple[str, tokenizers.Tokenizer, dict[int, int]] | None = None

    def build_backend(self) -> tokenizers.Tokenizer:
        backend = tokenizers.Tokenizer.from_str(self.source)
        backend.no_truncation()
        backend.no_padding()
        if getattr(backend.model, "dropout", None):
            backend.model.dropout = None  # a training device: it would make the ids random
        return backend

    @cached_property
    def ids(self) -> frozenset[int]:
        """Every id that has a token. A model may have more outputs than this."""
        return frozenset(self._backend.get_vocab().values())

    def id_of(self, token: str) -> int | None:
        """The id of a token as the vocabulary spells it."""
        return self._backend.token_to_id(token)

    def piece(self, token_id: int) -> bytes:
        if token_id not in self._pieces:
            if token_id in self._added:
                self._pieces[token_id] = self._added[token_id].content.encode()
            else:
                token = self._backend.id_to_token(token_id)
                self._pieces[token_id] = b"" if token is None else self.spelling.piece(token)
        return self._pieces[token_id]

    def token(self, token_id: int) -> Piece:
        return as_piece(self.piece(token_id))

    def drops_leading_space(self, before: Sequence[int]) -> bool:
        """Whether a space that follows these ids is the tokenizer's dummy and no part of the text."""
        return self.spelling.dummy_space and set(before) <= set(self.controls.values())

    def decode(self, ids: Sequence[int]) -> str:
        data = b"".join(map(self.piece, ids))
        return (data.removeprefix(b" ") if self.spelling.dummy_space else data).decode(errors="replace")

    def control_spans(self, text: str) -> list[Span]:
        return [match.span() for match in self._control.finditer(text)]

    def lost_characters(self, text: str) -> list[str]:
        """The characters that a byte-level vocabulary lacks a byte of, which the library silently drops."""
        if not self.spelling.byte_level:
            return []
        characters = set(text)
        missing = {byte for byte in set("".join(characters).encode()) if self.id_of(BYTE_SYMBOLS[byte]) is None}
        return sorted(character for character in characters if missing.intersection(character.encode()))

    def unknown_words(self, text: str, encoding: Encoding) -> list[str]:
        """The words that a word-level vocabulary lacks."""
        if not isinstance(model := self._backend.model, tokenizers.models.WordLevel):
            return []
        unknown = self.id_of(model.unk_token)
        found = (text[slice(*span)] for n, span in zip(encoding.ids, encoding.offsets, strict=True) if n == unknown)
        return [word for word in dict.fromkeys(found) if word != model.unk_token]

    @cached_property
    def _segments(self) -> Segments | None:
        return Segments(self._backend) if can_cut_at_controls(self._backend) else None

    def with_controls(self, spellings: frozenset[str]) -> "Tokenizer":
        """Return a copy in which these added tokens are control tokens. Otherwise they match in any text."""
        if not (promoted := spellings.intersection(self.ordinary_added)):
            return self
        if promoted not in (copies := self._copies):
            data = json.loads(self.source)
            for token in data["added_tokens"]:
                token["special"] = token["special"] or token["content"] in promoted
            copies = self._copies = dict([*copies.items(), (promoted, Tokenizer(json.dumps(data)))][-MOST_COPIES:])
        return copies[promoted]

    def encode(
        self, text: str, *, add_special: bool = False, plain: Sequence[Span] = (), sealed: Sequence[Span] = ()
    ) -> Encoding:
        """Encode, by the tokenizer's BOS rule if `add_special`. Inside `plain`, a control token's spelling is text.

        Inside `sealed`, so is that of a token which marks a tool call, a result or reasoning.
        """
        require_unicode(text)
        spelled = self.control_spans(text)
        meant = _outside(spelled, plain, len(text))
        forged = [(start, end) for start, end in sealed if _MARKER.search(text, start, end)]
        if forged and (strict := self.with_controls(MARKERS)) is not self:
            return strict.encode(text, add_special=add_special, plain=[*(set(spelled) - set(meant)), *forged])
        try:
            if len(meant) == len(spelled) > MANY and not add_special and self._segments:
                encoding = self._segments.encode(text, [start for start, _ in spelled])
            elif len(meant) == len(spelled):
                encoding = _encoded(self._backend, text, add_special)
            else:
                encoding = self._encode_with_aliases(text, add_special, meant)
        except Exception as error:
            raise InputError(_UNENCODABLE.format(error)) from None
        if len(meant) < len(spelled):
            self._refuse_forgery(text, encoding, set(spelled) - set(meant))
        return encoding

    def count(self, texts: Sequence[str]) -> list[int]:
        """The tokens of each text by itself. Quicker than `encode`, but a control token's spelling counts as one."""
        counts = self._counts = self._counts if len(self._counts) < MOST_COUNTS else {}
        fresh = [text for text in texts if hash(text) not in counts]
        require_unicode("".join(fresh))
        try:
            encoded = self._backend.encode_batch_fast(fresh, add_special_tokens=False)
            counts.update(zip(map(hash, fresh), map(len, encoded), strict=True))
            return [counts[hash(text)] for text in texts]
        except Exception as error:
            raise InputError(_UNENCODABLE.format(error)) from None

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, with the special tokens around it. A control token's spelling counts as one."""
        require_unicode("".join(texts))
        try:
            return [encoding.ids for encoding in self._backend.encode_batch_fast(texts)]
        except Exception as error:
            raise InputError(_UNENCODABLE.format(error)) from None

    def special_ids(self) -> tuple[list[int], list[int]]:
        """The ids that go before a text, and those that go after it."""
        encoding = self._backend.encode(next(iter(self.controls), "a"))
        own = [n for n, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
        return (encoding.ids[: own[0]], encoding.ids[own[-1] + 1 :]) if own else (encoding.ids, [])

    def _encode_with_aliases(self, text: str, add_special: bool, meant: list[Span]) -> Encoding:
        """Encode with a second tokenizer, to which control spellings are text and control tokens have aliases.

        The text stays in one piece, so the rules for its start and for spaces around control tokens hold as ever.
        """
        mark = next(unused_characters(text))
        if self._aliased is None or self._aliased[0] != mark:
            backend, real = self.build_backend(), {}
            backend.encode_special_tokens = True
            for spelling, token_id in self.controls.items():
                token, alias = self._added[token_id], mark + spelling
                flags = {"lstrip": token.lstrip, "rstrip": token.rstrip, "normalized": token.normalized}
                backend.add_tokens([tokenizers.AddedToken(alias, **flags)])
                real[backend.token_to_id(alias) or 0] = token_id
            self._aliased = mark, backend, real
        _, backend, real = self._aliased
        starts = [start for start, _ in meant]
        marked = mark.join(text[a:b] for a, b in zip([0, *starts], [*starts, len(text)], strict=True))
        encoded = _encoded(backend, marked, add_special)
        place = [0]  # from an offset in the marked text to one in the text
        for character in marked:
            place.append(place[-1] + (character != mark))
        ids = [real.get(n, n) for n in encoded.ids]
        return Encoding(ids, [place[at] for at in encoded.starts], [place[at] for at in encoded.ends])

    def _refuse_forgery(self, text: str, encoding: Encoding, plain: set[Span]) -> None:
        """Raise if plain text became a control token, as it must in a word-level vocabulary."""
        for token_id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if (start, end) in plain and self.controls[text[start:end]] == token_id:
                raise InputError(
                    f"This tokenizer cannot write {text[start:end]!r} as ordinary text. Remove it, or run the text raw."
                )
