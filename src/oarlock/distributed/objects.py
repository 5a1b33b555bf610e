"""Collectives and messages of Python objects, which travel as pickles."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import TypeVar

from oarlock.comm.world import current_job
from oarlock.core.notices import effect
from oarlock.distributed.collectives import checked_rank, is_outside
from oarlock.distributed.environment import Group, get_rank, members, resolved
from oarlock.distributed.messages import checked_peer

__all__ = [
    "all_gather_object",
    "broadcast_object_list",
    "recv_object_list",
    "scatter_object_list",
    "send_object_list",
]

Item = TypeVar("Item")

_EFFECT = "exchanges Python objects"


def all_gather_object(object_list: list[Item], obj: Item, group: Group | None = None) -> None:
    """Fill a list with each rank's object."""
    effect(_EFFECT)
    if resolved(group).nranks == 1:
        object_list[:] = [obj]
    elif not is_outside(group):
        with current_job().channel(members(group)).together("a gathering of objects") as communicator:
            object_list[:] = communicator.allgather(obj)


def broadcast_object_list(object_list: list[Item], src: int, group: Group | None = None) -> None:
    """Replace the list's items, on every rank, by those of rank `src`."""
    effect(_EFFECT)
    source, ranks = checked_rank(src, group), members(group)
    if resolved(group).nranks > 1:
        with current_job().channel(ranks).together(f"a broadcast of objects from rank {source}") as communicator:
            object_list[:] = communicator.bcast(object_list, ranks.index(source))


def scatter_object_list(
    out_object_list: list[Item], in_object_list: Sequence[Item] | None = None, src: int = 0, group: Group | None = None
) -> None:
    """Make each rank's list hold its item in the list of rank `src`."""
    effect(_EFFECT)
    source, ranks, items = checked_rank(src, group), members(group), list(in_object_list or ())
    if source == get_rank() and len(items) != len(ranks):
        raise ValueError(f"expected an object for each of the {len(ranks)} ranks, but got {len(items)}")
    if resolved(group).nranks == 1:
        out_object_list[:] = items
    elif not is_outside(group):
        with current_job().channel(ranks).together(f"a scattering of objects from rank {source}") as communicator:
            out_object_list[:] = [communicator.scatter(items, ranks.index(source))]


def _peer(rank: int | None, rank_in_group: int | None, group: Group | None) -> int:
    if rank is not None and rank_in_group is not None:
        raise ValueError("name the other rank by its number in the job or in the group, not by both")
    return checked_peer((rank or 0) if rank_in_group is None else resolved(group).get_global_rank(rank_in_group), group)


def send_object_list(
    object_list: Sequence[object], dst: int | None = None, group: Group | None = None, dst_in_group: int | None = None
) -> None:
    """Send the objects to another rank."""
    effect(_EFFECT)
    if not is_outside(group):
        destination = _peer(dst, dst_in_group, group)
        current_job().mailbox.send(pickle.dumps(list(object_list)), destination, members(group))  # as they are now


def recv_object_list(
    object_list: list[Item], src: int | None = None, group: Group | None = None, src_in_group: int | None = None
) -> None:
    """Replace the list's items by those that another rank sends."""
    effect(_EFFECT)
    if not is_outside(group):
        source, mailbox = _peer(src, src_in_group, group), current_job().mailbox
        message = mailbox.receive(mailbox.expect(source, members(group)), f"waits for objects from rank {source}")
        if not isinstance(message, bytes):
            raise RuntimeError(f"rank {source} sent a tensor, but rank {get_rank()} expects Python objects")
        object_list[:] = pickle.loads(message)
