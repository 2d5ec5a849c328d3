"""Compile one unit of kernels into one object file, written to stdout."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import llvmlite.binding as llvm
from numba import cfunc

from tokenglass.kernels.library import UNITS, unit_of
from tokenglass.kernels.source.language import EXPORTS
from tokenglass.kernels.target import target


def _module(name: str, function: Callable[..., int], signature: Any) -> llvm.ModuleRef:
    """One kernel, with everything but its entry point made private."""
    compiled = cfunc(signature, error_model="numpy", forceinline=True)(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    for value in (*module.functions, *module.global_variables):
        if value.name == compiled.native_name:
            value.name = f"tokenglass_{name}"
        elif not value.is_declaration:
            value.linkage = "internal"
    return module


def build(unit: str) -> bytes:
    for name in UNITS[unit]:
        import_module(f"tokenglass.kernels.source.{name}")
    kernels = {name: kernel for name, kernel in EXPORTS.items() if unit_of(name) == unit}
    library, *others = (_module(name, *kernel) for name, kernel in kernels.items())
    for module in others:
        library.link_in(module)
    machine = target().machine()
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(library, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    outside = [f.name for f in library.functions if f.is_declaration and not f.name.startswith("llvm.")]
    if outside:
        raise RuntimeError(f"a kernel calls outside code, whose bits may vary between machines: {outside}")
    return bytes(machine.emit_object(library))


if __name__ == "__main__":
    sys.stdout.buffer.write(build(sys.argv[1]))
