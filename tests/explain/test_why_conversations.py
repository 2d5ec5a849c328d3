"""`why` on what an application adds: notes, history, summaries, passages, tools, schemas and prefills."""

import json

import pytest
import talker
import tiny

import tokenglass as tg
from tokenglass.explain.why.inputs import mix, pair_runs

V1, V2 = "Policy v1: the limit is 600.\n", "Policy v2: the limit is 750."
GREEDY = {"temperature": 0, "seed": 1}


def names(changes):
    return [(change.location, change.name) for change in changes]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tg.load(talker.save(tmp_path_factory.mktemp("talker") / "talker.json"))


class TestWhereAChangeLives:
    """Each row through real files, notes and conversations, against the first run: parameters A, with v1 sent."""

    @pytest.fixture(autouse=True)
    def first_run(self, tmp_path, cli):
        def parameters(name, with_v1, with_v2):
            shares = (("v2", with_v2), ("v1", with_v1))
            rules = [talker.answer("limit?", {"600": p, "750": 1 - p}, f"Policy {v}") for v, p in shares]
            return tg.load(talker.save(tmp_path / f"{name}.json", rules, context=400), record=True)

        self.a, self.b, self.cli = parameters("a", 0.8, 0.1), parameters("b", 0.3, 0.05), cli
        self.file = tmp_path / "policy.txt"
        self.file.write_text(V1)
        self.first = self.chat().send("The limit?")
        assert self.first.text == "600"

    def chat(self, model=None):
        return tg.Conversation(model or self.a, documents=[self.file], notes=True, **GREEDY)

    def why(self, run, first=None):
        status, out, err = self.cli("why", (first or self.first).id, run.id, "--json")
        assert status == 0, err
        data = json.loads(out)
        changed, causes = ([tuple(change.values()) for change in data[key]] for key in ("changed", "causes"))
        return run.text, changed, causes, data["verdict"]

    def test_the_file_holds_v2_but_v1_was_sent(self):
        chat = self.chat()
        self.file.write_text(V2)
        text, changed, causes, verdict = self.why(chat.send("The limit?"))
        assert (text, changed, causes) == ("600", [("external_data", "policy.txt", False)], [])
        assert verdict.endswith(
            "nothing that reached the model changed. On disk, policy.txt no longer matches what was sent."
        )

    def test_the_v2_file_is_sent(self):
        self.file.write_text(V2)
        assert self.why(self.chat().send("The limit?"))[:3] == ("750", *[[("context", "policy.txt", True)]] * 2)

    def test_v2_is_a_note_that_is_not_sent(self):
        (chat := self.chat()).withhold(tg.Notes().add(V2).id)
        assert self.why(chat.send("The limit?")) == (
            *("600", [("application_state", "note 1", False)], []),
            "The answers are the same, and nothing that reached the model changed. "
            "Saved, but left out: note 1 (it was withheld).",
        )

    def test_v2_is_in_history_that_is_not_sent(self):
        (chat := self.chat()).send(V2.ljust(220, "."))
        text, changed, causes, verdict = self.why(chat.send("The limit?"))
        assert (text, changed, causes) == ("600", [("application_state", "turn 1", False)], [])
        assert verdict.endswith("model changed. Saved, but left out: turn 1 (trimmed to fit the window).")

    def test_the_note_is_sent(self):
        tg.Notes().add(V2)
        assert self.why(self.chat().send("The limit?"))[:3] == ("750", *[[("context", "note 1", True)]] * 2)

    def test_the_turn_is_sent(self):
        (chat := self.chat()).send(V2)
        text, _, causes, _ = self.why(chat.send("The limit?"))
        assert (text, causes) == ("750", [("context", "message 1 (user)", True)])

    def test_other_parameters(self):
        assert self.why(self.chat(self.b).send("The limit?"))[:3] == ("750", *[[("parameters", "weights", True)]] * 2)

    def test_the_same_answer_for_different_reasons(self):
        by_parameters = self.chat(self.b).send("The limit?")
        self.file.write_text(V2)
        _, changed, causes, _ = self.why(self.chat().send("The limit?"), by_parameters)
        assert (changed, causes) == ([("parameters", "weights", True), ("context", "policy.txt", True)], [])


def before_and_after_trimming(model, **options):
    chat = tg.Conversation(model, system="Be brief.", context=700, **GREEDY, **options)
    chat.send("Hi.")
    chat.send("Always answer in French.")
    before = chat.send("Greet me.")
    while chat.meter.dropped < 3:
        chat.send(f"Remark {len(chat.saved.turns)}, of no weight.")
    after = chat.send("Greet me.")
    assert (before.text, after.text) == ("Bonjour.", "Hello.")
    return before, after


@pytest.mark.parametrize(
    ("overflow", "reason"), [("trim", "trimmed to fit the window"), ("summarise", "replaced by the summary")]
)
def test_an_instruction_that_was_trimmed_away_is_named(model, overflow, reason):
    before, after = before_and_after_trimming(model, overflow=overflow)
    alone = tg.why(after, model=model)
    assert (
        f'Turn 2 was left out ({reason}), and with it back the answer is 9.5 times less probable: "Always'
        in alone.verdict
    )
    assert [o.name for o in alone.left_out if abs(o.drop) > 1e-6] == ["turn 2"]
    assert json.loads(json.dumps(alone.to_data()))["left_out"][0]["reason"] == reason
    assert ("summary" in [part.name for part in alone.parts]) == (overflow == "summarise")
    assert all(tg.replay(run, model=model) for run in alone.runs[-2:])

    for pair, opening in [((before, after), "Leaving out turn 2"), ((after, before), "Sending turn 2")]:
        found = tg.why(*pair, model=model)
        assert names(found.causes) == [("context", "turn 2")]
        assert found.verdict.startswith(f'{opening} ("Always answer in French.')
        assert reason in found.causes[0].detail
        assert tg.why(*pair, model=model, focus="Bonjour").verdict.startswith("Sending turn 2")
        assert found.complete
        run_pair = pair_runs(*pair)
        assert [mix(run_pair, keys).request.messages for keys in ((), run_pair.differing())] == [
            r.request.messages for r in pair
        ]


