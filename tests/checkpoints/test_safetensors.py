import json
from contextlib import suppress

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import tokenglass as tg
from tokenglass.checkpoints import hashes
from tokenglass.checkpoints.safetensors import read_tensors


@pytest.fixture
def path(tmp_path):
    return tiny.llama(tmp_path, dtype="float16") / "model.safetensors"


def test_tensors_equal_the_librarys_even_when_unaligned(path):
    expected, data = load_file(path), path.read_bytes()
    length = int.from_bytes(data[:8], "little")
    path.write_bytes((length + 3).to_bytes(8, "little") + data[8 : 8 + length] + b"   " + data[8 + length :])
    tensors = read_tensors(path)
    assert tensors.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(tensors[name].floats(), values)


def test_a_cut_off_file_is_refused_with_both_sizes(path, cli):
    data = path.read_bytes()
    path.write_bytes(data[:-100])
    status, _, err = cli("run", "-m", path.parent, "hi")
    assert (status, err.count("\n")) == (2, 1)
    assert f"model.safetensors is incomplete: {len(data):,} bytes expected, {len(data) - 100:,} found" in err


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"", "incomplete"), (b"version https://git-lfs", "LFS pointer"), (b"\xff" * 20, "header claims")],
)
def test_files_that_are_something_else(path, data, message):
    path.write_bytes(data)
    with pytest.raises(tg.ModelError, match=message):
        read_tensors(path)


NUMBERS = st.lists(st.integers(-2, 9) | st.just(2**70), max_size=3)
ENTRY = st.fixed_dictionaries(
    {"dtype": st.sampled_from(["F16", "float16", "I8", 3]), "shape": NUMBERS, "data_offsets": NUMBERS | st.just([0, 8])}
)


@given(header=st.dictionaries(st.text(max_size=2), ENTRY | st.none(), max_size=2))
def test_any_header_is_refused_or_lies_within_the_file(tmp_path, header):
    text, path = json.dumps(header).encode(), tmp_path / "fuzzed"
    path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(8))
    with suppress(tg.ModelError):
        for tensor in read_tensors(path).values():
            assert tensor.offset + tensor.size <= path.stat().st_size
            assert tensor.kind == "I8" or 2 * np.prod(tensor.shape) == tensor.size


def test_the_hash_is_remembered_until_the_file_changes(path, monkeypatch, tmp_path):
    monkeypatch.setenv("TOKENGLASS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hashes, "SETTLED_SECONDS", -1)
    tensors = read_tensors(path).values()
    before = hashes.hash_of_weights(tensors, 1)
    with monkeypatch.context() as patch:
        patch.setattr(hashes, "hash_of_tensor", None)
        assert hashes.hash_of_weights(tensors, 1) == before
    (changed := tmp_path / "changed").write_bytes(path.read_bytes()[:-1] + b"\1")
    changed.replace(path)
    assert hashes.hash_of_weights(read_tensors(path).values(), 1) != before
    with pytest.raises(tg.ModelError, match="changed while it was being read"):
        hashes.hash_of_tensor(next(iter(tensors)))
