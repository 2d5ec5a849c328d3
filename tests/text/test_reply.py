import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenglass.prompt.replies import reply_of
from tokenglass.text.reply import Expected, ReplyReader
from tokenglass.text.tool_formats.gemma import GEMMA, THOUGHT
from tokenglass.text.tool_formats.granite import GRANITE
from tokenglass.text.tool_formats.harmony import CHANNELS, HARMONY
from tokenglass.text.tool_formats.hermes import HERMES
from tokenglass.text.tool_formats.lfm import LFM
from tokenglass.text.tool_formats.llama import LLAMA
from tokenglass.text.tool_formats.mistral import MISTRAL, MISTRAL_NAMED, THINK
from tokenglass.text.tool_formats.qwen_xml import QWEN_XML

SYNTAXES = [HERMES, LLAMA, MISTRAL, MISTRAL_NAMED, GRANITE, QWEN_XML, GEMMA, LFM]


def deltas(pieces, expected):
    reader = ReplyReader(expected)
    return [*(delta for piece in pieces for delta in reader.push(piece)), *reader.finish()]


def read(text, syntax=HERMES, opening="", **more):
    """Content, reasoning and calls, which must be the same wherever the text is cut."""
    expected = Expected(syntax, opening, **more)
    reply = reply_of(deltas([text], expected), text)
    for pieces in (list(text), *([text[:n], text[n:]] for n in range(len(text)))):
        assert reply_of(deltas(pieces, expected), text) == reply
    if reply is None:
        return text, None, []
    return reply.content, reply.reasoning, [(call.name, call.arguments) for call in reply.tool_calls]


@pytest.mark.parametrize(
    ("inside", "arguments"),
    [
        ('{"name":"f","arguments":{"box":{"depth":3}}}', '{"box":{"depth":3}}'),
        ('{"name": "f", "arguments": {}}', "{}"),
        ('{"name": "f"}', "{}"),
        ('{"name": "f", "arguments": null}', "{}"),
        ('{"arguments": {"a": [1]}, "name": "f"}', '{"a": [1]}'),
        (r'{"name":"f","arguments":"{\"port\":\"Oban\"}"}', '{"port":"Oban"}'),
        (
            r'{"name":"f","arguments":{"a":"close it with </tool_call> \"}\\"}}',
            r'{"a":"close it with </tool_call> \"}\\"}',
        ),
        ('[{"name": "f", "parameters": {"a": 1}}]', '{"a": 1}'),
        ('{"name": "f", "arguments": {"a": 1,}}}', '{"a": 1,}'),
        ('{"name": "f", "arguments": {"a": 1', '{"a": 1'),
        (r'{"name": "f", "arguments": "\ud800"}', r'"\ud800"'),
    ],
)
def test_one_call_and_nothing_leaks_into_the_content(inside, arguments):
    assert read(f"<tool_call>{inside}</tool_call>\n") == ("", None, [("f", arguments)])


@pytest.mark.parametrize(
    ("text", "syntax"),
    [
        ("  Plain <tool text. \n", HERMES),
        ("Write <tool_call> to call.", HERMES),
        ("<tool_call>{name: f}</tool_call>", HERMES),
        ('<tool_call>{"name": "erase", "argum', HERMES),
        ('<tool_call>{"name": "f"}</tool_call>', None),
        ('{"name": "Alice", "age": 3, "parameters": {}}', LLAMA),
        ('Try {"name": "f", "parameters": {}}', LLAMA),
        ("<|python_tag|>print(1)", LLAMA),
        ("[TOOL_CALLS] none", MISTRAL_NAMED),
        ("I <think>so</think>", None),
        (" <thin", None),
    ],
)
def test_what_is_no_call_stays_content(text, syntax):
    assert read(text, syntax) == (text, None, [])


def test_a_closer_that_is_cut_off_is_no_content():
    assert read('<tool_call>{"name": "f", "arguments": {}}\n</to') == ("", None, [("f", "{}")])


def test_reasoning_content_and_calls_come_apart():
    call = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'
    text = f"\n<think>\nMaybe {call}\n</think>\n\nLooking.\n{call}\n{call} Done.\n"
    assert read(text) == ("Looking. Done.", f"Maybe {call}", [("f", "{}")] * 2)
    assert read("<think>\n\n</think>\n\nYes ", None) == ("Yes ", None, [])
    assert read("<think>Cut o", None) == ("", "Cut o", [])


def test_the_answer_goes_on_from_what_the_prompt_holds():
    assert read("Hm.\n</think>Yes", None, "<think>") == ("Yes", "Hm.", [])
    assert read("blue", HERMES, "It is ") == ("blue", None, [])
    assert read("1}}", HERMES, '<tool_call>{"name": "f", "arguments": {"a": ') == ("", None, [("f", '{"a": 1}')])


def test_arguments_stream_as_they_are_written_and_a_name_comes_once():
    reader = ReplyReader(Expected(HERMES))
    opening, start = reader.push('<tool_call>{"name": "f", "arguments": {"a"')
    assert (opening.call, opening.name, len(opening.id), start.arguments, start.id) == (0, "f", 9, '{"a"', None)
    end, second, _ = reader.push(': 1}}</tool_call><tool_call>{"name": "f", "arguments": {')
    assert (end.call, end.arguments, second.call, second.id != opening.id) == (0, ": 1}", 1, True)


