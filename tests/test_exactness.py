"""One digest, however the work is cut up and whatever runs it."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import digests
import pinned
import pytest
import tiny
import xxhash
from digests import PINNED, PROMPT, SETTINGS, fingerprint
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.engine.snapshots import NEAR
from tokenglass.kernels.target import target


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return pinned.save_all(tmp_path_factory.mktemp("pinned"))


pytestmark = pytest.mark.usefixtures("memory_full_of_nan")
every_model = pytest.mark.parametrize("name", pinned.MODELS)


@every_model
@pytest.mark.parametrize("threads", [1, 2, 5])
@given(chunk=st.integers(1, 90), page=st.integers(1, 110), context=st.integers(99, 120))
@settings(max_examples=5)
def test_threads_chunks_pages_and_context(folders, name, threads, chunk, page, context):
    model = digests.load(folders[name], threads=threads, chunk_size=chunk, page_size=page, context=context)
    assert fingerprint(model.complete(PROMPT, **SETTINGS)) == PINNED[name]


@every_model
def test_with_no_cache_at_all(folders, name):
    model = digests.load(folders[name], prefix_cache_bytes=0)
    run = model.complete(PROMPT, **SETTINGS)
    ids = [*PROMPT, *(step.id for step in run.steps)]
    for length, step in enumerate(run.steps, len(PROMPT)):
        assert xxhash.xxh3_64_hexdigest(model.logits(ids[:length], length - 1).data) == step.logits_hash
    assert (fingerprint(run), model.engine.cache.idle) == (PINNED[name], 0)


@every_model
def test_cold_and_warm_prefix_cache(folders, name):
    model = digests.load(folders[name], page_size=8)
    cold, warm = (model.complete(PROMPT, **SETTINGS) for _ in range(2))
    read_again = NEAR if model.engine.cache.shape.state_bytes else 0
    assert cold.usage.cached_tokens == 0 <= len(PROMPT) - 1 - warm.usage.cached_tokens <= read_again
    assert fingerprint(cold) == fingerprint(warm) == PINNED[name]


@every_model
def test_among_other_sequences(folders, name, monkeypatch):
    model, widths = digests.load(folders[name], chunk_size=50, page_size=4), []
    forward = model.engine.network.forward
    monkeypatch.setattr(model.engine.network, "forward", lambda feeds: widths.append(len(feeds)) or forward(feeds))
    others = [model.complete([*PROMPT[: 5 * n], n], stream=True, max_tokens=60, ignore_eos=True) for n in range(6)]
    ours = model.complete(PROMPT, stream=True, **SETTINGS)
    next(ours)
    others[0].cancel()
    assert fingerprint(ours.run) == PINNED[name]
    assert max(widths) == 7


@every_model
@pytest.mark.parametrize("right", [0, 10, 24])
def test_a_draft_changes_nothing(folders, name, right):
    model = digests.load(folders[name], page_size=4)
    draft = [step.id for step in model.complete(PROMPT, **SETTINGS).steps][:right] + [5] * 30
    order = model.prepare(model.complete(PROMPT, max_tokens=0).request, SETTINGS)
    model = digests.load(folders[name], page_size=4)
    assert fingerprint(model.start(order, draft=draft).run) == PINNED[name]
    assert fingerprint(model.start(order).run) == PINNED[name]


def test_from_many_threads_at_once(folders):
    model = digests.load(folders["llama-bfloat16"])
    with ThreadPoolExecutor(40) as pool:
        runs = list(pool.map(lambda _: model.complete(PROMPT, **SETTINGS), range(80)))
    assert {fingerprint(run) for run in runs} == {PINNED["llama-bfloat16"]}
    model.engine.cache.check([])


@pytest.mark.parametrize(
    ("cpu", "features"),
    [("generic", ""), ("haswell", "+avx2,+fma,+f16c"), ("skylake-avx512", "+avx2,+fma,+f16c,+avx512bw")],
)
def test_on_other_cpus(folders, cpu, features):
    if not all(map(target().has, features.replace("+", "").split(",") if features else [])):
        pytest.skip(f"this CPU cannot run code for {cpu}")
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, digests.__file__, *folders.values()]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == PINNED


@pytest.mark.real
def test_a_real_model():
    tunings = [{"threads": 1}, {"threads": 2, "chunk_size": 7, "page_size": 5}, {"threads": 5, "page_size": 64}]
    runs = [tg.load(tiny.SMOL, **tuning).chat("Name a river.", seed=3, max_tokens=12) for tuning in tunings]
    assert len({run.digest for run in runs}) == 1
