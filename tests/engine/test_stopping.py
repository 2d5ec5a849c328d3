import numpy as np
import pytest
import tiny

import tokenglass as tg

FOREVER = [{"next": {"a": 1}}]


def test_a_stop_string_is_held_back_then_cut_or_released(scripted):
    stream = scripted("figs ", "END", " OF", " LIST").complete(">", stream=True, stop=["END OF LIST"])
    assert (list(stream), stream.run.stop_reason, stream.run.stop_detail) == (["figs "], "stop_string", "END OF LIST")
    model = scripted("figs ", "END", " OF", " DAY")
    assert list(model.complete(">", stream=True, stop="END OF LIST")) == ["figs ", "END OF DAY"]
    assert model.complete(">", stop="END OF LIST", max_tokens=3).text == "figs END OF"
    assert model.complete(">", stop="DAY ONE").text == "figs END OF DAY"


def test_reasons_and_their_precedence(scripted):
    model = scripted("done", "##", context=2)
    assert [model.complete(">", **s).stop_reason for s in ({"stop": "##", "max_tokens": 2}, {"max_tokens": 2}, {})] == [
        "stop_string",
        "max_tokens",
        "context_full",
    ]
    run = scripted("done").complete(">", max_tokens=2, context=2, stop="<end>")
    assert (run.text, run.stop_reason, [step.token for step in run.steps]) == ("done", "end_token", ["done", "<end>"])


def test_ignore_eos_leaves_the_users_stop_ids_on(table):
    model = table([{"after": "aa", "next": {"<end>": 1}}, *FOREVER])
    run = model.complete(">", ignore_eos=True, max_tokens=12)
    assert (len(run.steps), run.stop_reason, run.text) == (12, "max_tokens", "a" * 8)
    assert len(model.complete(">", ignore_eos=True, stop_ids=[0]).steps) == 3


def test_any_of_the_models_end_ids_ends_the_run_unspelled(tmp_path):
    tiny.write_json(tiny.llama(tmp_path) / "generation_config.json", {"eos_token_id": [2, 11]})
    run = tg.load(tmp_path).complete("a", logit_bias={11: 100})
    assert (run.text, run.stop_reason, run.steps[0].id) == ("", "end_token", 11)


def test_worked_example_5(table):
    model = table(FOREVER, context=100, chat_template="[user]{{ messages[0].content }}[go]")
    run = model.chat("x" * 60)
    assert run.settings.context - run.usage.prompt_tokens == 30
    assert (len(run.steps), run.stop_reason) == (31, "context_full")  # 30 are fed back; the last position predicts one


@pytest.mark.parametrize(("token", "reason"), [(2, "end_token"), (50, "context_full")])
def test_worked_example_6(llama, token, reason):
    run = llama.complete([9] * 400, logit_bias={token: 100})
    assert ([step.id for step in run.steps], run.stop_reason) == ([token], reason)


@pytest.mark.parametrize(
    ("length", "steps", "reason"), [(23, 8, "max_tokens"), (24, 8, "max_tokens"), (26, 7, "context_full")]
)
def test_one_limit_for_validation_and_generation(llama, length, steps, reason):
    run = llama.complete([9] * length, context=32, max_tokens=8, ignore_eos=True)
    assert (len(run.steps), run.stop_reason) == (steps, reason)


def test_a_prompt_longer_than_the_context_is_refused_with_both_counts(llama):
    with pytest.raises(tg.ContextLengthError, match="90 tokens and the context holds 64"):
        llama.complete([9] * 90, context=64)


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_broken_logits_fail_that_run_alone_and_leave_nothing_cached(llama_folder, monkeypatch, temperature, poison):
    model = tg.load(llama_folder, page_size=2)
    forward = model.engine.network.forward

    def poisoned(feeds):
        logits = forward(feeds)
        if feeds[0].stop == 8 and feeds[0].ids[0] == 9:
            logits[0, 7] = poison
        return logits

    monkeypatch.setattr(model.engine.network, "forward", poisoned)
    settings = {"temperature": temperature, "max_tokens": 6, "ignore_eos": True, "stream": True}
    failing, neighbour = (model.complete([token] * 5, **settings) for token in (9, 10))
    with pytest.raises(tg.RunFailed, match=r"Step 3 failed.*NaN") as caught:
        list(failing)
    assert (caught.value.run.stop_reason, len(caught.value.run.steps)) == ("error", 3)
    assert neighbour.run.stop_reason == "max_tokens"
    assert model.complete([9] * 5, max_tokens=1).usage.cached_tokens == 0


def test_a_nan_weight_reaches_the_logits(tmp_path, cli):
    def damage(tensors):
        tensors["model.layers.0.self_attn.k_proj.weight"][3, 3] = np.nan

    status, _, err = cli("run", "-m", tiny.llama(tmp_path, edit=damage), "hi")
    assert status == 1
    assert "NaN" in err


def test_a_ban_holds_when_nothing_else_is_possible(table):
    run = table(FOREVER).complete(">", logit_bias={1: -np.inf})
    assert (run.text, run.stop_reason, bool(tg.replay(run))) == ("", "no_continuation", True)
