"""Tools and the choice among them, checked. Both are in OpenAI's form."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.validate import invalid
from tokenglass.prompt.messages import called_name, json_copy
from tokenglass.runs.record import Request

MOST_TOOLS, LONGEST_NAME = 512, 128
NAMED = '{"type": "function", "function": {"name": ...}}'
NAME = re.compile(rf"[\w.:-]{{1,{LONGEST_NAME}}}", re.ASCII)
Tool = dict[str, Any]


def _check_tool(tool: Any, number: int) -> None:
    function = tool.get("function") if isinstance(tool, dict) and tool.get("type") == "function" else None
    if not isinstance(function, dict):
        raise InputError(f"Tool {number} is not a function. Give {NAMED}.")
    if not isinstance(name := function.get("name"), str) or not NAME.fullmatch(name):
        raise InputError(
            f"Tool {number} cannot be named {name!r:.80}. Use 1 to {LONGEST_NAME} letters, digits and _ - . :"
        )
    kinds = {"description": (str, "text"), "parameters": (dict, "a JSON schema"), "strict": (bool, "true or false")}
    for key, (kind, expected) in kinds.items():
        if function.get(key) is not None and not isinstance(function[key], kind):
            raise InputError(f"The tool {name} cannot have {function[key]!r:.80} as its {key}. Give {expected}.")
    if (function.get("parameters") or {}).get("type", "object") != "object":
        raise InputError(f'The parameters of the tool {name} must be an object. Give their schema "type": "object".')


def check_tools(tools: Sequence[Any], choice: Any) -> None:
    if len(tools) > MOST_TOOLS:
        raise InputError(f"There are {len(tools):,} tools, and the limit is {MOST_TOOLS}. Offer fewer.")
    for number, tool in enumerate(tools, 1):
        _check_tool(tool, number)
    names = Counter(map(name_of, tools))
    if twice := [name for name, count in names.items() if count > 1]:
        raise InputError(f"Two tools are named {twice[0]}. Rename one.")
    if choice in (None, "auto", "none"):
        return
    if choice != "required" and called_name(choice) is None:
        raise invalid("tool_choice", choice, f"auto, none, required or {NAMED}")
    if not tools:
        raise InputError("tool_choice asks for a call, and there are no tools. Give some, or leave tool_choice out.")
    if (name := called_name(choice)) is not None and name not in names:
        raise InputError(f"tool_choice names {name!r:.80}, which is not a tool. Name one of {', '.join(names):.400}.")


def as_tools(tools: Sequence[Mapping[str, Any]] | None, choice: Any) -> tuple[Tool, ...]:
    if not isinstance(tools, list | tuple | None) or any(map(callable, tools or ())):
        raise InputError("tools must be a list of dicts. For Python functions, give tokenglass.Toolbox(...).schemas.")
    copied = tuple(json_copy(list(tools or ()), "tools"))
    check_tools(copied, choice)
    return copied


def name_of(tool: Tool) -> str:
    return str(tool["function"]["name"])


def offered(request: Request) -> tuple[Tool, ...]:
    """The tools that the model is shown. The choice `none` withdraws them all."""
    return () if request.tool_choice == "none" else request.tools
