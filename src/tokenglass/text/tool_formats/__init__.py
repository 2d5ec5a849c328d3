"""The syntaxes in which models write tool calls and reasoning, a module each, and which a chat template uses."""

from tokenglass.text.tool_formats import gemma, granite, harmony, hermes, lfm, llama, mistral, qwen_xml
from tokenglass.text.tool_formats.syntax import END_THINK, THINK, THINK_TAGS, ReasoningSyntax, Syntax

FALLBACK = hermes.HERMES  # for a template that cannot write tools
RESULT, END_RESULT = "<tool_response>", "</tool_response>"
NEWEST = 3  # of the versions that a request's `grammar` may name

# The first row whose texts a template all contains decides. None is a syntax that is not supported.
_DETECTION: dict[tuple[str, ...], Syntax | None] = {
    ("<tool_call>", "<parameter="): qwen_xml.QWEN_XML,
    ("<|tool_call>call:",): gemma.GEMMA,
    ("<|channel|>commentary", "<|call|>"): harmony.HARMONY,
    ("<|tool_call_start|>",): lfm.LFM,
    ("<|im_start|>", "List of tools: "): lfm.LFM,
    ("<function=",): None,
    ("<arg_key>",): None,
    ("</tool_call>",): hermes.HERMES,
    ("[ARGS]",): mistral.MISTRAL_NAMED,
    ("[TOOL_CALLS]",): mistral.MISTRAL,
    ("<|tool_call|>",): granite.GRANITE,
    ("<|python_tag|>",): llama.LLAMA,
    ('"parameters": dictionary',): llama.LLAMA,
}
_REASONING = {"<|channel>": gemma.THOUGHT, "<|channel|>final": harmony.CHANNELS, "[THINK]": mistral.THINK}
# Applications write these into their own messages on purpose, and every mask lets them through. It lets those of a
# later syntax through only where that is in use.
MARKERS = frozenset(
    {THINK, END_THINK, RESULT, END_RESULT}
    | {marker for s in _DETECTION.values() if s and s.since == 1 for marker in (s.opener, *s.markers)}
)


def syntax_of(template: str | None, version: int = NEWEST) -> Syntax | None:
    known = ((texts, syntax) for texts, syntax in _DETECTION.items() if syntax is None or syntax.since <= version)
    return next((syntax for texts, syntax in known if all(text in (template or "") for text in texts)), None)


def reasoning_of(template: str | None, version: int = NEWEST) -> ReasoningSyntax:
    return next((s for text, s in _REASONING.items() if s.since <= version and text in (template or "")), THINK_TAGS)


def version_for(template: str | None) -> int:
    """Return the lowest `grammar` under which a template's own syntaxes are used."""
    return max((syntax_of(template) or FALLBACK).since, reasoning_of(template).since)
