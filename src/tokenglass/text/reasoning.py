"""Asking a model for more or less reasoning, through whichever variable its chat template reads."""

import re
from collections.abc import Mapping
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.validate import boolean

SWITCHES = ("enable_thinking", "thinking")
_TESTED = re.compile(r"\b(?:if|elif|and|or|not) thinking *(?:is|and|or|==|-?%})")


def _switch(template: str) -> str | None:
    """Name the variable: Qwen3 and SmolLM3 read `enable_thinking`; DeepSeek V3.1 and Granite, `thinking`."""
    if "enable_thinking" in template:
        return "enable_thinking"
    is_its_own = "set thinking =" in template and not re.search(r"(?<![\w.])thinking is (not )?defined", template)
    return "thinking" if _TESTED.search(template) and not is_its_own else None


def reasoning_variables(template: str, effort: str | bool) -> tuple[dict[str, str | bool], list[str]]:
    """Return the variables that ask for `effort`, and notices. There are none if the template has no way to.

    An effort is a level such as "low", or "none", or just whether to reason.
    """
    level = effort if isinstance(effort, str) and effort != "none" else None
    variables: dict[str, str | bool] = {}
    if switch := _switch(template):
        variables[switch] = effort not in (False, "none")
    if level and "reasoning_effort" in template:
        return variables | {"reasoning_effort": level}, []
    return variables, ["This model's reasoning is on or off, and has no levels. It is on."] if level and switch else []


def with_think(template: str | None, variables: Mapping[str, Any], think: bool) -> dict[str, Any]:
    """Add the switch to a template's variables. It is set even if the template has none, for the record to show."""
    name = _switch(template or "") or SWITCHES[0]
    if variables.get(name, think) != boolean("think", think):
        raise InputError(f"think is {think}, and template_variables sets {name} otherwise. Keep one of them.")
    return {**variables, name: think}


def without_think(variables: Mapping[str, Any]) -> tuple[dict[str, Any], bool | None]:
    """Return the variables less any switch, and how the switch was set."""
    switches = {name: variables[name] for name in SWITCHES if isinstance(variables.get(name), bool)}
    return {name: value for name, value in variables.items() if name not in switches}, next(
        iter(switches.values()), None
    )


def switch_notices(template: str | None, variables: Mapping[str, Any]) -> tuple[str, ...]:
    """Announce a switch that is set and that the template does not read."""
    if (think := without_think(variables)[1]) is None or (switch := _switch(template or "")) in variables:
        return ()
    cause = f"calls its switch for reasoning {switch}" if switch else "has no switch for reasoning"
    return (f"This model's chat template {cause}, so turning reasoning {'on' if think else 'off'} has no effect.",)
