"""Kernels that treat each row by itself. `count[0]` rows are in use, and strides count floats."""

from collections.abc import Callable

from tokenglass.kernels.layout import CHAINS, SMALL_JOB_ROWS
from tokenglass.kernels.source.arithmetic import exp, f32, round_up, total
from tokenglass.kernels.source.lanes import Lanes, each_value
from tokenglass.kernels.source.language import Floats, Ints, export, float_from_bits, inner, square_root


@inner
def rows_of(job: int, count: Ints) -> range:
    return range(job * SMALL_JOB_ROWS, min((job + 1) * SMALL_JOB_ROWS, count[0]))


copy = each_value(lambda x: x)


@export("normalise")
def normalise(
    job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, y: Floats, y_stride: int,
    weight: Floats, width: int, pieces: int, epsilon: int, centre: int,
) -> int:  # fmt: skip
    """RMS norm, or with `centre` layer norm, of each of a row's `pieces` by itself."""
    padded = round_up(width, CHAINS)
    for j in range(width, padded):
        scratch[j] = 0
    rows = rows_of(job, count)
    for n in range(rows.start * pieces, rows.stop * pieces):
        r, start = n // pieces, n % pieces * width
        row, out, mean = x + (r * x_stride + start), y + (r * y_stride + start), f32(0)
        if centre:
            for j in range(width):
                scratch[j] = row[j]
            mean = total(scratch, padded) / f32(width)
        for j in range(width):
            scratch[j] = (row[j] - mean) * (row[j] - mean)
        scale = f32(1) / square_root(total(scratch, padded) / f32(width) + float_from_bits(epsilon))
        for j in range(width):
            out[j] = (row[j] - mean) * scale * weight[j]
    return 0


@export("add")
def add(job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, y: Floats, y_stride: int, width: int) -> int:
    """y += x. With a stride of 0, x is a bias."""
    for r in rows_of(job, count):
        row, out = x + r * x_stride, y + r * y_stride
        for j in range(width):
            out[j] += row[j]
    return 0


@export("scale")
def scale(job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, width: int, factor: int) -> int:
    for r in rows_of(job, count):
        row = x + r * x_stride
        for j in range(width):
            row[j] *= float_from_bits(factor)
    return 0


def silu(x: Lanes) -> Lanes:
    return x / (exp(-x) + 1)


def gelu(x: Lanes) -> Lanes:
    """The tanh form, through (1 + tanh u) / 2 = 1 / (1 + exp(-2u))."""
    return x / (exp(x * (x * x).fma(-0.0713548162726, -1.5957691216057)) + 1)


def sigmoid(x: Lanes) -> Lanes:
    return (exp(-x) + 1).reciprocal()


def tanh(x: Lanes) -> Lanes:
    return sigmoid(x + x).fma(2, -1)


def _define(name: str, function: Callable[[Lanes], Lanes]) -> None:
    alone, times = each_value(function), each_value(lambda x, factor: function(x) * factor)

    @export(name)
    def activate(
        job: int,
        scratch: Floats,
        count: Ints,
        x: Floats,
        x_stride: int,
        up: Floats,
        up_stride: int,
        width: int,
        gated: int,
    ) -> int:
        """x = function(x), times `up` if gated."""
        for r in rows_of(job, count):
            row = x + r * x_stride
            if gated:
                times(width, row, row, up + r * up_stride)
            else:
                alone(width, row, row)
        return 0


_define("silu", silu)
_define("gelu", gelu)
_define("sigmoid", sigmoid)
_define("tanh", tanh)
_define("identity", lambda x: x)


@export("select")
def select(
    job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, y: Floats, y_stride: int,
    columns: Ints, width: int,
) -> int:  # fmt: skip
    """y[j] = x[columns[j]]"""
    for r in rows_of(job, count):
        row, out = x + r * x_stride, y + r * y_stride
        for j in range(width):
            out[j] = row[columns[j]]
    return 0


@export("rotate")
def rotate(
    job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, rope: Floats, rope_stride: int,
    heads: int, size: int, pairs: int,
) -> int:  # fmt: skip
    """Turn features j and j + pairs of each head by an angle. A row of `rope` is the cosines, then the sines."""
    for r in rows_of(job, count):
        cos, sin = rope + r * rope_stride, rope + (r * rope_stride + pairs)
        for head in range(heads):
            row = x + (r * x_stride + head * size)
            for j in range(pairs):
                a, b = row[j], row[j + pairs]
                row[j], row[j + pairs] = a * cos[j] - b * sin[j], b * cos[j] + a * sin[j]
    return 0


@export("keep")
def keep(job: int, scratch: Floats, count: Ints, index: Ints, x: Floats, x_stride: int, width: int) -> int:
    """Move the rows listed in `index`, which ascends, to the front."""
    for r in range(count[0]):
        row, out = x + index[r] * x_stride, x + r * x_stride
        for j in range(width if index[r] != r else 0):
            out[j] = row[j]
    return 0
