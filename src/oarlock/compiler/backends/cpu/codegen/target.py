"""What the generated code may assume about the CPU."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Mapping
from pathlib import Path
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
    def interleaving(self) -> int:
        """How many vectors an elementwise loop takes at once, so that one's arithmetic fills the other's waits."""
        return 2 if self.vector_bytes < CACHE_LINE_BYTES else 1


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
    best = _best_target_name(triple, features)
    name, names = os.environ.get("OARLOCK_CPU"), list(NAMED_TARGETS)
    if not name:
        return NAMED_TARGETS[best]._replace(triple=triple, cpu=llvm.get_host_cpu_name(), features=features.flatten())
    usable = [best] if best == "aarch64" else names[: names.index(best) + 1]
    if name not in usable:
        raise ValueError(f"OARLOCK_CPU is {name!r}, but this machine can only run {', '.join(usable)}")
    return NAMED_TARGETS[name]._replace(triple=triple)


def usable_cores() -> int:
    """By the process's affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, _quota() or cores))


def thread_count() -> int:
    wanted = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(wanted) if wanted.isdigit() and int(wanted) > 0 else usable_cores()


def _quota(root: Path = Path("/sys/fs/cgroup")) -> int | None:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((root / name).read_text() for name in files).split())
        except (OSError, ValueError):  # no such file, or "max"
            continue
        return math.ceil(quota / period) if quota > 0 else None
    return None
