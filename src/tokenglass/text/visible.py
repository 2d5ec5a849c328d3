"""Text from models and files, made safe to show."""

import re

# Control characters other than tab and newline, and the marks that reorder text on screen.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WHITE_SPACE = str.maketrans({" ": "·", "\n": "↵", "\t": "→"})


def harmless(text: str) -> str:
    """Control characters become escapes, so that a terminal shows them and does not obey them."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def visible(token: str | tuple[int, ...]) -> str:
    """A token on one line, with its white space and any partial character spelled out."""
    text = token if isinstance(token, str) else bytes(token).decode(errors="backslashreplace")
    return harmless(text).translate(_WHITE_SPACE)
