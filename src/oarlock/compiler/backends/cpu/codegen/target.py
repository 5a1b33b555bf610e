"""What the generated code may assume about the CPU."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import NamedTuple

import llvmlite.binding as llvm

CACHE_LINE_BYTES = 64


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def is_windows(self) -> bool:
        return "-windows" in self.triple

    @property
    def is_macos(self) -> bool:
        return "-apple" in self.triple

    @property
    def interleaving(self) -> int:
        """How many vectors an elementwise loop takes at once, so that one's arithmetic fills the others' waits.

        Each needs about eight registers, which makes two on x86 and four on Arm.
        """
        return self.registers // 8 if self.vector_bytes < CACHE_LINE_BYTES else 1


def _x86(cpu: str, vector_bytes: int, registers: int) -> Target:
    return Target("x86_64-unknown-linux-gnu", cpu, "", vector_bytes, registers)


NAMED_TARGETS = {
    "x86-64": _x86("x86-64", 16, 16),
    "avx2": _x86("x86-64-v3", 32, 16),
    "avx512": _x86("x86-64-v4", 64, 32),
    "aarch64": Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32),
}


def _best_target_name(triple: str, features: Mapping[str, bool]) -> str:
    if not triple.startswith("x86"):
        return "aarch64"
    if features.get("avx512vl") and features.get("avx512bw"):
        return "avx512"
    return "avx2" if features.get("avx2") else "x86-64"


@functools.cache
def host_target() -> Target:
    """This CPU, or the lesser one that `OARLOCK_CPU` names."""
    features, triple = llvm.get_host_cpu_features(), llvm.get_process_triple()
    if "-windows" in triple:
        triple += "-elf"  # the objects that LLVM links best in memory; the calling convention is still that of Windows
    best = _best_target_name(triple, features)
    name, names = os.environ.get("OARLOCK_CPU"), list(NAMED_TARGETS)
    if not name:
        return NAMED_TARGETS[best]._replace(triple=triple, cpu=llvm.get_host_cpu_name(), features=features.flatten())
    usable = [best] if best == "aarch64" else names[: names.index(best) + 1]
    if name not in usable:
        raise ValueError(f"OARLOCK_CPU is {name!r}, but this machine can only run {', '.join(usable)}")
    return NAMED_TARGETS[name]._replace(triple=triple)
