"""Tensors from one rank to another. A send never waits for its receiver, and messages keep their order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oarlock.comm import primitives as C
from oarlock.core.mutation import store
from oarlock.core.notices import effect
from oarlock.core.tensor import Tensor
from oarlock.distributed.collectives import Task, checked_rank, data_of, is_outside
from oarlock.distributed.environment import Group, get_rank, members, resolved

__all__ = ["P2POp", "batch_isend_irecv", "irecv", "isend", "recv", "send", "wait"]

_unfinished: list[_Receipt] = []


def checked_peer(rank: int, group: Group | None) -> int:
    if checked_rank(rank, group) == get_rank():
        raise ValueError(f"rank {rank} cannot exchange messages with itself")
    return int(rank)


class _Receipt(Task):
    """A message that has been claimed. Its tensor changes in `wait`, which `is_completed` calls too."""

    def __init__(self, tensor: Tensor, source: int, group: Group | None) -> None:
        self.tensor, self._type = tensor, {"shape": tuple(data_of(tensor).shape), "dtype": tensor.dtype}
        self._ticket = C.start_receiving(source=checked_peer(source, group), ranks=members(group), **self._type)
        _unfinished.append(self)

    def wait(self) -> bool:
        if self in _unfinished:
            _unfinished.remove(self)
            store(self.tensor, C.finish(self._ticket, **self._type))
        return True


def send(tensor: Tensor, dst: int = 0, group: Group | None = None, sync_op: bool = True) -> Task:
    """Send a copy of the tensor to rank `dst`."""
    if not is_outside(group):
        C.send_to_rank(data_of(tensor), destination=checked_peer(dst, group), ranks=members(group))
    return Task()


def recv(tensor: Tensor, src: int = 0, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace the tensor by the next one from rank `src`: now, or without `sync_op` when the task is waited for."""
    if is_outside(group):
        return Task()
    receipt = _Receipt(tensor, src, group)
    if sync_op:
        receipt.wait()
    else:
        effect("leaves a message to be waited for")
    return receipt


def isend(tensor: Tensor, dst: int, group: Group | None = None) -> Task:
    """`send`, which never waits anyway."""
    return send(tensor, dst, group, sync_op=False)


def irecv(tensor: Tensor, src: int | None = None, group: Group | None = None) -> Task:
    """`recv`, to be finished by the task's `wait`."""
    if src is None:
        raise ValueError("irecv needs the rank that sends, as `src`")
    return recv(tensor, src, group, sync_op=False)


def wait(tensor: Tensor, group: Group | None = None, use_calc_stream: bool = True) -> None:
    """Finish whatever is being received into a tensor."""
    resolved(group)
    for receipt in [receipt for receipt in _unfinished if receipt.tensor is tensor]:
        receipt.wait()


@dataclass
class P2POp:
    """An `isend` or `irecv`, for `batch_isend_irecv`."""

    op: Callable[[Tensor, int, Group | None], Task]
    tensor: Tensor
    peer: int
    group: Group | None = None

    def __post_init__(self) -> None:
        if self.op not in (isend, irecv):
            raise RuntimeError("the op of a P2POp must be paddle.distributed.isend or paddle.distributed.irecv")


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Task]:
    """Start all the messages, and return their tasks."""
    return [message.op(message.tensor, message.peer, message.group) for message in p2p_op_list]
