"""Which texts match a question, and how well: BM25 from SQLite's FTS5, over an index that lives in memory."""

import sqlite3
import unicodedata
from collections.abc import Iterable
from contextlib import closing

import regex

MOST_TERMS = 500

# Marks count as letters, or FTS5 would cut Hindi and Tamil words at every vowel sign.
_TOKENIZER = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
_WORD = regex.compile(r"[\p{L}\p{N}\p{M}]+")
# These scripts put no spaces between words. Korean does, but joins its particles on.
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]+")
_HAN = regex.compile(r"\p{Han}")
_INFLECTED = regex.compile(r"[\p{Cyrillic}\p{Greek}]{5,}")

# BM25 discounts common words by itself, but not among a handful of notes.
_COMMON = frozenset(
    _WORD.findall(
        """a about also am an and any are as at be been but by can could d did do does for from had has have he her
        him his how i if in into is it its just ll m me much my no not of on or our please re s she should so some t
        tell than that the their them then there these they this those to us ve was we were what when where which who
        why will with would you your 的 了 是 我 你 在 吗 呢 有 和 么 什 私 何"""
    )
)


def _pairs(found: regex.Match[str]) -> str:
    """Split a run without spaces into each two neighbours, and each Chinese character too."""
    run = found[0]
    pairs = [run[n : n + 2] for n in range(len(run) - 1)]
    return f" {' '.join(pairs + _HAN.findall(run)) or run} "


def _spaced(text: str) -> str:
    return text.lower() if text.isascii() else _UNSPACED.sub(_pairs, unicodedata.normalize("NFKC", text).casefold())


def _query(question: str) -> str:
    """Build a query of quoted letters and digits, so that nothing a user writes is query syntax."""
    words = [word for word in dict.fromkeys(_WORD.findall(_spaced(question))) if word not in _COMMON]
    if len(words) > MOST_TERMS:  # what is asked stands before or after what was pasted
        words[MOST_TERMS // 2 : -MOST_TERMS // 2] = []
    # FTS5 knows English endings alone. Where nearly every word has an ending, the start of a word stands for it.
    terms = (f'"{word[: max(4, len(word) - 2)]}"*' if _INFLECTED.fullmatch(word) else f'"{word}"' for word in words)
    return " OR ".join(terms)


def matches(texts: Iterable[str], question: str) -> dict[int, float]:
    """Map the index of each text that shares a word with the question to its score, best first."""
    if not (query := _query(question)):
        return {}
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"""CREATE VIRTUAL TABLE texts USING fts5(text, content='', tokenize="{_TOKENIZER}")""")
        storable = (_spaced(text).encode(errors="replace").decode() for text in texts)
        db.executemany("INSERT INTO texts (rowid, text) VALUES (?, ?)", enumerate(storable))
        return dict(db.execute("SELECT rowid, -rank FROM texts WHERE texts MATCH ? ORDER BY rank, rowid", [query]))
