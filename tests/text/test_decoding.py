import pytest
import tiny
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.text.decoder import StreamDecoder
from tokenglass.text.tokenizer import Tokenizer

FAMILIES = [tiny.byte_tokenizer, tiny.sentencepiece_tokenizer]
OTTER = [" <0xF0><0x9F>", "<0xA6>", "<0xA6>"]


def test_a_character_is_sent_whole_or_ends_as_one_replacement(scripted):
    model = scripted(*OTTER)
    assert list(model.complete(">", stream=True)) == [" ", "🦦"]
    assert list(model.complete(">", stream=True, max_tokens=2)) == [" ", "\ufffd"]
    assert model.complete(">", max_tokens=2).text == " \ufffd"


def test_the_record_keeps_the_bytes_of_a_partial_character(scripted):
    run = scripted("<0xC3>", "<0x9F>").complete(">")
    assert (run.text, [(step.token, step.top[0].token) for step in run.steps[:2]]) == (
        "ß",
        [((195,),) * 2, ((159,),) * 2],
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_leading_spaces_of_an_answer_survive(tmp_path, family):
    model = tg.load(tiny.llama(tmp_path, tokenizer=family()))
    ids = {model.tokenizer.piece(n): n for n in model.token_ids.tolist()}
    forced = dict(enumerate([ids[b" "]] * 3 + [ids[b" a"]]))
    order = model.prepare(model.complete("def area(r):\n", max_tokens=0).request, {"max_tokens": 4})
    stream = model.start(order, forced=forced)
    assert "".join(stream) == stream.run.text == "    a"


def test_the_dummy_space_goes_once_at_the_true_start(tmp_path):
    model = tg.load(tiny.llama(tmp_path, tokenizer=tiny.sentencepiece_tokenizer()))
    order = model.prepare(model.complete("", max_tokens=0).request, {"max_tokens": 2})
    assert model.start(order, forced=dict.fromkeys([0, 1], model.tokenizer.id_of("▁a"))).run.text == "a a"


@pytest.mark.parametrize("family", FAMILIES)
@given(text=st.text().filter(lambda text: "▁" not in text))
def test_pieces_decode_as_the_library_does(family, text):
    theirs = family()
    ids = theirs.encode(text, add_special_tokens=False).ids
    assert Tokenizer(theirs.to_str()).decode(ids) == theirs.decode(ids, skip_special_tokens=False)


@given(
    pieces=st.lists(st.lists(st.sampled_from(b"ab \xc3\x9f\xf0"), max_size=4).map(bytes)),
    stops=st.lists(st.text("abß", min_size=1, max_size=4), max_size=3),
)
def test_the_text_does_not_depend_on_where_tokens_end(pieces, stops):
    decoder, text = StreamDecoder(stops), ""
    for piece in pieces:
        text += decoder.push(piece) if decoder.stopped_by is None else ""
    whole = b"".join(pieces).decode(errors="replace")
    for end in range(len(whole) + 1):
        if hits := [stop for stop in stops if whole[:end].endswith(stop)]:
            whole = whole[: end - max(map(len, hits))]
            break
    assert text + decoder.finish() == whole


def test_saved_truncation_and_padding_are_not_applied():
    saved = tiny.byte_tokenizer()
    saved.enable_truncation(3)
    saved.enable_padding(length=50)
    assert len(Tokenizer(saved.to_str()).encode("0123456789").ids) == 10


def test_a_word_level_tokenizer_cannot_be_made_to_forge_a_control_token():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<eos>": 0, "a": 1}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.add_special_tokens(["<eos>"])
    tokenizer = Tokenizer(words.to_str())
    assert tokenizer.decode(tokenizer.encode("a a").ids) == "a a"
    with pytest.raises(tg.InputError, match="as ordinary text"):
        tokenizer.encode("a <eos>", plain=[(0, 7)])
    with pytest.raises(tg.InputError, match="cannot encode"):
        tokenizer.encode("b")
