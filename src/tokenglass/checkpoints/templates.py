"""What loading does to a chat template, and learns from it.

A change is made to the template's text. A run carries that text, so it replays with the template that it had.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenglass.base.errors import InputError, ModelError
from tokenglass.base.files import read_text
from tokenglass.text.template import render
from tokenglass.text.tokenizer import Tokenizer
from tokenglass.text.tool_formats import syntax_of

_QUESTION, _ANSWER = {"role": "user", "content": "Question"}, {"role": "assistant", "content": "A-sample-answer"}
_SYSTEM = {"role": "system", "content": "Rule"}


def named_templates(entry: Any, model: str) -> dict[str, str]:
    """Read a config's `chat_template`, which is a text or a list of {name, template}."""
    if entry is None:
        return {}
    items = entry if isinstance(entry, list) else [{"name": "default", "template": entry}]
    named = {str(item.get("name")): item.get("template") for item in items if isinstance(item, dict)}
    if not isinstance(named.get("default"), str):
        raise ModelError(f"{model} has no chat template named default. Mend tokenizer_config.json.")
    return {name: text for name, text in named.items() if isinstance(text, str)}


def _enclosed(template: str, opening: str, closing: str) -> str:
    """Put a template between two tags, where it writes what it would alone. Jinja drops a template's last line end."""
    body = re.sub(r"\r?\n\Z", "", template)
    return f"{{% {opening} %}}\n{body}{{%+ {closing} %}}"


def with_tool_template(default: str | None, tool_use: str | None) -> str | None:
    """Join a model's two templates. If the calls of `tool_use` cannot be read, tools are described in the prompt."""
    if not (default and tool_use and syntax_of(tool_use)):
        return default or None
    return _enclosed(tool_use, "if tools", "endif") + _enclosed(default, "if not tools", "endif")


def _sample(template: str, variables: Mapping[str, Any], *messages: Mapping[str, str]) -> str | None:
    """Render some messages. A template's failure is reported when a request meets it, and not at load."""
    try:
        return render(template, messages, variables, "1970-01-01")
    except InputError:
        return None


def read_template(path: Path) -> str:
    """Read a Jinja template that a user gave."""
    template, remedy = read_text(path), "Give a file that holds a Jinja template alone, such as chat_template.jinja."
    if re.search(r"\{\{-? *(\.[A-Z]|(if|range) [.$])", template):
        raise InputError(f"{path} is a Go template, as Ollama has them. {remedy}")
    if re.match(r'\s*\{\s*"', template):
        raise InputError(f"{path} is JSON. {remedy}")
    if "messages" not in template:
        raise InputError(f"{path} is no chat template, since it never reads `messages`. {remedy}")
    return template


def opens_with_bos(template: str, variables: Mapping[str, str]) -> bool:
    if "bos_token" not in variables or (plain := _sample(template, variables, _QUESTION)) is None:
        return False
    samples = (plain, _sample(template, variables, _SYSTEM, _QUESTION) or plain)
    return all(text.lstrip().startswith(variables["bos_token"]) for text in samples)


def with_bos(template: str, variables: Mapping[str, str]) -> str:
    """Return a template that begins every prompt with exactly one BOS: this one, if it does so already."""
    if opens_with_bos(template, variables):
        return template
    return _enclosed(template, "set prompt", "endset") + "{{ bos_token }}{{ prompt.removeprefix(bos_token) }}"


def turn_end(template: str, variables: Mapping[str, str], tokenizer: Tokenizer) -> str | None:
    """The first control token after the assistant's words. Some tokenizers add <|im_end|> without marking it so."""
    text = _sample(template, {**variables, "add_generation_prompt": False}, _QUESTION, _ANSWER) or ""
    rest = text.partition(_ANSWER["content"])[2][:1000]
    unmarked = (m.span() for m in re.finditer(r"<\|[^<>]+\|>", rest) if tokenizer.id_of(m[0]) is not None)
    first = min([*tokenizer.control_spans(rest), *unmarked], default=None)
    return rest[slice(*first)] if first else None
