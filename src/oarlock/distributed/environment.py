"""This process's place among those that train together, and its connection to them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from oarlock.core.settings import settings
from oarlock.core.state import effect
from oarlock.device import cuda, set_device

if TYPE_CHECKING:
    from oarlock.distributed.job import Job

__all__ = [
    "Group",
    "ParallelEnv",
    "get_backend",
    "get_group",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "is_available",
    "is_initialized",
]

_LAUNCHER_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
"""Where Open MPI, MPICH and `srun` put the rank and the number of ranks, which scripts ask for before joining."""

_job: Job | None = None


def _position() -> tuple[int, int]:
    if _job is not None:
        return _job.rank, _job.size
    for rank, size in _LAUNCHER_VARIABLES:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


class Group:
    """All ranks. There are no smaller groups."""

    id, backend = 0, "MPI"

    def __init__(self) -> None:
        self.rank, self.nranks = _position()
        self.world_size, self.ranks = self.nranks, list(range(self.nranks))

    def is_member(self) -> bool:
        return True

    def get_group_rank(self, rank: int) -> int:
        return rank if rank in self.ranks else -1


def check_group(group: Any) -> None:
    if group is not None and not isinstance(group, Group):
        raise TypeError(f"group must be None or what init_parallel_env() returned, not {type(group).__name__}")


def current_job() -> Job:
    if _job is None:
        raise RuntimeError("call paddle.distributed.init_parallel_env() before communicating with other ranks")
    return _job


def init_parallel_env() -> Group:
    """Join the other ranks, and take a share of this machine's cores and GPUs. Alone, it needs no MPI."""
    global _job
    if _job is None and (get_world_size() > 1 or "PMIX_RANK" in os.environ):
        from oarlock.distributed.job import Job

        effect("joins the other ranks")
        _job = Job(get_world_size())
        if settings.device.startswith("gpu"):
            set_device(f"gpu:{_job.local_rank % cuda.device_count()}")
    return Group()


def is_available() -> bool:
    """Whether processes can train together, which takes the `mpi` extra."""
    import importlib.util

    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Whether this process has joined others."""
    return _job is not None


def get_rank(group: Group | None = None) -> int:
    """This process's number."""
    check_group(group)
    return _position()[0]


def get_world_size(group: Group | None = None) -> int:
    """The number of processes."""
    check_group(group)
    return _position()[1]


def get_group(id: int = 0) -> Group:
    """The group of all ranks, whose number is 0."""
    if id != 0:
        raise ValueError(f"there is no group {id}; group 0 holds all ranks")
    return Group()


def get_backend(group: Group | None = None) -> str:
    """What carries the messages."""
    check_group(group)
    return Group.backend


class ParallelEnv:
    """The rank, the number of processes and the device, as attributes. As in Paddle, `local_rank` is the rank."""

    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()
        self.world_size = self.nranks = get_world_size()
        kind, _, number = settings.device.partition(":")
        self.device_type = kind
        self.device_id = self.dev_id = int(number) if kind == "gpu" else 0
