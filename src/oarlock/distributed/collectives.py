"""Paddle's collectives. They change their tensors in place, pass no gradient, and are done when they return.

`src` and `dst` are ranks of the job, also in a smaller group. On a rank outside the group they do nothing.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from oarlock.comm import primitives as C
from oarlock.comm.partitioned import row
from oarlock.comm.world import Ranks
from oarlock.core import primitives as P
from oarlock.core.mutation import rebind, store
from oarlock.core.notices import effect
from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.distributed.environment import Group, get_rank, members, resolved

__all__ = [
    "ReduceOp",
    "all_gather",
    "all_reduce",
    "alltoall",
    "alltoall_single",
    "barrier",
    "broadcast",
    "gather",
    "reduce",
    "reduce_scatter",
    "scatter",
]

Parts: TypeAlias = Sequence[Tensor] | Tensor
"""A tensor for each rank, or one tensor that is their concatenation."""


class ReduceOp(enum.IntEnum):
    """How the ranks' elements are combined."""

    SUM = 0
    MAX = 1
    MIN = 2
    PROD = 3
    AVG = 4


class Task:
    """An exchange that has finished, as each collective has when it returns, whatever `sync_op` says."""

    def wait(self) -> bool:
        return True

    def is_completed(self) -> bool:
        return self.wait()


def data_of(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"a collective takes a Tensor, not {type(tensor).__name__}")
    return without_gradient(tensor)


def checked_rank(rank: int, group: Group | None) -> int:
    if rank not in members(group):
        raise ValueError(f"rank {rank} is not among the group's ranks, {list(members(group))}")
    return int(rank)


def is_outside(group: Group | None) -> bool:
    return not resolved(group).is_member()


def reduced(tensor: Tensor, op: ReduceOp, ranks: Ranks) -> Tensor:
    data, op = data_of(tensor), ReduceOp(op)
    if op is ReduceOp.AVG and not data.dtype.is_inexact:
        raise TypeError(f"ReduceOp.AVG needs floating-point elements, not {data.dtype.label}")
    if len(ranks) == 1:
        return data
    if op is ReduceOp.AVG:
        return C.reduce_over_ranks(data / len(ranks), operation="sum", ranks=ranks)
    return C.reduce_over_ranks(data, operation=op.name.lower(), ranks=ranks)


