import json
import random
import shutil
from pathlib import Path

import pytest
import talker

import tokenglass as tg
from tokenglass.chat import old_turns, saved

SAMPLE = Path(__file__).parents[1] / "samples" / "conversation-1.json"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tg.load(talker.save(tmp_path_factory.mktemp("talker") / "talker.json"))


def tide(port: str) -> str:
    """The height of the tide."""
    return "4.2 metres"


def contents(chat):
    return [message["content"] for message in chat.messages]


def test_each_turn_sends_everything_again_and_the_cache_holds_it(llama):
    chat = tg.Conversation(llama, system="Be brief.", temperature=0, max_tokens=4)
    first, second = chat.send("One"), chat.send("Two")
    assert contents(chat) == ["Be brief.", "One", first.text, "Two", second.text]
    assert second.digest == llama.chat(chat.messages[:-1], temperature=0, max_tokens=4).digest
    assert second.usage.cached_tokens >= first.usage.prompt_tokens
    assert chat.meter.used == len(second.prompt.ids) + len(second.steps)
    assert not saved.conversations_folder().exists()
    assert tg.Store().runs() == []


def test_trimming_is_announced_when_it_happens_and_recorded_in_every_run(model, caplog):
    talker.fill(chat := tg.Conversation(model, system="Pinned.", context=800, temperature=0))
    run, last = chat.send("More."), chat.meter.dropped
    assert caplog.messages == [f"Turns 1 to {last} were left out, to fit the window of 800 tokens."]
    assert run.notices == tuple(caplog.messages)
    assert run.request.left_out[0] == tg.Withheld(
        "history", "turn 1 (user)", contents(chat)[1], "trimmed to fit the window"
    )
    assert "Pinned." in run.prompt.text
    assert tg.replay(run, model=model)


def test_an_overflow_under_the_policy_error_changes_nothing(model):
    chat = tg.Conversation(model, context=200, overflow="error")
    with pytest.raises(tg.ContextLengthError, match="choose the overflow policy trim"):
        talker.fill(chat)
    assert contents(chat)[-1] == "Fine."
    chat.change(overflow="trim")
    assert chat.send("Remark again, of no weight.").prompt.left_out


def test_a_summary_is_a_run_and_can_be_edited(tmp_path):
    model = tg.load(talker.save(tmp_path / "talker.json"), record=True)
    talker.fill(chat := tg.Conversation(model, context=700, overflow="summarise", temperature=0, name="long"))
    made = tg.open_run(chat.summary.runs[0])
    assert made.text == chat.summary.text == "They talked."
    assert "User: Remark 1, of no weight." in made.prompt.text
    assert made.id in chat.saved.runs
    assert chat.send("Cat?").text == "No idea."

    chat.edit_summary("The cat is called Miso.")
    run = chat.retry()
    assert run.text == "Miso."
    assert "summary" in [part.name for part in run.prompt.parts]
    chat.undo()
    assert tg.Conversation.resume("long", model).send("Cat?").text == "Miso."


def test_a_later_summary_builds_on_the_edited_one(model):
    talker.fill(chat := tg.Conversation(model, context=700, overflow="summarise"))
    chat.edit_summary("My own words.")
    model.on_run, covered = (runs := []).append, chat.summary.turns
    while chat.summary.turns == covered:
        events = list(chat.stream("Another remark, of no weight."))
    model.on_run = None
    assert (events[0].kind, events[0].text) == ("summary", "They talked.")
    [asked] = [run.prompt.text for run in runs if "conversation above" in run.prompt.text]
    assert f"Earlier: My own words.\nUser: Remark {covered + 1}," in asked


def test_retry_draws_afresh_under_one_seed_and_undo_takes_a_turn_back(model):
    chat = tg.Conversation(model, seed=1)
    chat.send("Hi.")
    runs = [chat.send("Toss."), *(chat.retry() for _ in range(8))]
    assert {run.text for run in runs} == {"Heads.", "Tails."}
    assert contents(chat) == ["Hi.", "Fine.", "Toss.", runs[-1].text]
    with pytest.raises(tg.ContextLengthError):
        chat.retry(context=8)
    assert contents(chat)[-1] == runs[-1].text
    assert (chat.undo(), chat.undo(), chat.messages) == ("Toss.", "Hi.", [])
    assert {run.id for run in runs} < set(chat.saved.runs)
    with pytest.raises(tg.InputError, match="no turn to undo"):
        chat.undo()


