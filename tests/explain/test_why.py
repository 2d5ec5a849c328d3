import json
from dataclasses import replace
from itertools import combinations

import pytest
import tiny
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.explain.why.inputs import mix, pair_runs

TEMPLATE = "{% for m in messages %}{{ m.content }}\n{% endfor %}>"
END = {"next": {"<end>": 1}}
V1, V2 = "Policy v1: the limit is 600.\n", "Policy v2: the limit is 750.\n"


def names(changes):
    return [(change.location, change.name) for change in changes]


def documents(**texts):
    return [tg.Document(name, text) for name, text in texts.items()]


def policy_model(path, with_v1, with_v2):
    rules = [
        {"after": ">", "contains": f"Policy {version}", "next": {"600": share, "750": 1 - share}}
        for version, share in (("v1", with_v1), ("v2", with_v2))
    ]
    return tiny.table(path, [*rules, END], chat_template=TEMPLATE)


@pytest.fixture
def ask(cli, tmp_path):
    """`ask("A", V1)` writes the policy file, runs those parameters on it, and returns the run's id."""
    models = {"A": policy_model(tmp_path / "a.json", 0.8, 0.1), "B": policy_model(tmp_path / "b.json", 0.3, 0.05)}

    def command(parameters, policy):
        (tmp_path / "policy.txt").write_text(policy)
        cli(
            "run", "Limit?", "-m", models[parameters], "--doc", tmp_path / "policy.txt", "--temperature", 0, "--seed", 1
        )
        return tg.open_run("last").id

    return command


def reported(cli, *arguments):
    status, out, err = cli("why", *arguments, "--json")
    assert status == 0, err
    return json.loads(out, parse_constant=pytest.fail)


POLICY = {"location": "context", "name": "policy.txt", "reached_model": True}
WEIGHTS = {"location": "parameters", "name": "weights", "reached_model": True}


def test_a_file_that_changed_and_was_not_sent(cli, ask, tmp_path):
    first, second = ask("A", V1), ask("A", V1)
    (tmp_path / "policy.txt").write_text(V2)
    data = reported(cli, first, second)
    assert data["changed"] == [{"location": "external_data", "name": "policy.txt", "reached_model": False}]
    assert data["causes"] == []
    assert data["verdict"] == (
        "The answers are the same, and nothing that reached the model changed. "
        "On disk, policy.txt no longer matches what was sent."
    )
    (tmp_path / "run.json").write_text(tg.to_json(tg.open_run(first)))
    assert reported(cli, tmp_path / "run.json", tmp_path / "run.json")["changed"] == []  # a file may be a stranger's


def test_a_document_that_was_sent(cli, ask):
    first, second = ask("A", V1), ask("A", V2)
    data = reported(cli, first, second)
    assert data["changed"] == data["causes"] == [POLICY]
    assert data["verdict"] == (
        'The document policy.txt turns "600" into "750" at step 0: '
        'the model\'s probability for "750" goes from 20.0% to 90.0%.'
    )
    assert [tg.open_run(experiment["run"]).text for experiment in data["experiments"]] == ["600", "750"]
    assert tg.open_run("last").id == second
    assert all(cli("replay", experiment["run"])[0] == 0 for experiment in data["experiments"])


def test_other_parameters(cli, ask):
    data = reported(cli, ask("A", V1), ask("B", V1))
    assert data["changed"] == data["causes"] == [WEIGHTS]


def test_equal_answers_still_list_every_difference(cli, ask):
    data = reported(cli, ask("A", V2), ask("B", V1))
    assert (data["changed"], data["causes"], data["fork"]) == ([WEIGHTS, POLICY], [], None)
    assert "were not needed" in reported(cli, "last", "last", "-m", "nowhere")["notes"][0]


def test_either_of_two_changes_may_be_enough(ask):
    result = tg.why(ask("A", V1), ask("B", V2))
    assert [names(found) for found in result.smallest_sets] == [
        [("parameters", "weights")],
        [("context", "policy.txt")],
    ]
    assert result.verdict.startswith("Either ")
    (score,) = [score for score in result.scores if score.change.name == "policy.txt"]
    assert [2.718281828**logprob for logprob in (*score.into_a, *score.out_of_b)] == pytest.approx([0.1, 0.9, 0.3, 0.7])
    assert tg.Store().status().experiments == 0


