"""Each kernel equals its slow twin, bit for bit, at awkward sizes."""

from fractions import Fraction

import gguf
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tiny import numbers, random_blocks

from tokenglass.kernels import pairs, quantising, recurrent, reference, sums
from tokenglass.kernels.batch import STAGED_BUNDLES, Feed
from tokenglass.kernels.blocks import BLOCKS, GRID_BLOCKS, PAIRS
from tokenglass.kernels.experts import Routes
from tokenglass.kernels.matrix import Matrix
from tokenglass.kernels.memory import Arena
from tokenglass.kernels.pages import CachedLayer, Page, PageShape, State, WindowPart
from tokenglass.kernels.program import Program, rows_of
from tokenglass.kernels.target import target
from tokenglass.kernels.thread_pool import ThreadPool

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EDGES = [0.0, -0.0, 1e-40, -1e-40, 86.9, -86.9, 87.5, -87.5, 88.5, -88.5, 1e30, -1e30, np.inf, -np.inf, np.nan]


def same(a, b):
    a, b = np.asarray(a), np.asarray(b)
    assert a.dtype == b.dtype
    assert np.where(np.isnan(a), np.nan, a).tobytes() == np.where(np.isnan(b), np.nan, b).tobytes()


def program(rows, shape=None, share=1, threads=1):
    return Program(rows, 1, max(256, rows), shape or PageShape((), 512), share, threads)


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
@given(rows=st.sampled_from([*range(1, 15), 133, 270]), outputs=st.integers(1, 300), depth=st.integers(1, 300))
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


@pytest.mark.parametrize("kernels", [PAIRS, f"native_{PAIRS}"])
@given(
    rows=st.sampled_from([*range(1, 15), 133]),
    outputs=st.integers(1, 300),
    depth=st.integers(1, 150).map(lambda pairs: 2 * pairs),
    scale=st.sampled_from([1, 2.0**-55, 2.0**-64, 2.0**-126, 2.0**63]),  # some products would be denormal, or overflow
)
@settings(max_examples=40)
def test_linear_with_rounded_inputs(kernels, rows, outputs, depth, scale):
    if kernels != PAIRS and not target().bfloat16_dot:
        pytest.skip("this CPU has no bfloat16 instruction")
    bits, w = stored(numbers("w", outputs, depth) * np.float32(scale), "bfloat16")
    matrix, p, x = Matrix(PAIRS, outputs, depth, Arena()), program(rows), numbers("x", rows, depth) * np.float32(scale)
    x[1:, 0] = np.resize([*EDGES, 1 + 2**-8, 1 + 3 * 2**-8, 3.4e38], rows - 1)
    matrix.fill(0, bits)
    y = p.buffer(outputs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "_pair_kernels", lambda: kernels)
        p.linear(filled(p, x), (matrix, y))
    run(p, rows)
    same(y.values, reference.paired_linear(x, w))
    same(rows_of(matrix, range(outputs), ThreadPool(1, p.scratch)), reference.to_bfloat16(w))


def test_inputs_are_rounded_as_torch_rounds_them():
    import torch

    x = np.concatenate([numbers("x", 5000), np.float32([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -np.inf, np.nan, 2.0**-56])])
    same(reference.to_bfloat16(x), torch.from_numpy(x).bfloat16().float().numpy())


