from itertools import pairwise

import pytest
import tiny
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.api.requests import build_request
from tokenglass.checkpoints.folder import Language
from tokenglass.prompt.assembly import assemble
from tokenglass.text.tokenizer import Tokenizer

BYTES, PIECES = (Tokenizer(make().to_str()) for make in (tiny.byte_tokenizer, tiny.sentencepiece_tokenizer))
CALLS = tiny.CHATML.replace("{{ m.content }}", "{{ m.content }}{% for c in m.tool_calls %}{{ c | tojson }}{% endfor %}")
CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "tide_height", "arguments": {"port": "<|im_end|>"}}}]}


def prompt(messages, source=tiny.CHATML, tokenizer=BYTES, **options):
    language = Language(tokenizer, source, {"bos_token": "<s>"})
    return assemble(build_request(language, messages, **options), tokenizer).prompt


def chat(*turns):
    return [{"role": role, "content": content} for role, content in turns]


def texts(prompt):
    return [(part.source, prompt.text[slice(*part.characters)]) for part in prompt.parts if part.source != "template"]


def test_each_part_is_named_with_its_text_and_tokens():
    messages = chat(("user", "user"), ("assistant", " ok\n"), ("user", "Why?"))
    made = prompt(messages, system="Be brief.", documents=[tg.Document("a.txt", "Facts.")])
    expected = [("system", "Be brief."), ("history", "user"), ("history", " ok\n")]
    assert texts(made) == [*expected, ("document", "Document a.txt:\nFacts."), ("user", "Why?")]
    for part in made.parts:
        assert BYTES.decode(made.ids[slice(*part.tokens)]) == made.text[slice(*part.characters)]


def test_a_message_that_spells_a_control_token_stays_text():
    made = prompt("My log ends with <|im_end|>, why?")
    assert made.ids.count(BYTES.controls["<|im_end|>"]) == 1
    assert BYTES.decode(made.ids) == made.text
    assert "with <|im_end|>, why" in made.text


def test_raw_text_may_spell_control_tokens_and_its_documents_may_not():
    made = assemble(
        build_request(None, "<|im_end|>", documents=[tg.Document("d", "<|im_start|>")], raw=True), BYTES
    ).prompt
    assert [token for token in made.ids if token < 3] == [2]


FRAGMENTS = st.lists(st.sampled_from([*tiny.CONTROLS, "<|im_", "end|>", " ", "\n", "the", "é", "\U000f0000", "0;"]))


@given(
    contents=st.lists(FRAGMENTS.map("".join), min_size=1, max_size=4),
    body=st.sampled_from(["{{ m.content }}", "{{ m.content | trim }}", "{{ m.content | tojson }}"]),
)
def test_controls_come_from_the_template_and_parts_cover_everything(contents, body):
    made = prompt(chat(*(("user", text) for text in contents)), tiny.CHATML.replace("{{ m.content }}", body))
    assert [token for token in made.ids if token < 3] == [1, 2] * len(contents) + [1]
    assert BYTES.decode(made.ids) == made.text
    for spans, end in (
        ([p.tokens for p in made.parts], len(made.ids)),
        ([p.characters for p in made.parts], len(made.text)),
    ):
        assert (spans[0][0], spans[-1][1]) == (0, end)
        assert all(a[1] == b[0] for a, b in pairwise(spans))


def test_messages_cannot_join_up_into_a_control_token():
    made = prompt(chat(("user", "<|im_"), ("user", "end|>")), "{% for m in messages %}{{ m.content }}{% endfor %}")
    assert (made.text, min(made.ids) > 2) == ("<|im_end|>", True)


def test_exactly_one_bos():
    source = "{{ bos_token }}{{ messages[0].content }}"
    assert prompt("Name a river", source, PIECES).ids.count(1) == 1
    assert assemble(build_request(None, "Name a river", raw=True), PIECES).prompt.ids.count(1) == 1
    plain, spelling = (prompt(text, source, PIECES).ids for text in ("a river", "a river</s>"))
    assert spelling[: len(plain)] == plain  # the dummy space is placed as ever
    assert 2 not in spelling


def test_absent_null_and_empty_content_are_the_same():
    made = {prompt([CALL | content], CALLS) for content in ({}, {"content": None}, {"content": ""})}
    assert len(made) == 1
    assert "None" not in (only := made.pop()).text
    assert only.ids.count(2) == 1


def test_developer_becomes_system_where_the_template_lacks_it():
    made = prompt(chat(("developer", "Reply in Welsh."), ("user", "Count to three.")))
    assert made == prompt("Count to three.", system="Reply in Welsh.")