def test_weights_that_are_gone_are_said_to_be(ask, tmp_path):
    first, second, third = ask("B", V1), ask("A", V1.replace(".", "!")), ask("A", V1)
    (tmp_path / "a.json").rename(tmp_path / "moved.json")
    result = tg.why(first, second)
    assert (names(result.causes), result.complete) == ([("parameters", "weights")], False)
    assert "Whether it also takes the document policy.txt could not be tested" in result.verdict
    assert "The weights of B could not be loaded" in result.notes[0]
    assert tg.why(first, second, model=tmp_path / "moved.json").complete
    (tmp_path / "b.json").unlink()
    assert names(tg.why(first, third).causes) == [("parameters", "weights")]  # nothing else differs
    result = tg.why(first, second)
    assert (result.causes, "could not be tested apart" in result.verdict) == ((), True)
    assert "untested" in repr(result)


def test_a_tokenizer_with_two_ids_swapped(tmp_path, llama):
    data = json.loads(tiny.byte_tokenizer().to_str())
    vocabulary = data["model"]["vocab"]
    vocabulary["h"], vocabulary["x"] = vocabulary["x"], vocabulary["h"]
    folder = tiny.llama(tmp_path)
    tokenizers.Tokenizer.from_str(json.dumps(data)).save(str(folder / "tokenizer.json"))
    right, wrong = (model.complete("oh", temperature=0, seed=1, max_tokens=8) for model in (llama, tg.load(folder)))
    assert (right.prompt.text, right.model.weights) == (wrong.prompt.text, wrong.model.weights)
    assert right.text != wrong.text
    result = tg.why(right, wrong)
    assert names(result.changed) == names(result.causes) == [("tokenizer", "tokenizer")]
    assert names(tg.replay(right, folder).mismatches) == [("tokenizer", "tokenizer")]


def test_weights_and_tokenizer_are_swapped_apart(tmp_path):
    rules = lambda share: [{"after": ">", "next": {"a": share, "b": 1 - share}}, END]  # noqa: E731
    one = tg.load(tiny.table(tmp_path / "1.json", rules(0.9), vocabulary=["<end>", "a", "b", "extra"]))
    two = tg.load(tiny.table(tmp_path / "2.json", rules(0.1), vocabulary=["<end>", "a", "b", "spare"]))
    result = tg.why(one.complete(">", temperature=0), two.complete(">", temperature=0))
    assert (names(result.causes), names(result.did_not_matter)) == ([("parameters", "weights")], [("tokenizer",) * 2])


def test_unrelated_tokenizers_stay_with_their_weights(llama, scripted):
    result = tg.why(llama.complete(">", temperature=0, max_tokens=1), scripted("word").complete(">", temperature=0))
    assert names(result.causes) == [("parameters", "weights"), ("tokenizer", "tokenizer")]
    assert result.verdict.startswith("The change of model turns")
    made = {(run.model.weights, run.model.tokenizer) for run in result.runs}
    assert made == {(run.model.weights, run.model.tokenizer) for run in (result.a, result.b)}


@pytest.mark.parametrize(
    ("variant", "cause"), [("quantize", ("numerics", "quantization")), ("adapter", ("parameters", "adapter"))]
)
def test_quantisation_and_adapters_are_swapped_like_weights(tmp_path, variant, cause):
    if variant == "adapter":
        options = {"adapter": (folder := tiny.with_adapter(tmp_path / "m"))}
    else:
        options, folder = (
            {"quantize": "q4"},
            tiny.llama(tmp_path / "m", hidden_size=64, intermediate_size=64, head_dim=16),
        )
    a = tg.load(folder).complete("hello", temperature=0, max_tokens=30)
    b = tg.load(folder, cache_type="float16", **options).complete("hello", temperature=0, max_tokens=30)
    result = tg.why(a, b)
    assert (names(result.causes), names(result.did_not_matter)) == ([cause], [("numerics", "cache")])
    assert result.complete
    assert all(tg.replay(run) for run in (b, *result.runs))


def test_a_model_that_records_keeps_no_checks_or_experiments(tmp_path):
    model = tg.load(policy_model(tmp_path / "m.json", 0.8, 0.1), record=True)
    a, b = (model.chat("Limit?", documents=documents(policy=text), temperature=0) for text in (V1, V2))
    assert all((tg.replay(a, model), tg.why(a, model=model).runs, tg.why(a, b, model=model).runs))
    assert [entry.id for entry in tg.Store().runs(experiments=True)] == [b.id, a.id]


def test_numerics_that_cannot_be_loaded_are_named(ask):
    first, second = tg.open_run(ask("A", V1)), tg.open_run(ask("A", V2))
    result = tg.why(first, replace(second, numerics=replace(second.numerics, version=0)))
    assert names(result.changed) == [("context", "policy.txt"), ("numerics", "version")]
    assert (names(result.causes), result.complete) == ([("context", "policy.txt")], False)


