"""The encoder's kernels equal their slow twins bit for bit, and its GELU is the true one."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import numbers

from tokenglass.kernels import reference
from tokenglass.kernels.encoder_program import EncoderProgram
from tokenglass.kernels.thread_pool import ThreadPool


def filled(p, values):
    buffer = p.buffer(values.shape[1])
    buffer.values[: len(values)] = values
    return buffer


def run(p, lengths):
    pool = ThreadPool(1, p.scratch)
    pool.scratch[:] = 0xFF
    p.load(lengths)
    p.run(pool)


def test_gelu():
    values, bias, p = numbers("x", 9, 333, scale=8), numbers("b", 333), EncoderProgram(9, 9, 1, 1)
    values[0, :4] = 1e15, -1e15, 30, -30
    p.erf_gelu(x := filled(p, values), bias)
    run(p, [9])
    assert x.values.tobytes() == reference.erf_gelu(values + bias).tobytes()
    true = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in (values + bias).ravel().tolist()]
    np.testing.assert_allclose(x.values.ravel(), true, rtol=2e-7, atol=3e-7)


@given(
    lengths=st.lists(st.sampled_from([1, 2, 13, 32, 33, 70]), min_size=1, max_size=3),
    size=st.sampled_from([3, 32, 40, 130]),
    offset=st.booleans(),
)
@settings(max_examples=15)
def test_attention(lengths, size, offset):
    context, p = max(lengths), EncoderProgram(sum(lengths), max(lengths), 2, size)
    q, k, v = (numbers(name, sum(lengths), 2 * size) for name in "qkv")
    offsets = numbers("o", 2, 2 * context + 1) if offset else None
    p.attend_whole(filled(p, q), filled(p, k), filled(p, v), y := p.buffer(2 * size), 0.3, offsets)
    run(p, lengths)
    for start, length in zip(np.cumsum([0, *lengths]), lengths, strict=False):
        for head, t in [(0, 0), (1, length // 2), (1, length - 1)]:
            own = np.s_[start : start + length, head * size : (head + 1) * size]
            added = offsets[head, context - t :][:length] if offset else None
            assert y.values[own][t].tobytes() == reference.attend(q[own][t], k[own], v[own], 0, 0.3, added).tobytes()


@pytest.mark.parametrize("lengths", [[5], [4, 4, 1], [0]])
def test_texts_that_do_not_fit_are_refused(lengths):
    with pytest.raises(ValueError, match="do not fit"):
        EncoderProgram(8, 4, 1, 1).load(lengths)