def test_a_turn_is_the_cause_though_a_smaller_window_trimmed_it(model):
    chat = tg.Conversation(model, **GREEDY)
    chat.send("Always answer in French.".ljust(300))
    found = tg.why(chat.send("Greet me."), chat.retry(context=200), model=model)
    assert (names(found.causes), found.complete) == ([("context", "turn 1")], True)
    assert tg.why(chat.runs[-1], model=model).left_out[0].drop > 2


def test_notes_one_by_one(model):
    for text in ("The cat sleeps a lot.", "The cat is called Miso.", "I live in Oban."):
        tg.Notes().add(text)
    chat = tg.Conversation(model, notes=True, **GREEDY)
    sent = chat.send("Cat?")
    assert "rests most on note 2" in tg.why(sent, model=model).verdict
    chat.withhold(1)
    chat.withhold(2)
    found = tg.why(sent, withheld := chat.retry(), model=model)
    assert (names(found.causes), names(found.did_not_matter)) == ([("context", "note 2")], [("context", "note 1")])
    assert "(left out of B: it was withheld)" in found.causes[0].detail
    assert "Note 2 was left out (it was withheld)" in tg.why(withheld, model=model).verdict
    short = tg.why(withheld, model=model, budget=2)
    assert not short.complete
    assert "ran out before note 2 and note 1 could be put back" in str(short)


def test_passages_are_named_and_an_edit_to_a_stretch_that_was_not_sent_is_no_cause(model, tmp_path):
    def ask(cat, fish, question="Cat?"):
        path.write_text(f"The cat is {cat}.\n\n" + "Goldfish need clean water.\n\n" * 40 + f"They eat {fish}.\n")
        return tg.Conversation(model, documents=[path], context=600, **GREEDY).send(question)

    path = tmp_path / "pets.md"
    first = ask("called Miso", "flakes")
    assert {c.location for c in tg.why(first, ask("called Miso", "flakes", "Eat?"), model=model).changed} == {"context"}
    same = tg.why(first, ask("called Miso", "shrimp"), model=model)
    assert [(c.location, c.reached_model) for c in same.changed] == [("external_data", False)]
    assert "shrimp" in same.changed[0].detail
    assert names(tg.why(first, ask("called Tofu", "flakes")).causes) == [("context", first.request.documents[0].name)]


def harbour(model, result, *more):
    def tide(port: str) -> str:
        return result

    chat = tg.Conversation(model, tools=[*more, tide], **GREEDY)
    chat.send("Tide?")
    return chat.runs


def wind(port: str) -> str:
    return "calm"


def test_an_answer_is_traced_to_a_sentence_of_a_tool_result(model):
    high, low = harbour(model, "It is calm. The tide is 4.2 metres.")[-1], harbour(model, "It is calm.")[-1]
    verdict = tg.why(high, model=model).verdict
    assert "rests most on the tool result in message 3" in verdict
    assert verdict.endswith('counts most: "The tide is 4.2 metres."')
    found = tg.why(high, low, model=model)
    assert (
        names(found.causes) == names(c for c in found.changed if c.reached_model) == [("context", "message 3 (tool)")]
    )


def test_each_tool_is_an_input(model):
    called = harbour(model, "?")[0]
    assert tg.why(called, model=model).parts[0].name == "tool tide"
    plain = model.chat("Tide?", **GREEDY)
    assert names(tg.why(plain, called, model=model).causes) == [("context", "tool tide")]
    both = harbour(model, "?", wind)[0]
    assert names(tg.why(called, both).changed) == [("context", "tool wind")]
    assert tg.why(both, model=model).complete
    withdrawn = model.chat("Tide?", tools=called.request.tools, tool_choice="none", **GREEDY)
    assert names(tg.why(called, withdrawn, model=model).causes) == [("context", "tool_choice")]


def test_a_schema_acts_in_the_sampler(table):
    model = table([talker.answer("", {"Yes": 0.7, "true": 0.3}), {"next": {"<end>": 1}}], chat_template=tiny.CHATML)
    free, held = model.chat("Well?", **GREEDY), model.chat("Well?", schema={"type": "boolean"}, **GREEDY)
    found = tg.why(free, held, model=model)
    assert (names(found.causes), found.causes[0].reached_model, found.effect) == (
        [("sampler", "schema")],
        True,
        "sampler",
    )
    assert "The schema overruled the model at 1 step." in " ".join(tg.why(held, model=model).notes)


def test_a_prefill_is_one_input(table):
    rules = [{"after": "Sadly", "next": {" no": 0.9, " yes": 0.1}}, talker.answer("", {" no": 0.2, " yes": 0.8})]
    model = table([*rules, {"next": {"<end>": 1}}], chat_template=tiny.CHATML)
    plain, led = model.chat("Well?", **GREEDY), model.chat("Well?", prefill="Sadly", **GREEDY)
    found = tg.why(plain, led, model=model)
    assert names(found.changed) == names(found.causes) == [("context", "prefill")]
    assert "rests most on the prefill" in tg.why(led, model=model).verdict
