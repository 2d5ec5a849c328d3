import json
import random
import unicodedata
from dataclasses import replace

import pytest

import tokenglass as tg
from tokenglass.base.json_values import strings
from tokenglass.runs.record import Reply, ToolCall, Withheld

SECRET = 'The "código" is 4711.'


@pytest.fixture
def plain(llama):
    return llama.chat("a category", max_tokens=2)


def asking(**changes):
    return lambda run: replace(run, request=replace(run.request, **changes))


CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"function": {"name": "f", "arguments": json.dumps([SECRET])}}],
}


@pytest.mark.parametrize(
    ("change", "where"),
    [
        (asking(messages=({"role": "user", "content": 'So THE "CÓDIGO"\n is 4711.'},)), "messages"),
        (asking(messages=(CALL,)), "messages"),
        (asking(documents=(tg.Document("d", f"x {SECRET} y"),)), "documents"),
        (asking(notes=(tg.Document("note 1", SECRET),)), "notes"),
        (asking(left_out=(Withheld("note", "note 1", SECRET, "it expired"),)), "left out"),
        (asking(variables={"deep": [{"er": SECRET}]}), "elsewhere"),
        (lambda run: replace(run, settings=replace(run.settings, stop=(SECRET,))), "elsewhere"),
        (lambda run: replace(run, text=SECRET), "answer"),
        (lambda run: replace(run, reply=Reply("", None, (ToolCall("1", "f", json.dumps(f"\n{SECRET}")),))), "answer"),
    ],
)
def test_a_text_is_found_in_any_field(plain, change, where):
    store = tg.Store()
    assert store.keep(plain)
    assert store.keep(replace(change(plain), id="a" * 12))
    assert [(holder.id, holder.where) for holder in tg.holders(store, SECRET)] == [("a" * 12, (where,))]


def test_a_raw_prompt_of_ids_holds_its_text(llama):
    store = tg.Store()
    store.keep(llama.complete(llama.tokenizer.encode(SECRET).ids, max_tokens=1))
    assert [holder.where for holder in tg.holders(store, SECRET)] == [("prompt",)]


@pytest.mark.parametrize(
    ("held", "given"),
    [
        (unicodedata.normalize("NFD", "I am José Zq."), "José Zq"),
        ("I am José Zq.", unicodedata.normalize("NFD", "JOSÉ ZQ")),
        (json.dumps("I am José\nZq."), "jose zq"),
        ("Call +445551234567.", "5551234567"),
        ("Call 555-123 4567.", "555 123-4567"),
        ("Call \uff15\uff15\uff15\uff11.", "5551"),
        (unicodedata.normalize("NFD", "김하나입니다"), "하나"),
    ],
)
def test_a_text_is_found_in_any_spelling_and_inside_a_word(plain, held, given):
    store = tg.Store()
    store.keep(plain)
    store.keep(replace(plain, id="a" * 12, text=held))
    assert [holder.id for holder in tg.holders(store, given)] == ["a" * 12]


def test_erasing_finds_at_least_what_searching_finds(plain):
    store, source = tg.Store(), random.Random(0)
    letters = [*"aAeéÉß\u017fİ\u0131ς\u03c3йя5½™ﬁ_-. कि🙂北", "e\u0301", "\u0301", "\u200d", "\u00ad"]
    for n in range(30):
        store.keep(replace(plain, id=f"{n:012x}", text="".join(source.choices(letters, k=12))))
    for text in filter(str.strip, [*letters, *("".join(source.choices(letters, k=2)) for _ in range(40))]):
        assert {entry.id for entry in store.runs(f'"{text}"', limit=None)} <= {h.id for h in tg.holders(store, text)}


def test_part_of_a_hash_or_a_template_is_not_a_match_but_a_named_run_is(plain):
    store = tg.Store()
    assert tg.holders(store, "cat") == []
    store.keep(plain)
    assert tg.holders(store, [plain.digest[9:19], plain.model.weights[9:19], "ssistan", " "]) == []
    assert [holder.id for holder in tg.holders(store, [], ids=[plain.id, "gone"])] == [plain.id]


def test_a_text_is_found_however_deeply_it_is_nested():
    value = {"key": ("inner", 1)}
    for _ in range(5000):
        value = [value]
    assert sorted(strings(["outer", value])) == ["inner", "outer"]
