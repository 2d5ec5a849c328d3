import json
from dataclasses import replace

import pytest

from tokenglass.base.errors import InputError
from tokenglass.evals.cases.case import Case
from tokenglass.evals.cases.source import read_cases

CLEAN = [
    Case(line=0, id="007", prompt='Say "1.10", café', contains=("1.10",), settings={"max_tokens": 5}),
    Case(line=0, id="b", prompt="Is it\nso?", contains=("no",)),
]
CSV = 'id,prompt,contains,max_tokens\n007,"Say ""1.10"", café",1.10,5.0\nb,"Is it\nso?",no,\n'
JSONL = (
    '{"id": "007", "prompt": "Say \\"1.10\\", café", "contains": 1.10, "max_tokens": 5}\n'
    '{"id": "b", "prompt": "Is it\\nso?", "contains": ["no"], "system": null}\n'
)
YAML = '- id: 007\n  prompt: Say "1.10", café\n  contains: 1.10\n  max_tokens: 5\n- id: b\n  prompt: |-\n    Is it\n    so?\n  contains: no\n'  # noqa: E501


@pytest.fixture
def read(tmp_path):
    def cases(name, content, encoding="utf-8"):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return list(read_cases(path))

    return cases


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("a.csv", CSV, [2, 3]),
        ("a.CSV", "My cases;;;\n\n" + CSV.replace(",", ";").replace("; café", ", café") + ";;;\n", [4, 5]),
        ("a.tsv", CSV.replace(",", "\t").replace("\t café", ", café").replace("max_tokens", "Max Tokens"), [2, 3]),
        ("a.csv", CSV.replace(",", ", ").replace(",  café", ", café"), [2, 3]),
        ("a.jsonl", JSONL, [1, 2]),
        ("a.jsonl", "\n" + JSONL.replace("}\n", "}\r\n\r\n"), [2, 4]),
        ("a.json", "[\n" + JSONL.replace("}\n{", "},\n{") + "]", [2, 3]),
        ("a.yaml", YAML, [1, 5]),
        ("a.yml", "---\nCases:\n" + YAML.replace("\n", "\r\n"), [3, 7]),
    ],
    ids=range(9),
)
def test_every_way_of_saving_gives_the_same_cases(read, name, text, lines, encoding):
    assert read(name, text, encoding) == [replace(case, line=line) for case, line in zip(CLEAN, lines, strict=True)]


def test_nested_fields_are_json_in_a_table_and_typed_in_yaml(read):
    schema, call = {"type": "integer", "maximum": 3}, {"name": "f", "arguments": {"n": 1.5, "on": True, "s": "no"}}
    cells = [json.dumps(value).replace('"', '""') for value in (schema, call)]
    (table,) = read("a.csv", f'prompt,schema,tool_call,ignore_case\nq,"{cells[0]}","{cells[1]}",TRUE\n')
    (listed,) = read(
        "a.yaml",
        "\n- <<: {prompt: other, ignore_case: yes}\n  prompt: q\n  schema: {type: integer, maximum: 3}\n"
        "  tool_call: {name: f, arguments: {n: 1.5, on: true, s: no}}\n",
    )
    assert table == listed == Case(line=2, prompt="q", schema=schema, tool_call=[call], ignore_case=True)


def test_an_answer_is_a_choices_text_before_it_is_a_letter(read):
    cases = read("a.csv", "prompt,choices,answer\nq,x|y|z,z\nq,x|y|z,B\nq,B|A,A\n")
    assert [case.answer for case in cases] == [2, 1, 1]


