"""Each limit that is cheap to reach: the manual states it, the limit itself works, and one more is refused."""

import json
import re
import sqlite3
from contextlib import closing
from functools import reduce
from pathlib import Path

import pytest
import talker

import tokenglass as tg
from tokenglass.chat.bill.workloads import planned

MANUAL = (Path(__file__).parents[1] / "docs/reference/limits.md").read_text(encoding="utf-8")
MI = 1 << 20
CASE = {"prompt": "Hi", "contains": "Fine"}
NOWHERE = "http://127.0.0.1:9/"  # connected to offline, so never asked


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tg.load(talker.save(tmp_path_factory.mktemp("limits") / "talker.json", context=1 << 16), threads=1)


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 0)


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}


def padded(name, text, size):
    Path(name).write_bytes(text.encode().ljust(size))
    return Path(name)


def notes_up_to(count):
    (notes := tg.Notes(str(count))).add("One.")
    with closing(sqlite3.connect(notes.path)) as db, db:
        db.executemany(
            "INSERT INTO notes SELECT NULL, text, added, NULL, 0, '[]' FROM notes LIMIT 1", [()] * (count - 2)
        )
    return notes.add("The last.")


def counted(**options):
    return tg.train_ngram(padded("text.txt", "a b c " * 40, 0), "counts", force=True, **options)


def schema_of(size):
    schema = {"type": "null", "description": ""}
    return schema | {"description": "x" * (size - len(json.dumps(schema)))}


LIMITS = {
    "A prompt's tokens": (50, lambda m, n: m.complete([1] * n, context=50, max_tokens=0)),
    "Nesting of messages": (64, lambda m, n: m.chat([{"role": "user", "content": "Hi", "x": nested(n - 2)}])),
    "Tools": (512, lambda m, n: m.chat("Hi", tools=[tool(f"t{k}") for k in range(n)], tool_choice="none")),
    "A tool's name": (128, lambda m, n: m.chat("Hi", tools=[tool("t" * n)])),
    "`--max-steps`": (1000, lambda m, n: tg.Toolbox([], max_steps=n)),
    "JSON schemas of one request": (MI, lambda m, n: m.chat("Hi", schema=schema_of(n), max_tokens=0)),
    "Stop strings": (64, lambda m, n: m.chat("Hi", stop=[f"#{k}" for k in range(n)])),
    "A stop string": (1024, lambda m, n: m.chat("Hi", stop="#" * n)),
    "`top_logprobs`": (100, lambda m, n: m.chat("Hi", top_logprobs=n)),
    "`--threads`": (1024, lambda m, n: tg.load(m.identity.name, threads=n)),
    "`chunk_size`, `page_size`": (8192, lambda m, n: tg.load(m.identity.name, chunk_size=n, page_size=n).chat("Hi")),
    "A table model": (16 * MI, lambda m, n: tg.load(padded("t.json", Path(m.identity.name).read_text(), n))),
    "A document": (16 * MI, lambda m, n: tg.read_document(padded("d.txt", "Text.", n))),
    "Notes": (10_000, lambda m, n: notes_up_to(n)),
    "A note": (10_000, lambda m, n: tg.Notes().add("x" * n)),
    "A conversation's name": (60, lambda m, n: tg.Conversation(m, name="c" * n).send("Hi")),
    "Turns in a `bill`": (10_000, lambda m, n: planned(n, 10, 10, 0)),
    "Words in a search of the store": (32, lambda m, n: tg.Store().runs(search="a " * n)),
    "Length of a search": (1000, lambda m, n: tg.Store().runs(search="a" * n)),
    "`--top`": (1000, lambda m, n: tg.next_token(m, "Hi", top=n)),
    "`beam --width`": (64, lambda m, n: tg.beam(m, "Toss.", width=n)),
    "Texts to `score`": (1000, lambda m, n: tg.score(m, ["la "] * n, after="Ramble.")),
    "`why --budget`": (100_000, lambda m, n: tg.why(m.chat("Hi"), m.chat("Toss."), model=m, budget=n)),
    "An endpoint's URL": (8192, lambda m, n: tg.connect(NOWHERE.ljust(n, "v"), "m", offline=True)),
    "An endpoint's `--timeout`": (86_400, lambda m, n: tg.connect(NOWHERE, "m", offline=True, timeout=n)),
    "An endpoint's `retries`": (100, lambda m, n: tg.connect(NOWHERE, "m", offline=True, retries=n)),
    "Temperatures in a `sample`": (20, lambda m, n: tg.sample(m, "Hi", 1, temperature=[k / 10 for k in range(n)])),
    "`--batch`": (256, lambda m, n: tg.evaluate(m, [CASE], batch=n)),
    "A case's choices": (
        100,
        lambda m, n: tg.evaluate(m, [{"prompt": "Hi", "choices": [*map(str, range(n))], "answer": "7"}]),
    ),
    "A case's regex": (10_000, lambda m, n: tg.evaluate(m, [{"prompt": "Hi", "regex": "x" * n}])),
    "`train ngram --order`": (64, lambda m, n: counted(order=n)),
    "`--vocab-size`": (4 * MI, lambda m, n: counted(vocab_size=n)),
}


def spellings(number):
    return "|".join([f"{number:,}", str(number), *[f"{number // MI} Mi"] * (number % MI == 0)])


@pytest.mark.parametrize("what", LIMITS)
def test_the_limit_works_and_one_more_is_refused_with_cause_and_remedy(what, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    limit, attempt = LIMITS[what]
    attempt(model, limit)
    with pytest.raises(tg.InputError, match=rf"(?<![\d,])({spellings(limit)})(?!\d)") as refusal:
        attempt(model, limit + 1)
    assert re.search(r"\b(Give|Use|Shorten|Offer|Delete|Send|Flatten|needs) ", str(refusal.value)), "It has no remedy."


@pytest.mark.parametrize("how", ["complete", "chat", "system", "conversation"])
def test_megabytes_of_prompt_are_refused_without_being_cut_into_tokens(llama, how, monkeypatch):
    text, encode = "ab c" * (MI // 2), llama.tokenizer.encode
    monkeypatch.setattr(llama.tokenizer, "encode", lambda given, **options: encode(short(given), **options))

    def short(given):
        assert len(given) < MI
        return given

    asking = {"system": lambda text: llama.chat("Hi", system=text), "conversation": tg.Conversation(llama).send}
    with pytest.raises(tg.ContextLengthError, match=r"has at least [\d,]+ tokens"):
        (asking.get(how) or getattr(llama, how))(text)


def test_a_long_text_of_few_tokens_is_not_taken_for_too_long(tmp_path):
    word = "x" * 999 + " "
    tg.train_ngram(padded(tmp_path / "text.txt", word * 10, 0), tmp_path / "counts")
    run = tg.load(tmp_path / "counts").complete(word * 1100, context=1102, max_tokens=0)
    assert len(run.prompt.ids) >= 1100


@pytest.mark.parametrize("what", list(LIMITS)[1:])
def test_the_manual_states_it(what):
    assert re.search(rf"\| {re.escape(what)} \| ({spellings(LIMITS[what][0])})(?![\d,]\d)", MANUAL)
