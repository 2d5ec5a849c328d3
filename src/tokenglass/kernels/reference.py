"""Plain, slow statements of what each kernel computes. The kernels must equal them bit for bit."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tokenglass.kernels import elementary
from tokenglass.kernels.blocks import GROUP
from tokenglass.kernels.layout import CHAINS, LINK

Floats = NDArray[Any]
f32 = np.float32


def fma(x: ArrayLike, y: ArrayLike, z: ArrayLike) -> Floats:
    """x * y + z, rounded once. The product is exact in float64, and rounding the sum to odd spares a second error."""
    product, addend = np.asarray(x, f32).astype(np.float64) * np.asarray(y, f32), np.asarray(z, f32).astype(np.float64)
    rough = np.asarray(product + addend)
    part = rough - product
    error = (product - (rough - part)) + (addend - part)
    move = np.isfinite(rough) & (error != 0) & (rough.view(np.int64) % 2 == 0)
    return np.where(move, np.nextafter(rough, np.copysign(np.inf, error)), rough).astype(f32)


def chain(x: Floats, w: Floats) -> Floats:
    """x[rows, depth] @ w[outputs, depth].T: each output is one chain, in ascending index."""
    y = np.zeros((len(x), len(w)), f32)
    for k in range(x.shape[1]):
        y = fma(x[:, k, None], w[:, k], y)
    return y


def linear(x: Floats, w: Floats) -> Floats:
    """The same product as a sum, in order, of short chains."""
    y = np.zeros((len(x), len(w)), f32)
    for k in range(0, x.shape[1], LINK):
        y += chain(x[:, k : k + LINK], w[:, k : k + LINK])
    return y


def to_bfloat16(x: Floats) -> Floats:
    """Round to 8 significant bits, to even at a tie. A result below 2 ** -56 becomes 0."""
    fraction, exponent = np.frexp(x.astype(np.float64))
    nearest = np.ldexp(np.rint(256 * fraction), exponent - 8).astype(f32)
    return np.where(np.abs(nearest) < 2.0**-56, f32(0), nearest)


def paired_linear(x: Floats, w: Floats) -> Floats:
    return linear(to_bfloat16(x), to_bfloat16(w))


def quantise(x: Floats) -> tuple[Floats, Floats]:
    """Groups of 32 inputs: their whole-number codes [rows, groups, 32] and their scales [rows, groups]."""
    groups = x.reshape(len(x), -1, GROUP)
    scales = np.abs(groups).max(axis=2) / f32(127)
    return np.rint(np.nan_to_num(np.clip(groups / scales[..., None], -127, 127))).astype(np.int64), scales


def block_linear(x: Floats, codes: Floats, scales: Floats, minimums: Floats | None) -> Floats:
    """A weight is scale * code + minimum, with `codes` [outputs, depth] whole numbers of either sign.

    `scales` and `minimums` have a column for each 16 or 32 weights.
    """
    (inputs, input_scales), span = quantise(x), codes.shape[1] // scales.shape[1]
    y = np.zeros((len(x), len(codes)), f32)
    for start in range(0, x.shape[1], span):
        part, scale = inputs.reshape(x.shape)[:, start : start + span], input_scales[:, start // GROUP, None]
        y = fma(part @ codes[:, start : start + span].T, scales[:, start // span] * scale, y)
        if minimums is not None:
            y = fma(minimums[:, start // span], scale * part.sum(axis=1, keepdims=True).astype(f32), y)
    return y


def total(row: Floats, first: int = 0) -> Any:
    """A chain for each index mod 16, then a halving tree. `first` is the index of row[0]."""
    chains = np.zeros(CHAINS, f32)
    for index, value in enumerate(row, first):
        chains[index % CHAINS] += value
    while half := len(chains) // 2:
        chains = chains[:half] + chains[half:]
    return chains[0]


def exp(x: Floats) -> Floats:
    rounder, bounded = f32(1.5 * 2**23), np.clip(x, -87, 88)
    n = fma(bounded, 1.442695041, rounder) - rounder
    r, p = fma(n, 2.12194440e-4, fma(n, -0.693359375, bounded)), np.full_like(x, 1 / 5040)
    for term in (1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1):
        p = fma(p, r, term)
    return np.where(x < -87, f32(0), np.where(x > 88, f32(np.inf), np.ldexp(p, np.nan_to_num(n).astype(np.int32))))


def normalise(row: Floats, weight: Floats, epsilon: float, *, centre: bool) -> Floats:
    centred = row - (total(row) / f32(len(row)) if centre else f32(0))
    result: Floats = centred * (f32(1) / np.sqrt(total(centred * centred) / f32(len(row)) + f32(epsilon))) * weight
    return result


def silu(x: Floats) -> Floats:
    return x / (f32(1) + exp(-x))


def gelu(x: Floats) -> Floats:
    return x / (f32(1) + exp(x * fma(x * x, -0.0713548162726, -1.5957691216057)))


def erf_gelu(x: Floats) -> Floats:
    positive = np.where(x < 0, f32(0), x)
    size = positive - x + positive
    t = f32(1) / fma(size, 0.2316419, 1)
    tail = fma(t, 0.5307027145, -0.7265760135)
    for term in (0.7107068705, -0.142248368, 0.127414796):
        tail = fma(tail, t, term)
    result: Floats = positive - tail * t * size * exp(x * x * f32(-0.5))
    return result


def sigmoid(x: Floats) -> Floats:
    return f32(1) / (f32(1) + exp(-x))


def tanh(x: Floats) -> Floats:
    return fma(sigmoid(x + x), 2, -1)


def identity(x: Floats) -> Floats:
    return x


def clamped_swiglu(gate: Floats, up: Floats, gain: float, limit: float) -> Floats:
    gate, up = np.minimum(gate, f32(limit)), np.clip(up, -f32(limit), f32(limit))
    activated: Floats = gate / (f32(1) + exp(-(gate * f32(gain)))) * (up + f32(1))
    return activated


def rotate(head: Floats, rope: Floats) -> Floats:
    (cos, sin), pairs = np.split(rope, 2), len(rope) // 2
    a, b = head[:pairs], head[pairs : 2 * pairs]
    return np.concatenate([a * cos - b * sin, b * cos + a * sin, head[2 * pairs :]])


def attend(
    query: Floats, keys: Floats, values: Floats, first: int, scale: float,
    offsets: Floats | None = None, sink: float = -np.inf,
) -> Floats:  # fmt: skip
    """One head of one token over the keys and values that it can see, which begin at position `first`."""
    scores = linear(query[None], keys)[0]
    scores = scores if offsets is None else scores + offsets
    weights = exp((scores - scores.max()) * f32(scale))
    whole = exp(np.array(f32(sink) - scores.max() * f32(scale))) + total(weights, first)
    attn_out: Floats = chain(weights[None], values.T)[0] / whole
    return attn_out


def convolve(x: Floats, weights: Floats) -> Floats:
    """x[tokens, width] with weights[width, taps]: a chain from the oldest input on, with zeros before the first."""
    padded, y = np.concatenate([np.zeros((weights.shape[1] - 1, x.shape[1]), f32), x]), np.zeros_like(x)
    for tap, column in enumerate(weights.T):
        y = fma(padded[tap : tap + len(x)], column, y)
    return y


def softplus(x: Floats) -> Floats:
    t = exp(-np.abs(x))
    s, series = t / (t + f32(2)), np.full_like(x, 2 / 15)
    for power in (13, 11, 9, 7, 5, 3, 1):
        series = fma(series, s * s, 2 / power)
    return fma(series, s, np.where(x < 0, f32(0), x))


def decay(x: Floats, bias: Floats, rate: Floats) -> Floats:
    return exp(softplus(x + bias) * rate)


def delta_rule(queries: Floats, keys: Floats, values: Floats, decays: Floats, strengths: Floats) -> Floats:
    """One head, over a sequence's tokens."""
    state, y = np.zeros((values.shape[1], keys.shape[1]), f32), np.empty_like(values)
    for t, (kept, strength) in enumerate(zip(decays, strengths, strict=True)):
        change = (values[t] - chain(keys[t, None], state)[0] * kept) * strength
        state = fma(keys[t], change[:, None], state * kept)
        y[t] = chain(queries[t, None], state)[0]
    return y


def route(scores: Floats, factors: Floats, used: int, *, among_chosen: bool) -> tuple[list[int], Floats]:
    """One row's experts, ascending, and their weights. A tie goes to the lowest."""
    chosen, odds = sorted(np.argsort(-scores, kind="stable")[:used].tolist()), exp(scores - scores.max())
    if among_chosen:
        odds = odds * np.isin(np.arange(len(scores)), chosen)
    return chosen, odds[chosen] / total(odds) * factors[chosen]


def combine(outputs: Floats, weights: Floats) -> Floats:
    """One row, from outputs[used, width] in the order of `route`."""
    y = np.zeros(outputs.shape[1], f32)
    for output, weight in zip(outputs, weights, strict=True):
        y += output * weight
    return y


def running_totals(values: elementary.Doubles, divisor: float = 1.0) -> list[float]:
    totals = [0.0]
    for value in values:
        totals.append(totals[-1] + float(value) / divisor)
    return totals[1:]


def weigh(scores: elementary.Doubles, best: float) -> tuple[elementary.Doubles, float]:
    weights = elementary.exp(scores - best)
    return weights, running_totals(weights)[-1]
