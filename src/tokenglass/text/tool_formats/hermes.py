"""Hermes, Qwen, SmolLM3 and Granite 4: <tool_call>{"name": "f", "arguments": {}}</tool_call>"""

from tokenglass.text.tool_formats import syntax

OPENER, CLOSER = "<tool_call>", "</tool_call>"


def _grammar(tools: syntax.Tools, many: bool) -> syntax.CallGrammar:
    rules = syntax.object_rules(tools, many, f"(call | list) GAP? {syntax.literal(CLOSER)}")
    return syntax.block_grammar(OPENER, rules, many)


HERMES = syntax.Syntax(
    OPENER,
    write=lambda calls: "\n".join(f"{OPENER}\n{call}\n{CLOSER}" for call in syntax.write_objects(calls)),
    read=lambda scan: syntax.read_block(scan, OPENER, CLOSER),
    grammar=_grammar,
    markers=(CLOSER,),
)
