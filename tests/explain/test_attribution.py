import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.text.sentences import sentence_spans

FACT = "The limit is 600."
RULES = [
    {"after": ">", "contains": "Be brief", "next": {"$": 0.9, "Well": 0.1}},
    {"after": ">", "next": {"$": 0.3, "Well": 0.7}},
    {"after": "$", "contains": FACT, "next": {"600": 0.8, "750": 0.2}},
    {"after": "$", "next": {"600": 0.1, "750": 0.9}},
    {"next": {"<end>": 1}},
]


@pytest.fixture
def answer(table):
    model = table(RULES, chat_template="{% for m in messages %}{{ m.content }}\n{% endfor %}>", context=20_000)

    def ask(*texts):
        documents = [tg.Document(f"{n}.txt", text) for n, text in enumerate(texts)]
        return model.chat("Limit?", system="Be brief. Be kind.", documents=documents, temperature=0)

    return ask


def test_each_part_is_left_out_and_the_weightiest_is_cut_into_sentences(answer):
    result = tg.why(answer("Leave is 25 days.", f"Ask first. {FACT} Keep receipts."))
    assert [part.name for part in result.parts] == ["1.txt", "system", "0.txt", "user"]
    assert [part.drop for part in result.parts] == pytest.approx([math.log(8), math.log(3), 0, 0])
    assert [sentence.drop for sentence in result.sentences] == pytest.approx([0, math.log(8), 0])
    assert result.verdict == (
        "The answer rests most on the document 1.txt: without that, it is 8 times less probable. "
        f'Within the document 1.txt, this counts most: "{FACT}"'
    )
    assert all(run.text == "$600" and tg.replay(run) for run in result.runs)
    assert FACT not in result.sentences[1].run.prompt.text


def test_focus_and_narrow_choose_the_words_and_the_part(answer):
    run = answer(FACT)
    assert [part.drop for part in tg.why(run, focus="600").parts] == pytest.approx([math.log(8), 0, 0])
    assert [sentence.drop for sentence in tg.why(run, narrow="system").sentences] == pytest.approx([math.log(3), 0])


def test_a_long_document_is_narrowed_down_within_the_budget(answer):
    filler = [f"Rule {n} is dull." for n in range(400)]
    result = tg.why(answer(" ".join([*filler[:271], FACT, *filler[271:]])))
    assert result.complete
    assert max(result.sentences, key=lambda sentence: sentence.drop).text == f"{FACT} "


@pytest.mark.parametrize("focus", [None, "600"])
def test_a_fact_that_is_stated_twice_is_found_in_both_places(answer, focus):
    result = tg.why(answer(f"Ask first. {FACT}", "Leave is 25 days.", f"{FACT} Keep receipts."), focus=focus)
    assert [(o.name, o.text.strip()) for o in result.together] == [("0.txt", FACT), ("2.txt", FACT)]
    assert result.together[0].drop == pytest.approx(math.log(8))
    assert "rests on 2 sentences, of which any one is enough" in result.verdict
    assert FACT not in result.together[0].run.prompt.text
    assert result.together[0].run in result.runs


@pytest.fixture
def pasted(table):
    """The question weighs more than the fact, which may also be put in words."""
    rules = [
        {"after": ">", "contains": [fact, "limit"], "next": {"600": 0.9, "750": 0.1}} for fact in ("600", "ix hundred")
    ]
    rules += [{"after": ">", "contains": "limit", "next": {"600": 0.1, "750": 0.9}}]
    rules += [{"after": ">", "next": {"600": 0.001, "750": 0.999}}, {"next": {"<end>": 1}}]
    model = table(rules, chat_template="{% for m in messages %}{{ m.content }}\n{% endfor %}>")
    return lambda text: tg.why(model.chat(text, temperature=0))


@pytest.mark.parametrize(
    "layout",
    [
        "Context:\n{}\n\nWhat is the limit?\nAnswer:",
        "What is the limit?\n\n{}",
        "{}\nTell me the limit.",
        "Give the limit.\n{}",
    ],
)
def test_passages_pasted_around_the_question_are_narrowed_down_and_the_question_is_not_named(pasted, layout):
    result = pasted(layout.format("Leave is 25 days.\nKeep all your receipts.\nYou may spend 600."))
    assert result.verdict.endswith('this counts most: "You may spend 600."')
    assert ["limit" in o.text for o in result.sentences if o.question] == [True]
    assert max(result.sentences, key=lambda sentence: sentence.drop).question


def test_a_fact_that_is_repeated_in_other_words(pasted):
    result = pasted("Leave is 25 days. You may spend 600. Keep receipts. Six hundred is the most. What is the limit?")
    assert [o.text for o in result.together] == ["You may spend 600. ", "Six hundred is the most. "]


def test_a_sentence_that_only_shares_a_word_with_the_source_is_no_second_source(table):
    rules = [
        {"after": ">", "contains": "600", "next": {"600": 0.99, "750": 0.01}},
        {"after": ">", "next": {"600": 0.01, "750": 0.99}},
        {"after": "600", "contains": " per ", "next": {" per": 0.99, " a": 0.01}},
        {"after": "600", "next": {" per": 0.01, " a": 0.99}},
        {"next": {"<end>": 1}},
    ]
    model = table(rules, chat_template="{% for m in messages %}{{ m.content }}\n{% endfor %}>")
    result = tg.why(model.chat("Hotels cost 90 per night. Spend 600 per year. What is the limit?", temperature=0))
    assert result.together == () and result.verdict.endswith('"Spend 600 per year."')


def test_a_bare_question_is_no_source(pasted):
    assert pasted("What is the limit?").verdict.startswith("The prompt holds nothing but the question")


def test_running_out_of_budget_is_said(cli, answer):
    tg.Store().keep(answer(FACT))
    data = json.loads(cli("why", "last", "--budget", 1, "--json")[1])
    assert (data["complete"], [part["run"] is None for part in data["parts"]]) == (False, [False, True, True])
    assert "could not be tested" in data["verdict"]
    assert tg.open_run(data["parts"][0]["run"]).parent == data["run"]


def test_a_raw_prompt_is_cut_into_sentences(table):
    result = tg.why(table(RULES).complete(f"Hello. {FACT} It is $", temperature=0))
    assert [sentence.drop for sentence in result.sentences] == pytest.approx([0, math.log(8), math.inf])
    assert (result.complete, result.to_data()["sentences"][2]["drop"]) == (True, None)
    assert repr(result).startswith('Within the user\'s message, this counts most: "The limit is 600."')


def test_sentences_end_at_stops_and_lines():
    sentences = ["Pay 2.5, e.g. by card. ", '"Why?" ', "Because\r\n\r\n", "1. First\n", "好\u3002", "End"]
    text = "".join(sentences)
    assert [text[start:end] for start, end in sentence_spans(text)] == sentences


@given(st.text(". \nAa1"))
def test_sentences_cover_the_text_and_none_is_blank(text):
    sentences = [text[start:end] for start, end in sentence_spans(text)]
    assert "".join(sentences) == (text if text.strip() else "")
    assert all(sentence.strip() for sentence in sentences)
