import os
import time

import pytest
import tiny

import tokenglass as tg
from tokenglass.models import weight_cache, weights


@pytest.fixture
def kept(tmp_path, monkeypatch):
    """`kept()` lists the cache's files, oldest first. Even a tiny model is kept."""
    monkeypatch.setattr(weight_cache, "LEAST_BYTES", 1)
    monkeypatch.setattr(weight_cache, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.delenv(weight_cache.CAP, raising=False)
    return lambda: sorted((tmp_path / "cache").glob("weights/*"), key=lambda path: path.stat().st_mtime_ns)


@pytest.fixture(scope="module")
def llama_folder(tmp_path_factory):
    return tiny.llama(tmp_path_factory.mktemp("llama"), hidden_size=64, intermediate_size=96, head_dim=16)


def digest(folder, **options):
    return tg.load(folder, **options).complete("a b c", seed=1, max_tokens=8, ignore_eos=True).digest


def test_a_second_load_packs_nothing_and_gives_the_same_bits(llama_folder, kept, monkeypatch, caplog):
    variants = [{}, {"quantize": "q8"}, {"quantize": "q4"}]
    first = [digest(llama_folder, **options) for options in variants]
    assert (len(set(first)), len(kept()), caplog.text.count("of packed weights")) == (3, 3, 3)
    monkeypatch.setattr(weights, "_fill", None)
    assert [digest(llama_folder, **options) for options in variants] == first


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-999], lambda data: data[:99] + b"\x55\xaa" + data[101:]]
)
def test_a_damaged_file_is_replaced(llama_folder, kept, damage):
    first, (path,) = digest(llama_folder), kept()
    sound = path.read_bytes()
    path.unlink()  # the first model may still have it mapped
    path.write_bytes(damage(sound))
    assert (digest(llama_folder), path.read_bytes()) == (first, sound)


def test_weights_that_are_written_to_during_a_load_are_not_kept(tmp_path, kept, monkeypatch):
    folder, fill = tiny.llama(tmp_path / "model"), weights._fill_all

    def meanwhile(*arguments):
        os.utime(folder / "model.safetensors", (1, 1))
        fill(*arguments)

    monkeypatch.setattr(weights, "_fill_all", meanwhile)
    tg.load(folder)
    assert kept() == []


def test_the_cap_evicts_a_file_only_once_it_is_out_of_use(llama_folder, kept, monkeypatch):
    tg.load(llama_folder)
    (plain,) = kept()
    monkeypatch.setenv(weight_cache.CAP, str(1.01 * plain.stat().st_size / 1e9))
    tg.load(llama_folder, quantize="q8")
    assert kept() == [plain]
    os.utime(plain, (long_ago := time.time() - 2 * weight_cache.IN_USE_SECONDS, long_ago))
    tg.load(llama_folder, quantize="q8")
    assert (len(kept()), plain.exists()) == (1, False)


def test_the_cache_can_be_switched_off_and_a_bad_cap_is_refused(llama_folder, kept, monkeypatch):
    monkeypatch.setenv(weight_cache.CAP, "0")
    tg.load(llama_folder)
    assert kept() == []
    monkeypatch.setenv(weight_cache.CAP, "5GB")
    with pytest.raises(tg.InputError, match="a number of gigabytes"):
        tg.load(llama_folder)
