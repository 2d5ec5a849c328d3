import gc
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.engine import cache
from tokenglass.engine.scheduler import ROWS_BESIDE_WRITERS, Progress, schedule

LONG = {"max_tokens": 200, "ignore_eos": True}


def test_a_long_prompt_holds_up_neither_writers_nor_a_short_prompt():
    prompt, writing = Progress([0] * 500, 499), Progress([0] * 9, 3, computed=8)
    assert schedule([prompt, writing, Progress([0] * 5, 4)], rows=64, logit_rows=8) == [58, 9, 5]
    assert schedule([prompt, writing], rows=264, logit_rows=8) == [ROWS_BESIDE_WRITERS - 1, 9]


@given(st.lists(st.tuples(*[st.integers(0, 40)] * 3), min_size=1), st.integers(1, 50), st.integers(1, 9))
def test_a_pass_keeps_its_budgets_and_always_gets_somewhere(shapes, rows, logit_rows):
    sequences = [Progress([0] * (done + left + 1), wanted, done) for done, left, wanted in shapes]
    pairs = list(zip(sequences, schedule(sequences, rows, logit_rows), strict=True))
    assert all(s.computed <= stop <= len(s.ids) for s, stop in pairs)
    assert 0 < sum(stop - s.computed for s, stop in pairs) <= rows
    assert sum(s.wanted(stop) for s, stop in pairs) <= logit_rows


def test_prompts_go_in_chunks_with_logits_for_the_last_row_and_pages_grow_with_use(llama_folder, monkeypatch):
    model, seen = tg.load(llama_folder, chunk_size=16, page_size=8), []
    forward = model.engine.network.forward
    watch = lambda feeds: seen.extend((f.start, f.stop, f.wanted, len(f.pages)) for f in feeds) or forward(feeds)  # noqa: E731
    monkeypatch.setattr(model.engine.network, "forward", watch)
    model.complete([9] * 40, max_tokens=2, ignore_eos=True)
    assert seen == [(0, 16, 0, 2), (16, 32, 0, 4), (32, 40, 1, 5), (40, 41, 1, 6)]


@given(st.lists(st.tuples(st.sampled_from(["start", "next", "cancel"]), st.integers(0, 30)), max_size=40))
@settings(max_examples=30)
def test_pages_add_up_under_any_traffic(llama, llama_folder, actions):
    model, streams = tg.load(llama_folder, page_size=4, chunk_size=9, prefix_cache_bytes=30_000), []
    for action, n in actions:
        if action == "start" or not streams:
            streams.append(model.complete([9] * n + [10 + n % 3] * 6, stream=True, seed=n, max_tokens=9))
        elif action == "next":
            next(streams[n % len(streams)], None)
        else:
            streams[n % len(streams)].cancel()
        model.engine.cache.check([task.blocks for task in model.engine.tasks])
    for run in (stream.run for stream in streams):
        assert run.steps == llama.complete(run.prompt.ids, seed=run.settings.seed, max_tokens=len(run.steps)).steps
    assert model.engine.cache.held == 0


def test_ctrl_c_in_the_middle_of_a_pass_keeps_the_run(llama_folder, monkeypatch):
    model = tg.load(llama_folder)
    forward = model.engine.network.forward
    interrupt = lambda feeds: (feeds[0].stop == 4 and signal.raise_signal(signal.SIGINT)) or forward(feeds)  # noqa: E731
    monkeypatch.setattr(model.engine.network, "forward", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        model.complete([9], **LONG)
    assert (caught.value.run.stop_reason, len(caught.value.run.steps)) == ("cancelled", 4)
    assert (model.engine.cache.held, signal.getsignal(signal.SIGINT)) == (0, signal.default_int_handler)


def test_a_stream_that_is_closed_or_dropped_stops_its_work(llama_folder):
    model = tg.load(llama_folder)
    with model.complete("a", stream=True, **LONG) as stream:
        text = next(stream)
    assert (stream.run.stop_reason, text + "".join(stream)) == ("cancelled", stream.run.text)
    next(model.complete("b", stream=True, **LONG))
    gc.collect()
    model.complete("c", max_tokens=1)
    assert (model.engine.tasks, model.engine.cache.held) == ([], 0)


def test_running_out_of_memory_fails_the_run_clearly(llama_folder, monkeypatch):
    def refuse(*_):
        raise MemoryError

    monkeypatch.setattr(cache, "Page", refuse)
    with pytest.raises(tg.RunFailed, match="Memory ran out"):
        tg.load(llama_folder).complete("a")


@pytest.mark.parametrize(
    ("prompt", "message"),
    [([5, 264], "id 264"), ([-1], "id -1"), ([2**70], "out of range"), ("", "empty"), ([1.5], "ids")],
)
def test_a_bad_prompt_never_reaches_the_network(llama, monkeypatch, prompt, message):
    monkeypatch.setattr(llama.engine.network, "forward", None)
    with pytest.raises(tg.InputError, match=message):
        llama.complete(prompt)


def test_arguments_of_the_wrong_type_are_input_errors(llama):
    for call in (
        lambda: llama.logits(5),
        lambda: llama.logits([1, 2], 1.0),
        lambda: llama.chat("a", template_variables="x"),
    ):
        with pytest.raises(tg.InputError):
            call()