def _by_rank(parts: Parts | None, ranks: Ranks, sizes: Sequence[int] | None = None) -> dict[int, Tensor]:
    """`sizes` are those of a tensor's parts along its first axis, if they are not equal."""
    if isinstance(parts, Tensor):
        whole, rows = data_of(parts), parts.shape[0]
        sizes = sizes or [rows // len(ranks)] * len(ranks)
        expect_equal(sum(sizes), rows, f"{rows} rows cannot be split into parts of {list(sizes)}")
        parts = [P.narrow(whole, 0, start, size) for start, size in zip(itertools.accumulate([0, *sizes]), sizes)]
    if parts is None or len(parts) != len(ranks):
        raise ValueError(f"expected a tensor for each of the {len(ranks)} ranks, but got {len(parts or ())}")
    return {rank: data_of(part) for rank, part in zip(ranks, parts)}


def _exchanged(
    action: str, outgoing: Mapping[int, Tensor], expected: Mapping[int, Tensor], ranks: Ranks
) -> list[Tensor]:
    """What the ranks in `expected` send here, which must have the types of the tensors there."""
    if len(ranks) == 1:
        return list(outgoing.values())
    operands = *outgoing.values(), *expected.values()
    return list(
        C.exchange(*operands, destinations=tuple(outgoing), sources=tuple(expected), action=action, ranks=ranks)
    )


def _fill(target: list[Tensor], parts: Sequence[Tensor]) -> None:
    """Tensors that wait in the list, with the right types, are written to, as they may be views of a buffer."""
    effect("fills a list")
    if [getattr(old, "ir_type", None) for old in target] == [new.ir_type for new in parts]:
        for old, new in zip(target, parts):
            store(old, new)
    target[:] = parts


def _overwrite(target: Tensor, value: Tensor) -> None:
    if target.ir_type == value.ir_type:
        store(target, value)
    else:
        rebind(target, value)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace the tensor, on every rank, by its combination over all ranks."""
    if not is_outside(group):
        store(tensor, reduced(tensor, op, members(group)))
    return Task()


def reduce(
    tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True
) -> Task:
    """`all_reduce`, but only the tensor of rank `dst` changes."""
    if not is_outside(group):
        is_receiver, result = checked_rank(dst, group) == get_rank(), reduced(tensor, op, members(group))
        if is_receiver:
            store(tensor, result)
    return Task()


def broadcast(tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace the tensor, on every rank, by that of rank `src`."""
    if not is_outside(group):
        data, source, ranks = data_of(tensor), checked_rank(src, group), members(group)
        if len(ranks) > 1:
            store(tensor, C.copy_from_rank(data, source=source, ranks=ranks))
    return Task()


def all_gather(
    tensor_list: list[Tensor] | Tensor, tensor: Tensor, group: Group | None = None, sync_op: bool = True
) -> Task:
    """Fill a list with each rank's tensor, or make a tensor their concatenation. The shapes must be equal."""
    if is_outside(group):
        return Task()
    data, ranks = data_of(tensor), members(group)
    shape, count = tuple(data.shape), len(ranks)
    every = C.stack_ranks(data, ranks=ranks) if count > 1 else P.reshape(data, shape=(1, *shape))
    if not isinstance(tensor_list, Tensor):
        _fill(tensor_list, [row(every, index) for index in range(count)])
    elif tensor_list.ir_type == every.ir_type:
        store(tensor_list, every)
    else:
        _overwrite(tensor_list, P.reshape(every, shape=(count * shape[0], *shape[1:]) if shape else (count,)))
    return Task()


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """Fill the list of rank `dst` with each rank's tensor. The shapes must be equal."""
    if is_outside(group):
        return Task()
    data, receiver, ranks = data_of(tensor), checked_rank(dst, group), members(group)
    expected = dict.fromkeys(ranks if receiver == get_rank() else (), data)
    if expected and gather_list is None:
        raise ValueError(f"rank {receiver} gathers, so it needs a gather_list")
    parts = _exchanged(f"a gathering on rank {receiver}", {receiver: data}, expected, ranks)
    if expected and gather_list is not None:
        _fill(gather_list, parts)
    return Task()


def scatter(
    tensor: Tensor, tensor_list: Parts | None = None, src: int = 0, group: Group | None = None, sync_op: bool = True
) -> Task:
    """Replace each rank's tensor by its item in the list of rank `src`."""
    if not is_outside(group):
        source, ranks = checked_rank(src, group), members(group)
        outgoing = _by_rank(tensor_list, ranks) if source == get_rank() else {}
        store(tensor, *_exchanged(f"a scattering from rank {source}", outgoing, {source: data_of(tensor)}, ranks))
    return Task()


def reduce_scatter(
    tensor: Tensor, tensor_list: Parts, op: ReduceOp = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True
) -> Task:
    """Replace each rank's tensor by the combination of its item in all ranks' lists."""
    if not is_outside(group):
        ranks = members(group)
        parts = [P.reshape(part, shape=(1, *tensor.shape)) for part in _by_rank(tensor_list, ranks).values()]
        store(tensor, row(reduced(P.concatenate(*parts, axis=0), op, ranks), get_rank(group)))
    return Task()


def alltoall(
    out_tensor_list: list[Tensor], in_tensor_list: Sequence[Tensor], group: Group | None = None, sync_op: bool = True
) -> Task:
    """Send each rank its item, and get one from each. If the shapes differ, `out_tensor_list` must show them."""
    if not is_outside(group):
        ranks = members(group)
        outgoing, expected = _by_rank(in_tensor_list, ranks), _by_rank(out_tensor_list or in_tensor_list, ranks)
        _fill(out_tensor_list, _exchanged("an all-to-all", outgoing, expected, ranks))
    return Task()


def alltoall_single(
    out_tensor: Tensor,
    in_tensor: Tensor,
    in_split_sizes: Sequence[int] | None = None,
    out_split_sizes: Sequence[int] | None = None,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """`alltoall` on the parts of two tensors along their first axes, which are equal unless their sizes are given."""
    if not is_outside(group):
        ranks = members(group)
        outgoing, expected = _by_rank(in_tensor, ranks, in_split_sizes), _by_rank(out_tensor, ranks, out_split_sizes)
        store(out_tensor, P.concatenate(*_exchanged("an all-to-all", outgoing, expected, ranks), axis=0))
    return Task()


def barrier(group: Group | None = None) -> None:
    """Wait until all ranks have got here."""
    if resolved(group).nranks > 1:
        C.wait_for_ranks(ranks=members(group))
