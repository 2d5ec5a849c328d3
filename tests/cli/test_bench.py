import json

import pytest
import tiny

import tokenglass as tg
from tokenglass.api import bench


def test_work_is_counted_by_type_and_grows_with_depth(tmp_path):
    folder = tiny.llama(tmp_path, hidden_size=64, intermediate_size=96, head_dim=16)
    network = tg.load(folder, quantize="q8").engine.network
    near, far = bench.Work.of(network, 0), bench.Work.of(network, 100)
    into_cache, the_rest = 64 * (96 + 32 + 32), 64 * (96 + 3 * 96)
    assert far.operations == {"Q8_0": 2 * (2 * into_cache + the_rest), "float32": 2 * 2 * 2 * 100 * 96}
    assert far.bytes_read - near.bytes_read == 2 * 2 * 100 * 32 * 2  # layers, keys and values, positions, width, bytes


@pytest.mark.parametrize("quantize", [[], ["--quantize", "q4"]])
def test_a_depth_is_computed_once(cli, tmp_path, monkeypatch, quantize):
    runs, run = [], bench._run
    monkeypatch.setattr(bench, "BANDWIDTH_BLOCK", 1 << 20)
    monkeypatch.setattr(bench, "_run", lambda *arguments: runs.append(run(*arguments)) or runs[-1])
    folder = tiny.llama(tmp_path, hidden_size=64, intermediate_size=96, head_dim=16)
    sizes = ["--prompt-tokens", 20, "--generated-tokens", 5, "--repeats", 1]
    data = json.loads(cli("bench", "-m", folder, *quantize, *sizes, "--depth", 100, "--json")[1])
    assert [run.usage.cached_tokens >= 100 for run in runs] == [False, True, True]
    assert data["prompt_share_of_peak"] > 0
    assert cli("bench", "-m", folder, *sizes, "--depth", 390)[0] == 2
