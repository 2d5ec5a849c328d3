"""Text from models and files, made safe to show."""

import re
import unicodedata

# Control characters other than tab and newline, the marks that reorder text on screen, and lone surrogates.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WHITE_SPACE = str.maketrans({" ": "·", "\n": "↵", "\t": "→"})
_EASILY_MISSED = re.compile(r"^ +| +$| {2,}", re.MULTILINE)
_UNSEEN = ("Cf", "Zs", "Zl", "Zp")  # Unicode's categories of formatting marks, spaces and separators


def _escape(character: str) -> str:
    return character.encode("unicode_escape").decode()


def harmless(text: str) -> str:
    """Control characters become escapes, so that a terminal shows them and does not obey them."""
    return _CONTROL.sub(lambda match: _escape(match[0]), text)


def _spelled_out(text: str) -> str:
    if not text.isascii():
        text = "".join(_escape(c) if unicodedata.category(c) in _UNSEEN else c for c in text)
    return harmless(text)


def visible(token: str | tuple[int, ...]) -> str:
    """A token on one line, with its white space and any partial character spelled out."""
    text = token if isinstance(token, str) else bytes(token).decode(errors="backslashreplace")
    seat = "◌" if text and unicodedata.category(text[0]) in ("Mn", "Me") else ""  # or an accent joins its neighbour
    return seat + _spelled_out(text).translate(_WHITE_SPACE)


def visible_passage(text: str, *, opens: bool = True, closes: bool = True) -> str:
    """Running text. A single space between words stays, and all other white space is marked.

    A piece from the middle of a passage neither `opens` nor `closes` it.
    """
    before, after = "" if opens else "x", "" if closes else "x"
    marked = _EASILY_MISSED.sub(lambda match: "·" * len(match[0]), before + _spelled_out(text) + after)
    return marked[len(before) : len(marked) - len(after)].replace("\t", "→").replace("\n", "↵\n")
