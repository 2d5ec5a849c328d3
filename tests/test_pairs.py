"""Stepping, forcing, schemas, speculation and a small cache, in every combination."""

import io
import itertools
import json
from pathlib import Path

import pytest

import tokenglass as tg
from tokenglass.inspect.stepper import Stepper

STORY = Path(__file__).parents[1] / "examples" / "tutorial" / "story.txt"
FEATURES = ("stepping", "forcing", "schema", "speculation", "small cache")
COMBINATIONS = [set(chosen) for size in range(1, 6) for chosen in itertools.combinations(FEATURES, size)]
SCHEMA = {"type": "array", "items": {"const": "la"}, "minItems": 12, "maxItems": 12}
PROMPT, STEPS, FORCED_AT, PAGE = "la la la la la", 40, 25, 4


def answer(folder, features, forced=None):
    """The run, the passes that it took, and any steps that were shown. Another request competes for a small cache."""
    limit = (len(PROMPT) + STEPS + 2 * PAGE) // PAGE * tg.load(folder, page_size=PAGE).engine.cache.shape.bytes
    small = {"cache_limit_bytes": limit} if "small cache" in features else {}
    model, passes = tg.load(folder, page_size=PAGE, speculate="speculation" in features, **small), []
    forward = model.engine.network.forward
    model.engine.network.forward = lambda feeds: passes.append(feeds) or forward(feeds)
    request = model.request(PROMPT, raw=True, schema=SCHEMA if "schema" in features else None)
    bias = {} if "schema" in features else {model.tokenizer.id_of("l"): 100}  # a text that repeats, and so is drafted
    prepared = model.prepare(request, {"temperature": 0, "seed": 0, "max_tokens": STEPS, "logit_bias": bias})
    rival = model.complete("zq" * 10, stream=True, max_tokens=30, ignore_eos=True, seed=1) if small else None
    if "stepping" not in features:
        run, views = model.start(prepared, forced=forced).run, None
    else:
        stepper, views = Stepper(model, prepared), []
        while view := stepper.peek():
            views.append(view)
            stepper.take((forced or {}).get(view.step))
        run = stepper.cancel()
    assert rival is None or len(rival.run.steps) == 30
    model.engine.cache.check([])
    return run, passes, views


@pytest.mark.parametrize("features", COMBINATIONS, ids=lambda features: "+".join(sorted(features)))
def test_a_run_is_the_same_with_any_of_the_other_features(llama, llama_folder, features):
    forced = None
    if "forcing" in features:  # another token that any schema allows, at the first step from FORCED_AT on that has one
        plain = answer(llama_folder, features & {"schema"})[0]
        ids, prepared = [step.id for step in plain.steps], llama.prepare(plain.request, {})
        allowed = ((n, prepared.mask(ids[:n]).allowed() if prepared.grammar else None) for n in range(FORCED_AT, STEPS))
        forced = next(
            {n: t} for n, mask in allowed for t in range(20, 250) if t != ids[n] and (mask is None or mask[t])
        )
    expected = answer(llama_folder, features & {"schema"}, forced)[0]
    run, passes, views = answer(llama_folder, features, forced)
    assert (run.steps, run.text, run.stop_reason) == (expected.steps, expected.text, expected.stop_reason)
    assert [n for n, step in enumerate(run.steps) if step.forced] == list(forced or ())
    assert tg.replay(run, llama)
    if views is not None:
        shown = [tg.show(run, n, model=llama) for n in range(len(run.steps))]
        assert [(v.step, v.follows, v.stages, v.drawn) for v in views] == [
            (v.step, v.follows, v.stages, v.drawn) for v in shown
        ]
    elif features - {"forcing"} == {"speculation"}:
        assert len(passes) < len(run.steps)


def test_step_asks_at_every_step_of_a_text_that_repeats(cli, tmp_path, monkeypatch):
    cli("train", "ngram", STORY, "--order", 3, "--out", tmp_path / "counts")
    command = "run", "--raw", "the keeper", "-m", tmp_path / "counts", "--temperature", 0, "--max-tokens", 45, "--json"
    plain = json.loads(cli(*command)[1])
    monkeypatch.setattr("sys.stdin", io.StringIO("\n" * 100))
    monkeypatch.setenv("COLUMNS", "200")
    status, out, err = cli(*command, "--step")
    assert (status, json.loads(out)["digest"]) == (0, plain["digest"])
    model = tg.load(tmp_path / "counts")
    titles = [f"Step {n}, after {tg.show(plain['id'], n, model=model).follows}" for n in range(45)]
    assert [line.rstrip() for line in err.splitlines() if line.startswith("Step ")] == titles


def test_waiting_at_a_step_is_not_counted_as_computing(llama, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    stepper = Stepper(llama, llama.prepare(llama.request("abc", raw=True), {"max_tokens": 5, "ignore_eos": True}))
    for _ in range(2):
        stepper.peek()
        clock[0] += 60
        stepper.take()
    clock[0] += 60
    run = stepper.resume().run
    assert (len(run.steps), run.timing.prompt_seconds, run.timing.generation_seconds) == (5, 0, 0)


@pytest.mark.parametrize("flags", [(), ("--raw",), ("--max-tokens", 3), ("--context", 200)], ids=str)
def test_next_and_beam_take_the_documents_that_run_takes(cli, llama_folder, flags):
    given = "Who lit the lamp?", "-m", llama_folder, "--doc", STORY, *flags, "--json"
    run, best, beams = (
        json.loads(cli(*command, *given)[1]) for command in (("run", "--temperature", 0), ["next"], ["beam"])
    )
    assert run["request"]["left_out"] and best["prompt_tokens"] == run["usage"]["prompt_tokens"]
    assert any("do not fit whole" in notice for notice in run["notices"])
    first = run["steps"][0]
    assert [(row["id"], row["logprob"]) for row in best["top"][:5]] == [
        (row["id"], row["logprob"]) for row in first["top"]
    ]
    assert (beams["greedy"]["ids"][0], beams["greedy"]["logprobs"][0]) == (first["id"], first["logprob"])
