"""Mistral: [TOOL_CALLS][{"name": "f", "arguments": {}}], and the named form, [TOOL_CALLS]f[ARGS]{}

Magistral and its successors reason between [THINK] and [/THINK].
"""

from dataclasses import replace
from typing import Any

from tokenglass.text.scanner import Scanner, Waiting
from tokenglass.text.tool_formats import syntax

OPENER, CALL_ID, ARGS = "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"


def _with_short_ids(message: dict[str, Any]) -> dict[str, Any]:
    """Replace other providers' call ids with ones that Mistral's templates accept."""

    def short(holder: dict[str, Any], key: str) -> dict[str, Any]:
        given = str(holder.get(key))
        return holder if len(given) == syntax.ID_LENGTH and given.isalnum() else holder | {key: syntax.call_id(given)}

    if calls := message.get("tool_calls"):
        message = message | {"tool_calls": [short(call, "id") for call in calls]}
    return short(message, "tool_call_id") if message["role"] == "tool" else message


def _write(calls: syntax.Calls) -> str:
    return "".join(OPENER + name + ARGS + syntax.write_arguments(arguments) for name, arguments in calls)


def _read(scan: Scanner) -> Waiting[bool]:
    if not (yield from scan.take(OPENER)):
        return False
    if (yield from scan.take("[")):
        return (yield from syntax.read_objects(scan, listed=True))
    name = yield from scan.word()
    if (yield from scan.take(CALL_ID)):
        yield from scan.word()
    if not (name and (yield from scan.take(ARGS)) and (yield from syntax.read_arguments(scan, name))):
        return False
    yield from scan.take("", syntax.LEFT_OVER)  # holds back stray punctuation, as after a call object
    return True


def _grammar(tools: syntax.Tools, many: bool) -> syntax.CallGrammar:
    bridge = f"({syntax.literal(CALL_ID)} ID)? {syntax.literal(ARGS)} GAP?"
    each = " | ".join(f"{syntax.literal(tool.name)} {bridge} arguments{n}" for n, tool in enumerate(tools))
    return syntax.block_grammar(OPENER, [f"block: GAP? ({each})"], many)


MISTRAL = replace(syntax.list_syntax(OPENER), adapt=_with_short_ids)
MISTRAL_NAMED = syntax.Syntax(OPENER, _write, _read, _grammar, (CALL_ID, ARGS), _with_short_ids)
THINK = syntax.ReasoningSyntax("[THINK]", "[/THINK]", ("[THINK]", "[/THINK]"), since=3)
