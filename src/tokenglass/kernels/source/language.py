"""What the kernels are written in: Numba on bare pointers, plus the few instructions that it lacks."""

import operator
import typing
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from tokenglass.kernels.layout import MOST_ARGUMENTS
from tokenglass.kernels.target import target

Floats: TypeAlias = Annotated[Any, types.CPointer(types.float32)]
Doubles: TypeAlias = Annotated[Any, types.CPointer(types.float64)]
Ints: TypeAlias = Annotated[Any, types.CPointer(types.int64)]
Bytes: TypeAlias = Annotated[Any, types.CPointer(types.uint8)]
Function = TypeVar("Function", bound=Callable[..., Any])

i8, i16, i32, i64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
EXPORTS: dict[str, tuple[Callable[..., int], Any]] = {}


def export(name: str) -> Callable[[Function], Function]:
    """Offer a kernel under `name`. Its arguments are pointers or int64, as annotated, and it returns int64."""

    def register(function: Function) -> Function:
        hints = typing.get_type_hints(function, include_extras=True)
        del hints["return"]
        arguments = [types.int64 if hint is int else hint.__metadata__[0] for hint in hints.values()]
        EXPORTS[name] = function, types.int64(*arguments)
        return function

    return register


def inner(function: Function) -> Function:
    """Compile a function that kernels call."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return typing.cast(Function, njit(error_model="numpy", **options)(function))


def instruction(result: Any, emit: Callable[..., Any]) -> Any:
    """A function whose body `emit(builder, *arguments)` writes in LLVM's own terms."""

    def typed(_: Any, *arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            value = emit(builder, *cgutils.unpack_tuple(builder, packed[0]))
            return context.get_dummy_value() if result is types.void else value

        return result(types.StarArgTuple.from_types(arguments)), generate

    return intrinsic(typed)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _offset(_: Any, pointer: Any, count: Any) -> Any:
    return pointer(pointer, types.int64), lambda context, builder, signature, args: builder.gep(args[0], [args[1]])


def _pointer_sum(pointer: Any, count: Any) -> Any:
    """`pointer + count` moves by whole elements, as in C."""
    if isinstance(pointer, types.CPointer):
        return lambda pointer, count: _offset_instruction(pointer, count)
    return None


_offset_instruction = intrinsic(_offset)
overload(operator.add, strict=False, jit_options={"forceinline": True})(_pointer_sum)


def _pointer_to(element: Any, kind: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        convert = builder.inttoptr if value.type == i64 else builder.bitcast
        return convert(value, kind.as_pointer())

    return instruction(types.CPointer(element), emit)


floats = _pointer_to(types.float32, ir.FloatType())
ints = _pointer_to(types.int64, i64)
words = _pointer_to(types.uint32, i32)
halves = _pointer_to(types.uint16, i16)

square_root = instruction(types.float32, lambda builder, x: call_llvm(builder, "llvm.sqrt.f32", x.type, x))
float_from_bits = instruction(types.float32, lambda builder, n: builder.bitcast(builder.trunc(n, i32), ir.FloatType()))
float_bits = instruction(types.int32, lambda builder, x: builder.bitcast(x, i32))
double_from_bits = instruction(types.float64, lambda builder, n: builder.bitcast(n, ir.DoubleType()))
double_bits = instruction(types.int64, lambda builder, x: builder.bitcast(x, i64))

atomic_read = instruction(types.int64, lambda builder, p: builder.load_atomic(p, "acquire", 8))
atomic_write = instruction(types.void, lambda builder, p, value: builder.store_atomic(value, p, "release", 8))
atomic_add = instruction(types.int64, lambda builder, p, value: builder.atomic_rmw("add", p, value, "acq_rel"))
atomic_replace = instruction(
    types.boolean, lambda builder, p, old, new: builder.extract_value(builder.cmpxchg(p, old, new, "seq_cst"), 1)
)


def _pause(builder: Any, _: Any) -> None:
    if target().x86:
        call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())
    elif target().arm:
        call_llvm(builder, "llvm.aarch64.isb", ir.VoidType(), i32(15))


def _call_at(builder: Any, address: Any, *arguments: Any) -> Any:
    return builder.call(builder.inttoptr(address, ir.FunctionType(i64, [i64] * len(arguments)).as_pointer()), arguments)


def _call_job(builder: Any, address: Any, job: Any, scratch: Any, arguments: Any) -> Any:
    """Call a kernel with MOST_ARGUMENTS. Every C calling convention lets it declare fewer."""
    loaded = [builder.load(builder.gep(arguments, [i64(n)])) for n in range(MOST_ARGUMENTS)]
    return _call_at(builder, address, job, scratch, *loaded)


pause = instruction(types.void, _pause)
call_at = instruction(types.int64, _call_at)
call_job = instruction(types.int64, _call_job)


def _swap_float_mode(builder: Any, mode: Any) -> Any:
    if target().x86:
        slot = cgutils.alloca_once(builder, i32)
        call_llvm(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
        before = builder.load(slot)
        builder.store(builder.trunc(mode, i32), slot)
        call_llvm(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)
        return builder.zext(before, i64)
    if target().arm:
        before = call_llvm(builder, "llvm.aarch64.get.fpcr", i64)
        call_llvm(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), mode)
        return before
    return mode


swap_float_mode = instruction(types.int64, _swap_float_mode)
IEEE_MODE = 0x1F80 if target().x86 else 0
