"""Linking runs into traces, and finding them by tag, model, time and stop reason."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import talker

import tokenglass as tg

SAMPLES = Path(__file__).parents[1] / "samples"
LONG = "A reply that is long enough to be known by its text alone."
TIDE = {"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}, "strict": False}}


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def model(tmp_path):
    return tg.load(talker.save(tmp_path / "talker.json", [talker.answer("Go on.", LONG)]), record=True)


def traces():
    store = tg.Store()
    return [store.trace_members(entry.id) for entry in reversed(store.traces())]


def test_interleaved_chats_with_the_same_replies_stay_apart(model):
    chats = {name: [user(f"I am {name}.")] for name in ("Ada", "Bo")}
    ids = {name: [] for name in chats}
    for turn in range(3):
        for name, messages in chats.items():
            ids[name].append((run := model.chat(messages)).id)
            messages += [tg.reply_message(run), user(f"Remark {turn}.")]
    assert traces() == list(ids.values())


@pytest.mark.parametrize(
    ("first", "history", "linked"),
    [
        ("Hello.", [{"role": "system", "content": "New."}, user("Hello."), " Fine.\n"], True),
        ("Passages. Go on.", [user("Go on."), LONG], True),
        ("Hello.", [user("Goodbye."), "Fine."], False),
        ("Hello.", [user("Hello."), "Fine, thanks."], False),
    ],
)
def test_a_reply_is_recognised_in_a_history_that_the_application_has_reworked(model, first, history, linked):
    a = model.chat(first)
    b = model.chat([*history[:-1], {"role": "assistant", "content": history[-1]}, user("And?")])
    assert traces() == [[a.id, b.id]] * linked
    assert tg.Store().previous(replace(b, id="0" * 12)) == (a if linked else None)


@pytest.mark.parametrize("call_id", [None, "made up"])
def test_a_call_is_recognised_however_its_arguments_are_spaced(model, call_id):
    a = model.chat("Tide?", tools=[TIDE])
    call = {"id": call_id or a.reply.tool_calls[0].id, "function": {"name": "tide", "arguments": '{"port":"Oban"}'}}
    result = {"role": "tool", "content": "4.2 metres", "tool_call_id": call["id"]}
    b = model.chat(
        [user("Tide?" if call_id else "?"), {"role": "assistant", "tool_calls": [call]}, result], tools=[TIDE]
    )
    assert traces() == [[a.id, b.id]]


def test_a_conversation_is_one_trace_across_a_retry_and_a_resumption(model):
    chat = tg.Conversation(model, name="one", tags={"who": "ada"})
    ids = [chat.send("Toss.").id, chat.retry().id]
    other = tg.Conversation(model).send("Toss.")
    ids.append(tg.Conversation.resume("one", model).send("Toss.").id)
    assert traces() == [[other.id], ids]
    assert [entry.id for entry in tg.Store().runs(tags={"who": "ada"})] == ids[1::-1]


def test_a_request_that_quotes_one_trace_and_names_another_joins_them(model):
    def ask(messages, trace):
        return model.start(model.prepare(model.request(messages, trace=trace), {})).run

    a, b = ask("Go on.", "a" * 32), ask("Two.", "b" * 32)
    c = ask([user("Go on."), tg.reply_message(a), user("Three.")], "b" * 32)
    assert traces() == [[a.id, b.id, c.id]]
    tg.Store().delete(a)
    assert traces() == [[b.id, c.id]] and tg.Store().previous(c) is None


def test_a_long_trace_is_drawn_around_the_run(model, cli):
    chat = tg.Conversation(model)
    ids = [chat.send("Shout." if n == 6 else f"Remark {n}.").id for n in range(12)]
    assert [request.run for request in tg.trace(ids[6], limit=3).requests] == ids[5:8]
    assert [request.run for request in tg.trace("last", limit=3).requests] == ids[9:]
    out = cli("traces", ids[6], "-n", 3)[1]
    assert "12 requests, of which these are 6 to 8" in out and "\\x1b[31mRed[bold]" in out


def test_a_deleted_run_leaves_no_tag_or_mark(model):
    tg.Conversation(model, tags={"user": "ada.lovelace"}).send("Hello.")
    store = tg.Store()
    assert [holder.where for holder in tg.holders(store, "ada.love")] == [("elsewhere",)]
    store.delete("last")
    with closing(sqlite3.connect(store.path)) as db:
        assert not [row for table in ("tags", "marks", "traces") for row in db.execute(f"SELECT * FROM {table}")]
    assert b"lovelace" not in store.path.read_bytes()


@pytest.mark.parametrize("before_traces", [False, True])
def test_the_sample_has_its_trace_and_a_store_from_before_traces_gains_it(before_traces):
    (store := tg.Store()).path.parent.mkdir()
    shutil.copy(SAMPLES / "store-3.sqlite", store.path)
    assert len(store.runs(tags={"user": "ada"})) == 2
    if before_traces:
        with closing(sqlite3.connect(store.path)) as db:
            db.executescript("DROP TABLE tags; DROP TABLE marks; DROP TABLE traces; PRAGMA user_version = 2")
    assert [entry.requests for entry in store.traces()] == [2]
    assert store.previous(store.get("last")).reply.tool_calls[0].name == "tide"


def test_filters_combine(model, cli, tmp_path):
    old = model.chat("Hello.", tags={"env": "a=b"})
    tg.Store().delete(old)
    tg.Store().keep(replace(old, timing=replace(old.timing, started="2020-03-01T23:30:00-05:00")))
    assert (
        cli("run", "Ramble.", "-m", tmp_path / "talker.json", "--max-tokens", 2, "--tag", "env=a=b", "--tag", "n=")[0]
        == 0
    )
    new = tg.open_run("last")
    for flags, found in (
        (["--tag", "env=a=b"], [new, old]),
        (["list", "--tag", "env=a=b", "--tag", "n="], [new]),
        (["search", "hello", "--tag", "env=a=b", "--model", "TALKER"], [old]),
        (["--model", "llama"], []),
        (["--since", "2h"], [new]),
        (["--since", "2020-03-02T04:00Z"], [new, old]),
        (["--since", "2020-03-02T05:00Z"], [new]),
        (["--stop-reason", "max_tokens"], [new]),
    ):
        assert [entry["id"] for entry in json.loads(cli("runs", *flags, "--json")[1])] == [run.id for run in found]


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--tag", "env"], "release=2.1"),
        (["--tag", "a=1", "--tag", "a=2"], "Keep one"),
        (["--tag", "a=" + "x" * 2000], "1,024 characters"),
        (["--since", "soon"], "30m, 2h or 7d"),
        (["--since", "999999999w"], "30m, 2h or 7d"),
        (["--stop-reason", "length"], "max_tokens"),
        (["--tag", "a=1", "list"], "Options go after"),
    ],
)
def test_a_bad_filter_is_refused_with_a_remedy(cli, flags, remedy):
    status, _, error = cli("runs", *flags)
    assert status == 2 and remedy in error


PASSAGES = "Is leave paid? Leave is paid. It is 25 days. " + "The hotel limit is 200 a night. " * 150
QUESTION = "What is the budget?"


@pytest.mark.parametrize(
    "message",
    [
        f"Context information is below.\n-----\n{PASSAGES}\n-----\nAnswer the query.\nQuery: {QUESTION}\nAnswer: ",
        f"You answer questions. Be brief.\nQuestion: {QUESTION} \nContext: {PASSAGES} \nAnswer:",
        f"<documents>{PASSAGES}</documents>\n<question>\n{QUESTION}\n</question>",
        f"{PASSAGES}\n\n{QUESTION} Answer briefly.",
        f"{QUESTION}\n\n{PASSAGES}",
    ],
    ids=range(5),
)
def test_a_listing_shows_the_question_among_pasted_passages(tmp_path, message):
    tg.load(talker.save(tmp_path / "wide.json", context=8192), record=True).chat(message)
    assert tg.Store().runs()[0].question == QUESTION


def test_run_records_a_prompt_that_it_refuses(model, cli, tmp_path):
    asked = "run", "Far too long.", "-m", tmp_path / "talker.json", "--context", 8
    assert cli(*asked, "--no-record")[0] == 2 and not tg.Store().runs()
    status, _, error = cli(*asked)
    assert status == 2 and f"show {tg.open_run('last').id}" in error
    assert cli("rerun", "last", "--context", 100)[:2] == (0, "Fine.\n")
