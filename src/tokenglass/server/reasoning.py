"""Asking a model for more or less reasoning, through whichever variable its chat template reads."""

import re

# Qwen3 and SmolLM3 read `enable_thinking`; DeepSeek V3.1 and Granite, `thinking`. `message.thinking` is a field.
_SWITCH = re.compile(r"\b(enable_thinking)\b|\b(?:if|elif|and|or|not) (thinking)\b(?= *(?:is|and|or|==|-?%}))")


def reasoning_variables(template: str, effort: str | bool) -> tuple[dict[str, str | bool], list[str]]:
    """Return the variables that ask for `effort`, and notices. There are none if the template has no way to.

    An effort is a level such as "low", or "none", or just whether to reason.
    """
    level = effort if isinstance(effort, str) and effort != "none" else None
    variables: dict[str, str | bool] = {}
    if switch := _SWITCH.search(template):
        variables[switch[1] or switch[2]] = effort not in (False, "none")
    if level and "reasoning_effort" in template:
        return variables | {"reasoning_effort": level}, []
    return variables, ["This model's reasoning is on or off, and has no levels. It is on."] if level and switch else []
