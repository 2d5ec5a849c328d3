"""Templates, renamed columns, breakdowns, and what the exports keep of a case."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import tokenglass as tg

ROWS = [("France", "Paris", "Europe"), ("Australia", "Canberra", "Oceania"), ("Turkey", "Ankara", "Europe")]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name, text: (tmp_path / name).write_bytes(text.encode()) and name


@pytest.fixture
def countries(write):
    return write("c.csv", "Country,Expected City,Region\n" + "".join(",".join(row) + "\n" for row in ROWS))


def prompts(result):
    return [result.run(case.samples[0].run).request.messages[-1]["content"] for case in result.results()]


def test_a_template_and_renamed_columns_give_the_plain_files_runs(quiz, write, countries, caplog):
    template = write("p.txt", "What is the capital of {{ Country }}?\r\n")
    result = tg.evaluate(quiz, countries, prompt=template, columns={"contains": "expected city"}, temperature=0)
    plain = [{"prompt": f"What is the capital of {country}?", "contains": city} for country, city, _ in ROWS]
    wanted = tg.evaluate(quiz, plain, temperature=0)
    assert [c.samples[0].digest for c in result.results()] == [c.samples[0].digest for c in wanted.results()]
    assert result.pass_rate == wanted.pass_rate and caplog.text.count("not used: region.") == 1


def test_cells_reach_the_prompt_as_written_and_are_never_a_template_themselves(quiz, write):
    cases = write("c.csv", 'context,n,contains\n"{{ 7*7 }} <b>",1.10,x\n007,TRUE,x\nplain,12,x\n')
    result = tg.evaluate(quiz, cases, prompt=write("p.txt", "{{ context }}|{{ n }}"))
    assert prompts(result) == ["{{ 7*7 }} <b>|1.10", "007|TRUE", "plain|12"]


def test_a_template_wraps_the_last_question_and_may_ask_whether_a_column_is_there(quiz, write):
    turns = [{"role": role, "content": role} for role in ("user", "assistant", "user")]
    cases = [{"messages": turns, "hint": "h", "contains": "x"}, {"prompt": "q", "contains": "x"}]
    result = tg.evaluate(quiz, cases, prompt=write("p.txt", "<{{ prompt }}>{% if hint %} {{ hint }}{% endif %}"))
    assert prompts(result) == ["<user> h", "<q>"]


@pytest.mark.parametrize(
    ("template", "options", "message"),
    [
        ("Hello\n{{ contry }}", {}, r"c\.csv.*line 2.*contry is missing or empty, and line 2 of p\.txt"),
        ("{{ country }}\n\n{% if regoin %}x{% endif %}", {}, r"p\.txt.*line 3.*No case in c\.csv has regoin"),
        ("a\n{{ country", {}, "line 2.*not a valid template"),
        ("No variable", {}, "uses no column"),
        ("{{ country.__class__.__mro__ }}", {}, "unsafe"),
        ("{{ country * 10**10 }}", {}, "absurdly large"),
        ("{{ country }}", {"by": "continent"}, "none named continent.*region"),
        ("{{ country }}", {"columns": {"contains": "expected"}}, "nothing under expected"),
        ("{{ country }}", {"columns": {"contains": "expected_city", "id": "number"}}, "names number, which no case"),
        ("{{ country }}", {"columns": {"contains": "expected_city", "prompt": "region"}}, "leaves out the case's own"),
        ("{{ country }}", {"columns": {"contans": "expected_city"}}, "Did you mean contains"),
        ("{{ country }}", {"columns": {"contains": "expected_city", "region": "country"}}, "has its own"),
    ],
)
def test_a_mistake_is_named_before_the_model_loads(write, countries, template, options, message):
    options = {"columns": {"contains": "expected_city"}} | options
    with pytest.raises(tg.InputError, match=message):
        tg.evaluate(lambda: pytest.fail("loaded"), countries, prompt=write("p.txt", template), **options)


def test_rates_by_a_column_and_exports_that_keep_the_files_own(cli, quiz, write):
    cases = write(
        "c.csv", "q,contains,region,run\nFrance,Paris,=Europe,1.10\nTurkey,Ankara,=Europe,2\nAustralia,Can,,3\n"
    )
    given = "-m", quiz.identity.name, "--temperature", 0, "--column", "prompt=Q", "--by", "Region"
    status, out, _ = cli("eval", cases, *given, "--json", "--csv", "o.csv", "--junit", "o.xml")
    groups = [(g["value"], g["cases"], g["pass_rate"]) for g in json.loads(out)["groups"]["region"]]
    assert (status, groups) == (0, [("=Europe", 2, 0.5), (None, 1, 1.0)])
    with Path("o.csv").open(encoding="utf-8-sig", newline="") as file:
        first = next(csv.DictReader(file))
    assert (first["q"], first["region"], first["case run"], len(first["run"])) == ("France", "'=Europe", "1.10", 12)
    assert {"name": "region", "value": "=Europe"} in [one.attrib for one in ElementTree.parse("o.xml").iter("property")]
    assert ["1.10", "1", "100%"] in [
        row.split()[:3] for row in cli("eval", "--result", "last", "--by", "run")[1].split("\n")
    ]
