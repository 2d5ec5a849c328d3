"""`why` inside a message: planted causes on table models, among harmless edits."""

import json

import pytest
import tiny
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tokenglass as tg

TEMPLATE = (
    "{{ tools | tojson if tools else '' }}{% for m in messages %}{{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}\n{% endfor %}>"
)
TOPICS = ["Hotels", "Meals", "Desks", "Trains", "Books", "Phones", "Gifts", "Taxis"]
JOINTS = st.sampled_from([" ", "\n", "\n\n", "\r\n", "\n---\n"])
ROLES = st.sampled_from(["system", "user"])


def deciding(folder, *causes):
    """The answer is yes once the prompt holds every text of one of the `causes`. The seed picks the opening."""
    rules = [{"after": ">", "next": {"Well, ": 0.5, "So, ": 0.5}}]
    rules += [{"after": ", ", "contains": list(cause), "next": {"yes": 0.999, "no": 0.001}} for cause in causes]
    rules += [{"after": ", ", "next": {"yes": 0.001, "no": 0.999}}, {"next": {"<end>": 1}}]
    return tg.load(tiny.table(folder / "m.json", rules, chat_template=TEMPLATE))


def explained(model, a, b, sampled=True, **options):
    runs = [
        model.chat(request.pop("messages"), seed=seed, temperature=int(sampled), **request)
        for seed, request in enumerate(own if isinstance(own, dict) else {"messages": own} for own in (a, b))
    ]
    assert [run.text.split()[-1] for run in runs] == ["no", "yes"]
    return tg.why(*runs, model=model, **options)


def named(result):
    return [(edit.kind, edit.before, edit.after) for edit in result.edits if edit.cause]


def rule(n, value):
    return f"{TOPICS[n]} may cost {value}{n}."


def pasted(role, passages):
    return [{"role": role, "content": passages}, {"role": "user", "content": "May I?"}]


@settings(max_examples=25)
@given(st.sets(st.integers(0, 7), min_size=1, max_size=3), st.permutations(range(8)), JOINTS, ROLES, st.booleans())
def test_single_and_joint_causes_among_other_edits_and_moves(tmp_path_factory, cause, order, joint, role, sampled):
    model = deciding(tmp_path_factory.mktemp("m"), [rule(n, 7) for n in cause])
    a, b = joint.join(rule(n, 6) for n in range(8)), joint.join(rule(n, 7) for n in order)
    result = explained(model, pasted(role, a), pasted(role, b), sampled)
    assert sorted(named(result)) == sorted(("changed", rule(n, 6), rule(n, 7)) for n in cause)
    assert sum(edit.kind == "changed" for edit in result.edits) == 8
    assert [change.name for change in result.causes] == ["system" if role == "system" else "message 1 (user)"]
    assert all(rule(n, 7) in result.verdict for n in cause)


@settings(max_examples=30)
@given(st.integers(0, 7), st.integers(0, 7), JOINTS)
def test_a_pure_reorder_is_one_move(tmp_path_factory, old, new, joint):
    assume(abs(old - new) > 1)  # or either of two neighbours has moved
    passages = [rule(n, 6) for n in range(8)]
    moved = passages.copy()
    moved.insert(new, moved.pop(old))
    model = deciding(tmp_path_factory.mktemp("m"), [joint.join(moved[max(0, new - 1) : new + 2])])
    result = explained(model, *(pasted("system", joint.join(own)) for own in (passages, moved)))
    assert named(result) == [("moved", passages[old], passages[old])]
    assert len(result.edits) == 1


def step(name, result, number, **arguments):
    call = {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"call_{number}", "content": result},
    ]


ASK = [{"role": "user", "content": "May I?"}]


@settings(max_examples=20)
@given(st.permutations(["at", "stock", "town"]), st.sampled_from([None, 2]))
def test_one_field_of_a_json_result_beside_a_timestamp(tmp_path_factory, keys, indent):
    def request(number, at, count):
        values = {"at": at, "stock": {"count": count, "unit": "box"}, "town": "Oban"}
        return ASK + step("look", json.dumps({key: values[key] for key in keys}, indent=indent), number)

    model = deciding(tmp_path_factory.mktemp("m"), ['"count": 41'])
    result = explained(model, request(1, "2026-01-01T10:00", 0), request(2, "2026-01-02T11:30", 41))
    assert named(result) == [("changed", "stock.count: 0", "stock.count: 41")]
    assert {edit.path for edit in result.edits} == {"at", "stock.count"}
    assert [change.name for change in result.changed] == ["message 3 (tool)", "seed"]  # the ids are no change


def test_either_of_two_edits(tmp_path):
    model = deciding(tmp_path, [rule(1, 7)], [rule(6, 7)])
    result = explained(model, *(pasted("system", " ".join(rule(n, v) for n in range(8))) for v in (6, 7)))
    assert [after for _, _, after in named(result)] == [rule(1, 7), rule(6, 7)]
    assert "each of these is enough" in result.verdict


