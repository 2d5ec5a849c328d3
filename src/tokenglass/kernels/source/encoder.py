"""The kernels that an encoder needs and a decoder does not: attention in both directions, and the exact GELU."""

from typing import Any

import numpy as np

from tokenglass.kernels.layout import BUNDLE, CHAINS, FIRST_ROW, TOKENS
from tokenglass.kernels.source.arithmetic import exp, round_up
from tokenglass.kernels.source.attention import weigh
from tokenglass.kernels.source.lanes import WIDE, Lanes, each_value
from tokenglass.kernels.source.language import Floats, Ints, export, float_from_bits, inner
from tokenglass.kernels.source.rowwise import rows_of
from tokenglass.kernels.source.tiles import ROWS, tile
from tokenglass.kernels.source.vectors import PANEL


def erf_gelu(x: Lanes) -> Lanes:
    """x times the normal distribution function, whose tail is formula 26.2.17 of Abramowitz and Stegun."""
    positive = x.unless(x, "<", 0, 0)
    size = positive - x + positive
    t = 1 / size.fma(0.2316419, 1)
    tail = t.fma(0.5307027145, -0.7265760135).fma(t, 0.7107068705).fma(t, -0.142248368).fma(t, 0.127414796)
    return positive - tail * t * size * exp(x * x * -0.5)


biased_gelu = each_value(lambda x, bias: erf_gelu(x + bias))
product, chain = tile("float32"), tile("float32", link=None)


@export("encoder_gelu")
def gelu(job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, bias: Floats, width: int) -> int:
    """x = gelu(x + bias)."""
    for r in rows_of(job, count):
        biased_gelu(width, x + r * x_stride, x + r * x_stride, bias)
    return 0


@inner
def clear(row: Any, count: int) -> None:
    for j in range(count):
        row[j] = 0


@export("encoder_attend")
def attend(
    job: int, scratch: Floats, texts: Ints, q: Floats, k: Floats, v: Floats, y: Floats, stride: int,
    heads: int, size: int, scale: int, offsets: Floats, reach: int,
) -> int:  # fmt: skip
    """One head of one text, in which every token sees every other.

    If `reach` is not 0, offsets[head][reach + key position - query position] is added to each score.
    """
    head, text = job % heads, texts + job // heads * BUNDLE
    tokens, start = text[TOKENS], text[FIRST_ROW] * stride + head * size
    padded, width = round_up(tokens, PANEL), round_up(size, PANEL)
    line = round_up(tokens + WIDE, 2 * CHAINS) + CHAINS  # an odd number of cache lines
    keys, values = scratch, scratch + padded * size  # as panels over positions, and as panels over features
    scores = values + padded * width
    sums = scores + ROWS * line
    totals = sums + ROWS * width

    clear(keys + (padded - PANEL) * size, PANEL * size)  # what earlier jobs left could be denormal, and so slow
    clear(values + (width - PANEL) * tokens, PANEL * tokens if width > size else 0)
    for t in range(tokens):
        source, out = k + (start + t * stride), keys + (t // PANEL * size * PANEL + t % PANEL)
        for j in range(size):
            out[j * PANEL] = source[j]
        for feature in range(0, size, PANEL):
            source, out = v + (start + t * stride + feature), values + (feature * tokens + t * PANEL)
            for j in range(min(PANEL, size - feature)):
                out[j] = source[j]

    for first in range(0, tokens, ROWS):
        rows = min(ROWS, tokens - first)
        for t in range(0, tokens, PANEL):
            product(rows, q + (start + first * stride), stride, keys + t * size, 0, scores + t, line, size)
        for r in range(rows):
            row, added = scores + r * line, offsets + (head * (2 * reach + 1) + reach - first - r)
            for t in range(tokens if reach else 0):
                row[t] += added[t]
            totals[r] = -np.inf  # as a sink, it draws nothing
            weigh(row, 0, tokens, float_from_bits(scale), totals + r, totals + r)
        clear(sums, rows * width)
        for feature in range(0, width, PANEL):
            chain(rows, scores, line, values + feature * tokens, 0, sums + feature, width, tokens)
        for r in range(rows):
            source, out, divisor = sums + r * width, y + (start + (first + r) * stride), totals[r]
            for j in range(size):
                out[j] = source[j] / divisor
    return 0
