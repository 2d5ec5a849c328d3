"""Each kernel equals its slow twin, bit for bit, at awkward sizes."""

from fractions import Fraction

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import numbers, random_blocks

from tokenglass.kernels import quantising, reference, sums
from tokenglass.kernels.batch import Feed
from tokenglass.kernels.blocks import BLOCKS
from tokenglass.kernels.matrix import Matrix
from tokenglass.kernels.memory import Arena
from tokenglass.kernels.pages import Page, PageShape
from tokenglass.kernels.program import Program, rows_of
from tokenglass.kernels.thread_pool import ThreadPool

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EDGES = [0.0, -0.0, 1e-40, -1e-40, 86.9, -86.9, 87.5, -87.5, 88.5, -88.5, 1e30, -1e30, np.inf, -np.inf, np.nan]


def same(a, b):
    a, b = np.asarray(a), np.asarray(b)
    assert a.dtype == b.dtype
    assert np.where(np.isnan(a), np.nan, a).tobytes() == np.where(np.isnan(b), np.nan, b).tobytes()


def program(rows, shape=None, heads=1):
    return Program(rows, 1, 256, shape or PageShape(1, 1, 2, 256), heads)


def filled(p, values):
    buffer = p.buffer(values.shape[1])
    buffer.values[: len(values)] = values
    return buffer


def run(p, stop, start=0, pages=None):
    p.batch.load([Feed([0] * stop, start, stop, 0, pages or [Page(p.batch.shape)])])
    p.run(ThreadPool(2, p.scratch))


def stored(values, kind):
    """The bits to store, and the float32 values that they stand for."""
    if kind == "bfloat16":
        bits = (values.view(np.uint32) >> 16).astype(np.uint16)
        return bits, (bits.astype(np.uint32) << 16).view(np.float32)
    return values.astype(kind), values.astype(kind).astype(np.float32)


def test_the_twins_fma_rounds_once():
    x, y, z = np.float32([1 + 2**-12, 1 + 2**-12, 2**-60])  # x * y is a tie in float32, and z is lost in float64
    assert Fraction(float(reference.fma(x, y, z))) == 1 + Fraction(1, 2**11) + Fraction(1, 2**23)
    assert np.float32(float(x) * float(y) + float(z)) != reference.fma(x, y, z)


@pytest.mark.parametrize("kind", ["float32", "float16", "bfloat16"])
@given(rows=st.sampled_from([*range(1, 15), 133, 150]), outputs=st.integers(1, 300), depth=st.integers(1, 300))
@settings(max_examples=40)
def test_linear(kind, rows, outputs, depth):
    bits, w = stored(numbers("w", outputs, depth), kind)
    matrix, p, x = Matrix(kind, outputs, depth, Arena()), program(rows), numbers("x", rows, depth)
    matrix.fill(0, bits)
    y = p.buffer(outputs)
    p.linear(filled(p, x), (matrix, y))
    run(p, rows)
    same(y.values, reference.linear(x, w))
    np.testing.assert_allclose(y.values, x.astype(float) @ w.T, atol=1e-4)


def decoded(kind, blocks):
    return gguf.dequantize(blocks, gguf.GGMLQuantizationType[kind])


