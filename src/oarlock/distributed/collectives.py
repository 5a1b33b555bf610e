"""Paddle's collectives. They change their tensors in place, pass no gradient, and are done when they return."""

from __future__ import annotations

import enum
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.mutation import rebind, store
from oarlock.core.state import effect
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.distributed.environment import Group, current_job, get_rank, get_world_size
from oarlock.distributed.primitives import copy_from_rank, reduce_over_ranks, stack_ranks, wait_for_ranks

__all__ = [
    "ReduceOp",
    "all_gather",
    "all_gather_object",
    "all_reduce",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "reduce",
]


class ReduceOp(enum.IntEnum):
    """How the ranks' elements are combined."""

    SUM = 0
    MAX = 1
    MIN = 2
    PROD = 3
    AVG = 4


class Task:
    """A collective that has finished, as each has when it returns, whatever `sync_op` says."""

    def wait(self) -> bool:
        return True

    is_completed = wait


def _data(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"a collective takes a Tensor, not {type(tensor).__name__}")
    return without_gradient(tensor)


def _checked_rank(rank: int, group: Group | None) -> int:
    if not 0 <= rank < get_world_size(group):
        raise ValueError(f"rank {rank} is not among the {get_world_size()} ranks")
    return int(rank)


def _reduced(tensor: Tensor, op: ReduceOp, group: Group | None) -> Tensor:
    data, op, ranks = _data(tensor), ReduceOp(op), get_world_size(group)
    if op is ReduceOp.AVG and not data.dtype.is_inexact:
        raise TypeError(f"ReduceOp.AVG needs floating-point elements, not {data.dtype.label}")
    if ranks == 1:
        return data
    if op is ReduceOp.AVG:
        return reduce_over_ranks(data / ranks, operation="sum")
    return reduce_over_ranks(data, operation=op.name.lower())


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace the tensor, on every rank, by its combination over all ranks."""
    store(tensor, _reduced(tensor, op, group))
    return Task()


def reduce(
    tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True
) -> Task:
    """`all_reduce`, but only the tensor of rank `dst` changes."""
    is_receiver, result = _checked_rank(dst, group) == get_rank(), _reduced(tensor, op, group)
    if is_receiver:
        store(tensor, result)
    return Task()


def broadcast(tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace the tensor, on every rank, by that of rank `src`."""
    data, source = _data(tensor), _checked_rank(src, group)
    if get_world_size() > 1:
        store(tensor, copy_from_rank(data, source=source))
    return Task()


def all_gather(
    tensor_list: list[Tensor] | Tensor, tensor: Tensor, group: Group | None = None, sync_op: bool = True
) -> Task:
    """Fill a list with each rank's tensor, or make a tensor their concatenation. The shapes must be equal."""
    data, ranks = _data(tensor), get_world_size(group)
    shape = tuple(data.shape)
    every = stack_ranks(data, ranks=ranks) if ranks > 1 else P.reshape(data, shape=(1, *shape))
    if isinstance(tensor_list, Tensor):
        rebind(tensor_list, P.reshape(every, shape=(ranks * shape[0], *shape[1:]) if shape else (ranks,)))
    else:
        effect("fills a list")
        tensor_list[:] = [P.reshape(P.narrow(every, 0, rank, 1), shape=shape) for rank in range(ranks)]
    return Task()


def barrier(group: Group | None = None) -> None:
    """Wait until all ranks have got here."""
    if get_world_size(group) > 1:
        wait_for_ranks()


def all_gather_object(object_list: list[Any], obj: Any, group: Group | None = None) -> None:
    """Fill a list with each rank's object, which must be picklable."""
    effect("exchanges Python objects")
    if get_world_size(group) == 1:
        object_list[:] = [obj]
        return
    job = current_job()
    with job.together("a gathering of objects"):
        object_list[:] = job.world.allgather(obj)


def broadcast_object_list(object_list: list[Any], src: int, group: Group | None = None) -> None:
    """Replace the list's items, on every rank, by those of rank `src`."""
    effect("exchanges Python objects")
    source = _checked_rank(src, group)
    if get_world_size() > 1:
        job = current_job()
        with job.together(f"a broadcast of objects from rank {source}"):
            object_list[:] = job.world.bcast(object_list, source)
