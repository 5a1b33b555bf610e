"""How many threads this process should run."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from oarlock.core.platform import libraries

THREADS_VARIABLE = "OMP_NUM_THREADS"
_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


class Allowance(NamedTuple):
    """What a process may use of its machine."""

    cores: set[int]
    quotas: dict[Path, int]
    """The cores' worth of time that each cgroup around the process allows all its members together."""

    def share(self, among: Sequence[Allowance]) -> int:
        """The threads that fall to this process, when those of a machine, itself included, are all busy."""
        rivals = sum(not self.cores.isdisjoint(other.cores) for other in among)
        by_quotas = [quota // sum(group in other.quotas for other in among) for group, quota in self.quotas.items()]
        return max(1, min([len(self.cores) // rivals, *by_quotas]))


def allowance() -> Allowance:
    return Allowance(_allowed_cores() or set(range(os.cpu_count() or 1)), cgroup_quotas())


def usable_cores() -> int:
    own = allowance()
    return own.share([own])


def thread_count() -> int:
    wanted = os.environ.get(THREADS_VARIABLE, "").split(",")[0].strip()
    return int(wanted) if wanted.isdigit() and int(wanted) > 0 else usable_cores()


def _allowed_cores() -> set[int]:
    """Empty if the system does not say."""
    if sys.platform == "win32":
        own, all_ = ctypes.c_size_t(), ctypes.c_size_t()
        this_process = libraries.new_handle("GetCurrentProcess")
        libraries.kernel32.GetProcessAffinityMask(this_process, ctypes.byref(own), ctypes.byref(all_))
        return {core for core in range(own.value.bit_length()) if own.value >> core & 1}
    elif sys.platform == "darwin":  # the performance cores, since a step would wait for a chunk on a slow one
        count, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
        name = b"hw.perflevel0.logicalcpu"
        libraries.libc.sysctlbyname(name, ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t(0))
        return set(range(count.value))
    else:
        return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def cgroup_quotas(process: Path = Path("/proc/self")) -> dict[Path, int]:
    """Those of a process's own cgroup and of its ancestors, in version 1 or 2."""
    quotas = {}
    for folder, kind in _cgroup_folders(process):
        try:
            quota, period = map(int, " ".join((folder / name).read_text() for name in _QUOTA_FILES[kind]).split())
        except (OSError, ValueError):  # no such file, or "max"
            continue
        if quota > 0:
            quotas[folder] = math.ceil(quota / period)
    return quotas


def _cgroup_folders(process: Path) -> Iterator[tuple[Path, str]]:
    try:
        groups, mounts = (os.fsdecode((process / name).read_bytes()).splitlines() for name in ("cgroup", "mountinfo"))
    except OSError:  # only Linux has them
        return
    paths = {}
    for _, controllers, path in (line.split(":", 2) for line in groups):
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for fields in map(str.split, mounts):
        root, mount_point, kind = fields[3], fields[4], fields[fields.index("-", 6) + 1]
        if kind not in paths:
            continue
        # A container mounts only its own part of the hierarchy, and may be told its path in the whole.
        own = paths[kind].relative_to(root) if paths[kind].is_relative_to(root) else PurePosixPath()
        yield from ((Path(mount_point, group), kind) for group in (own, *own.parents))
