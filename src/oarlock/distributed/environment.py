"""Joining the other ranks, and the groups that they form."""

from __future__ import annotations

import datetime
import importlib.util
import itertools
import os
from collections.abc import Iterable

from oarlock.comm import world
from oarlock.comm.world import Ranks
from oarlock.core.notices import effect
from oarlock.core.settings import settings
from oarlock.device import cuda, set_device

__all__ = [
    "Group",
    "ParallelEnv",
    "destroy_process_group",
    "get_backend",
    "get_group",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "is_available",
    "is_initialized",
    "new_group",
]

_TIMEOUT = datetime.timedelta(minutes=30)
"""Paddle's default. Here a wait has no limit: it fails as soon as it is known to be in vain."""

_groups: dict[int, Group] = {}
_group_ids = itertools.count(1)


class Group:
    """Some of the ranks. `rank` is this process's position among them, or -1."""

    backend = "MPI"

    def __init__(self, rank_in_group: int, id: int, ranks: Iterable[int], *, name: str | None = None) -> None:
        self.rank, self.id, self.ranks = rank_in_group, id, list(ranks)
        self.name = name or f"_default_pg{id or ''}"
        self.nranks = self.world_size = len(self.ranks) if rank_in_group >= 0 else -1

    def is_member(self) -> bool:
        return self.rank >= 0

    def get_group_rank(self, rank: int) -> int:
        """The position of one of the job's ranks in this group, or -1."""
        return self.ranks.index(rank) if rank in self.ranks else -1

    def get_global_rank(self, rank: int) -> int:
        """The job's rank at a position in this group, or -1."""
        return self.ranks[rank] if 0 <= rank < len(self.ranks) else -1

    @property
    def _fingerprint(self) -> Ranks:
        return tuple(self.ranks)

    def __repr__(self) -> str:
        return f"Group(id={self.id}, ranks={self.ranks}, rank={self.rank})"


def resolved(group: Group | None) -> Group:
    """A `group` argument, in which None stands for all ranks."""
    if group is None:
        return Group(world.position()[0], 0, world.all_ranks())
    if not isinstance(group, Group):
        raise TypeError(f"group must be None or what new_group() returned, not {type(group).__name__}")
    return group


def members(group: Group | None) -> Ranks:
    return tuple(resolved(group).ranks)


def refuse_several_ranks(feature: str, count: int) -> None:
    if count > 1:
        raise NotImplementedError(f"{feature} runs only on one rank, not on {count}")


def init_parallel_env() -> Group:
    """Join the other ranks, and take a share of this machine's cores and GPUs. Alone, it needs no MPI."""
    if not world.has_joined():
        world.join()
        if world.has_joined() and settings.device.startswith("gpu"):
            set_device(f"gpu:{world.current_job().local_rank % cuda.device_count()}")
    return get_group()


def new_group(
    ranks: Iterable[int] | None = None,
    backend: str | None = None,
    timeout: datetime.timedelta = _TIMEOUT,
    nccl_comm_init_option: int = 0,
    nccl_config: object = None,
) -> Group:
    """A group of these ranks, in ascending order. MPI serves every `backend`, so NCCL's settings do not apply."""
    rank, size = world.position()
    chosen = sorted(map(int, range(size) if ranks is None else ranks))
    if not chosen or len(set(chosen)) < len(chosen) or not 0 <= chosen[0] <= chosen[-1] < size:
        raise ValueError(f"a group needs distinct ranks from 0 to {size - 1}, not {chosen}")
    effect("makes a group of ranks")
    group = Group(chosen.index(rank) if rank in chosen else -1, next(_group_ids), chosen)
    _groups[group.id] = group
    return group


def destroy_process_group(group: Group | None = None) -> None:
    """Forget a group, or all of them. The connection itself lasts until the process exits."""
    if resolved(group).id == 0:
        _groups.clear()
    else:
        del _groups[get_group(resolved(group).id).id]


def is_available() -> bool:
    """Whether processes can train together, which takes the `mpi` extra."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Whether this process has joined others."""
    return world.has_joined()


def get_rank(group: Group | None = None) -> int:
    """This process's number, in the job or in a group."""
    return resolved(group).rank


def get_world_size(group: Group | None = None) -> int:
    """The number of processes, in the job or in a group."""
    return resolved(group).nranks


def get_group(id: int = 0) -> Group:
    """The group with this number. Group 0 holds all ranks."""
    if id != 0 and id not in _groups:
        raise ValueError(f"there is no group {id}; group 0 holds all ranks")
    return resolved(_groups.get(id))


def get_backend(group: Group | None = None) -> str:
    """What carries the messages."""
    return resolved(group).backend


class ParallelEnv:
    """The rank, the number of processes and the device, as attributes."""

    nrings = 1
    pg_timeout = _TIMEOUT // datetime.timedelta(milliseconds=1)

    @property
    def rank(self) -> int:
        return get_rank()

    @property
    def world_size(self) -> int:
        return get_world_size()

    @property
    def device_type(self) -> str:
        return settings.device.partition(":")[0]

    @property
    def device_id(self) -> int:
        return int(settings.device.partition(":")[2]) if self.device_type == "gpu" else 0

    @property
    def current_endpoint(self) -> str:
        """What the environment says, if anything. MPI has no use for it."""
        return os.environ.get("PADDLE_CURRENT_ENDPOINT", "")

    @property
    def trainer_endpoints(self) -> list[str]:
        return os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")

    local_rank, nranks, dev_id = rank, world_size, device_id  # as in Paddle, `local_rank` is the rank in the job