@pytest.fixture
def coin(table):
    """Heads has 50%, or 52% after "nudge", or 95% after "shove"."""
    shares = (("nudge", 0.52), ("shove", 0.95), ("", 0.5))
    rules = [{"after": ">", "contains": word, "next": {"heads": p, "tails": 1 - p}} for word, p in shares]
    return table([*rules, END], chat_template=TEMPLATE)


def test_a_real_shift_is_told_from_a_draw_across_a_boundary(coin):
    tosses = [coin.chat("toss", seed=seed) for seed in range(200)]
    near = next(run for run in tosses if 0.5 < run.steps[0].draw < 0.52)
    seed = near.settings.seed
    assert tg.why(near, coin.chat("nudge", seed=seed)).effect == "boundary"
    assert "move little" in tg.why(near, coin.chat("nudge", seed=seed)).verdict
    assert tg.why(near, coin.chat("shove", seed=seed)).effect == "shift"
    assert tg.why(near, coin.chat("toss", seed=seed, top_k=1)).effect == "sampler"
    assert tg.why(near, tg.branch(near, 0, "heads")).effect == "forced"
    result = tg.why(near, next(run for run in tosses if run.text == "heads"))
    assert (result.effect, names(result.causes)) == ("draw", [("sampler", "seed")])
    assert f"draw {near.steps[0].draw:.4f} in [0.5000, 1.0000)" in repr(result)


@pytest.mark.parametrize("limit", [{"max_tokens": 1}, {"stop": "b"}, {"stop": "c"}, {"context": 1}])
def test_a_stop_rule_is_a_cause(scripted, limit):
    model = scripted("a", "b", "c")
    short, long = model.complete(">", seed=1, **limit), model.complete(">", seed=2)
    for result in (tg.why(short, long), tg.why(long, short)):
        assert (names(result.causes), result.effect) == ([("sampler", *limit)], "stop")


def test_the_same_tokens_may_give_another_text(scripted):
    model = scripted("a", "bc")
    result = tg.why(model.complete(">", seed=1, stop="b"), model.complete(">", seed=1, stop="c"))
    assert result.verdict.startswith("The setting stop ends the answer elsewhere after 2 steps")


def test_a_cancelled_answer_is_no_fork(scripted):
    model = scripted("a", "b", "c")
    stream = model.complete(">", seed=1, stream=True)
    next(stream)
    assert tg.why(stream.cancel(), model.complete(">", seed=1)).verdict.startswith("The answers agree until A ended")


@pytest.fixture
def wordy(table):
    """The seed picks the wording, and the policy the amount."""
    rules = [
        {"after": ">", "next": {"It is ": 0.5, "$": 0.5}},
        {"after": "0", "next": {"<end>": 1}},
        {"contains": "Policy v2", "next": {"600": 0.01, "750": 0.99}},
        {"next": {"600": 0.99, "750": 0.01}},
    ]
    model = table(rules, chat_template=TEMPLATE)
    asked = lambda system, policy: (  # noqa: E731
        model.chat("Limit?", system=system, documents=documents(policy=policy), seed=seed) for seed in range(99)
    )
    return (
        next(run for run in asked("Be brief.", V1) if run.text == "It is 600"),
        next(run for run in asked("Be short.", V2) if run.text == "$750"),
    )


def test_by_default_the_words_that_moved_are_explained_and_not_the_wording(wordy):
    result = tg.why(*wordy)
    assert (names(result.causes), names(result.did_not_matter)) == ([("context", "policy")], [("context", "system")])
    assert (result.fork.step, result.question.step, result.question.kind) == (0, 1, "moved")
    assert result.verdict.startswith('The document policy makes B say "750": the model\'s probability for')
    assert {(word.holder, word.words) for word in result.moved} == {("A", "600"), ("B", "750")}


def test_the_first_fork_may_be_wording_and_focus_gets_past_it(wordy):
    result = tg.why(*wordy, first_fork=True)
    assert names(result.causes) == [("sampler", "seed")]
    assert "Over the whole answers the document policy weighs most: it shifts the odds 9,800 times" in result.verdict
    for focus, holder in (("750", "B"), ("60", "A")):
        result = tg.why(*wordy, focus=focus)
        assert names(result.causes) == [("context", "policy")]
        assert names(result.did_not_matter) == [("context", "system")]
        assert names(result.question.held) == [("sampler", "seed")]
        assert result.verdict.startswith(
            f'The document policy makes {holder} say "{focus}": the model\'s probability for'
        )
    assert tg.why(*wordy, focus="0").verdict.startswith('Both answers say "0".')
    with pytest.raises(tg.InputError, match="Neither answer"):
        tg.why(*wordy, focus="800")


