import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenglass.text.edits import ABSENT, Diff

FACTS = ["Hotels cost 200 a night.", "Leave is 25 days.", "The desk budget is 600.", "Ask Ann first.", "Keep receipts."]


def found(a, b):
    return [(edit.kind, edit.before, edit.after) for edit in Diff(a, b).edits]


def atoms(edits):
    return {atom for edit in edits for atom in edit.atoms}


PIECES = [
    "One two.",
    "Two one three.",
    "x",
    "好\u3002",
    " ",
    "  ",
    "\n",
    "\n\n",
    "\r\n",
    "\n---\n",
    '{"a": 1}',
    "[1, 2]",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=9).map("".join)
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 1.0]) | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["a", "b", "a.b", ""]), inner),
    max_leaves=8,
)
EITHER = st.tuples(TEXTS, TEXTS) | st.tuples(VALUES, VALUES) | st.tuples(VALUES.map(json.dumps), VALUES.map(json.dumps))


@settings(max_examples=400)
@given(EITHER, st.randoms())
def test_no_edit_gives_one_value_and_all_give_the_other(pair, chance):
    diff = Diff(*pair)
    assert json.dumps([diff.apply(()), diff.apply(atoms(diff.edits))]) == json.dumps(pair)
    assert all(atoms(edit.finer) == edit.atoms for edit in diff.edits if edit.finer)
    assert diff.apply(atoms(edit for edit in diff.edits if chance.random() < 0.5)) is not ABSENT


@pytest.mark.parametrize("joint", [" ", "\n", "\n\n", "\r\n\r\n", "\n\n---\n\n"])
def test_a_moved_passage_is_one_move_beside_a_change_to_it(joint):
    edited = FACTS[4].replace("receipts", "receipts safe")
    a, b = joint.join(FACTS), joint.join([edited, *FACTS[:4]])
    assert found(a, b) == [("moved", edited, edited), ("changed", FACTS[4], edited)]
    diff = Diff(a, b)
    assert [diff.apply(edit.atoms) for edit in diff.edits] == [
        joint.join([FACTS[4], *FACTS[:4]]),
        joint.join([*FACTS[:4], edited]),
    ]


def test_neighbours_that_move_together_and_a_sentence_that_changes_paragraph():
    assert [kind for kind, _, _ in found("\n".join(FACTS), "\n".join(FACTS[3:] + FACTS[:3]))] == ["moved"]
    a, b = "{} {} {}\n\n{} {}".format(*FACTS), "{0} {2}\n\n{3} {1} {4}".format(*FACTS)
    assert found(a, b) == [("moved", FACTS[1], FACTS[1])]


def test_a_sentence_is_cut_into_words_and_a_new_passage_into_sentences():
    diff = Diff("Hotels cost 200 and desks cost 600.", "Hotels cost 250 and desks cost 750.\n\nAsk Ann. Be kind.")
    changed, added = diff.edits
    assert [edit.words for edit in changed.finer] == [("200", "250"), ("600", "750")]
    assert [edit.after for edit in added.finer] == ["Ask Ann.", "Be kind."]
    assert (
        diff.apply(changed.finer[1].atoms | added.finer[1].atoms) == "Hotels cost 200 and desks cost 750.\n\nBe kind."
    )


@pytest.mark.parametrize("style", [{}, {"indent": 2}, {"separators": (",", ":"), "ensure_ascii": False}])
def test_json_is_compared_by_path(style):
    a = {"at": "10:00", "rooms": [{"town": "Köln", "price": 80}, {"town": "Oban", "price": 90}]}
    b = {"at": "10:05", "rooms": [{"town": "Köln", "price": 80}, {"town": "Oban", "price": 95}], "more": True}
    assert found(json.dumps(a, **style), json.dumps(b, **style)) == [
        ("changed", 'at: "10:00"', 'at: "10:05"'),
        ("changed", "rooms[1].price: 90", "rooms[1].price: 95"),
        ("added", "", "more: true"),
    ]


def test_large_and_deep_values_are_compared():
    lines = [f"Rule {n} is dull." for n in range(20_000)]
    assert found("\n".join(["a", *lines, "c"]), "\n".join(["A", *lines, "C"])) == [
        ("changed", *p) for p in ("aA", "cC")
    ]
    assert len(found("[" * 900 + "1" + "]" * 900, "[" * 900 + "2" + "]" * 900)) == 1