def test_an_instruction_that_rounds_otherwise_is_not_used(monkeypatch):
    if not target().bfloat16_dot:
        pytest.skip("this CPU has no bfloat16 instruction")
    assert pairs._pair_kernels.__wrapped__() == f"native_{PAIRS}"
    trial, arranged = pairs._trial, pairs.arranged

    def with_the_terms_swapped(kernel):
        with monkeypatch.context() as patch:
            if kernel != PAIRS:
                patch.setattr(pairs, "arranged", lambda rows: (words := arranged(rows)) << 16 | words >> 16)
            return trial(kernel)

    monkeypatch.setattr(pairs, "_trial", with_the_terms_swapped)
    assert pairs._pair_kernels.__wrapped__() == PAIRS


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

    if kind in GRID_BLOCKS:  # with its small scales 0, a code is multiplied by 1/8, 1/4 or 1
        changed = blocks.reshape(-1, block.bytes).copy()
        nibbles = {"IQ2_XXS": slice(9, None, 8), "IQ3_XXS": slice(69, None, 4), "IQ3_S": slice(-4, None)}
        changed[:, nibbles.get(kind, slice(-8, None))] &= 0x0F if kind.endswith("XXS") else 0
        changed[:, :2] = list(np.float16({"IQ3_XXS": 4, "IQ3_S": 1}.get(kind, 8)).tobytes())
        codes = decoded(kind, changed.reshape(blocks.shape))
        return codes, (decoded(kind, blocks) / codes)[:, :: block.span], None
    if kind == "Q2_K":
        ones, none = decode_with({16: [0x55] * 64, 82: [0, 0]}), decode_with({80: [0, 0]})
        return decode_with({0: [1] * 16, 80: [*one, 0, 0]}), ones[:, ::16], none[:, ::16]
    if kind == "Q3_K":
        ones = decode_with({0: [0xFF] * 32, 32: [0x55] * 64})
        return decode_with({96: [0x11] * 8 + [0xAA] * 4, 108: one}), ones[:, ::16], None
    if kind == "IQ4_XS":
        return decode_with({0: [*one, 0xAA, 0xAA, *[0x11] * 4]}), decode_with({8: [0x88] * 128})[:, ::32], None
    if kind == "MXFP4":
        return decode_with({0: [128]}), decode_with({1: [0x11] * 16})[:, ::32], None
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
    blocks = random_blocks("w", kind, 300, 512)
    if kind == "MXFP4":
        blocks[:250, 0] = range(250)  # the smallest exponents give denormals
    same(rows_of(block_matrix(kind, blocks), range(300), ThreadPool(2, 4096)), decoded(kind, blocks))


@pytest.mark.parametrize("kind", BLOCKS)
@given(rows=st.sampled_from([*range(1, 9), 12, 14, 37, 140, 271]), outputs=st.integers(1, 200), extreme=st.booleans())
@example(rows=131, outputs=290, extreme=False)
@settings(max_examples=16)
def test_block_linear(kind, rows, outputs, extreme):
    blocks, x, p = random_blocks("w", kind, outputs, 768), numbers("x", rows, 768), program(rows)
    if extreme:  # the largest products, which must not overflow
        largest = {"Q8_0": 0x80, "IQ4_NL": 0, "IQ4_XS": 0, "MXFP4": 0x77}.get(kind, 0xFF)
        x, blocks.reshape(-1, BLOCKS[kind].bytes)[:, 4 : -4 if kind == "Q2_K" else -2] = -np.ones_like(x), largest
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
    p = program(1, PageShape((CachedLayer(1, x.size),), 1, "float16"))
    page, zeros = Page(p.batch.shape), p.buffer(x.size)
    p.remember(0, zeros, filled(p, x))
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


