"""Whether a value holds a text that is to be erased, in any spelling."""

import json
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from tokenglass.base.json_values import strings

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_ACCENTS = re.compile("[\u0300-\u036f]")
_WORD = re.compile(r"[^\W_]+")


def _folded(text: str) -> str:
    """Drop the differences of case, accents, Unicode form and white space."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    return " ".join(text.casefold().split())


def _words(folded: str) -> str:
    return "".join(f" {word}" for word in _WORD.findall(folded))


def _spellings(field: str) -> set[str]:
    """Fold a field as it is, and with JSON's escapes undone."""
    return set(map(_folded, {field, _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), field)}))


class Finder:
    """Looks for any of some texts among the strings of a JSON value."""

    def __init__(self, texts: Iterable[str]) -> None:
        folded = {text.strip(): _folded(text) for text in texts if text.strip()}
        self._texts = set(filter(None, folded.values()))
        self._accents = [text for text, plain in folded.items() if not plain]  # nothing else is in them
        self._phrases = set(filter(None, map(_words, self._texts)))
        self._anywhere, self._whole = lru_cache(4096)(self._is_anywhere), lru_cache(4096)(self._is_whole)

    def anywhere(self, value: Any) -> bool:
        """For what people and models wrote. Part of a word counts, and so do the words with other punctuation."""
        return any(map(self._anywhere, strings(value)))

    def as_whole_words(self, value: Any) -> bool:
        """For templates, hashes and times, where "Ned" must not match "trained", nor 4711 a digest."""
        return any(map(self._whole, strings(value)))

    def _is_anywhere(self, field: str) -> bool:
        return any(map(field.__contains__, self._accents)) or any(
            any(map(plain.__contains__, self._texts)) or any(map(_words(plain).__contains__, self._phrases))
            for plain in _spellings(field)
        )

    def _is_whole(self, field: str) -> bool:
        def pattern(text: str) -> str:
            before, after = (bool(re.match("[a-z0-9]", end)) for end in (text[0], text[-1]))
            return "(?<![a-z0-9])" * before + re.escape(text) + "(?![a-z0-9])" * after

        return any(t in plain and re.search(pattern(t), plain) for plain in _spellings(field) for t in self._texts)
