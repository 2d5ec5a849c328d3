"""The syntaxes in which models write tool calls, a module each, and which one a chat template uses."""

from tokenglass.text.tool_formats import granite, hermes, llama, mistral
from tokenglass.text.tool_formats.syntax import END_THINK, THINK, Syntax

FALLBACK = hermes.HERMES  # for a template that cannot write tools
RESULT, END_RESULT = "<tool_response>", "</tool_response>"

# The first text that a template contains decides. None is a syntax that is not supported.
_DETECTION = {
    "<function=": None,
    "<arg_key>": None,
    "</tool_call>": hermes.HERMES,
    "[ARGS]": mistral.MISTRAL_NAMED,
    "[TOOL_CALLS]": mistral.MISTRAL,
    "<|tool_call|>": granite.GRANITE,
    "<|python_tag|>": llama.LLAMA,
    '"parameters": dictionary': llama.LLAMA,
}
MARKERS = frozenset(
    {THINK, END_THINK, RESULT, END_RESULT} | {m for s in _DETECTION.values() if s for m in (s.opener, *s.markers)}
)


def syntax_of(template: str | None) -> Syntax | None:
    return next((syntax for text, syntax in _DETECTION.items() if text in (template or "")), None)