def test_a_turn_that_is_abandoned_is_kept_as_far_as_it_went(model):
    chat = tg.Conversation(model)
    events = chat.stream("Ramble.")
    assert next(events).text == "la "
    events.close()
    assert chat.runs[-1].stop_reason == "cancelled"
    assert contents(chat) == ["Ramble.", chat.runs[-1].text]


def test_notes_are_sent_visibly_if_asked_for_and_never_saved_unasked(model, caplog):
    note = tg.Notes().add("My cat is called Miso.")
    tg.Notes().add("I live in Oban.")
    assert tg.Conversation(model, temperature=0).send("Cat?").text == "No idea."
    chat = tg.Conversation(model, notes=True, temperature=0)
    run = chat.send("Cat?")
    assert (run.text, caplog.messages) == ("Miso.", ["Sent note 1: My cat is called Miso."])
    assert [(item.name, item.reason) for item in run.prompt.left_out] == [
        ("note 2", "it shares no word with the question")
    ]
    chat.withhold(note.id)
    assert chat.retry().text == "No idea."
    chat.send("Remember that my dog is called Rex.")
    assert len(tg.Notes().all()) == 2


def test_a_whole_document_stays_in_the_cache_and_a_long_one_goes_as_passages(model, tmp_path, caplog):
    (path := tmp_path / "pets.md").write_text("The cat is called Miso.\n\n" + "Goldfish need clean water.\n\n" * 40)
    chat = tg.Conversation(model, documents=[path], temperature=0)
    first, second = chat.send("Hi."), chat.send("Cat?")
    assert second.prompt.ids[: len(first.prompt.ids)] == first.prompt.ids
    assert (second.text, [d.name for d in second.request.documents], caplog.messages) == ("Miso.", ["pets.md"], [])

    run = tg.Conversation(model, documents=[path], temperature=0, context=600).send("Cat?")
    assert (run.text, run.request.documents[0].lines[0]) == ("Miso.", 1)
    assert "".join(item.text for item in (*run.request.documents, *run.request.left_out)) == path.read_text()
    assert "do not fit whole" in caplog.text


def test_a_tool_call_goes_round(model):
    chat = tg.Conversation(model, tools=[tide], temperature=0)
    events = [(event.kind, event.text) for event in chat.stream("Tide?") if event.kind != "run"]
    assert events == [("call", 'tide({"port": "Oban"})'), ("result", "4.2 metres"), ("text", "High.")]
    assert [message["role"] for message in chat.messages] == ["user", "assistant", "tool", "assistant"]
    assert len(chat.runs) == 2
    assert "4.2 metres" in chat.send("Thanks.").prompt.text


def test_a_declined_call_is_not_run_and_an_interrupted_one_leaves_no_half(model):
    chat = tg.Conversation(model, tools=[tide], approve=lambda name, arguments: False, temperature=0)
    assert chat.send("Tide?").text == "Unknown."

    def interrupt(name, arguments):
        raise KeyboardInterrupt

    chat.approve = interrupt
    with pytest.raises(KeyboardInterrupt):
        chat.send("Tide?")
    assert len(chat.saved.turns) == 1


def test_a_result_too_long_for_the_window_is_left_out_and_the_model_is_told(model, caplog):
    def tide(port: str) -> str:
        return "4.2 metres " * 1000

    run = tg.Conversation(model, tools=[tide], temperature=0).send("Tide?")
    assert run.text == "Unknown."
    assert "the result is too long" in run.prompt.text
    assert [item.text for item in run.request.left_out] == [tide("Oban")]
    assert "result was left out" in caplog.text


def test_a_resumed_conversation_gives_the_same_bits(llama, tmp_path):
    (path := tmp_path / "a.txt").write_text("A")
    options = {"system": "S", "documents": [path, tg.Document("b", "B")], "seed": 3, "max_tokens": 4}
    options |= {"logit_bias": {7: 1.5}, "stop": ["zz"]}
    unbroken, broken = tg.Conversation(llama, **options), tg.Conversation(llama, name="trip", **options)
    for chat in (unbroken, broken):
        chat.send("One")
    assert tg.Conversation.resume("last").send("Two").digest == unbroken.send("Two").digest
    assert [(c.name, len(c.turns)) for c in tg.list_conversations()] == [("trip", 2)]


def test_resuming_says_what_is_missing(model, tmp_path, caplog):
    (path := tmp_path / "a.txt").write_text("A")
    tg.Conversation(model, name="trip", tools=[tide], documents=[path]).send("Tide?")
    path.unlink()
    assert tg.Conversation.resume("trip", model).send("Hi.").text == "Fine."
    assert "a.txt is gone" in caplog.text
    assert "had the tools tide" in caplog.text


