"""The compiled kernels: built once per machine by a child process, then loaded without Numba."""

import ctypes
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from tokenglass.base.errors import TokenglassError
from tokenglass.base.files import write_whole
from tokenglass.base.forking import fork_safe_lock
from tokenglass.base.notices import announce
from tokenglass.base.paths import cache_folder
from tokenglass.kernels.blocks import BLOCKS, PAIRS
from tokenglass.kernels.target import target

SOURCES = Path(__file__).parent
_loading = fork_safe_lock()

# The modules of `source` that are compiled together. Nobody waits for a unit that their model does not use.
UNITS = {
    "float": ("attention", "input_lines", "limits", "linear", "rowwise", "sampling", "thread_pool"),
    **dict.fromkeys(BLOCKS, ("limits", "quantised")),
    PAIRS: ("pairs",),
    "encoder": ("encoder",),
    "recurrent": ("recurrent",),
    "experts": ("experts",),
}
_RARE = dict.fromkeys(("convolve", "decay", "delta_rule"), "recurrent")
_RARE |= dict.fromkeys(("route", "sort_routes", "dispatch", "linear_experts", "combine"), "experts")
_RARE |= dict.fromkeys(("add_by_expert", "clamped_swiglu"), "experts")


def unit_of(kernel: str) -> str:
    if kernel.startswith("encoder_"):
        return "encoder"
    return next((kind for kind in (*BLOCKS, PAIRS) if kernel.endswith(f"_{kind}")), _RARE.get(kernel, "float"))


def cache_key(sources: Path = SOURCES) -> str:
    """Hash the CPU, the compiler's version and the kernels' source."""
    key = hashlib.sha256(f"{target()} {llvmlite.__version__}".encode())
    for path in sorted(sources.rglob("*.py")):
        key.update(path.read_bytes())
    return key.hexdigest()[:24]


def _compile(unit: str) -> bytes:
    """Compile in a child, so that the compiler's memory and the user's NUMBA_ settings stay out."""
    announce(f"Compiling the {unit} kernels for this CPU ({target().path}). This happens once, in under a minute.")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {
        "NUMBA_CPU_NAME": target().cpu,
        "NUMBA_CPU_FEATURES": target().features,
        "PYTHONPATH": os.pathsep.join([str(SOURCES.parents[1]), *filter(None, sys.path)]),
    }
    command = [sys.executable, "-P", "-m", "tokenglass.kernels.source.build", unit]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip() or f"the compiler ended with status {done.returncode}"
        raise TokenglassError(f"The kernels did not compile; reinstall numba and llvmlite. Cause: {cause}")
    return done.stdout


def _object_code(unit: str) -> bytes:
    """Return the code, cached after its SHA-256 so that a damaged file is rebuilt, never run."""
    path = cache_folder() / "kernels" / f"{cache_key()}-{unit}.bin"
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    code = _compile(unit)
    try:
        write_whole(path, hashlib.sha256(code).digest() + code)
    except OSError as error:
        announce(
            f"Cannot keep the kernels in {path.parent} ({error.strerror}); set TOKENGLASS_CACHE to another folder."
        )
    return code


@cache
def _linked(unit: str) -> llvm.ExecutionEngine:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target().machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(_object_code(unit)))
    engine.finalize_object()
    return engine


@cache
def address(name: str) -> int:
    with _loading:
        found: int = _linked(unit_of(name)).get_function_address(f"tokenglass_{name}")
    if not found:
        raise LookupError(f"no kernel is named {name}")
    return found


@cache
def _function(name: str, arguments: int) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arguments)(address(name))


def call(name: str, *arguments: int) -> int:
    """Run a kernel on this thread, with the GIL released."""
    return _function(name, len(arguments))(*arguments)


@contextmanager
def ieee_arithmetic() -> Iterator[None]:
    """Round to nearest and keep denormals on this thread, whatever another library has switched on."""
    before = call("reset_float_mode")
    try:
        yield
    finally:
        call("set_float_mode", before)
