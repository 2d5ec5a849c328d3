import pytest

import tokenglass as tg
from tokenglass.display.phrases import edits

RULES = "Today is {}.\nAnswer briefly, and from the policy alone.\n\nHotels cost {}. Leave is 25 days. Desks cost {}."


def test_why_lists_every_edit_of_one_message(llama):
    a, b = (
        llama.chat("Desks?", system=RULES.format(*values), seed=1, max_tokens=1)
        for values in (("Monday", 200, 600), ("Tuesday", 250, 750))
    )
    (change,) = tg.why(a, b, model=llama).changed
    assert change.detail == (
        '3 edits: "Today is Monday." → "Today is Tuesday."; "Hotels cost 200." → "Hotels cost 250."; '
        '"Desks cost 600." → "Desks cost 750."'
    )


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        ("a\nb\nc\nd", "b\nc\nnew\nd", '2 edits: removed "a"; added "new"'),
        ("a\nb\nc", "a \nb\nC", '2 edits: "a" → "a "; "c" → "C"'),
        ("a\nb\nc", "a\n\nb\nC", '2 edits: added an empty line; "c" → "C"'),
        ("a\nb\nc", "a\nB\nc", '"b" → "B"'),
        ("a\nb\nc", "b\nc\na", 'moved "a"'),
    ],
)
def test_added_and_removed_lines_and_white_space_are_shown(before, after, shown):
    assert edits(before, after) == shown


def test_many_edits_are_counted_and_cut_short():
    before, after = ("".join(f"{word} {n}\n" for n in range(40)) for word in ("old", "new"))
    shown = edits(before, after)
    assert (shown[:10], shown.count("→"), shown[-3:]) == ("40 edits: ", 6, "; …")


def test_edits_far_apart_are_both_shown():
    filler = "The same.\n" * 3000
    assert edits(f"a\n{filler}c", f"A\n{filler}C") == '2 edits: "a" → "A"; "c" → "C"'