def test_two_programs_on_one_conversation_lose_nothing(model, caplog):
    (one := tg.Conversation(model, name="trip")).send("One")
    tg.Conversation.resume("trip", model).send("Two")
    one.send("Three")
    assert {c.turns[-1].messages[0]["content"] for c in tg.list_conversations()} == {"Two", "Three"}
    assert f"goes on as {one.name}" in caplog.text


def test_an_answer_survives_a_file_that_cannot_be_written(model, caplog):
    saved.conversations_folder().parent.mkdir()
    saved.conversations_folder().write_text("in the way")
    assert tg.Conversation(model, name="trip").send("Hi.").text == "Fine."
    assert "was not saved" in caplog.text


def test_saving_under_a_name_renames(model):
    (chat := tg.Conversation(model)).send("One")
    chat.save("a")
    chat.save("b")
    assert [c.name for c in tg.list_conversations()] == ["b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "../out"}, "cannot be named"),
        ({"name": "last"}, "cannot be named"),
        ({"overflow": "forget"}, "Give error, trim or summarise"),
        ({"reserve": 4096}, "reserve cannot be"),
        ({"temprature": 1}, "Did you mean temperature"),
        ({"documents": "a.txt"}, "must be a list"),
        ({"documents": [SAMPLE.with_name("store-1.sqlite")]}, "not UTF-8|binary"),
        ({"notes": ["a fact"]}, "notes must be"),
        ({"system": 3}, "system prompt has no text"),
    ],
)
def test_bad_options(model, options, message):
    with pytest.raises(tg.InputError, match=message):
        tg.Conversation(model, **options)


def test_the_sample_of_format_1_resumes(model):
    saved.conversations_folder().mkdir(parents=True)
    shutil.copy(SAMPLE, saved.path_of("old"))
    chat = tg.Conversation.resume("old", model, tools=[tide])
    assert chat.messages[2]["tool_calls"][0]["function"]["name"] == "tide"
    assert chat.summary.edited
    assert chat.send("Cat?").text == "Miso."


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 5}, "has format 5, and this release reads up to 4. Upgrade"),
        ({"turns": [{"messages": []}]}, "is damaged"),
        ({"turns": [{"messages": [{"role": "user"}]}]}, "is damaged"),
        ({"turns": [{"messages": [{"role": "user", "content": "a"}], "summary": {"text": "", "turns": 5}}]}, "covers"),
        ({"context": "big"}, "is damaged"),
        ({"settings": {"temperature": "hot"}}, "is damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_hides_no_other(change, message, caplog):
    saved.conversations_folder().mkdir(parents=True)
    shutil.copy(SAMPLE, saved.path_of("good"))
    saved.path_of("bad").write_text(json.dumps(json.loads(SAMPLE.read_text()) | change))
    with pytest.raises(tg.InputError, match=message):
        tg.Conversation.resume("bad")
    assert [c.name for c in tg.list_conversations()] == ["good"]
    assert "bad.json" in caplog.text


def test_the_sample_of_format_3_gives_each_summary_all_its_runs_and_is_written_alike():
    sample = SAMPLE.with_name("conversation-3.json")
    saved.write_conversation(read := saved.read_conversation(sample))
    assert read.summary.runs == read.other_runs
    assert saved.path_of(read.name).read_bytes() == sample.read_bytes()


def test_setting_old_turns_aside_changes_no_prompt_and_no_record(model, monkeypatch):
    def held(name):
        chat, source, runs = tg.Conversation(model, name=name, system="Be.", context=400), random.Random(1), []
        changes = {20: {"context": 900}, 24: {"context": 400}, 30: {"overflow": "summarise"}, 45: {"overflow": "trim"}}
        for n in range(55):
            chat.change(**changes.get(n, {}))
            for _ in range(12 * (n in (18, 42))):
                chat.undo()
            asked = f"Remark {n}{' and on' * source.randrange(25)}."
            runs.append(chat.retry(seed=0) if n % 7 == 6 else chat.send(asked, seed=0))
        assert saved.read_conversation(name).turns == chat.saved.turns
        return [(run.text, run.request, run.prompt, run.notices) for run in runs]

    aside = held("aside")
    monkeypatch.setattr(old_turns, "MARGIN", 10**9)  # so that each request holds the whole history
    assert aside == held("whole")
