"""Vector instructions at this CPU's width, for the code that is written in LLVM's own terms."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from tokenglass.kernels.source.language import call_llvm, i8, i16, i32, i64
from tokenglass.kernels.target import target

LANES, PANEL = target().lanes, target().panel
f32 = ir.FloatType()
FLOATS, WORDS, HALVES = (ir.VectorType(kind, LANES) for kind in (f32, i32, i16))
BYTES = ir.VectorType(i8, 4 * LANES)
VNNI = LANES >= 8 and (target().has("avx512vnni") or (LANES == 8 and target().has("avxvnni")))


def each(value: int) -> Any:
    return WORDS([value] * LANES)


class Vectors:
    def __init__(self, builder: Any) -> None:
        self.b = builder

    def at(self, base: Any, *terms: tuple[Any, Any]) -> Any:
        """The byte address `base + sum(index * stride)`; Python ints and LLVM values mix freely."""
        pointer = self.b.bitcast(base, i8.as_pointer())
        for term in terms:
            index, stride = (i64(value) if isinstance(value, int) else value for value in term)
            pointer = self.b.gep(pointer, [self.b.mul(index, stride)])
        return pointer

    def opaque(self, offset: Any) -> Any:
        """The same offset, hidden from LLVM, which would otherwise keep a counter for each address in a loop."""
        return self.b.asm(ir.FunctionType(i64, [i64]), "", "=r,0", [offset], side_effect=False)

    def load(self, pointer: Any, kind: Any) -> Any:
        return self.b.load(self.b.bitcast(pointer, kind.as_pointer()), align=1)

    def store(self, pointer: Any, value: Any) -> None:
        self.b.store(value, self.b.bitcast(pointer, value.type.as_pointer()), align=1)

    def splat(self, value: Any, lanes: int = LANES) -> Any:
        empty = ir.VectorType(value.type, lanes)(ir.Undefined)
        return self.b.shuffle_vector(
            self.b.insert_element(empty, value, i32(0)), empty, ir.VectorType(i32, lanes)(None)
        )

    def fma(self, x: Any, y: Any, z: Any) -> Any:
        return call_llvm(self.b, f"llvm.fma.v{LANES}f32", FLOATS, x, y, z)

    def prefetch(self, pointer: Any, *, nearest: bool = False) -> None:
        """Fetch into L2: a fetch from memory into L1 ties up the buffers that the loads need."""
        call_llvm(self.b, "llvm.prefetch.p0", ir.VoidType(), pointer, i32(0), i32(3 if nearest else 1), i32(1))

    def translate(self, nibbles: Any, table: Sequence[int]) -> Any:
        """Replace each byte of some words, which is below 16, by that entry of the table."""
        b, indices, entries = self.b, self.b.bitcast(nibbles, BYTES), BYTES([*table] * (LANES // 4))
        if LANES > 4 or target().arm:
            shuffles = {16: "x86.avx512.pshuf.b.512", 8: "x86.avx2.pshuf.b", 4: "aarch64.neon.tbl1.v16i8"}
            return b.bitcast(call_llvm(b, f"llvm.{shuffles[LANES]}", BYTES, entries, indices), WORDS)
        found = BYTES(None)
        for index, entry in enumerate(table):
            found = b.select(b.icmp_unsigned("==", indices, BYTES([index] * 16)), BYTES([entry] * 16), found)
        return b.bitcast(found, WORDS)

    def gather(self, table: Any, indices: Any, stride: int) -> Any:
        """Each lane's word, from `table + index * stride`."""
        b, found = self.b, WORDS(None)
        for lane in map(i32, range(LANES)):
            index = b.zext(b.extract_element(indices, lane), i64)
            found = b.insert_element(found, self.load(self.at(table, (index, stride)), i32), lane)
        return found

    def load_float16(self, pointer: Any) -> Any:
        b = self.b
        if target().has("f16c") or target().arm:
            return b.fpext(self.load(pointer, ir.VectorType(ir.HalfType(), LANES)), FLOATS)
        bits = b.zext(self.load(pointer, HALVES), WORDS)
        size = b.shl(b.and_(bits, each(0x7FFF)), each(13))
        finite = b.bitcast(b.fmul(b.bitcast(size, FLOATS), FLOATS([2.0**112] * LANES)), WORDS)
        size = b.select(b.icmp_unsigned(">=", size, each(0x7C00 << 13)), b.or_(size, each(0x7F800000)), finite)
        return b.bitcast(b.or_(size, b.shl(b.and_(bits, each(0x8000)), each(16))), FLOATS)

    def load_panel(self, kind: str, pointer: Any) -> list[Any]:
        """One weight for each of a panel's outputs, widened to float32."""
        if kind == "float32":
            return [self.load(self.at(pointer, (half, 4 * LANES)), FLOATS) for half in (0, 1)]
        if kind == "float16":
            return [self.load_float16(self.at(pointer, (half, 2 * LANES))) for half in (0, 1)]
        words = self.load(pointer, WORDS)  # bfloat16: output j in a word's low half, j + LANES in its high half
        return [
            self.b.bitcast(half, FLOATS) for half in (self.b.shl(words, each(16)), self.b.and_(words, each(-65536)))
        ]
