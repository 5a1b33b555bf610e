"""Starts several ranks on this machine."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sysconfig
from collections.abc import Mapping, Sequence

MISSING_EXTRA = "training on several processes needs mpi4py and an MPI: pip install 'oarlock[mpi]'"
THREADS_VARIABLE = "OMP_NUM_THREADS"

_LOCAL_TRAFFIC = {"FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo", "UCX_TLS": "self,sm"}
"""Ranks on one machine talk through shared memory, so MPI need not listen on a network."""


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def on_ranks(count: int, command: Sequence[str], environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run `command` as `count` ranks, which share out the cores."""
    if count < 1:
        raise ValueError(f"the number of processes must be positive, not {count}")
    beside_python = sysconfig.get_path("scripts")
    mpiexec = shutil.which("mpiexec.gforker", path=beside_python) or shutil.which("mpiexec")
    if mpiexec is None or importlib.util.find_spec("mpi4py") is None:
        raise ImportError(MISSING_EXTRA)
    threads = {THREADS_VARIABLE: str(max(len(usable_cores()) // count, 1))}
    return [mpiexec, "-n", str(count), *command], {**_LOCAL_TRAFFIC, **threads, **environment}