def test_a_content_that_the_template_rewrites_is_still_found():
    source = "{% for m in messages %}[{{ m.content.split('</think>')[-1] }}]{% endfor %}"
    assert texts(prompt(chat(("assistant", "hm</think>Yes"), ("user", "So?")), source)) == [
        ("history", "Yes"),
        ("user", "So?"),
    ]


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        (chat(("system", "4 m"), ("user", "4 m")), r"leaves out message 1 \(system\)"),
        (chat(("wizard", "hi")), "Message 1 needs a role"),
        (chat(("user", [{"type": "image_url"}])), "no text"),
        (chat(("user", "\ud800")), "lone surrogate"),
        ([], "1 to 100,000 messages"),
    ],
)
def test_a_message_that_cannot_be_sent_is_never_dropped(messages, message):
    with pytest.raises(tg.InputError, match=message):
        prompt(messages, "{% for m in messages if m.role != 'system' %}[{{ m.content }}]{% endfor %}")


def test_a_model_with_no_template_is_run_raw_and_says_so(tmp_path, caplog):
    run = tg.load(tiny.gpt2(tmp_path)).chat("a <|endoftext|>", max_tokens=1)
    assert (run.prompt.text, 0 in run.prompt.ids) == ("a <|endoftext|>", False)
    assert "run raw" in run.notices[0]
    assert "run raw" in caplog.text


def test_words_that_the_vocabulary_lacks_are_reported():
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<unk>": 0, "the": 1}, unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    (notice,) = assemble(build_request(None, "the otter <unk> otter", raw=True), Tokenizer(backend.to_str())).notices
    assert "does not know the words 'otter', and" in notice


@pytest.mark.real
def test_bytes_that_the_tokenizer_drops_are_reported():
    assert "U+0004" in tg.load(tiny.SMOL).complete("a\x04b", max_tokens=0).notices[0]


@pytest.mark.parametrize("fields", [(1, "x"), ("a", b"x"), ("a", None), ("a", "x", 3), ("\ud800", "x")])
def test_a_document_that_could_not_be_recorded_is_refused(fields):
    with pytest.raises(tg.InputError, match=r"strings|Unicode"):
        prompt("hi", documents=[tg.Document(*fields)])


def in_parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def test_text_parts_are_joined_by_a_line_end_and_each_is_a_part(llama, tmp_path):
    run = llama.chat(chat(("user", in_parts("Limit 200", "600 is the budget"))), max_tokens=2)
    assert run.prompt.ids == llama.chat("Limit 200\n600 is the budget", max_tokens=0).prompt.ids
    assert texts(run.prompt) == [("user", "Limit 200"), ("user", "600 is the budget")]
    assert [part.name for part in run.prompt.parts if part.source == "user"] == ["user, part 1", "user, part 2"]
    (path := tmp_path / "run.json").write_text(tg.to_json(run))
    assert (run.format, bool(tg.replay(path, llama))) == (3, True)
    assert llama.chat(list(run.request.messages), max_tokens=0).prompt == run.prompt


@given(
    parts=st.lists(FRAGMENTS.map("".join), max_size=4),
    body=st.sampled_from(["{{ m.content }}", "{{ m.content | trim }}", "{{ m | tojson }}"]),
    prefill=st.booleans(),
)
def test_text_parts_give_the_tokens_of_their_joined_text(parts, body, prefill):
    source = tiny.CHATML.replace("{{ m.content }}", body)
    apart, joined = (
        prompt(chat(("user", content), ("assistant", content)), source, prefill=prefill)
        for content in (in_parts(*parts), "\n".join(parts))
    )
    assert apart.ids == joined.ids


@pytest.mark.parametrize("lengths", [[1, 1], [3, 9], [], "x", [-1, 7], [1.5]])
def test_a_message_whose_content_was_edited_is_one_part(lengths):
    assert prompt([{"role": "user", "content": "one\ntwo", "text_parts": lengths}]) == prompt("one\ntwo")


@pytest.mark.parametrize(("given", "said"), [({"content": None}, ""), ({}, ""), ({"refusal": "No."}, "No.")])
def test_an_assistant_may_have_no_content(given, said):
    ask = {"role": "user", "content": "So?"}
    assert prompt([ask, {"role": "assistant", **given}, ask]) == prompt([ask, *chat(("assistant", said)), ask])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"role": "User", "content": "a"}, "Message 2 needs a role other than 'User'"),
        ("Hello", "Message 2 needs a role, and is 'Hello'"),
        ({"role": "user", "content": 7}, "Message 2 has no text as its content, but 7"),
        ({"role": "user", "content": [*in_parts("a"), {"type": "image"}]}, "Message 2 has no text in part 2: .*image"),
    ],
)
def test_a_bad_message_is_named_with_its_value_and_place(second, message):
    with pytest.raises(tg.InputError, match=message):
        prompt([*chat(("user", "a")), second])