def test_the_words_of_one_sentence_and_the_sentences_of_a_new_passage(tmp_path):
    model = deciding(tmp_path, ["desks cost 750", "Ann agrees."])
    a, b = (
        "Hotels cost 200 and desks cost 600.",
        "Hotels cost 250 and desks cost 750.\n\nIt rains. Ann agrees. So be it.",
    )
    result = explained(model, pasted("system", a), pasted("system", b))
    assert [(edit.words or edit.after, edit.cause) for edit in result.edits] == [
        (("200", "250"), False),
        (("600", "750"), True),
        ("It rains.", False),
        ("Ann agrees.", True),
        ("So be it.", False),
    ]
    assert all(tg.replay(run, model) for run in result.runs)


def test_an_extra_step_is_one_insertion_and_keeps_its_result(tmp_path):
    first, last = step("look", "It is open.", 1, town="Oban"), step("book", "Done.", 3)
    longer = (
        ASK
        + step("look", "It is open.", 4, town="Oban")
        + step("look", "Free.", 5, town="Mull")
        + step("book", "Done!", 6)
    )
    result = explained(deciding(tmp_path, ["Free."]), ASK + first + last, longer, sampled=False)
    assert [change.name for change in result.causes] == ["message 4 (assistant) with its result"]
    assert named(result) == [("added", "", 'look({"town": "Mull"})\nFree.')]
    assert [change.name for change in result.did_not_matter] == ["message 7 (tool)"]
    for messages in (run.request.messages for run in result.runs):
        calls = [call["id"] for message in messages for call in message.get("tool_calls", ())]
        assert calls == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    assert (result.origin, "the store has no run" in result.notes[0]) == (None, True)


def test_a_tools_description_and_parameters(tmp_path):
    def request(about, unit):
        parameters = {
            "type": "object",
            "properties": {"x": {"type": "string", "description": f"The size, given in {unit}."}},
        }
        function = {"name": "look", "description": f"Looks a thing up. {about}", "parameters": parameters}
        return {"messages": ASK, "tools": [{"type": "function", "function": function}]}

    result = explained(
        deciding(tmp_path, ["Use it often."]), request("Use it rarely.", "feet"), request("Use it often.", "metres")
    )
    assert [(edit.name, edit.path, edit.cause) for edit in result.edits] == [
        ("tool look", "function.description", True),
        ("tool look", "function.parameters.properties.x.description", False),
    ]


def test_text_parts_and_the_order_of_documents(tmp_path):
    def parts(*texts):
        return [{"role": "user", "content": [{"type": "text", "text": text} for text in texts]}]

    model = deciding(tmp_path, [rule(1, 7)], ["third\n\nDocument a"])
    result = explained(model, parts(rule(0, 6), rule(1, 6), "May I?"), parts(rule(0, 7), rule(1, 7), "May I?"))
    assert [(edit.path, edit.cause) for edit in result.edits] == [("[0]", False), ("[1]", True)]
    a, b, c = (tg.Document(*pair) for pair in zip("abc", ("first", "second", "third"), strict=True))
    result = explained(model, {"messages": ASK, "documents": [a, b, c]}, {"messages": ASK, "documents": [c, a, b]})
    assert [(edit.name, edit.kind, edit.after, edit.cause) for edit in result.edits] == [
        ("order of documents", "moved", "c", True)
    ]


@pytest.fixture
def many(tmp_path):
    model = deciding(tmp_path, ["Rule 150 says new."])
    return model, *(pasted("system", "\n".join(f"Rule {n} says {age}." for n in range(160))) for age in ("old", "new"))


def test_no_edit_is_cut_from_the_json_and_the_deciding_one_is_shown(many):
    result = explained(*many)
    data = json.loads(json.dumps(result.to_data()))
    assert len(data["edits"]) == 160
    assert data["edits"][150] == {
        "name": "system",
        "kind": "changed",
        "before": "Rule 150 says old.",
        "after": "Rule 150 says new.",
        "cause": True,
        "path": "",
        "words": None,
    }
    assert repr(result).partition("Edits")[2].count("Rule 150 says new.") == 1
    assert all(experiment["flips"] == (150 in experiment["edits"]) for experiment in data["edit_experiments"])
    assert len(data["edit_experiments"]) < 18


def test_a_search_that_runs_out_of_budget_names_no_edit(many):
    result = explained(*many, budget=2)
    assert (named(result), len(result.edit_experiments)) == ([], 2)
    assert "could not single out any" in result.verdict
    assert "budget ran out" in result.notes[0]


def test_the_seed_is_blamed_only_if_the_edits_move_nothing(tmp_path):
    model = deciding(tmp_path)
    runs = {run.text: run for run in (model.chat(pasted("system", rule(0, n)), seed=n) for n in range(9))}
    result = tg.why(runs["Well, no"], runs["So, no"], model=model)
    assert ([change.name for change in result.causes], named(result), result.moved) == (["seed"], [], ())


def test_equal_answers_say_how_far_the_probabilities_moved(table):
    shares = (("v2", 0.55), ("", 0.9))
    rules = [{"after": "is ", "contains": text, "next": {"600": p, "750": 1 - p}} for text, p in shares]
    model = table([*rules, {"after": ">", "next": {"It is ": 0.8, "No": 0.2}}, {"next": {"<end>": 1}}])
    result = tg.why(*(model.complete(f"{version}>", temperature=0) for version in ("v1", "v2")))
    assert result.verdict.endswith('from 72.0% to 44.0%, and "600" moves most, from 90.0% to 55.0%.')
    assert [word.words for word in result.moved] == ["600"]
