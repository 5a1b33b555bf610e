"""Where a rank's tensor lies in the whole that a checkpoint holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from oarlock.core.tensor import Tensor
from oarlock.distributed.environment import Group, resolved
from oarlock.distributed.fleet.topology import model_parallel_group

__all__ = ["ShardedStateDict", "ShardedWeight", "build_sharded_state_dict", "shard_weight"]


@dataclass(eq=False)
class ShardedWeight:
    """A block of a tensor. If it `is_flattened`, `local_tensor` holds only `flattened_range` of the block."""

    key: str
    local_tensor: Tensor
    local_shape: tuple[int, ...]
    global_shape: tuple[int, ...]
    global_offset: tuple[int, ...]
    is_flattened: bool = False
    flattened_range: slice | None = None


ShardedStateDict: TypeAlias = dict[str, ShardedWeight]


def make_replicated_sharded_weight(key: str, tensor: Tensor) -> ShardedWeight:
    """A tensor that is the whole."""
    return ShardedWeight(key, tensor, tuple(tensor.shape), tuple(tensor.shape), (0,) * tensor.ndim)


def shard_weight(key: str, weight: Tensor, axis: int, group: Group | None) -> ShardedWeight:
    """One of the equal parts that a group's ranks hold along an axis."""
    if not 0 <= axis < weight.ndim:
        raise ValueError(f"{key} has shape {weight.shape}, so it cannot be split along axis {axis}")
    whole, offset, group = list(weight.shape), [0] * weight.ndim, resolved(group)
    whole[axis], offset[axis] = whole[axis] * group.nranks, whole[axis] * group.rank
    return ShardedWeight(key, weight, tuple(weight.shape), tuple(whole), tuple(offset))


def build_sharded_state_dict(
    state_dict: Mapping[str, Tensor], shard_rules: Mapping[str, int] | None = None, prefix: str = ""
) -> ShardedStateDict:
    """`shard_rules` has the axis of each tensor that is split among the tensor-parallel ranks."""
    rules = shard_rules or {}
    weights = [
        shard_weight(prefix + key, tensor, rules[key], model_parallel_group())
        if key in rules
        else make_replicated_sharded_weight(prefix + key, tensor)
        for key, tensor in state_dict.items()
    ]
    return {weight.key: weight for weight in weights}
