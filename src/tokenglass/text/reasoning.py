"""Asking a model for more or less reasoning, through whichever variable its chat template reads."""

import re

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
