"""This process's place among those that train together, and its connection to them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, TypeAlias

from oarlock.comm.supervisor import paddle_variables
from oarlock.core.notices import effect

if TYPE_CHECKING:
    from oarlock.comm.job import Job

Ranks: TypeAlias = tuple[int, ...]

_job: Job | None = None

os.environ.update(paddle_variables(os.environ))  # under mpiexec or srun: projects read them before they join


def position() -> tuple[int, int]:
    """The rank and the number of ranks, which scripts ask for before they join."""
    if _job is not None:
        return _job.rank, _job.size
    variables = paddle_variables(os.environ) or os.environ
    return int(variables.get("PADDLE_TRAINER_ID", 0)), int(variables.get("PADDLE_TRAINERS_NUM", 1))


def all_ranks() -> Ranks:
    return tuple(range(position()[1]))


def has_joined() -> bool:
    return _job is not None


def _is_under_mpi() -> bool:
    return bool(paddle_variables(os.environ)) or "PMIX_RANK" in os.environ


def _expect_mpi() -> None:
    rank, size = position()
    if size > 1 and not _is_under_mpi():
        raise RuntimeError(
            f"PADDLE_TRAINER_ID and PADDLE_TRAINERS_NUM make this process rank {rank} of {size}, but MPI did not start"
            " it, so it cannot reach the others. Start the ranks with `python -m paddle.distributed.launch`, mpiexec"
            " or srun"
        )


def join() -> None:
    """Connect to the other ranks. Alone, that needs no MPI."""
    global _job
    if _job is None and (position()[1] > 1 or "PMIX_RANK" in os.environ):
        _expect_mpi()
        from oarlock.comm.job import Job

        effect("joins the other ranks")
        _job = Job(position()[1])


def current_job() -> Job:
    if _job is None:
        _expect_mpi()
        raise RuntimeError("call paddle.distributed.init_parallel_env() before communicating with other ranks")
    return _job