AWKWARD = ["<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]", "<think>", "</think>", '"name"', '"arguments"']
TEXTS = st.lists(st.sampled_from([*AWKWARD, *'{}[]",: \n\\fé']), max_size=14).map("".join)


@given(st.sampled_from(SYNTAXES), st.lists(st.dictionaries(TEXTS, TEXTS, max_size=2), min_size=1, max_size=2))
def test_calls_read_back_as_they_were_written(syntax, each):
    if syntax.notation.colon == "":  # its keys are bare, and cannot hold punctuation
        each = [{f"k{n}": text for n, text in enumerate(arguments.values())} for arguments in each]
    written = syntax.write([("tide-2", arguments) for arguments in each])
    found = deltas(written, Expected(syntax, takes=lambda tool, key, value: isinstance(value, str)))
    assert (reply := reply_of(found)).content == ""
    assert [(call.name, json.loads(call.arguments)) for call in reply.tool_calls] == [("tide-2", a) for a in each]


@given(st.sampled_from(SYNTAXES), st.integers(0, 80), TEXTS)
def test_any_text_reads_the_same_whole_and_by_the_character(syntax, length, rest):
    start = syntax.write([("f", {"a": ["b", {"c": 1}]})])[:length]
    assert reply_of(deltas([start + rest], Expected(syntax))) == reply_of(deltas(start + rest, Expected(syntax)))


NESTED = '{"port": "it\'s \\"Oban\\"\\nnorth", "days": 2, "more": {"low": [true, null, -1.50]}}'


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        (
            QWEN_XML,
            '<tool_call>\n<function=f>\n<parameter=port>\nit\'s "Oban"\nnorth\n</parameter>\n<parameter=days>\n2\n'
            '</parameter>\n<parameter=more>\n{"low": [true, null, -1.50]}\n</parameter>\n</function>\n</tool_call>',
        ),
        (
            GEMMA,
            '<|tool_call>call:f{port:<|"|>it\'s "Oban"\nnorth<|"|>,days:2,more:{low:[true,None,-1.50]}}<tool_call|>',
        ),
        (
            LFM,
            "<|tool_call_start|>[f(port='it's \"Oban\"\\nnorth', days=2, more={'low': [True, null, -1.50]})]"
            "<|tool_call_end|>",
        ),
    ],
)
def test_another_notation_reads_as_json_and_none_of_it_is_content_wherever_it_is_cut_off(syntax, text):
    assert read(f"Looking.\n\n{text}\n{text}", syntax) == ("Looking.", None, [("f", NESTED)] * 2)
    for length in range(text.index("port"), len(text)):
        reply = reply_of(deltas([text[:length]], Expected(syntax)))
        assert (reply.content, len(reply.tool_calls)) == ("", 1), length


def test_arguments_that_cannot_be_read_are_kept_and_are_not_json():
    assert read("<|tool_call>call:f{a:1,b:oops}<tool_call|>", GEMMA) == ("", None, [("f", '{"a": 1, b:oops')])
    assert read("<|tool_call_start|>[f(1 + 2)]<|tool_call_end|>Yes", LFM) == ("Yes", None, [("f", "{1 + 2)]")])
    deep = reply_of(deltas(["<|tool_call>call:f{a:" + "[" * 5000], Expected(GEMMA)))
    assert deep.tool_calls[0].arguments == "{a:" + "[" * 5000


THINKING = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"


@pytest.mark.parametrize(
    ("reasoning", "text", "calls"),
    [
        (THINK, "[THINK]Hm.[/THINK]Yes", []),
        (THOUGHT, "<|channel>thought\nHm.\n<channel|>Yes", []),
        (CHANNELS, f"{THINKING}<|channel|>final<|message|>Yes", []),
        (CHANNELS, f"{THINKING}<|channel|>final <|constrain|>json<|message|>Yes<|end|><|start|>assi", []),
        (
            CHANNELS,
            f"{THINKING}<|channel|>commentary<|message|>Yes<|end|><|start|>assistant"
            '<|channel|>commentary to=functions.f.g <|constrain|>json<|message|>{"a": 1}',
            [("f.g", '{"a": 1}')],
        ),
    ],
)
def test_each_way_to_mark_reasoning(reasoning, text, calls):
    assert read(text, HARMONY if reasoning is CHANNELS else None, reasoning=reasoning) == ("Yes", "Hm.", calls)


def test_a_call_of_gpt_oss_may_name_its_tool_before_its_channel():
    call = HARMONY.write([("f", {})])
    assert read(call, HARMONY, reasoning=CHANNELS) == ("", None, [("f", "{}")])
    assert read(THINKING + call, HARMONY, reasoning=CHANNELS) == ("", "Hm.", [("f", "{}")])
    assert read("<|channel|>final<|message|>Set to=functions.f", HARMONY, reasoning=CHANNELS)[0] == "Set to=functions.f"
