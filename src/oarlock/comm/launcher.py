"""Starts several ranks on this machine."""

from __future__ import annotations

import importlib.util
import shutil
import sys
import sysconfig
from collections.abc import Mapping, Sequence

from oarlock.comm import supervisor
from oarlock.core.platform.cores import THREADS_VARIABLE, allowance

_TO_INSTALL = "pip install mpi4py, and Microsoft MPI" if sys.platform == "win32" else "pip install 'oarlock[mpi]'"
MISSING_EXTRA = f"training on several processes needs mpi4py and an MPI: {_TO_INSTALL}"

_LOCAL_TRAFFIC = {"FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo", "UCX_TLS": "self,sm"}
"""Ranks on one machine talk through shared memory, so MPI need not listen on a network."""
_HYDRA_ON_LOOPBACK = ("-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1")
_SUPERVISOR = (sys.executable, "-I", "-S", supervisor.__file__)


def on_ranks(
    count: int, command: Sequence[str], environment: Mapping[str, str], log_folder: str = ""
) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run `command` as `count` ranks, which share out the cores."""
    if count < 1:
        raise ValueError(f"the number of processes must be positive, not {count}")
    hydra = shutil.which("mpiexec.hydra", path=sysconfig.get_path("scripts"))  # the mpich wheel's
    mpiexec = hydra or shutil.which("mpiexec")
    if mpiexec is None or importlib.util.find_spec("mpi4py") is None:
        raise ImportError(MISSING_EXTRA)
    own = allowance()
    threads = {THREADS_VARIABLE: str(own.share([own] * count))}
    options = [*(_HYDRA_ON_LOOPBACK if hydra else ()), "-n", str(count), *_SUPERVISOR, log_folder]
    return [mpiexec, *options, *command], {**_LOCAL_TRAFFIC, **threads, **environment}


def on_gpus(gpus: str | None, environment: Mapping[str, str]) -> tuple[dict[str, str], int]:
    """The environment in which ranks share out GPUs named like "0,1", and how many ranks that calls for."""
    if not gpus:
        return dict(environment), 1
    return {**environment, "CUDA_VISIBLE_DEVICES": gpus, "OARLOCK_DEVICE": "gpu"}, gpus.count(",") + 1