def test_a_focus_that_the_draw_decides(coin):
    runs = {run.text: run for run in (coin.chat("toss", system=f"Toss {seed}.", seed=seed) for seed in range(20))}
    result = tg.why(runs["heads"], runs["tails"], focus="heads")
    assert (names(result.causes), result.effect, result.question.held) == ([("sampler", "seed")], "draw", ())


@pytest.mark.real
def test_of_three_changed_policies_one_matters():
    model = tg.load("HuggingFaceTB/SmolLM2-360M-Instruct")

    def answer(hotel, office, leave):
        sent = {
            "hotel.txt": f"The hotel limit is {hotel} per night.",
            "office.txt": f"The home office budget is {office} per year.",
            "leave.txt": f"Annual leave is {leave} days.",
        }
        question, system = "What is the home office budget?", "Answer briefly from the documents."
        return model.chat(question, system=system, documents=documents(**sent), temperature=0)

    result = tg.why(answer(200, 600, 25), answer(250, 750, 30), model=model)
    assert ("600" in result.a.text, "750" in result.b.text) == (True, True)
    assert (names(result.causes), result.effect) == ([("context", "office.txt")], "shift")
    assert [change.name for change in result.did_not_matter] == ["hotel.txt", "leave.txt"]


def test_a_focus_that_follows_from_the_wording(table):
    rules = [{"after": ">", "next": {"a": 0.5, "b": 0.5}}, {"after": "a", "next": {"x": 1}}, END]
    model = table(rules)
    runs = {run.text: run for run in (model.complete(">", seed=seed) for seed in range(20))}
    result = tg.why(runs["b"], runs["ax"], focus="x")
    assert ("the earlier words decide" in result.verdict, names(result.causes)) == (True, [("sampler", "seed")])


def planted(path, causes, count):
    """Two runs whose documents all differ. The answer flips once every document of one of the `causes` has."""
    rules = [{"after": ">", "contains": [f"new {n};" for n in cause], "next": {"yes": 1}} for cause in causes]
    model = tg.load(tiny.table(path, [*rules, {"after": ">", "next": {"no": 1}}, END], chat_template=TEMPLATE))
    sent = lambda age: documents(**{str(n): f"{age} {n};" for n in range(count)})  # noqa: E731
    return model, lambda age, **options: model.chat("Well?", documents=sent(age), **options)


HARMLESS = {"system": "Be kind.", "seed": 7, "temperature": 0.5, "max_tokens": 9, "template_variables": {"x": 1}}


@settings(max_examples=60)
@given(
    st.lists(st.frozensets(st.integers(0, 4), min_size=1, max_size=3), min_size=1, max_size=2),
    st.sets(st.sampled_from(sorted(HARMLESS)), max_size=3),
)
def test_planted_causes_are_found_among_harmless_changes(tmp_path_factory, causes, harmless):
    model, answer = planted(tmp_path_factory.mktemp("planted") / "m.json", causes, 5)
    a, b = answer("old", seed=1), answer("new", **{"seed": 1} | {name: HARMLESS[name] for name in harmless})
    result = tg.why(a, b, model=model, budget=256)
    smallest = {cause for cause in causes if len(cause) == min(map(len, causes))}
    assert len(result.changed) == 5 + len(harmless)
    assert {frozenset(int(change.name) for change in found) for found in result.smallest_sets} == smallest
    assert {int(change.name) for change in result.causes} == set().union(*smallest)
    assert result.complete
    assert not {change.name for change in result.did_not_matter} & {str(n) for n in min(smallest, key=sorted)}


def test_the_budget_is_kept_and_running_out_is_said(tmp_path):
    model, answer = planted(tmp_path / "m.json", [(3, 11, 17)], 20)
    a, b, heard = answer("old", seed=1), answer("new", seed=1), []
    result = tg.why(a, b, model=model, progress=lambda *told: heard.append(told))
    assert ([change.name for change in result.causes], result.complete) == (["3", "11", "17"], False)
    assert "the budget ran out" in result.verdict
    assert len(result.experiments) == 64 + 2  # and the two controls
    assert [done for done, total, _ in heard if done < total] == list(range(len(heard)))
    result = tg.why(a, b, model=model, budget=2)
    assert (result.causes, len(result.experiments)) == ((), 4)
    assert "could not be tested apart (the budget ran out)" in result.verdict


