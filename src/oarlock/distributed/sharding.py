"""Data parallelism in which each rank keeps only its share of the optimizer's state."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oarlock.amp import GradScaler
from oarlock.core.tensor import Tensor
from oarlock.distributed.environment import Group, get_rank, refuse_several_ranks, resolved
from oarlock.distributed.objects import all_gather_object
from oarlock.distributed.optimizers import OptimizerWrapper, ShardedOptimizer, distributed_scaler
from oarlock.distributed.parallel import DataParallel, sync_tensors
from oarlock.framework.io import save
from oarlock.nn import Layer
from oarlock.optimizer import Optimizer

__all__ = ["group_sharded_parallel", "save_group_sharded_model"]


class GroupShardedOptimizerStage2(ShardedOptimizer):
    """The optimizer that `group_sharded_parallel` returns."""

    def __init__(self, params: Sequence[Tensor], optim: Optimizer, group: Group | None = None) -> None:
        if set(map(id, params)) != set(map(id, optim._all_parameters())):
            raise ValueError("params must be the optimizer's parameters")
        super().__init__(optim, resolved(group), (get_rank(),))
        self._optim = optim


def group_sharded_parallel(
    model: Layer,
    optimizer: Optimizer,
    level: str,
    scaler: GradScaler | None = None,
    group: Group | None = None,
    offload: bool = False,
    sync_buffers: bool = False,
    buffer_max_size: int = 2**23,
    segment_size: int = 2**20,
    sync_comm: bool = False,
    dp_group: Group | None = None,
    exclude_layer: Sequence[str | int] | None = None,
) -> tuple[Layer, GroupShardedOptimizerStage2, GradScaler | None]:
    """The model, optimizer and scaler to train with. Every rank starts from the first one's weights.

    Only the level "os" runs on several ranks. The sizes, `sync_comm` and `exclude_layer` tune the other levels.
    """
    group = resolved(group)
    if level not in ("os", "os_g", "p_g_os"):
        raise ValueError(f"level must be 'os', 'os_g' or 'p_g_os', not {level!r}")
    if level != "os":
        refuse_several_ranks(f"sharding at the level {level!r}", group.nranks)
    if offload:
        raise NotImplementedError("group_sharded_parallel does not offload")
    sync_tensors([*model.parameters(), *(model.buffers() if sync_buffers else ())], group, group.ranks[0], False)
    if dp_group is not None:
        model = DataParallel(model, group=dp_group)
    sharded = GroupShardedOptimizerStage2(optimizer._all_parameters(), optimizer, group)
    return model, sharded, scaler and distributed_scaler(scaler)


def save_group_sharded_model(model: Layer, output: str, optimizer: Optimizer | OptimizerWrapper | None = None) -> None:
    """Rank 0 writes `model.pdmodel`, and `model.pdopt` with the state of all ranks, in the folder `output`."""
    states: dict[str, dict[str, Any]] = {"model.pdmodel": model.state_dict()}
    if optimizer is not None:
        shares = [optimizer.state_dict()]
        if isinstance(optimizer, ShardedOptimizer):
            all_gather_object(shares, shares[0], optimizer._group)
        states["model.pdopt"] = {key: value for share in shares for key, value in share.items()}
        if masters := {name: value for share in shares for name, value in share.get("master_weights", {}).items()}:
            states["model.pdopt"]["master_weights"] = masters
    for name, state in states.items() if get_rank() == 0 else ():
        save(state, str(Path(output, name)))
