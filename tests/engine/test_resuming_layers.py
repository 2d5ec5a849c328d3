"""Layers that cannot go on from just anywhere: recurrent ones need a snapshot, and sliding ones a whole window."""

import gc

import families
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.api.background import usable_context
from tokenglass.engine.snapshots import LEAST_KEPT, NEAR

pytestmark = pytest.mark.usefixtures("memory_full_of_nan")
RECURRENT, SLIDING, BOTH, ALL_SLIDING = KINDS = "qwen3_5_text", "gemma4_text", "lfm3", "mistral"
TEXT = [n * 37 % 250 + 3 for n in range(300)]
FEW = {"max_tokens": 3, "seed": 1, "ignore_eos": True}
OPENS_A_THOUGHT = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: families.family(kind, tmp_path_factory.mktemp(kind)) for kind in KINDS}


@pytest.fixture(scope="module")
def plain(folders):
    return {kind: tg.load(f, threads=1, prefix_cache_bytes=0, speculate=False) for kind, f in folders.items()}


def load(folder, pages=None, states=1, **tuning):
    tuning = {"page_size": 8, "threads": 1} | tuning
    if pages:
        shape = tg.load(folder, **tuning).engine.cache.shape
        tuning["cache_limit_bytes"] = pages * shape.bytes + states * shape.state_bytes
    return tg.load(folder, **tuning)


def watch(model):
    """Return a list that gains each feed's positions. The cache's invariants are checked in every pass."""
    fed, forward = [], model.engine.network.forward

    def watched(feeds):
        model.engine.cache.check([task.blocks for task in model.engine.tasks])
        fed.extend(range(feed.start, feed.stop) for feed in feeds)
        return forward(feeds)

    model.engine.network.forward = watched
    return fed


@pytest.mark.parametrize("kind", KINDS)
def test_a_hit_at_any_split_changes_nothing(folders, plain, kind):
    model = load(folders[kind], chunk_size=20)
    model.complete(TEXT[:70], **FEW)
    for split in range(70, 0, -3):
        ids = [*TEXT[:split], 255, 256]
        assert model.complete(ids, **FEW).digest == plain[kind].complete(ids, **FEW).digest


def test_where_two_prompts_have_parted_a_third_finds_a_snapshot(folders):
    model = load(folders[RECURRENT])
    first, second, third = (model.complete([*TEXT[:45], n, *TEXT[:20]], **FEW) for n in (255, 256, 257))
    assert [run.usage.cached_tokens for run in (first, second, third)] == [0, 0, 45]
    assert (second.reuse.ended, third.reuse.ended) == ("no_snapshot", "differs")
    assert "can go on only from a snapshot" in " ".join(str(tg.show(second)).split())


def test_requests_that_arrive_together_read_their_opening_once(folders):
    fed = watch(model := load(folders[RECURRENT]))
    streams = [model.complete([*TEXT[:45], 255 + n, *TEXT[:20]], stream=True, max_tokens=1) for n in range(4)]
    assert [stream.run.usage.cached_tokens for stream in streams] == [0, 45, 45, 45]
    assert sum(map(len, fed)) == 45 + 4 * 21


@pytest.mark.parametrize("kind", [RECURRENT, SLIDING, BOTH])
def test_a_second_turn_reads_little_more_than_what_is_new(tmp_path, kind):
    folder = families.family(kind, tmp_path)
    (folder / "chat_template.jinja").write_text(OPENS_A_THOUGHT)
    shape = load(folder).engine.cache.shape
    model, history = load(folder, prefix_cache_bytes=40 * shape.full_bytes), [{"role": "user", "content": "Q" * 100}]
    first = model.chat(history, **FEW | {"max_tokens": 150})
    second = model.chat([*history, {"role": "assistant", "content": "A"}, {"role": "user", "content": "R"}], **FEW)
    assert second.usage.cached_tokens >= first.prompt.parts[-1].tokens[0] - NEAR > 80


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("states", [1, 2])
def test_drafts_that_go_wrong_midway_with_and_without_room_to_go_back(folders, plain, kind, states):
    given = FEW | {"max_tokens": 30}
    expected = plain[kind].complete(TEXT[:20], **given)
    for right in (0, 1, 7, 30):
        fed = watch(model := load(folders[kind], 7, states, chunk_size=9))
        draft = [*(step.id for step in expected.steps[:right]), *[5] * 30]
        assert model.start(model.prepare(expected.request, given), draft=draft).run.digest == expected.digest
    assert len(fed) < 10 or (states == 1 and kind in (RECURRENT, BOTH))