def test_order_template_and_history_are_changes_of_their_own(table):
    rules = [
        {"after": ">", "contains": "two\n\nDocument a", "next": {"yes": 1}},
        {"after": ">", "next": {"no": 1}},
        END,
    ]
    model = table(rules, chat_template=TEMPLATE)
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    a = model.chat("Well?", documents=documents(a="one", b="two"), seed=1)
    chat = [*history, {"role": "user", "content": "Well?"}]
    b = model.chat(chat, documents=documents(b="two", a="one"), template_variables={"unread": 1}, seed=1)
    result = tg.why(a, b)
    assert {change.name: change.reached_model for change in result.changed} == {
        "order of documents": True,
        "message 1 (user)": True,
        "message 2 (assistant)": True,
        "unread": False,
    }
    assert names(result.causes) == [("context", "order of documents")]
    assert names(tg.why(model.complete("Well?", seed=1), model.chat("Well?", seed=1)).causes) == [("template",) * 2]
    ids = model.complete(a.prompt.ids, seed=1)
    assert names(tg.why(ids, b).causes) == [("context", "prompt")]


MESSAGE = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "user", "assistant"]), "content": st.sampled_from("xy")}
)
REQUEST = st.tuples(
    st.lists(MESSAGE, max_size=3), st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xy")), max_size=4)
)


@settings(max_examples=150)
@given(REQUEST, REQUEST)
def test_swapping_nothing_gives_one_request_and_everything_the_other(llama, one, other):
    a, b = (
        llama.chat(
            [*messages, {"role": "user", "content": "?"}],
            documents=[tg.Document(*d) for d in sent],
            max_tokens=0,
            seed=1,
        )
        for messages, sent in (one, other)
    )
    run_pair = pair_runs(a, b)
    differing = run_pair.differing()
    assert (mix(run_pair, ()).request, mix(run_pair, differing).request) == (a.request, b.request)
    assert all(mix(run_pair, [key]).request not in (a.request,) for key in differing if key[0] == "message")
    assert all(mix(run_pair, pair).request.messages for pair in combinations(differing, 2))


def test_a_record_that_does_not_come_out_again_is_not_explained(coin):
    a, b = coin.chat("toss", temperature=0), coin.chat("toss", temperature=0, logit_bias={2: 5})
    with pytest.raises(tg.TokenglassError, match="does not come out as recorded"):
        tg.why(a, replace(b, settings=replace(b.settings, logit_bias={2: -5.0})))


def test_outside_text_cannot_steer_the_terminal(cli, table, tmp_path):
    nasty = "\x1b[2J[bold]\x9b"
    model = table([{"after": ">", "contains": "new", "next": {nasty: 1}}, {"after": ">", "next": {"a": 1}}, END])
    a, b = (model.complete(">", documents=[tg.Document(nasty, f"{age}. Then {nasty}")]) for age in ("old", "new"))
    for result in (tg.why(a, b), tg.why(b)):
        assert not {"\x1b", "\x9b"} & set(repr(result))
        assert "[bold]" in repr(result)
        assert json.dumps(result.to_data(), allow_nan=False)


@pytest.mark.parametrize("arguments", [["--budget", 0], ["--focus", ""], ["last", "--narrow", "x"], ["--narrow", "x"]])
def test_bad_input_gets_one_line(cli, ask, arguments):
    status, out, err = cli("why", ask("A", V1), *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)


@pytest.mark.parametrize(("system", "causes"), [(None, [("sampler", "seed")]), ("Be brief.", [])])
def test_a_focus_does_not_clear_the_seed_when_nothing_can_be_run(tmp_path, system, causes):
    path = tiny.table(tmp_path / "m.json", [{"after": ">", "next": {"6": 0.5, "7": 0.5}}, END], chat_template=TEMPLATE)
    model = tg.load(path)
    a = model.chat("Limit?", seed=0, temperature=1)
    b = next(run for n in range(50) if (run := model.chat("Limit?", system=system, seed=n)).text != a.text)
    path.unlink()
    found = tg.why(a, b, focus=b.text)
    assert (names(found.causes), "the seed" in found.verdict.lower()) == (causes, True)


def test_an_experiment_does_not_announce_what_holds_for_neither_run(tmp_path, caplog):
    rules = [{"after": ">", "next": {"6": 1}}, {"after": "?", "next": {"7": 1}}, END]
    model = tg.load(tiny.table(tmp_path / "m.json", rules, chat_template=TEMPLATE))
    found = tg.why(model.complete("Limit?", seed=0), model.chat("Limit?", seed=0))
    assert found.causes
    assert "no chat template" not in caplog.text
