"""Llama 3: {"name": "f", "parameters": {}} at the start of the answer, with or without <|python_tag|>."""

from tokenglass.text.scanner import Scanner, Waiting
from tokenglass.text.tool_formats import syntax

OPENER, KEY = "<|python_tag|>", "parameters"


def _read(scan: Scanner) -> Waiting[bool]:
    if scan.at > scan.answer_start:
        return False
    yield from scan.take(OPENER)
    return (yield from syntax.read_objects(scan, strict=True))


def _grammar(tools: syntax.Tools, many: bool) -> syntax.CallGrammar:
    opener, quoted = syntax.literal(OPENER), syntax.quoted
    typed = f'{quoted("type")} SPACE ":" SPACE {quoted("function")} SPACE "," SPACE'
    head = f'HEAD: SPACE ({opener} SPACE)? "{{" SPACE ({typed})? {quoted("name")}'
    first = [head, syntax.free_rule("HEAD"), "head[lazy]: HEAD", "answer: FREE | head named"]
    # An answer may be JSON with a key "name". It is a call once it has the tag, the type or the name of a tool.
    each = "".join(f' | head{n} {syntax.after_name(n, KEY)} GAP? "}}"' for n in range(len(tools)))
    free = [
        f'HEAD: SPACE ({opener} SPACE "{{" SPACE ({typed})? | "{{" SPACE {typed}) {quoted("name")}',
        f'NAME: SPACE "{{" SPACE {quoted("name")} SPACE ":" SPACE',
        syntax.free_rule(f"(HEAD | NAME ({' | '.join(quoted(tool.name) for tool in tools)}))"),
        "head[lazy]: HEAD",
        *(f"head{n}[lazy]: NAME {quoted(tool.name)}" for n, tool in enumerate(tools)),
        f"answer: FREE | head named{each}",
    ]
    return syntax.CallGrammar(f"({opener} block | call)", free, syntax.object_rules(tools, many, "call", KEY), first)


LLAMA = syntax.Syntax(OPENER, lambda calls: "\n".join(syntax.write_objects(calls, KEY)), _read, _grammar)
