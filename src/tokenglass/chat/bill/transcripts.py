"""Reading a file of chat messages."""

import json
from pathlib import Path
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.files import json_lines, parse_json, read_text


def _is_json_lines(text: str) -> bool:
    first, _, rest = text.strip().partition("\n")
    try:
        return bool(rest) and isinstance(json.loads(first), dict)
    except (ValueError, RecursionError):
        return False


def read_transcript(path: Path) -> dict[str, Any]:
    """A list of messages, one message a line, or an object such as a request's body. A list goes under "messages"."""
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty. Give a JSON list of messages, each with a role and content.")
    if text.lstrip().startswith("["):
        return parse_json(f'{{"messages":{text}}}', str(path))
    if _is_json_lines(text):
        return {"messages": [message for _, message in json_lines(text.split("\n"), path)]}
    data = parse_json(text, str(path))
    return {"messages": [data]} if "role" in data else data
