"""The CPU that kernels are compiled for, and the tile shape that suits it.

Nothing here can change a result: lanes run across outputs, never along a sum.
"""

import ctypes
import os
import sys
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

AT_HWCAP, HWCAP_ASIMDDP = 16, 1 << 20  # how Linux says that an Arm CPU has the dot product


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def lanes(self) -> int:
        """float32 values in one register."""
        return 16 if self.has("avx512bw") else 8 if self.has("avx2") else 4

    @property
    def panel(self) -> int:
        """Outputs whose weights lie side by side."""
        return 2 * self.lanes

    @property
    def tile_rows(self) -> int:
        """Input rows whose sums fit in the registers at once."""
        return 12 if self.lanes == 16 or self.arm else 6

    @property
    def streams(self) -> int:
        """Panels that one row reads side by side. Zen 5 is fastest with one, fetched straight into the first cache."""
        return 1 if self.cpu == "znver5" else 4

    @property
    def bfloat16_dot(self) -> bool:
        """Arm has one too, but it does not round as fused multiply-adds do."""
        return self.lanes == 16 and self.has("avx512bf16")

    @property
    def path(self) -> str:
        return "NEON" if self.arm else {16: "AVX-512", 8: "AVX2", 4: "portable"}[self.lanes]

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=3, reloc="static" if self.x86 else "default", jit=True
        )


def _has_arm_dot_product() -> bool:
    """llvmlite never reports it. All of Apple's CPUs have it."""
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(AT_HWCAP)) & HWCAP_ASIMDDP)
    return sys.platform == "darwin"


@cache
def target() -> Target:
    """This machine's CPU, unless Numba's two variables name another."""
    cpu = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        try:
            features = "" if cpu == "generic" else llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system; the CPU's name then implies them
            features = ""
        if Target(llvm.get_process_triple(), cpu, features).arm and _has_arm_dot_product():
            features = f"{features},+dotprod".lstrip(",")
    return Target(llvm.get_process_triple(), cpu, features)
