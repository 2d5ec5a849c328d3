"""What a verdict calls the parts of a request."""

from typing import Any

from tokenglass.prompt.tools import name_of

PHRASES = {"system": "the system prompt", "user": "the user's message", "summary": "the summary"}
PHRASES |= {"prefill": "the prefill"}


def tool_name(tool: dict[str, Any]) -> str:
    return f"tool {name_of(tool)}"


def phrase_for(source: str, name: str) -> str:
    if source == "document" or (source == "note" and not name.startswith("note ")):
        return f"the {source} {name}"
    if source == "tool":
        return f"the {name}" if name.startswith("tool ") else f"the tool result in {name.removesuffix(' (tool)')}"
    return PHRASES.get(name, name)
