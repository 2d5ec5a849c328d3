"""gpt-oss: an answer is a run of messages, each with a header that names its channel and any tool that it calls.

<|channel|>analysis<|message|>reasoning<|end|><|start|>assistant<|channel|>final<|message|>content
<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}, or with " to=functions.f" before the channel
"""

import re

from tokenglass.text.scanner import Scanner, Waiting
from tokenglass.text.tool_formats import syntax

CHANNEL, MESSAGE, END, START, CONSTRAIN = "<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|constrain|>"
NEXT, TO = f"{END}{START}assistant", " to=functions."
LONGEST_HEADER = 400
_RECIPIENT = re.compile(r"to=functions\.([\w.:-]+)")
_CONSTRAINED = f'(" "? {syntax.literal(CONSTRAIN)}? "json")? {syntax.literal(MESSAGE)}'


def _header(scan: Scanner) -> Waiting[str | None]:
    """Read from the end of a message, or the start of the answer, to the text of the next one."""
    if not ((yield from scan.take(END)) or (yield from scan.take(START)) or (yield from scan.take(CHANNEL))):
        if scan.at > scan.answer_start or not (yield from scan.take("to=")):
            return None
        scan.at -= len("to=")
    start = scan.at
    while not (yield from scan.sees(MESSAGE)) and (yield from scan.peek()):
        if (at := scan.at + 1) - start > LONGEST_HEADER:
            return None
        scan.at = at
    header = scan.text[start : scan.at]
    yield from scan.take(MESSAGE)
    return header


def _channel(scan: Scanner) -> Waiting[str | None]:
    header = yield from _header(scan)
    return None if header is None else "reasoning" if "analysis" in header else "content"


def _read(scan: Scanner) -> Waiting[bool]:
    if not (found := _RECIPIENT.search((yield from _header(scan)) or "")):
        return False
    return (yield from syntax.read_arguments(scan, found[1], END))


def _write(calls: syntax.Calls) -> str:
    return "".join(f"{TO}{name}{CHANNEL}commentary json{MESSAGE}{syntax.write_arguments(a)}" for name, a in calls)


def _grammar(tools: syntax.Tools, many: bool) -> syntax.CallGrammar:
    """A call ends the answer, so there is one at most."""
    channel, rules = f'{syntax.literal(CHANNEL)} ("commentary" | "analysis")', []
    for n, tool in enumerate(tools):
        to = syntax.literal(TO + tool.name)
        rules.append(f"HEADER{n}: ({channel} {to} | {to} {channel}) {_CONSTRAINED}")
    rules.append("call: " + " | ".join(f"HEADER{n} GAP? arguments{n}" for n in range(len(tools))))
    preamble = f"preamble[lazy]: {syntax.literal(f'{CHANNEL}commentary{MESSAGE}')} ANY {syntax.literal(NEXT)}"
    free = [preamble, f"FINAL: {syntax.literal(f'{CHANNEL}final')} ANY", "answer: preamble? (FINAL | call)"]
    return syntax.CallGrammar("call", free, rules)


_MARKERS = CHANNEL, MESSAGE, END, START, CONSTRAIN
HARMONY = syntax.Syntax(TO, _write, _read, _grammar, _MARKERS, syntax.with_thinking, since=3, ends=("<|call|>",))
CHANNELS = syntax.ReasoningSyntax(
    f"{CHANNEL}analysis{MESSAGE}",
    NEXT,
    _MARKERS,
    since=3,
    answer=f"{CHANNEL}final{MESSAGE}",
    answer_rule=f"{syntax.literal(f'{CHANNEL}final')} {_CONSTRAINED}",
    read_header=_channel,
)
