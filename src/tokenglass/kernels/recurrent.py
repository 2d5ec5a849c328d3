"""The operations of a program that carry a state from token to token."""

import numpy as np

from tokenglass.kernels import layout
from tokenglass.kernels.batch import FEEDS
from tokenglass.kernels.memory import round_up
from tokenglass.kernels.program import Buffer, Floats, Program, Split, require_same, vector


def convolution_state(width: int, taps: int) -> int:
    """Count the floats that a convolution keeps, in whole cache lines."""
    return round_up(width * (taps - 1), 16)


def delta_state(heads: int, key_size: int, size: int) -> int:
    """Count the floats that the delta rule keeps."""
    return heads * key_size * round_up(size, layout.STRIP)


def convolve(p: Program, x: Buffer, weights: Floats, y: Buffer) -> None:
    """y = each channel's last inputs, times its row of weights [width, taps]. y is another buffer than x."""
    width, taps = weights.shape
    require_same(x.width, y.width, width)
    offset, by_tap = p.take_state(convolution_state(width, taps)), np.ascontiguousarray(weights.T, np.float32)
    split = Split(FEEDS, 1, -(-width // layout.JOB_CHANNELS))
    p.append("convolve", split, p.batch.feeds, p.batch.rows, x, y, by_tap, offset, width, taps)


def decay(p: Program, x: Buffer, bias: Floats, rate: Floats) -> None:
    """x = exp(softplus(x + bias) * rate)"""
    p.rowwise("decay", x, vector(bias, x.width), vector(rate, x.width), x.width)


def delta_rule(
    p: Program, q: Buffer, k: Buffer, v: Buffer, decays: Buffer, strengths: Buffer, y: Buffer, key_heads: int, run: int
) -> None:
    """Write each value into its head's state under its key; then y = what the query recalls.

    Head n has the key head n // run % key_heads.
    """
    heads, key_size, size = decays.width, k.width // key_heads, v.width // decays.width
    require_same(q.width, k.width, key_heads * key_size)
    require_same(v.width, y.width, heads * size)
    require_same(strengths.width, heads)
    require_same(q.stride, k.stride, v.stride)
    require_same(decays.stride, strengths.stride)
    shape = p.take_state(delta_state(heads, key_size, size)), key_heads, heads, key_size, size, max(1, run)
    given = q.values, k.values, v, decays.values, strengths
    p.append("delta_rule", Split(FEEDS, 1, heads), p.batch.feeds, p.batch.rows, *given, y, *shape)
