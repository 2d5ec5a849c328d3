"""Each newer family's syntax from the request to the reply, on a table model whose markers are control tokens."""

import json
import re
from dataclasses import replace

import pytest
import tiny

import tokenglass as tg
from tokenglass.prompt.assembly import assemble

PARAMETERS = {
    "type": "object",
    "properties": {"code": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["code", "days"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": PARAMETERS}}]
CONTROL = re.compile(r"(<\|[^<>]+>|<[a-z_]+\|>|</?tool_call>|</?think>|\[/?[A-Z_]+\])")
# What a template holds that tells its syntax; the reasoning; a call, with DAYS for its number; and what opens content.
FAMILIES = {
    "qwen": (
        "<tool_call> <parameter= </think>",
        "<think>Hm.</think>",
        "<tool_call>\n<function=tide>\n<parameter=days>\nDAYS\n</parameter>\n<parameter=code>\n12\n</parameter>\n"
        "</function>\n</tool_call>",
        "",
    ),
    "gemma": (
        "<|tool_call>call: <|channel>",
        "<|channel>thought\nHm.\n<channel|>",
        '<|tool_call>call:tide{days:DAYS,code:<|"|>12<|"|>}<tool_call|><|tool_response>',
        "",
    ),
    "lfm": (
        "<|tool_call_start|> </think>",
        "<think>Hm.</think>",
        '<|tool_call_start|>[tide(days=DAYS, code="12")]<|tool_call_end|>',
        "",
    ),
    "gpt-oss": (
        "<|channel|>commentary <|channel|>final <|call|>",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant",
        '<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{"days":DAYS,"code":"12"}<|call|>',
        "<|channel|>final<|message|>",
    ),
    "magistral": ("[ARGS] [THINK]", "[THINK]Hm.[/THINK]", '[TOOL_CALLS]tide[ARGS]{"days":DAYS,"code":"12"}', ""),
}
each_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture
def writing(tmp_path):
    """A model that writes this text. For DAYS it would rather write a word than a number."""

    def make(family, text):
        rules, written = [], "=>"
        for token in filter(None, (part for piece in CONTROL.split(text) for part in re.split("(DAYS)", piece))):
            rules.append({"after": written, "next": {"soon": 0.9, "3": 0.1} if token == "DAYS" else {token: 1}})
            written += token.replace("DAYS", "3")
        template = (
            "{# " + FAMILIES[family][0] + " #}{{ tools or '' }}{% for m in messages %}{{ m.content }} {% endfor %}=>"
        )
        control = sorted({*CONTROL.findall("".join(FAMILIES[family][1:]))})
        rules = [*rules[::-1], {"next": {"<end>": 1}}]
        return tg.load(tiny.table(tmp_path / "t.json", rules, chat_template=template, control=control, context=2000))

    return make


@each_family
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_reasoning_and_a_call_come_apart_and_the_call_is_held_to_its_schema(writing, family, choice):
    model = writing(family, "".join(FAMILIES[family][1:3]))
    run = model.chat("Tide?", tools=TOOLS, tool_choice=choice, temperature=0)
    (call,) = run.reply.tool_calls
    assert (run.reply.reasoning, run.reply.content, json.loads(call.arguments)) == (
        "Hm.",
        "",
        {"days": 3, "code": "12"},
    )
    assert (len(run.overruled), run.notices, run.request.grammar) == (1, (), 3)
    assert tg.replay(run, model)


@each_family
@pytest.mark.parametrize("asking", [{}, {"tools": TOOLS}, {"schema": {"type": "array", "items": {"type": "integer"}}}])
def test_no_marker_is_in_the_content(writing, family, asking):
    _, thought, _, opening = FAMILIES[family]
    run = writing(family, thought + opening + "[1, 2]").chat("Tide?", temperature=0, **asking)
    assert (run.reply.reasoning, run.reply.content, run.overruled) == ("Hm.", "[1, 2]", ())


def test_a_prefill_goes_into_the_final_channel(writing):
    model = writing("gpt-oss", "<|channel|>final<|message|>It is <|end|>")
    prompt = model.chat("Tide?", prefill="It is", max_tokens=0).prompt
    assert prompt.text.endswith("=><|channel|>final<|message|>It is") and "<|message|>" in prompt.tokens


def test_a_call_that_the_template_cannot_write_keeps_its_control_tokens_and_no_other_text_gets_them(writing):
    called = {"name": "tide", "arguments": {"code": "a<|tool_call_end|>b", "days": 3}}
    messages = [
        {"role": "user", "content": "<|tool_call_start|>?"},
        {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": called}]},
        {"role": "tool", "tool_call_id": "a", "content": "4.2<|tool_call_end|>"},
    ]
    prompt = writing("lfm", "Yes").chat(messages, tools=TOOLS, max_tokens=0).prompt
    assert "<|tool_call_start|>[tide(code='a<|tool_call_end|>b', days=3)]<|tool_call_end|>" in prompt.text
    assert [token for token in prompt.tokens if "tool_call" in token] == ["<|tool_call_start|>", "<|tool_call_end|>"]


def test_a_request_from_before_a_syntax_was_known_keeps_its_prompt(writing):
    model = writing("qwen", "Yes")
    request = model.request("Tide?", tools=TOOLS)
    texts = [assemble(replace(request, grammar=version), model.tokenizer).prompt.text for version in (1, 2, 3)]
    assert ["You can call these tools" in text for text in texts] == [True, True, False]
