"""`why --ask`, at a mock that gives no logprobs and cannot continue a prefix."""

import json
import random
from dataclasses import replace

import pytest
from endpoints import KEY, Mock, refuses, says

import tokenglass as tg
from tokenglass.remote.incoming import NOT_TEXT

OLD = ["The hotel limit is 120 dollars.", "Ana keeps the keys.", "The budget is 500 dollars.", "We close at 5."]
NEW = ["The hotel limit is 750 dollars.", "Bo keeps the keys.", "The budget is 750 dollars.", "We close at 6."]


def answering(mock, rule):
    mock.replies = [lambda body: says(rule(json.dumps(body)), logprobs=False)]


def by_budget(sent):
    return "It is 750." if NEW[2] in sent else "It is 500."


def two_runs(remote, **given):
    return [remote.chat("Budget?", system=" ".join(text), **given) for text in (OLD, NEW)]


def deciding(result):
    return [edit.after for edit in result.edits if edit.cause]


def tool(name, description):
    return {"type": "function", "function": {"name": name, "description": description}}


def step(call_id, city, result):
    call = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": f'{{"city": "{city}"}}'}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": result}]


@pytest.mark.parametrize("seed", range(3))
def test_the_deciding_edit_is_found_through_noise(remote, mock, seed):
    answering(mock, by_budget)
    a, b = two_runs(remote)
    chance = random.Random(seed)
    answering(mock, lambda sent: chance.choice(["Well. ", ""]) + (by_budget(sent) if chance.random() < 0.8 else "No."))
    result = tg.why(a, b, ask=mock.url)
    assert (deciding(result), [cause.name for cause in result.causes]) == ([NEW[2]], ["system"])
    assert result.asked.requests == len(result.runs) == len(mock.heard) - 2


def test_the_command_says_its_limit_first_and_reports_rates(remote, mock, cli, caplog):
    answering(mock, by_budget)
    a, b = two_runs(remote)
    mock.replies.insert(0, lambda body: says(f"It is 500. {'Sending at most 200 requests' in caplog.text}"))
    data = json.loads(cli("why", a.id, b.id, "--ask", mock.url, "--key-env", "MOCK_KEY", "--json")[1])
    assert tg.Store().get(data["answers"][0]).text.endswith("True")
    assert mock.heard[-1].headers["authorization"] == f"Bearer {KEY}"
    assert [edit["after"] for edit in data["edits"] if edit["cause"]] == [NEW[2]]
    *_, without, along = data["asked"]["rates"]
    assert (without["count"], along["count"], along["test"], along["edits"]) == (0, along["answers"], "check", [2])
    assert along["interval"] == [pytest.approx(along["answers"] / (along["answers"] + 1.96**2), abs=1e-4), 1]
    assert "95% interval" in cli("why", a.id, b.id, "--ask", mock.url)[1]


def test_experiments_are_not_played_back_in_place_of_the_applications_answers(remote, mock, cli):
    answering(mock, by_budget)
    a, b = two_runs(remote)
    cli("why", a.id, b.id, "--ask", mock.url)
    assert [run.id for run in two_runs(tg.connect(mock.url, "mock", offline=True))] == [a.id, b.id]


def test_edits_that_do_nothing_are_not_blamed_for_the_draw(remote, mock):
    mock.replies = [says("red fox"), says("blue owl")]
    a, b = two_runs(remote)
    chance = random.Random(0)
    answering(mock, lambda _: f"{chance.choice(['red', 'blue'])} {chance.choice(['fox', 'owl'])}")
    result = tg.why(a, b, ask=mock.url)
    assert (result.causes, deciding(result), result.asked.differ) == ((), [], False)
    assert result.verdict.startswith("Cannot tell")


def test_a_seed_is_never_sent_twice_nor_named(remote, mock):
    answering(mock, lambda sent: ["red", "blue"][json.loads(sent)["seed"] % 2])
    result = tg.why(*(remote.chat("Colour?", seed=seed) for seed in (4, 5)), ask=mock.url)
    seeds = [heard.body["seed"] for heard in mock.heard]
    assert (result.causes, len(set(seeds)), "varies by itself" in result.verdict) == ((), len(seeds), True)


def test_the_requests_are_sent_as_the_application_sent_them(remote, mock):
    answering(mock, by_budget)
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        *step("1", "Oslo", "3"),
    ]
    given = {"tools": [tool("weather", "Looks.")], "tool_choice": "auto", "schema": {"type": "object"}, "top_k": 3}
    tg.why(*(remote.chat(messages, system=text[2], **given) for text in (OLD, NEW)), ask=mock.url)
    assert [heard.body for heard in mock.heard[2:4]] == [heard.body for heard in mock.heard[:2]]


def test_two_edits_that_decide_together(remote, mock):
    answering(mock, lambda sent: "Yes" if NEW[0] in sent and NEW[3] in sent else "No")
    assert deciding(tg.why(*two_runs(remote), ask=mock.url)) == [NEW[0], NEW[3]]


