import gc
import json
import runpy
from pathlib import Path

import tokenglass as tg
from tokenglass.api.stream import Stream

soak = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "soak.py"))


def cramped(folder, llama):
    """Eight pages, which two or three prompts fill."""
    return tg.load(folder, threads=1, chunk_size=48, cache_limit_bytes=8 * llama.engine.cache.shape.bytes)


def test_a_thousand_times_amid_other_traffic_one_digest_that_of_run(serving, llama_folder, llama, cli):
    flags = [word for name, value in soak["SETTINGS"].items() for word in ("--" + name.replace("_", "-"), value)]
    alone = json.loads(cli("run", soak["QUESTION"], "-m", llama_folder, *flags, "--json")[1])
    site = serving(cramped(llama_folder, llama), record=False)
    reuses = []
    site.model.on_run = lambda run: reuses.append((run.digest, run.stop_reason, run.reuse))
    tally = soak["storm"](site.url, requests=1400, same=1000, clients=12)

    assert tally.digests == {alone["digest"]: 1000}
    assert not tally.faults
    site.until(lambda: not site.service.queued)
    assert {"whole_prompt", "evicted"} <= {reuse.ended for digest, _, reuse in reuses if digest == alone["digest"]}
    assert "cancelled" in {reason for _, reason, _ in reuses}
    site.model.engine.cache.check([])


def test_mixed_traffic_leaves_every_run_recorded_and_nothing_held(serving, llama_folder, llama):
    site = serving(cramped(llama_folder, llama))
    tally = soak["storm"](site.url, requests=200, same=10, clients=8)
    site.until(lambda: not site.service.queued)
    totals = soak["metrics"](site.url)

    assert not tally.faults
    assert min(tally.outcomes[outcome] for outcome in (("good", 200), ("bad", 400), ("left", 0))) > 20
    too_long = len(site.store.runs(stop_reason="refused", limit=None))
    assert too_long >= tally.outcomes["good", 400] > 0  # a client that left saw no status
    assert site.store.status().runs == totals["request_success_total"] + too_long
    assert (totals["kv_cache_pages_held"], totals["kv_cache_pages_limit"]) == (0, 8)
    assert not site.service.interruptions
    gc.collect()
    assert not [one for one in gc.get_objects() if type(one) is Stream and one._engine is site.model.engine]
    site.model.engine.cache.check([])
