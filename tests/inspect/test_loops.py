from hypothesis import given
from hypothesis import strategies as st

from tokenglass.inspect.loops import FEWEST_REPEATED, find_loop, repeating_end


@given(st.text("ab", max_size=6), st.text("abc", max_size=10), st.integers(0, 9))
def test_the_longest_repeating_end_is_found(opening, unit, rounds):
    text = opening + unit * rounds + unit[:2]
    fitting = (
        (start, length)
        for start in range(len(text))
        for length in range(1, len(text))
        if len(text) - start - length >= max(length, FEWEST_REPEATED) and text[start + length :] == text[start:-length]
    )
    assert repeating_end(list(text)) == next(fitting, None)


def test_an_answer_that_ends_by_itself_is_no_loop(scripted):
    model = scripted("x", *["a", "\x1b"] * 6)
    assert find_loop(model.complete(">")) is None
    loop = find_loop(model.complete(">", max_tokens=12))
    assert str(loop) == 'Loop: from step 1 on, the answer repeats "a\\x1b" 5 times.'