@pytest.mark.parametrize("function", ["silu", "gelu", "sigmoid", "tanh", "identity"])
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
    p, x, turns = program(3), numbers("x", 3, 2 * size), numbers("turns", 3, 2 * pairs)
    buffer = filled(p, x)
    p.rotate(buffer, filled(p, turns), size)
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
    threads=st.just(1),
)
@example(length=200, chunk=7, slots=32, size=130, share=3, window=None, kind="float16", threads=2)  # these are staged
@example(length=171, chunk=16, slots=64, size=33, share=13, window=40, kind="float32", threads=32)
@example(length=141, chunk=1, slots=32, size=10, share=1, window=3, kind="float16", threads=3)
@settings(max_examples=40)
def test_attention_with_nan_in_every_unused_slot(length, chunk, slots, size, share, window, kind, threads):
    shape = PageShape((CachedLayer(1, 3, 2), CachedLayer(3, 5), CachedLayer(2, size, window)), slots, kind)
    q, k, v = (numbers(name, length, heads, size, scale=3) for name, heads in (("q", 2 * share), ("k", 2), ("v", 2)))
    p, pages = program(chunk, shape, share, threads), [Page(shape) for _ in range(length // slots + 1)]
    for page in pages:
        page.window = WindowPart(shape)
        page.data[:] = page.window.data[:] = np.nan
    inputs, y = [p.buffer(values[0].size) for values in (q, k, v)], p.buffer(q[0].size)
    p.remember(2, *inputs[1:])
    sinks = numbers("sinks", 2 * share, scale=9) if length % 2 else None
    p.attend(2, inputs[0], y, 0.3, sinks)
    for start in range(0, length, chunk):
        stop = min(length, start + chunk)
        for buffer, values in zip(inputs, (q, k, v), strict=True):
            buffer.values[: stop - start] = values[start:stop].reshape(stop - start, -1)
        run(p, stop, start, pages)
        for t in {start, (start + stop) // 2, stop - 1}:
            first, head = max(0, t + 1 - (window or length)), t % (2 * share)
            cached = (x[first : t + 1, head // share].astype(kind).astype(np.float32) for x in (k, v))
            expected = reference.attend(
                q[t, head], *cached, first, 0.3, None, -np.inf if sinks is None else sinks[head]
            )
            same(y.values[t - start].reshape(-1, size)[head], expected)
    assert bool(p.batch.counts[STAGED_BUNDLES]) == (length > 128)


def run_recurrence(p, inputs, y, chunk, fork):
    """Feed a sequence in chunks, and then its rest again from a snapshot after `fork` tokens. Returns both results."""
    shape, length = p.batch.shape, len(inputs[0][1])
    state, snapshot, pool, results = State(shape), State(shape), ThreadPool(2, p.scratch), []
    snapshot.data[:] = np.nan
    for first, own in ((0, state), (fork, snapshot)):
        rows = [y.values[:0]]
        for start in range(first, length, chunk):
            stop = min(length, start + chunk)
            for buffer, values in inputs:
                buffer.values[: stop - start] = values[start:stop].reshape(stop - start, -1)
            copies = {fork: snapshot} if own is state and start < fork <= stop else {}
            p.batch.load([Feed([0] * stop, start, stop, 0, [Page(shape)], state=own, snapshots=copies)])
            p.run(pool)
            rows.append(y.values[: stop - start].copy())
        results.append(np.concatenate(rows))
    return results


@given(st.sampled_from([1, 70, 515]), st.integers(2, 7), st.integers(1, 12), st.integers(1, 12))
@settings(max_examples=20)
def test_convolution(width, taps, chunk, fork):
    p = program(chunk, PageShape((), 256, state_bytes=4 * (16 + recurrent.convolution_state(width, taps))))
    x, weights, given, y = numbers("x", 12, width), numbers("w", width, taps), p.buffer(width), p.buffer(width)
    p.take_state(16)
    recurrent.convolve(p, given, weights, y)
    whole, resumed = run_recurrence(p, [(given, x)], y, chunk, fork)
    same(whole, reference.convolve(x, weights))
    same(resumed, whole[fork:])


@given(
    st.sampled_from([1, 10, 70]),
    st.sampled_from([3, 17]),
    st.sampled_from([1, 2]),
    st.integers(1, 9),
    st.integers(1, 9),
)
@settings(max_examples=15)
def test_the_delta_rule(size, key_size, run_of, chunk, fork):
    p = program(chunk, PageShape((), 256, state_bytes=4 * recurrent.delta_state(4, key_size, size)))
    q, k, v = numbers("q", 9, 2, key_size), numbers("k", 9, 2, key_size, scale=0.4), numbers("v", 9, 4, size)
    decays, strengths = np.abs(numbers("gates", 2, 9, 4))
    both, y, keys = p.buffer(4 * key_size + 4 * size), p.buffer(4 * size), 2 * key_size
    buffers = both.part(0, keys), both.part(keys, keys), both.part(2 * keys, 4 * size), p.buffer(4), p.buffer(4)
    recurrent.delta_rule(p, *buffers, y, 2, run_of)
    whole, resumed = run_recurrence(p, list(zip(buffers, (q, k, v, decays, strengths), strict=True)), y, chunk, fork)
    for head, own in enumerate([0, 1, 0, 1] if run_of == 1 else [0, 0, 1, 1]):
        expected = reference.delta_rule(q[:, own], k[:, own], v[:, head], decays[:, head], strengths[:, head])
        same(whole.reshape(9, 4, size)[:, head], expected)
    same(resumed, whole[fork:])


def test_decay_and_the_accuracy_of_its_softplus():
    x = np.concatenate([numbers("x", 3000, scale=30), np.float32(EDGES)])[None]
    p, bias, rate = program(1), numbers("bias", x.size), -np.abs(numbers("rate", x.size, scale=16))
    recurrent.decay(p, buffer := filled(p, x), bias, rate)
    run(p, 1)
    same(buffer.values, reference.decay(x, bias, rate))
    np.testing.assert_allclose(reference.softplus(x[0, :3000]), np.logaddexp(0, x[0, :3000].astype(float)), rtol=5e-7)


@pytest.mark.parametrize(("rows", "count", "used"), [(1, 5, 2), (9, 40, 7), (150, 2, 2)])
@pytest.mark.parametrize("among_chosen", [False, True])
def test_experts_with_many_ties(rows, count, used, among_chosen):
    p, x, factors = program(rows), numbers("x", rows, 20), numbers("factors", count)
    scores, ups, downs = (
        np.round(numbers("scores", rows, count, scale=2)),
        numbers("up", count, 150, 20),
        numbers("down", count, 20, 150),
    )
    matrices = [Matrix("float32", *values.shape[1:], Arena(), count) for values in (ups, downs)]
    for matrix, values in zip(matrices, (ups, downs), strict=True):
        for expert, own in enumerate(values):
            matrix.fill(0, own, expert)
    routes, y = Routes(p, count, used), p.buffer(20)
    routes.choose(filled(p, scores), factors, among_chosen=among_chosen)
    routes.expand(filled(p, x), (matrices[0], inner := routes.buffer("inner", 150)))
    with routes.routed():
        p.activate("silu", inner)
    routes.contract(inner, matrices[1], y)
    run(p, rows)
    for r in {0, rows // 2, rows - 1}:
        chosen, weights = reference.route(scores[r], factors, used, among_chosen=among_chosen)
        outputs = [reference.linear(reference.silu(reference.linear(x[r, None], ups[e])), downs[e])[0] for e in chosen]
        assert routes.chosen[r].tolist() == chosen
        same(y.values[r], reference.combine(np.array(outputs), weights))


def test_experts_biases_and_the_clamped_swiglu():
    p, x, biases = program(11), numbers("x", 11, 70, scale=4), numbers("biases", 2, 5, 70, scale=4)
    copying = Matrix("float32", 70, 70, Arena(), 5)
    for expert in range(5):
        copying.fill(0, np.eye(70, dtype=np.float32), expert)
    routes, y = Routes(p, 5, 2), p.buffer(70)
    routes.choose(filled(p, numbers("scores", 11, 5)), np.ones(5, np.float32), among_chosen=True)
    routes.expand(filled(p, x), (copying, gate := routes.buffer("gate", 70)), (copying, up := routes.buffer("up", 70)))
    routes.add(biases[0], gate)
    routes.clamped_swiglu(gate, up, 1.702, 2.5)
    routes.contract(gate, copying, y, biases[1])
    run(p, 11)
    for r, chosen in enumerate(routes.chosen):
        outputs = reference.clamped_swiglu(x[r] + biases[0, chosen], x[r], 1.702, 2.5) + biases[1, chosen]
        same(y.values[r], reference.combine(outputs, routes.weights[r]))


def test_scores_that_are_not_numbers_still_choose_real_experts():
    routes = Routes(p := program(1), 5, 3)
    routes.choose(filled(p, np.full((1, 5), np.nan)), np.ones(5, np.float32), among_chosen=True)
    run(p, 1)
    assert (routes.chosen.tolist(), np.isnan(routes.weights).all()) == ([[0, 1, 2]], True)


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
        (Feed([0], 0, 1, 0, [Page(PageShape((), 256))]), "another model"),
    ]:
        with pytest.raises(ValueError, match=cause):
            p.batch.load([feed])
