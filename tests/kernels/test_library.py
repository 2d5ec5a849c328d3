import gc
import shutil
import threading

import numpy as np
import tiny
import torch

import tokenglass as tg
from tokenglass.kernels import library


def test_any_edit_to_a_kernel_changes_the_cache_key(tmp_path):
    copy = shutil.copytree(library.SOURCES, tmp_path / "kernels")
    keys = {library.cache_key(copy)}
    assert keys == {library.cache_key()}
    sources = list(copy.rglob("*.py"))
    for path in sources:
        path.write_bytes(path.read_bytes() + b"\n")
        keys.add(library.cache_key(copy))
    assert len(keys) == len(sources) + 1


def test_kernels_compile_once_and_again_if_damaged(tmp_path, monkeypatch):
    built = []
    monkeypatch.setenv("TOKENGLASS_CACHE", str(tmp_path))
    monkeypatch.setattr(library, "_compile", lambda _: built.append(1) or b"code")
    assert (library._object_code("float"), library._object_code("float"), len(built)) == (b"code", b"code", 1)
    (path,) = (tmp_path / "kernels").iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert (library._object_code("float"), len(built)) == (b"code", 2)


def test_a_cache_that_cannot_be_written_is_reported_and_survived(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TOKENGLASS_CACHE", str(tmp_path / "file"))
    monkeypatch.setattr(library, "_compile", lambda _: b"code")
    assert library._object_code("float") == b"code"
    assert "TOKENGLASS_CACHE" in caplog.text


def test_denormals_stay_on_when_another_library_switches_them_off(tmp_path):
    def faint(tensors):
        tensors["model.norm.weight"] *= 1e-41

    folder = tiny.llama(tmp_path, dtype="float32", edit=faint)
    expected = tg.load(folder).logits(range(40))
    assert 0 < np.abs(expected).max() < 1e-38
    torch.set_flush_denormal(True)
    try:
        logits = tg.load(folder, threads=3).logits(range(40))
    finally:
        torch.set_flush_denormal(False)
    assert logits.tobytes() == expected.tobytes()


def test_a_models_threads_end_with_it(llama_folder):
    before = set(threading.enumerate())
    model = tg.load(llama_folder, threads=4)
    model.complete("a", max_tokens=2)
    workers = set(threading.enumerate()) - before
    del model
    gc.collect()
    for worker in workers:
        worker.join(20)
    assert [worker.is_alive() for worker in workers] == [False] * 3
