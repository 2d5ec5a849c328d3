"""Layers that carry a state from token to token. Each is computed a step at a time, so chunks cannot change a bit.

A job takes one sequence's rows in order, and changes its part of that sequence's state in place. A row may name a
snapshot, which gets a copy of that part as it stands after the row.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tokenglass.kernels.layout import FEED, FIRST_ROW, JOB_CHANNELS, ROW, SNAPSHOT, STATE, STRIP, TOKENS
from tokenglass.kernels.source.arithmetic import exp, round_up
from tokenglass.kernels.source.lanes import WIDE, Lanes, each_value
from tokenglass.kernels.source.language import Floats, Ints, export, floats, inner, instruction
from tokenglass.kernels.source.rowwise import copy, rows_of
from tokenglass.kernels.source.vectors import Vectors

COLUMNS = ir.VectorType(ir.FloatType(), WIDE)
multiply_add = each_value(lambda x, weight, total: x.fma(weight, total))


@inner
def input_at(t: int, x: Floats, x_stride: int, earlier: Floats, width: int, taps: int) -> Floats:
    """The input of the feed's token `t`. Those before its first are in the state."""
    return x + t * x_stride if t >= 0 else earlier + (t + taps - 1) * width


@export("convolve")
def convolve(
    job: int, scratch: Floats, feeds: Ints, rows: Ints, x: Floats, x_stride: int, y: Floats, y_stride: int,
    weights: Floats, offset: int, width: int, taps: int,
) -> int:  # fmt: skip
    """Mix each channel's last inputs, oldest first. `weights` is [taps][width], and the state [taps - 1][width]."""
    blocks = (width + JOB_CHANNELS - 1) // JOB_CHANNELS
    feed, first = feeds + job // blocks * FEED, job % blocks * JOB_CHANNELS
    row, tokens, count = feed[FIRST_ROW], feed[TOKENS], min(JOB_CHANNELS, width - first)
    x, earlier = x + (row * x_stride + first), floats(feed[STATE]) + (offset + first)
    for t in range(tokens):
        out = y + ((row + t) * y_stride + first)
        for j in range(count):
            out[j] = 0
        for tap in range(taps):
            given = input_at(t + 1 + tap - taps, x, x_stride, earlier, width, taps)
            multiply_add(count, out, given, weights + (tap * width + first), out)
        snapshot = rows[(row + t) * ROW + SNAPSHOT]
        for tap in range(taps - 1 if snapshot else 0):
            given = input_at(t + 2 + tap - taps, x, x_stride, earlier, width, taps)
            copy(count, floats(snapshot) + (offset + first + tap * width), given)
    for tap in range(taps - 1):
        copy(count, earlier + tap * width, input_at(tokens + 1 + tap - taps, x, x_stride, earlier, width, taps))
    return 0


def softplus(x: Lanes) -> Lanes:
    """max(x, 0) + log(1 + t) with t = exp(-|x|), through log(1 + t) = 2 atanh(t / (2 + t))."""
    positive = x.unless(x, "<", 0, 0)
    t = exp(x.unless(x, ">", 0, 0) - positive)
    s = t / (t + 2)
    series = (s * s).fma(2 / 15, 2 / 13)
    for power in (11, 9, 7, 5, 3, 1):
        series = series.fma(s * s, 2 / power)
    return series.fma(s, positive)


decay_of = each_value(lambda x, bias, rate: exp(softplus(x + bias) * rate))


@export("decay")
def decay(
    job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, bias: Floats, rate: Floats, width: int
) -> int:
    """x = exp(softplus(x + bias) * rate): the share of its state that a head keeps. A rate is negative."""
    for r in rows_of(job, count):
        decay_of(width, x + r * x_stride, x + r * x_stride, bias, rate)
    return 0


def _sweep(builder: Any, state: Any, depth: Any, reads: list[tuple[Any, Any]], write: tuple[Any, ...] = ()) -> None:
    """Go once through a strip [depth][WIDE]. Each of `reads` is a vector and where its product with the strip goes.

    With `write`, which is a key, a decay and a change, each line first becomes line * decay + key[i] * change.
    """
    v = Vectors(builder)

    def element(vector: Any, index: Any) -> Lanes:
        return Lanes(builder, v.splat(v.load(v.at(vector, (index, 4)), ir.FloatType()), WIDE))

    sums = [cgutils.alloca_once_value(builder, COLUMNS(None)) for _ in reads]
    if write:
        key, kept, change = write[0], Lanes(builder, v.splat(write[1], WIDE)), Lanes(builder, v.load(write[2], COLUMNS))
    with cgutils.for_range(builder, depth) as loop:
        place = v.at(state, (loop.index, 4 * WIDE))
        line = Lanes(builder, v.load(place, COLUMNS))
        if write:
            line = element(key, loop.index).fma(change, line * kept)
            v.store(place, line.value)
        for (vector, _), total in zip(reads, sums, strict=True):
            builder.store(line.fma(element(vector, loop.index), Lanes(builder, builder.load(total))).value, total)
    for (_, out), total in zip(reads, sums, strict=True):
        v.store(out, builder.load(total))


def _emit_step(
    builder: Any, state: Any, depth: Any, query: Any, out: Any, key: Any, recalled: Any, *write: Any
) -> None:
    _sweep(builder, state, depth, [(query, out), (key, recalled)], write)


recall = instruction(types.void, lambda builder, state, depth, key, out: _sweep(builder, state, depth, [(key, out)]))
step = instruction(types.void, _emit_step)


@export("delta_rule")
def delta_rule(
    job: int, scratch: Floats, feeds: Ints, rows: Ints, q: Floats, k: Floats, v: Floats, stride: int,
    decays: Floats, strengths: Floats, gate_stride: int, y: Floats, y_stride: int,
    offset: int, key_heads: int, heads: int, key_size: int, size: int, run: int,
) -> int:  # fmt: skip
    """One head of one sequence. Its state is a matrix from keys to values, in strips of WIDE values: [strips][keys].

    A token fades it, moves what it recalls for the key towards the value, and reads it with the query. The sweep that
    does so also recalls the next token's key. `run` heads in a row share a key head.
    """
    feed, head = feeds + job // heads * FEED, job % heads
    first, last, own = feed[FIRST_ROW], feed[FIRST_ROW] + feed[TOKENS] - 1, head // run % key_heads * key_size
    recalled, change, out = scratch, scratch + WIDE, scratch + 2 * WIDE
    for column in range(0, size, WIDE):
        place, count = offset + (head * round_up(size, STRIP) + column) * key_size, min(WIDE, size - column)
        state = floats(feed[STATE]) + place
        for j in range(WIDE):
            change[j] = 0
        recall(state, key_size, k + (first * stride + own), recalled)
        for r in range(first, last + 1):
            kept, strength = decays[r * gate_stride + head], strengths[r * gate_stride + head]
            value = v + (r * stride + head * size + column)
            for j in range(count):
                change[j] = (value[j] - recalled[j] * kept) * strength
            at, following = r * stride + own, min(r + 1, last) * stride + own
            step(state, key_size, q + at, out, k + following, recalled, k + at, kept, change)
            copy(count, y + (r * y_stride + head * size + column), out)
            if rows[r * ROW + SNAPSHOT]:
                copy(key_size * WIDE, floats(rows[r * ROW + SNAPSHOT]) + place, state)
    return 0
