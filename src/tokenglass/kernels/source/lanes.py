"""Formulas that apply to each value of a row, several registers at a time.

A polynomial is one long chain of dependent steps. Left to itself LLVM takes one register at a time, and the CPU waits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tokenglass.kernels.source.language import call_llvm, i32, i64, instruction
from tokenglass.kernels.source.vectors import LANES, Vectors

WIDE = 4 * LANES  # float32 values taken at a time


@dataclass(frozen=True)
class Lanes:
    """A vector of float32 or float64. Each operator is one IEEE operation, and a number stands for that type's."""

    b: Any
    value: Any

    @property
    def _single(self) -> bool:
        return bool(self.value.type.element == ir.FloatType())

    def _raw(self, other: "Lanes | float") -> Any:
        return other.value if isinstance(other, Lanes) else self.value.type([float(other)] * self.value.type.count)

    def __add__(self, other: "Lanes | float") -> "Lanes":
        return Lanes(self.b, self.b.fadd(self.value, self._raw(other)))

    def __sub__(self, other: "Lanes | float") -> "Lanes":
        return Lanes(self.b, self.b.fsub(self.value, self._raw(other)))

    def __mul__(self, other: "Lanes | float") -> "Lanes":
        return Lanes(self.b, self.b.fmul(self.value, self._raw(other)))

    def __truediv__(self, other: "Lanes | float") -> "Lanes":
        return Lanes(self.b, self.b.fdiv(self.value, self._raw(other)))

    def __rtruediv__(self, other: float) -> "Lanes":
        return Lanes(self.b, self.b.fdiv(self._raw(other), self.value))

    def __neg__(self) -> "Lanes":
        return Lanes(self.b, self.b.fneg(self.value))

    def reciprocal(self) -> "Lanes":
        return Lanes(self.b, self._raw(1)) / self

    def fma(self, times: "Lanes | float", plus: "Lanes | float") -> "Lanes":
        kind = self.value.type
        name = f"llvm.fma.v{kind.count}f{32 if self._single else 64}"
        return Lanes(self.b, call_llvm(self.b, name, kind, self.value, self._raw(times), self._raw(plus)))

    def power_of_two(self) -> "Lanes":
        """2 ** n, for the whole number n in the low bits."""
        word, bias, shift = (i32, 127, 23) if self._single else (i64, 1023, 52)
        b, count = self.b, self.value.type.count
        words = ir.VectorType(word, count)
        bits = b.shl(b.add(b.bitcast(self.value, words), words([bias] * count)), words([shift] * count))
        return Lanes(b, b.bitcast(bits, self.value.type))

    def unless(self, x: "Lanes", test: str, bound: "Lanes | float", instead: "Lanes | float") -> "Lanes":
        """Give `instead` where `x test bound` holds, which it never does for NaN."""
        passed = self.b.fcmp_ordered(test, x.value, x._raw(bound))
        return Lanes(self.b, self.b.select(passed, self._raw(instead), self.value))


def each_value(formula: Callable[..., Lanes]) -> Any:
    """A function `(count, y, *inputs)`: y[j] = formula(*inputs), where a pointer gives its jth value."""

    def emit(builder: Any, count: Any, y: Any, *inputs: Any) -> None:
        v, number = Vectors(builder), y.type.pointee
        size = 4 if number == ir.FloatType() else 8
        wide = WIDE * 4 // size
        whole = builder.and_(count, i64(-wide))
        for width, begin, end in ((wide, i64(0), whole), (1, whole, count)):
            with cgutils.for_range_slice(builder, begin, end, i64(width)) as (j, _):
                kind = ir.VectorType(number, width)
                values = [v.splat(x, width) if x.type == number else v.load(v.at(x, (j, size)), kind) for x in inputs]
                v.store(v.at(y, (j, size)), formula(*(Lanes(builder, value) for value in values)).value)

    return instruction(types.void, emit)