GOOD = '{"prompt": "q", "contains": "a"}\n'
BOMB = "- prompt: q\n  contains: a\n  a0: &a0 [x, x]\n" + "".join(
    f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", GOOD + '{"prompt": "q", "contians": "a"}', "line 2: .*Did you mean contains"),
        ("a.jsonl", GOOD + '{"prompt": "q"}', "line 2: The case has no check"),
        ("a.jsonl", GOOD + '{"question": "q", "contains": "a"}', "line 2: .*prompt is missing"),
        ("a.jsonl", GOOD + '{"prompt": "q", "contains": ""}', "line 2: contains is empty"),
        ("a.jsonl", GOOD + '{"prompt": "q", "contains": true}', "line 2: contains must be text"),
        ("a.jsonl", GOOD + '{"prompt": "q", "contains": "a", "contains": "b"}', "line 2: contains is given twice"),
        ("a.jsonl", GOOD + '{"prompt": "q", "regex": "[a-"}', "line 2: The regex .* is not valid"),
        ("a.jsonl", GOOD + '{"prompt": "q", "regex": "((a{999}){999}){999}"}', "line 2: .*past the limit"),
        ("a.jsonl", GOOD + '{"prompt": "q", "schema": {"type": "text"}}', r"line 2: The schema .* at \$.type"),
        ("a.jsonl", GOOD + '{"prompt": "q", "contains": "a", "temperature": -1}', "line 2: temperature cannot"),
        ("a.jsonl", GOOD + '{"prompt": "q", "choices": ["x", "y"], "answer": 1}', "line 2: answer cannot be '1'"),
        ("a.jsonl", GOOD + '{"prompt": "q", "choices": ["x", "y"], "answer": "x", "regex": "x"}', "2: .*no effect"),
        ("a.jsonl", GOOD + '{"prompt": "\\ud800", "contains": "a"}', "line 2: "),
        ("a.jsonl", GOOD + '{"prompt": "q", "conta', "line 2: It is cut off"),
        ("a.jsonl", GOOD + '{"a":' * 100_000, "line 2: It nests too deeply"),
        ("a.jsonl", GOOD + "7", "line 2: A case is a mapping"),
        ("a.jsonl", GOOD.encode() + b'{"prompt": "caf\xe9"}', "line 2: This is not UTF-8"),
        ("a.jsonl", "\n", "no cases"),
        ("a.csv", 'prompt,contains\n"a\nb",c\nHello, world,d\n', "line 4: The cell 'd' is under no heading"),
        ("a.csv", 'prompt,contains\nq,a\n"q,a\nq,a\n', "line 3: Its quotes do not match"),
        ("a.csv", "prompt;contains;temperature\nq;a;0,7\n", "line 2: temperature cannot be '0,7'"),
        ("a.csv", "question,answer\nq,a\n", "no column named prompt"),
        ("a.csv", b"PK\x03\x04\x14\x00\x06\x00", "Excel"),
        ("a.yaml", "- prompt: q\n  contains: a\n- prompt: a: b\n", "line 3: This is not valid YAML"),
        ("a.yaml", "- prompt: !!python/name:os.getcwd q\n", "line 1: The tag"),
        ("a.yaml", "- &a {prompt: *a}\n", "nests too deeply, or holds itself"),
        ("a.yaml", BOMB, "line 1: .*more than the limit"),
        ("a.xlsx", "", "does not end in"),
    ],
    ids=range(28),
)
def test_a_bad_case_is_named_by_its_line(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_what_is_passed_over_or_easily_missed_is_announced_once(read, caplog):
    cases = read("a.csv", "Title\nprompt,contains,notes\nq,a ,x\nr,b ,y\n")
    assert [(case.contains, case.extra) for case in cases] == [(("a ",), {"notes": "x"}), (("b ",), {"notes": "y"})]
    header, space, unused = caplog.messages
    assert "on line 2" in header and "line 3: A cell has white space" in space and "not used: notes" in unused


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [("c.jsonl", "", '{"prompt": "a", "contains": "b"}\n\n'), ("c.csv", "prompt,contains\n", '"a\nb",c\n')],
)
def test_too_many_cases_are_refused_before_any_is_checked(tmp_path, monkeypatch, name, head, row):
    monkeypatch.setattr("tokenglass.evals.cases.source.MOST_CASES", 3)
    (path := tmp_path / name).write_text(head + row * 3)
    assert len(list(read_cases(path))) == 3
    path.write_text(head + row * 4)
    with pytest.raises(InputError, match="limit of 3 cases"):
        next(read_cases(path))
