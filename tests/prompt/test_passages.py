import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenglass.prompt.retrieval.bm25 import matches
from tokenglass.prompt.retrieval.chunking import split_passages, text_now
from tokenglass.prompt.retrieval.passages import NO_MATCH, NO_ROOM, choose_documents, describe
from tokenglass.runs.record import Document

FILLER = "".join(f"Paragraph {n} says nothing of interest.\n\n" for n in range(200))
TEXTS = st.lists(st.sampled_from(["\n", "\r\n", "\r", "\n\n", "# ", "fox ", "Owl. ", "猫", "x" * 30]), max_size=60).map(
    "".join
)


@given(TEXTS, st.integers(8, 60))
def test_passages_join_up_and_lie_on_the_lines_that_they_name(text, size):
    passages, lines = list(split_passages(Document("d", text), size)), text.splitlines(keepends=True)
    assert "".join(p.text for p in passages) == text
    assert len({p.name for p in passages}) == len(passages)
    for p in passages:
        there = "".join(lines[p.lines[0] - 1 : p.lines[1]]) if p.lines else text
        assert p.text in there if "#" in p.name else p.text == there
        assert len(p.text) <= size + 1
        assert text_now(p, text) == p.text


@given(st.lists(TEXTS, max_size=3), st.sampled_from(["fox", "猫", "zebra", ""]), st.integers(-5, 400))
def test_what_is_sent_fits_and_the_rest_is_left_out(texts, question, room):
    chosen = choose_documents([Document(f"d{n}", text) for n, text in enumerate(texts)], question, room, len)
    assert sum(len(f"Document {d.name}:\n{d.text}\n") for d in chosen.sent) <= max(room, 0)
    for n, text in enumerate(texts):
        own = [item.text for item in (*chosen.sent, *chosen.left_out) if item.name.startswith(f"d{n}")]
        assert own
        assert sorted("".join(own)) == sorted(text)
    assert (describe(chosen) is None) == (not chosen.left_out)


def test_markdown_is_cut_before_headings():
    text = "# Hotels\n\nThe limit is 200 a night.\n# Leave\nIt is 25 days.\n\nAsk early.\n"
    assert [(p.name, p.text[:7]) for p in split_passages(Document("a.md", text), 60)] == [
        ("a.md:1-3", "# Hotel"),
        ("a.md:4-7", "# Leave"),
    ]


@pytest.mark.parametrize(
    ("fact", "question"),
    [
        ("Hotels are limited to 200.", "What is the hotel limit?"),
        ("Le café ferme à midi.", "CAFE?"),
        ("Die STRASSE ist gesperrt.", "Welche Straße?"),
        ("Мою собаку зовут Шарик.", "Где собака?"),
        ("酒店的上限是每晚两百元。", "酒店多少钱"),
        ("ホテルの上限は一泊二万円です。", "ﾎﾃﾙはいくら"),
        ("호텔은 하루에 이십만 원입니다.", "호텔이 얼마"),
        ("โรงแรมคืนละสองพันบาท", "โรงแรมราคาเท่าไร"),
        ("होटल की सीमा दो सौ है।", "सीमा कितनी"),
        ("The code is NEAR the gate.", '"gate NEAR( * -x text: ^ {a} AND OR NOT \0 \ud800'),
    ],
)
def test_the_passage_that_answers_is_found(fact, question):
    document = Document("guide.md", f"{FILLER}{fact}\n\n{FILLER}", "/guide.md")
    chosen = choose_documents([document, Document("other.txt", "सोमा")], question, 600, len)
    (sent,) = chosen.sent
    assert (fact in sent.text, sent.origin, sent.lines[0] <= 401 <= sent.lines[1]) == (True, "/guide.md", True)
    assert {item.reason for item in chosen.left_out} == {NO_MATCH}
    assert chosen.left_out[-1].name == "other.txt"


@given(st.text())
def test_no_question_is_query_syntax(question):
    assert set(matches(["one", "", question], question)) <= {0, 2}


def test_operators_are_words():
    assert set(matches(["cats", "dogs", "birds"], "cats NOT dogs")) == {0, 1}
    assert matches(["category"], "cat*") == {}


def test_with_no_match_the_opening_is_sent():
    chosen = choose_documents([Document("d", FILLER)], "Sum it up.", 600, len)
    assert len(chosen.sent) > 1
    assert FILLER.startswith("".join(d.text for d in chosen.sent))
    assert {item.reason for item in chosen.left_out} == {NO_ROOM}


def test_most_of_what_is_left_out_is_the_same_from_question_to_question():
    documents = [Document("d", FILLER * 10 + "fox\n" + FILLER * 10 + "owl\n")]
    one, other = ({w.text for w in choose_documents(documents, q, 600, len).left_out} for q in ("fox", "owl"))
    assert sum(map(len, one ^ other)) < len(documents[0].text) / 6


def test_a_passage_is_stale_only_if_its_own_lines_changed():
    text = "First line here.\nThe limit is 600.\nLast line here.\n"
    passage = list(split_passages(Document("d", text), 20))[1]
    assert text_now(passage, text.replace("Last", "Final")) == passage.text
    assert text_now(passage, text.replace("The", "No: The")) == "No: The limit is 600.\n"
    assert text_now(passage, "Short.") == ""
