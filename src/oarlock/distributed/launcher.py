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
_HYDRA_ON_LOOPBACK = ("-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1")
_SUPERVISOR = ("sh", "-c", '"$@" || { echo "A rank ended with status $?, so the job ends." >&2; kill $$; }', "rank")
"""MPICH ends the job for a rank that dies of a signal, but not for one that fails before it has joined."""


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def on_ranks(count: int, command: Sequence[str], environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run `command` as `count` ranks, which share out the cores."""
    if count < 1:
        raise ValueError(f"the number of processes must be positive, not {count}")
    hydra = shutil.which("mpiexec.hydra", path=sysconfig.get_path("scripts"))  # the mpich wheel's
    mpiexec = hydra or shutil.which("mpiexec")
    if mpiexec is None or importlib.util.find_spec("mpi4py") is None:
        raise ImportError(MISSING_EXTRA)
    threads = {THREADS_VARIABLE: str(max(len(allowed_cores()) // count, 1))}
    options = [*(_HYDRA_ON_LOOPBACK if hydra else ()), "-n", str(count), *_SUPERVISOR]
    return [mpiexec, *options, *command], {**_LOCAL_TRAFFIC, **threads, **environment}
