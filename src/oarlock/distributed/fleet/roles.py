"""What a process is in its job. Here every one is a worker: there are no parameter servers."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from oarlock.core.tensor import Array
from oarlock.distributed.collectives import barrier
from oarlock.distributed.environment import ParallelEnv, get_rank, get_world_size
from oarlock.distributed.objects import all_gather_object

__all__ = ["PaddleCloudRoleMaker", "Role", "UserDefinedRoleMaker", "UtilBase"]

Item = TypeVar("Item")

NO_SERVERS = "parameter servers are not supported; train in collective mode, with fleet.init(is_collective=True)"


class Role:
    WORKER, SERVER, HETER_WORKER, ALL, COORDINATOR = range(1, 6)


class PaddleCloudRoleMaker:
    """Takes the process's place from the launcher."""

    def __init__(self, is_collective: bool = False, **kwargs: object) -> None:
        self._is_collective, self._kwargs = is_collective, kwargs

    def to_string(self) -> str:
        workers = [endpoint for endpoint in ParallelEnv().trainer_endpoints if endpoint]
        return f"role: {Role.WORKER}, current_id: {get_rank()}, worker_endpoints: {workers}, server_endpoints: []"

    def _generate_role(self) -> None:
        if not self._is_collective and os.environ.get("PADDLE_PSERVERS_IP_PORT_LIST"):
            raise NotImplementedError(NO_SERVERS)

    def _worker_index(self) -> int:
        return get_rank()

    def _worker_num(self) -> int:
        return get_world_size()

    def _is_first_worker(self) -> bool:
        return get_rank() == 0


class UserDefinedRoleMaker(PaddleCloudRoleMaker):
    """Is told the process's place, by `current_id`, `role` and `worker_num`, which must be the launcher's too."""

    def __init__(self, is_collective: bool = False, init_gloo: bool = False, **kwargs: object) -> None:
        super().__init__(is_collective, **kwargs)

    def _generate_role(self) -> None:
        if self._kwargs.get("role", Role.WORKER) != Role.WORKER or self._kwargs.get("server_endpoints"):
            raise NotImplementedError(NO_SERVERS)
        actual = get_rank(), get_world_size()
        given = self._kwargs.get("current_id", actual[0]), self._kwargs.get("worker_num", actual[1])
        if given != actual:
            raise ValueError(
                f"the role maker says worker {given[0]} of {given[1]}, but this is {actual[0]} of {actual[1]}"
            )


def _expect_workers(comm_world: str) -> None:
    if comm_world not in ("worker", "all"):
        raise NotImplementedError(NO_SERVERS)


class UtilBase:
    """Collectives of numbers and arrays, and sharing out files."""

    def all_gather(self, input: Item, comm_world: str = "worker") -> list[Item]:
        _expect_workers(comm_world)
        gathered: list[Item] = []
        all_gather_object(gathered, input)
        return gathered

    def all_reduce(self, input: ArrayLike, mode: str = "sum", comm_world: str = "worker") -> Array:
        if mode not in ("sum", "max", "min"):
            raise ValueError(f"mode must be 'sum', 'max' or 'min', not {mode!r}")
        reduced: Array = getattr(np, mode)(np.array(self.all_gather(input, comm_world)), axis=0)
        return reduced

    def barrier(self, comm_world: str = "worker") -> None:
        _expect_workers(comm_world)
        barrier()

    def get_file_shard(self, files: Sequence[str]) -> list[str]:
        """This worker's run of the files. The first workers get those that are left over."""
        if not isinstance(files, list):
            raise TypeError(f"files must be a list of paths, not {type(files).__name__}")
        return [files[number] for number in np.array_split(np.arange(len(files)), get_world_size())[get_rank()]]

    def print_on_rank(self, message: str, rank_id: int) -> None:
        if get_rank() == rank_id:
            print(message)
