import random

import numpy as np
import pytest
import tiny

import tokenglass as tg
from tokenglass.api.scoring import start_forced

PAGE = 8
IDS = [n * 7 % 250 for n in range(100)]


def loaded(folder, pages=None, **options):
    """A model whose cache holds so many pages, and the number of rows in each of its passes."""
    if pages:
        options["cache_limit_bytes"] = pages * tg.load(folder, page_size=PAGE).engine.cache.shape.bytes
    model, rows = tg.load(folder, page_size=PAGE, **options), []
    forward = model.engine.network.forward

    def counting(feeds):
        rows.append(sum(feed.stop - feed.start for feed in feeds))
        model.engine.cache.check([task.blocks for task in model.engine.tasks])
        return forward(feeds)

    model.engine.network.forward = counting
    return model, rows


@pytest.mark.parametrize("options", [{}, {"prefix_cache_bytes": 0}, {"pages": 14}], ids=str)
def test_any_mix_of_operations_gives_the_logits_of_a_fresh_pass(llama, llama_folder, options):
    (model, _), chance = loaded(llama_folder, **options), random.Random(1)
    sequences = [model.sequence(IDS[:20])]
    with model.complete(IDS[:9], stream=True, max_tokens=90, ignore_eos=True, seed=1) as beside:
        for _ in range(150):
            sequence, move = chance.choice(sequences), chance.random()
            if move < 0.2:
                sequences = [*sequences[-5:], sequence := sequence.fork()]
            if 0.2 <= move < 0.5 or len(sequence.ids) > 80:
                sequence.rewind(chance.randint(1, min(80, len(sequence.ids))))
            sequence.extend(chance.choices(range(250), k=chance.randint(0, 20)))
            start = chance.randrange(stop := len(sequence.ids))
            assert np.array(sequence.logits(start, stop)).tobytes() == llama.logits(sequence.ids, start).tobytes()
        assert beside.run.digest == llama.complete(IDS[:9], max_tokens=90, ignore_eos=True, seed=1).digest
    model.engine.cache.check([])


@pytest.mark.parametrize("prefix_cache_bytes", [0, 192 << 20])
def test_twenty_continuations_read_their_prompt_once_within_the_limit(tmp_path, prefix_cache_bytes):
    folder = tiny.llama(tmp_path, max_position_embeddings=2048)
    model, rows = loaded(folder, 1000 // PAGE + 3, prefix_cache_bytes=prefix_cache_bytes)
    prompt = "".join(random.Random(0).choices("0123456789", k=1000))
    scores = tg.score(model, [f"x{n:02} again" for n in range(20)], after=prompt)
    prompt_tokens = len(model.tokenizer.encode(prompt, add_special=True).ids)
    assert prompt_tokens >= 1000
    assert sum(rows) == prompt_tokens - 1 + sum(len(text.tokens) for text in scores.texts)
    assert scores == tg.score(tg.load(folder), [text.text for text in scores.texts], after=prompt)


def test_a_sequence_keeps_its_pages_while_it_lives_and_no_longer(llama_folder):
    model, rows = loaded(llama_folder, prefix_cache_bytes=0)
    sequence = model.sequence(IDS)
    sequence.prefill(100)
    run = model.complete(IDS, max_tokens=1)
    assert (run.usage.cached_tokens, run.reuse.ended, model.engine.cache.idle) == (0, "off", 13)
    rows.clear()
    sequence.fork().rewind(51).extend([1]).logits(51, 52)
    sequence.logits(99, 100)
    assert rows == [1, 1]
    del sequence
    assert (model.engine.cache.held, model.engine.cache.idle) == (0, 0)


def test_a_request_takes_the_pages_of_a_sequence_which_computes_them_again(llama, llama_folder):
    model, rows = loaded(llama_folder, 14)
    sequence = model.sequence(IDS)
    sequence.prefill(100)
    assert model.complete(IDS[::-1][:60], max_tokens=4).stop_reason != "error"
    rows.clear()
    assert sequence.logits(99, 100)[0].tobytes() == llama.logits(IDS, 99).tobytes()
    assert sum(rows) == 100 - 6 * PAGE  # the pages at its start were the last to go


@pytest.mark.parametrize(
    "look",
    [
        lambda model, text: tg.score(model, text),
        lambda model, text: tg.beam(model, text, raw=True),
        lambda model, text: tg.inside(model, text),
    ],
)
def test_no_view_gets_round_the_limit(llama_folder, look):
    model, _ = loaded(llama_folder, 4)
    with pytest.raises(tg.TokenglassError, match="memory limit holds 32 tokens"):
        look(model, "zq" * 30)
    model.engine.cache.check([])


def test_an_id_out_of_range_fails_no_other_request(llama):
    with llama.complete("abc", stream=True, max_tokens=3) as beside:
        with pytest.raises(tg.InputError, match="out of range"):
            llama.sequence([1, 10**6]).prefill(2)
        assert beside.run.stop_reason != "error"


@pytest.mark.parametrize(
    "ask",
    [
        lambda sequence: sequence.logits(3, 3),
        lambda sequence: sequence.logits(-1, 3),
        lambda sequence: sequence.prefill(5),
        lambda sequence: sequence.rewind(0).score([1, 2]),
    ],
)
def test_a_position_outside_the_ids_is_refused(llama, ask):
    with pytest.raises(tg.InputError, match="no position"):
        ask(llama.sequence([1, 2, 3]))


def test_a_capture_is_the_same_alone_and_in_a_shared_pass(llama, llama_folder):
    alone = tg.inside(llama, IDS, start=30)
    model, _ = loaded(llama_folder, chunk_size=23)
    streams = [model.complete(IDS[n:], stream=True, max_tokens=40, ignore_eos=True, seed=n) for n in (1, 95)]
    shared = tg.inside(model, IDS, start=30)
    assert (shared.hidden.tobytes(), shared.attention.tobytes()) == (alone.hidden.tobytes(), alone.attention.tobytes())
    assert streams[1].run.digest == llama.complete(IDS[95:], max_tokens=40, ignore_eos=True, seed=95).digest


def test_every_caller_gives_a_continuation_the_same_score(llama):
    (scored,) = tg.score(llama, "xyz", after="abc").texts
    ids, expected = [token.id for token in scored.tokens], [token.logprob for token in scored.tokens]
    prepared = llama.prepare(llama.request("abc", raw=True), {"max_tokens": len(ids)})
    assert [score.logprob for score in llama.sequence(prepared.prompt.ids).score(ids)] == expected
    assert [step.logprob for step in start_forced(llama, prepared, ids).run.steps] == expected
    assert [token.logprob for token in tg.score(llama, "xyz", after="abc", against=llama).texts[0].tokens] == expected
    result = tg.evaluate(llama, [{"prompt": "abc", "choices": ["xyz", "q"], "answer": "xyz"}], raw=True, record=False)
    assert next(result.results()).choices[0].logprob == scored.logprob