def test_a_repeating_answer_is_drafted(folders, plain):
    fed, given = watch(model := load(folders[RECURRENT])), {"max_tokens": 80, "temperature": 0, "logit_bias": {9: 50}}
    assert model.complete(TEXT[:9], **given).digest == plain[RECURRENT].complete(TEXT[:9], **given).digest
    assert len(fed) < 40


def test_sliding_layers_keep_their_window_alone(folders, plain):
    model = load(folders[SLIDING], chunk_size=8, prefix_cache_bytes=0)
    cache, stream = model.engine.cache, model.complete(TEXT, stream=True, **FEW | {"max_tokens": 20})
    next(stream)
    assert cache.used_bytes <= cache.held * cache.shape.full_bytes + 2 * cache.shape.window_bytes
    small = load(folders[ALL_SLIDING], 4, chunk_size=8)
    assert usable_context(small) == small.context
    assert small.complete(TEXT, **FEW).digest == plain[ALL_SLIDING].complete(TEXT, **FEW).digest


@pytest.mark.parametrize("kind", KINDS)
def test_the_longest_run_that_the_limit_promises_fits(folders, kind):
    model = load(folders[kind], 6, chunk_size=13)
    most = usable_context(model)
    run = model.complete(TEXT[: most - 20], context=most, max_tokens=most, ignore_eos=True)
    assert run.stop_reason == "context_full"


def test_a_sequence_keeps_its_snapshots_while_it_lives_and_no_longer(folders):
    fed = watch(model := load(folders[RECURRENT], prefix_cache_bytes=0))
    sequence = model.sequence(TEXT[:40])
    for n in range(3 * LEAST_KEPT):
        sequence.extend([n]).logits(40 + n, 41 + n)
    sequence.score([7, 8])
    assert sum(map(len, fed)) <= 40 + 3 * LEAST_KEPT + 2 * NEAR
    cache = model.engine.cache
    assert cache.used_bytes <= cache.idle * cache.shape.bytes + LEAST_KEPT * cache.shape.state_bytes
    del sequence
    gc.collect()
    assert cache.used_bytes <= 2 * cache.shape.state_bytes


ACTIONS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 60)), min_size=6, max_size=24)


@pytest.mark.parametrize("kind", KINDS)
@given(pages=st.integers(11, 30), states=st.integers(1, 6), chunk=st.integers(1, 40), actions=ACTIONS)
@settings(max_examples=12)
def test_the_limit_holds_and_changes_nothing_under_any_traffic(folders, plain, kind, pages, states, chunk, actions):
    watch(model := load(folders[kind], pages, states, chunk_size=chunk))
    streams, sequences = [], []
    for action, n in actions:
        if action < 3 or not streams:
            bias = {"logit_bias": {9: 6.5}} if action == 2 else {}  # it repeats itself, and at times does not
            streams.append(model.complete([*TEXT[:n], 255 + n % 3], stream=True, seed=n, max_tokens=24, **bias))
        elif action == 3:
            next(streams[n % len(streams)], None)
        elif action == 4:
            streams[n % len(streams)].cancel()
        else:
            sequences.append(model.sequence(TEXT[:61]))
            assert sequences[-1].logits(n, n + 1)[0].tobytes() == plain[kind].logits(TEXT[: n + 1], n).tobytes()
    for run in (stream.run for stream in streams):
        given = {"seed": run.settings.seed, "max_tokens": len(run.steps), "logit_bias": run.settings.logit_bias}
        assert run.steps == plain[kind].complete(run.prompt.ids, **given).steps
    model.engine.cache.check([])
