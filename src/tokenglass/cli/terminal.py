"""Writing to a terminal. Text from models and files is shown, never obeyed."""

import json
import re
import sys
from typing import Any

# Control characters other than tab and newline, and the marks that reorder text on screen.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def write_answer(text: str) -> None:
    """A pipe or file gets the text as it is."""
    sys.stdout.write(harmless(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def write_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False))


def tell(message: str) -> None:
    """One line on stderr."""
    print(harmless(message).replace("\n", "\\n"), file=sys.stderr, flush=True)
