"""The prefix cache, its memory limit, and what the record says of both."""

import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.engine.driver import Driver

TEXT = list(range(10, 50))
FEW = {"max_tokens": 3, "seed": 1, "ignore_eos": True}


def limited(folder, pages, **tuning):
    size = tg.load(folder, page_size=8).engine.cache.shape.bytes
    return tg.load(folder, page_size=8, cache_limit_bytes=pages * size, **tuning)


def rows_computed(model, monkeypatch):
    counts, forward = [], model.engine.network.forward
    counting = lambda feeds: counts.append(sum(f.stop - f.start for f in feeds)) or forward(feeds)  # noqa: E731
    monkeypatch.setattr(model.engine.network, "forward", counting)
    return counts


@pytest.mark.parametrize(
    ("second", "cached", "ended"),
    [
        (TEXT, 39, "whole_prompt"),
        ([*TEXT[:21], 99, *TEXT[22:]], 21, "differs"),
        ([*TEXT[:16], 99, 98], 16, "differs"),
        ([99, *TEXT], 0, "differs"),
        ([*TEXT, 99, 98, 97], 40, "new_text"),
    ],
)
def test_the_record_says_where_and_why_a_match_ended(llama, llama_folder, second, cached, ended):
    model = tg.load(llama_folder, page_size=8)
    model.complete(TEXT, max_tokens=1)
    run = model.complete(second, **FEW)
    assert (run.usage.cached_tokens, run.reuse.ended) == (cached, ended)
    assert run.digest == llama.complete(second, **FEW).digest


def test_the_record_names_the_part_that_changed(llama_folder):
    model = tg.load(llama_folder)
    model.chat("Name a river.", system="Be brief.", **FEW)
    run = model.chat("Name a river.", system="Be bold.", **FEW)
    assert (run.reuse.ended, run.reuse.part) == (
        "differs",
        next(p.name for p in run.prompt.parts if p.source == "system"),
    )


def test_the_record_tells_an_eviction_from_a_cache_that_is_off(llama_folder):
    model = limited(llama_folder, 7)
    model.complete(TEXT, **FEW)
    model.complete([99] * 30, **FEW)
    run = model.complete(TEXT, **FEW)
    assert (run.usage.cached_tokens, run.reuse.ended) == (24, "evicted")  # 4 of the 7 pages went to the other run
    assert tg.load(llama_folder, prefix_cache_bytes=0).complete(TEXT, **FEW).reuse.ended == "off"


def test_requests_that_arrive_together_compute_their_opening_once(llama_folder, monkeypatch):
    model = tg.load(llama_folder, page_size=8, chunk_size=16)
    counts = rows_computed(model, monkeypatch)
    streams = [model.complete([*TEXT, 60 + n], stream=True, max_tokens=1) for n in range(5)]
    assert [stream.run.usage.cached_tokens for stream in streams] == [0, 40, 40, 40, 40]
    assert sum(counts) == 45


def test_followers_go_on_when_their_leader_is_cancelled(llama, llama_folder):
    model = tg.load(llama_folder, chunk_size=8)
    leader, follower = (model.complete(TEXT, stream=True, **FEW) for _ in range(2))
    model.engine.turn()
    leader.cancel()
    assert (follower.run.digest, follower.run.usage.cached_tokens) == (llama.complete(TEXT, **FEW).digest, 8)


def test_under_pressure_the_latest_run_gives_way_and_is_recomputed(llama, llama_folder):
    model, long = limited(llama_folder, 8), FEW | {"max_tokens": 45}
    streams = [model.complete([20 + n] * 10, stream=True, **long) for n in range(3)]
    runs = [stream.run for stream in streams]
    assert [run.digest for run in runs] == [llama.complete([20 + n] * 10, **long).digest for n in range(3)]
    assert [run.reuse.recomputed_tokens > 0 for run in runs] == [False, True, True]


@given(st.integers(6, 12), st.lists(st.tuples(st.integers(0, 3), st.integers(0, 25)), max_size=40))
@settings(max_examples=30)
def test_the_limit_holds_and_changes_nothing_under_any_traffic(llama, llama_folder, pages, actions):
    model, streams = limited(llama_folder, pages, chunk_size=9), []
    for action, n in actions:
        if action < 2 or not streams:
            streams.append(model.complete([*TEXT[:n], 60 + n % 3], stream=True, seed=n, max_tokens=20))
        elif action == 2:
            next(streams[n % len(streams)], None)
        else:
            streams[n % len(streams)].cancel()
        model.engine.cache.check([task.blocks for task in model.engine.tasks])
    for run in (stream.run for stream in streams):
        assert run.steps == llama.complete(run.prompt.ids, seed=run.settings.seed, max_tokens=len(run.steps)).steps
    model.engine.cache.check([])


def test_a_run_that_can_never_fit_fails_alone(llama_folder):
    model = limited(llama_folder, 3)
    large, small = model.complete(TEXT, stream=True, **FEW), model.complete([9], stream=True, **FEW)
    assert small.run.stop_reason == "max_tokens"
    with pytest.raises(tg.RunFailed, match="holds 24 tokens"):
        _ = large.run


def test_a_driver_finishes_work_that_nobody_waits_on(llama, llama_folder):
    model, done = tg.load(llama_folder), threading.Event()
    stream = model.complete(TEXT, stream=True, **FEW)
    generation = stream.watch(lambda: generation.stop_reason and done.set())
    with Driver(model.engine):
        assert done.wait(60)
    assert stream.cancel().digest == llama.complete(TEXT, **FEW).digest