def block_matrix(kind, blocks):
    matrix = Matrix(kind, len(blocks), blocks.shape[1] // BLOCKS[kind].bytes * BLOCKS[kind].weights, Arena())
    matrix.fill(0, blocks)
    return matrix


def taken_apart(kind, blocks):
    """Codes, scales and minimums, found by having the gguf package decode blocks with some fields set to 0 or 1."""
    block, one = BLOCKS[kind], list(np.float16(1).tobytes())

    def decode_with(fields):
        changed = blocks.reshape(-1, block.bytes).copy()
        for start, values in fields.items():
            changed[:, start : start + len(values)] = values
        return decoded(kind, changed.reshape(blocks.shape))

    if kind == "Q6_K":
        return decode_with({192: [1] * 16, 208: one}), decode_with({0: [0x11] * 128, 128: [0xAA] * 64})[:, ::16], None
    if kind.endswith("K"):
        ones = {2: [0, 0], 16: [0] * (block.bytes - 144) + [0x11] * 128}
        return (
            decode_with({0: [*one, 0, 0], 4: [1] * 12}),
            decode_with(ones)[:, ::32],
            decode_with({0: [0, 0]})[:, ::32],
        )
    halves = blocks.reshape(len(blocks), -1, block.bytes)[..., :4].copy().view(np.float16).astype(np.float32)
    return decode_with({0: one + [0, 0] * (not block.zero)}), halves[..., 0], None if block.zero else halves[..., 1]


@pytest.mark.parametrize("kind", BLOCKS)
def test_blocks_decode_exactly_as_in_the_gguf_package(kind):
    blocks = random_blocks("w", kind, 70, 512)
    same(rows_of(block_matrix(kind, blocks), range(70), ThreadPool(2, 4096)), decoded(kind, blocks))


@pytest.mark.parametrize("kind", BLOCKS)
@given(rows=st.sampled_from([*range(1, 9), 12, 14, 140, 145]), outputs=st.integers(1, 200), extreme=st.booleans())
@settings(max_examples=16)
def test_block_linear(kind, rows, outputs, extreme):
    blocks, x, p = random_blocks("w", kind, outputs, 512), numbers("x", rows, 512), program(rows)
    if extreme:  # the largest products, which must not overflow
        x, blocks.reshape(-1, BLOCKS[kind].bytes)[:, 4:-2] = -np.ones_like(x), 0x80 if kind == "Q8_0" else 0xFF
    x[0, :32], x[0, 32:64] = 0, x[0, 32:64] * 1e-43
    x[1:2, 70], x[2:3, 70] = np.nan, np.inf
    y = p.buffer(outputs)
    p.linear(filled(p, x), (block_matrix(kind, blocks), y))
    run(p, rows)
    codes, scales, minimums = taken_apart(kind, blocks)
    same(y.values, reference.block_linear(x, codes.astype(np.int64), scales, minimums))
    assert np.isnan(y.values[1:3]).all()
    exact = x[0] @ decoded(kind, blocks).T
    np.testing.assert_allclose(y.values[0], exact, atol=0.05 * max(1, np.abs(exact).max()))


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0"])
def test_weights_quantise_as_in_the_gguf_package_and_keep_nan(kind):
    w = stored(numbers("w", 300, 256), "bfloat16")[1]
    w[0] = 0
    same(quantising.quantise(w, kind), gguf.quantize(w, gguf.GGMLQuantizationType[kind]))
    w[1, 5], w[2] = np.nan, w[2] * 1e-40
    back = decoded(kind, quantising.quantise(w, kind))
    assert (np.isnan(back[1, :32]).all(), np.abs(back[2]).max()) == (True, 0)


def test_the_cache_rounds_to_float16_as_numpy_does():
    near = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (near[:-1] + near[1:]) / 2
    x = np.concatenate(
        [near, -ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), np.float32([*EDGES, 65519, 65520])]
    )
    x = np.resize(x, (1, len(x) // 32 * 32 + 32))
    p = program(1, PageShape(1, 1, x.size, 1, "float16"))
    page, zeros = Page(p.batch.shape), p.buffer(x.size)
    p.attend(0, zeros, zeros, filled(p, x), p.buffer(x.size), 1, None)
    run(p, 1, pages=[page])
    same(page.data[-x.size :], x[0].astype(np.float16))


def test_every_float16_is_widened_exactly():
    values = np.arange(2**16).astype(np.uint16).view(np.float16).reshape(256, 256)
    matrix, p = Matrix("float16", 256, 256, Arena()), program(256)
    matrix.fill(0, values)
    y = p.buffer(256)
    p.look_up(matrix, y, by_position=True)
    run(p, 256)
    same(y.values, values.astype(np.float32))


@given(width=st.integers(1, 100), centre=st.booleans())
def test_normalise(width, centre):
    p, x, weight = program(9), numbers("x", 9, width) + 3, numbers("weight", width)
    y = p.buffer(width)
    p.normalise(filled(p, x), weight, y, 1e-5, centre=centre)
    run(p, 9)
    same(y.values, [reference.normalise(row, weight, 1e-5, centre=centre) for row in x])


@pytest.mark.parametrize("function", ["silu", "gelu"])
@pytest.mark.parametrize("gated", [False, True])
def test_activations(function, gated):
    x = np.concatenate([numbers("x", 3000, scale=12), np.float32(EDGES)])[None]
    p, up = program(1), numbers("up", *x.shape)
    buffer = filled(p, x)
    p.activate(function, buffer, filled(p, up) if gated else None)
    run(p, 1)
    same(buffer.values, getattr(reference, function)(x) * (up if gated else 1))


def test_exp_is_accurate_and_reaches_zero():
    x = numbers("x", 5000, scale=86)
    np.testing.assert_allclose(reference.exp(x), np.exp(x.astype(float)), rtol=3e-7)
    same(reference.exp(np.float32([-np.inf, -200, 0, np.nan])), np.float32([0, 0, 1, np.nan]))


@pytest.mark.parametrize(("size", "pairs"), [(2, 1), (10, 5), (64, 32), (40, 7)])
def test_rotate(size, pairs):
    p, x, turns = program(3, PageShape(1, 1, size, 8)), numbers("x", 3, 2 * size), numbers("turns", 3, 2 * pairs)
    buffer = filled(p, x)
    p.rotate(buffer, filled(p, turns))
    run(p, 3)
    expected = [
        [reference.rotate(head, turn) for head in row.reshape(2, size)] for row, turn in zip(x, turns, strict=True)
    ]
    same(buffer.values.reshape(3, 2, size), expected)


@given(
    length=st.integers(1, 70),
    chunk=st.integers(1, 70),
    slots=st.sampled_from([1, 3, 16, 32, 50]),
    size=st.sampled_from([2, 10, 33, 130]),
    share=st.sampled_from([1, 3, 13]),
    window=st.none() | st.integers(1, 40),
    kind=st.sampled_from(["float32", "float16"]),
)
@settings(max_examples=40)
def test_attention_with_nan_in_every_unused_slot(length, chunk, slots, size, share, window, kind):
    shape = PageShape(2, 2, size, slots, kind)
    q, k, v = (numbers(name, length, heads, size, scale=3) for name, heads in (("q", 2 * share), ("k", 2), ("v", 2)))
    p, pages = program(chunk, shape, 2 * share), [Page(shape) for _ in range(length // slots + 1)]
    for page in pages:
        page.data[:] = np.nan
    inputs, y = [p.buffer(values[0].size) for values in (q, k, v)], p.buffer(q[0].size)
    p.attend(1, *inputs, y, 0.3, window)
    for start in range(0, length, chunk):
        stop = min(length, start + chunk)
        for buffer, values in zip(inputs, (q, k, v), strict=True):
            buffer.values[: stop - start] = values[start:stop].reshape(stop - start, -1)
        run(p, stop, start, pages)
        for t in {start, (start + stop) // 2, stop - 1}:
            first, head = max(0, t + 1 - (window or length)), t % (2 * share)
            cached = (x[first : t + 1, head // share].astype(kind).astype(np.float32) for x in (k, v))
            expected = reference.attend(q[t, head], *cached, first, 0.3)
            same(y.values[t - start].reshape(-1, size)[head], expected)


@pytest.mark.parametrize("scale", [2, 400])
@given(count=st.integers(1, 700))
def test_the_samplers_sums(scale, count):
    scores = np.concatenate([numbers("scores", count, scale=scale).astype(float), [-np.inf]])
    weights, total = sums.weigh(scores, scores.max())
    expected, expected_total = reference.weigh(scores, scores.max())
    same(weights, expected)
    assert (total, weights[-1], weights.max()) == (expected_total, 0, 1)
    same(sums.running_totals(weights, total), reference.running_totals(weights, total))
    same(sums.temper(scores, scores.max(), 0.7), (scores - scores.max()) / 0.7)


@given(count=st.integers(1, 700), wanted=st.integers(0, 200), levels=st.sampled_from([1, 5, 10_000]))
def test_the_best_places_are_those_of_a_stable_sort(count, wanted, levels):
    scores = np.round(numbers("scores", count, scale=levels).astype(float))
    scores[::7] = -np.inf
    wanted = min(wanted, count)
    assert sums.best_places(scores, wanted).tolist() == sorted(range(count), key=lambda n: -scores[n])[:wanted]


def test_wrong_shapes_stop_at_the_door():
    p = program(4)
    with pytest.raises(ValueError, match="must agree"):
        p.linear(p.buffer(8), (Matrix("float32", 4, 9, Arena()), p.buffer(4)))
    with pytest.raises(ValueError, match="does not fit"):
        Matrix("float32", 4, 9, Arena()).fill(0, np.zeros((5, 9), np.float32))
    page = Page(p.batch.shape)
    for feed, cause in [
        (Feed([1], 0, 1, 0, [page]), "id lies outside"),
        (Feed([0], 0, 1, 0, []), "positions"),
        (Feed([0] * 5, 0, 5, 0, [page]), "1 to 4 rows"),
        (Feed([0], 0, 1, 2, [page]), "wanted"),
        (Feed([0], 0, 1, 0, [Page(PageShape(1, 1, 2, 256))]), "another model"),
    ]:
        with pytest.raises(ValueError, match=cause):
            p.batch.load([feed])
