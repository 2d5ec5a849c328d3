"""A table model to hold conversations with. It answers by the words at the end of the prompt, or anywhere in it."""

import tiny

OPEN = "<|im_end|>\n<|im_start|>assistant\n"
CALL = '<tool_call>\n{"name": "tide", "arguments": {"port": "Oban"}}\n</tool_call>'
TOOLS = '''
from pathlib import Path

def tide(port: str) -> str:
    """The height of the tide."""
    Path(__file__).with_name("called").write_text(port)
    return "4.2 metres"
'''


def answer(question, reply, *contains):
    return {
        "after": question + OPEN,
        "contains": list(contains),
        "next": reply if isinstance(reply, dict) else {reply: 1},
    }


RULES = [
    answer("", "They talked.", "conversation above"),
    answer("Cat?", {"Miso.": 0.9, "No idea.": 0.1}, "called Miso"),
    answer("Cat?", {"Miso.": 0.1, "No idea.": 0.9}),
    answer("Greet me.", {"Bonjour.": 0.9, "Hello.": 0.1}, "in French"),
    answer("Greet me.", {"Bonjour.": 0.05, "Hello.": 0.95}),
    answer("Toss.", {"Heads.": 0.5, "Tails.": 0.5}),
    answer("Tide?", CALL, "<tools>"),
    answer("</tool_response>", {"High.": 0.95, "Unknown.": 0.05}, "4.2 metres"),
    answer("</tool_response>", {"High.": 0.05, "Unknown.": 0.95}),
    answer("Shout.", "\x1b[31mRed[bold]"),
    answer("Ramble.", "la "),
    {"after": "la ", "next": {"la ": 1}},
    answer("", "Fine."),
    {"next": {"<end>": 1}},
]


def save(path, rules=(), context=4096):
    return tiny.table(path, [*rules, *RULES], chat_template=tiny.CHATML, control=tiny.CONTROLS, context=context)


def fill(chat):
    """Small talk, until the window has overflowed."""
    while not chat.meter.dropped:
        chat.send(f"Remark {len(chat.saved.turns) + 1}, of no weight.")