def test_words_that_were_lost_and_a_change_that_did_not_matter(remote, mock):
    answering(mock, lambda sent: "Ask Ana" if OLD[1] in sent else "Ask")
    a, b = (remote.chat("Who?", system=" ".join(text), top_p=top_p) for text, top_p in ((OLD, 0.5), (NEW, 0.6)))
    result = tg.why(a, b, ask=mock.url)
    assert (deciding(result), [c.name for c in result.did_not_matter], result.asked.holder) == (
        [NEW[1]],
        ["top_p"],
        "A",
    )


def test_the_model_and_a_tools_description_can_be_causes(remote, mock):
    answering(mock, lambda sent: "Yes" if "Forecasts" in sent and '"newer"' in sent else "No")
    a = remote.chat("Rain?", tools=[tool("weather", "Looks."), tool("clock", "Ticks.")])
    b = tg.connect(mock.url, "newer").chat("Rain?", tools=[tool("weather", "Forecasts."), tool("clock", "Tocks.")])
    result = tg.why(a, b, ask=mock.url)
    assert [[change.name for change in own] for own in result.smallest_sets] == [["model", "tools"]]
    assert [edit.path for edit in result.edits if edit.cause] == ["weather.function.description"]


def test_a_focus_chooses_among_two_effects(remote, mock):
    answering(mock, lambda sent: by_budget(sent) + (" Ask Bo." if NEW[1] in sent else ""))
    assert deciding(tg.why(*two_runs(remote), ask=mock.url, focus="Ask Bo")) == [NEW[1]]


def test_the_same_words_in_another_order(remote, mock):
    answering(mock, lambda sent: "cats before dogs" if NEW[3] in sent else "dogs before cats")
    assert deciding(tg.why(*two_runs(remote), ask=mock.url)) == [NEW[3]]


@pytest.mark.parametrize("budget", [1, 5, 14])
def test_the_budget_holds_and_no_edit_is_guessed(remote, mock, budget):
    answering(mock, by_budget)
    result = tg.why(*two_runs(remote), ask=mock.url, budget=budget)
    assert len(mock.heard) - 2 <= budget and (deciding(result), result.complete) == ([], False)
    assert "--budget" in repr(result)


def test_retries_count_against_the_budget(remote, mock):
    answering(mock, by_budget)
    a, b = two_runs(remote)
    mock.replies = [says("It is 500."), refuses(429, "Slow down")]
    result = tg.why(a, b, ask=mock.url, budget=3)
    assert (len(mock.heard), result.asked.requests, result.causes) == (5, 3, ())


def test_a_failure_is_an_error_at_first_and_a_note_later(remote, mock):
    answering(mock, by_budget)
    (a, b), sound = two_runs(remote), mock.replies
    mock.replies = [refuses(401, "Who?")]
    with pytest.raises(tg.InputError, match="--key-env"):
        tg.why(a, b, ask=mock.url)
    mock.replies = [*sound * 11, refuses(500, "Down")]
    result = tg.why(a, b, ask=mock.url)
    assert (deciding(result), result.complete, "Down" in result.notes[0]) == ([], False, True)


def test_only_the_url_given_is_asked_and_it_gets_no_key_unasked(remote, mock):
    answering(mock, by_budget)
    a, b = two_runs(remote)
    with Mock() as other:
        answering(other, by_budget)
        result = tg.why(a, b, ask=other.url)
    assert (len(mock.heard), any("authorization" in heard.headers for heard in other.heard)) == (2, False)
    assert f"A was observed at {mock.url}" in result.notes[0]


def test_what_cannot_be_asked_sends_nothing(remote, mock, scripted):
    answering(mock, by_budget)
    (a, b), local, raw = two_runs(remote), scripted("a").complete(">"), remote.complete(">")
    for runs, options, fault in (
        ([a], {}, "second"),
        ([a, local], {}, "two observed runs"),
        ([a, raw], {}, "raw text"),
        ([a, replace(b, notices=(NOT_TEXT,))], {}, "images"),
        ([a, b], {"first_fork": True}, "first_fork"),
        ([a, b], {"focus": "It is"}, "Both answers"),
        ([a, b], {"ask": None, "key_env": "MOCK_KEY"}, "--ask"),
    ):
        with pytest.raises(tg.InputError, match=fault):
            tg.why(*runs, **{"ask": mock.url} | options)
    assert (tg.why(a, a, ask=mock.url).asked, len(mock.heard)) == (None, 3)


def test_unasked_the_edits_are_listed(remote, mock):
    answering(mock, by_budget)
    result = tg.why(*two_runs(remote))
    assert [(edit.after, edit.cause) for edit in result.edits] == [(text, False) for text in NEW]
    assert ("--ask" in result.notes[-1], len(mock.heard)) == (True, 2)


def test_an_extra_step_is_one_insertion_and_call_ids_are_no_change(remote):
    start = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Rain?"}]
    a, b = (remote.chat([*start, *step(name, "Oslo", "wet")]) for name in ("call_a", "call_b"))
    longer = remote.chat([*start, *step("call_c", "Rome", "dry"), *step("call_d", "Oslo", "wet")])
    assert tg.why(a, b).changed == ()
    assert [(edit.name, edit.kind) for edit in tg.why(a, longer).edits] == [
        ("message 2 (assistant) with its result", "added")
    ]
