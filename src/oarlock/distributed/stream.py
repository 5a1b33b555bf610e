"""The collectives again, with Paddle's choice of a CUDA stream. Here all run in the order in which they are called."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core.tensor import Tensor
from oarlock.distributed import collectives, messages
from oarlock.distributed.collectives import Parts, ReduceOp, Task
from oarlock.distributed.environment import Group

__all__ = [
    "all_gather",
    "all_reduce",
    "alltoall",
    "alltoall_single",
    "broadcast",
    "gather",
    "recv",
    "reduce",
    "reduce_scatter",
    "scatter",
    "send",
]


def _checked(sync_op: bool, use_calc_stream: bool) -> bool:
    if use_calc_stream and not sync_op:
        raise RuntimeError("use_calc_stream can only be true when sync_op is")
    return sync_op


def all_gather(
    tensor_or_tensor_list: list[Tensor] | Tensor,
    tensor: Tensor,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task:
    """See `paddle.distributed.all_gather`."""
    return collectives.all_gather(tensor_or_tensor_list, tensor, group, _checked(sync_op, use_calc_stream))


def all_reduce(
    tensor: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task:
    """See `paddle.distributed.all_reduce`."""
    return collectives.all_reduce(tensor, op, group, _checked(sync_op, use_calc_stream))


def broadcast(
    tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task:
    """See `paddle.distributed.broadcast`."""
    return collectives.broadcast(tensor, src, group, _checked(sync_op, use_calc_stream))


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task:
    """See `paddle.distributed.gather`."""
    return collectives.gather(tensor, gather_list, dst, group, _checked(sync_op, use_calc_stream))


def reduce(
    tensor: Tensor,
    dst: int = 0,
    op: ReduceOp = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task:
    """See `paddle.distributed.reduce`."""
    return collectives.reduce(tensor, dst, op, group, _checked(sync_op, use_calc_stream))


def reduce_scatter(
    tensor: Tensor,
    tensor_or_tensor_list: Parts,
    op: ReduceOp = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task:
    """See `paddle.distributed.reduce_scatter`."""
    return collectives.reduce_scatter(tensor, tensor_or_tensor_list, op, group, _checked(sync_op, use_calc_stream))


def scatter(
    tensor: Tensor,
    tensor_or_tensor_list: Parts | None = None,
    src: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task:
    """See `paddle.distributed.scatter`."""
    return collectives.scatter(tensor, tensor_or_tensor_list, src, group, _checked(sync_op, use_calc_stream))


def send(
    tensor: Tensor, dst: int = 0, group: Group | None = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task:
    """See `paddle.distributed.send`."""
    return messages.send(tensor, dst, group, _checked(sync_op, use_calc_stream))


def recv(
    tensor: Tensor, src: int = 0, group: Group | None = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task:
    """See `paddle.distributed.recv`."""
    return messages.recv(tensor, src, group, _checked(sync_op, use_calc_stream))


def alltoall(
    out_tensor_or_tensor_list: list[Tensor] | Tensor,
    in_tensor_or_tensor_list: Parts,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task:
    """`paddle.distributed.alltoall` on two lists, or `alltoall_single` on two tensors."""
    target, source, sync_op = out_tensor_or_tensor_list, in_tensor_or_tensor_list, _checked(sync_op, use_calc_stream)
    if isinstance(target, Tensor) and isinstance(source, Tensor):
        return collectives.alltoall_single(target, source, group=group, sync_op=sync_op)
    if isinstance(target, Tensor) or isinstance(source, Tensor):
        raise RuntimeError("the output and the input must both be tensors, or both be lists")
    return collectives.alltoall(target, source, group, sync_op)


def alltoall_single(
    out_tensor: Tensor,
    in_tensor: Tensor,
    out_split_sizes: Sequence[int] | None = None,
    in_split_sizes: Sequence[int] | None = None,
    group: Group | None = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task:
    """`paddle.distributed.alltoall_single`, but with the output's sizes first."""
    sync_op = _checked(sync_op, use_calc_stream)
    return collectives.alltoall_single(out_tensor, in_tensor, in_split_sizes, out_split_sizes, group, sync_op)
