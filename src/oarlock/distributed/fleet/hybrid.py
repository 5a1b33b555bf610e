"""Models and optimizers for a topology with several kinds of parallelism."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from oarlock.core import pytree
from oarlock.core.notices import observe
from oarlock.core.tensor import Tensor
from oarlock.distributed.buckets import MEGABYTE, average_gradients
from oarlock.distributed.collectives import broadcast
from oarlock.distributed.environment import Group, members
from oarlock.distributed.fleet.strategy import DistributedStrategy
from oarlock.distributed.fleet.topology import HybridCommunicateGroup, ParallelMode
from oarlock.distributed.optimizers import OptimizerWrapper, ShardedOptimizer, join_clips
from oarlock.distributed.parallel import LayerWrapper, sync_params_buffers
from oarlock.nn import Layer
from oarlock.optimizer import Optimizer

__all__ = [
    "DygraphShardingOptimizer",
    "HybridParallelOptimizer",
    "ShardingParallel",
    "TensorParallel",
    "fused_allreduce_gradients",
    "fused_allreduce_gradients_with_group",
    "obtain_optimizer_parameters_list",
    "unwrap_optimizer",
]


def fused_allreduce_gradients_with_group(
    parameter_list: Iterable[Tensor], group: Group | None, bucket_size: int = 128 * MEGABYTE, scale: float | None = None
) -> None:
    """Replace the gradients by their sums over a group, divided by `scale`, or else by its size."""
    average_gradients(parameter_list, members(group), bucket_size, scale)


def fused_allreduce_gradients(parameter_list: Iterable[Tensor], hcg: HybridCommunicateGroup | None) -> None:
    """Average the gradients over a topology's data-parallel group, or over all ranks."""
    fused_allreduce_gradients_with_group(parameter_list, None if hcg is None else hcg.get_data_parallel_group())


def obtain_optimizer_parameters_list(optimizer: Optimizer) -> list[Tensor]:
    """The parameters of all its groups."""
    return list(optimizer._all_parameters())


def unwrap_optimizer(optimizer: Any, optimizer_instances: tuple[type[OptimizerWrapper], ...] = ()) -> Any:
    """What is inside any wrappers of these classes."""
    while isinstance(optimizer, optimizer_instances):
        optimizer = optimizer._inner_opt
    return optimizer


class ShardingParallel(LayerWrapper):
    """Gives equal weights to the ranks that hold copies. Their optimizer averages the gradients."""

    def __init__(self, layers: Layer, hcg: HybridCommunicateGroup, strategy: DistributedStrategy | None = None) -> None:
        super().__init__(layers, "meta_parallel_base")
        self._hcg, self._strategy = hcg, strategy or DistributedStrategy()
        sync_params_buffers(layers, hcg._mp_comm_group, hcg._mp_comm_group.ranks[0], is_model_parallel=True)
        for group in hcg._sharding_comm_group, hcg._dp_comm_group:
            sync_params_buffers(layers, group, group.ranks[0])


class TensorParallel(ShardingParallel):
    """Also gives the ranks among which layers are split the first one's inputs."""

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        group = self._hcg._mp_comm_group
        if self._strategy.hybrid_configs["mp_configs"].need_broadcast_data:
            for leaf in pytree.leaves((inputs, kwargs)):
                if isinstance(leaf, Tensor):
                    broadcast(leaf, group.ranks[0], group)
        return super().forward(*inputs, **kwargs)


class DygraphShardingOptimizer(ShardedOptimizer):
    """Shards the optimizer's state along a topology's sharding axis."""

    def __init__(self, optimizer: Optimizer | OptimizerWrapper, hcg: HybridCommunicateGroup) -> None:
        super().__init__(optimizer, hcg._sharding_comm_group, members(hcg._mp_comm_group))
        self._hcg = hcg

    def reduce_gradients(self, parameter_list: Iterable[Tensor], hcg: HybridCommunicateGroup) -> None:
        """Average the gradients ahead of `step`, in order to read them."""
        fused_allreduce_gradients_with_group(parameter_list, hcg.get_sharding_parallel_group())


class HybridParallelOptimizer(OptimizerWrapper):
    """Steps as one optimizer would with the whole batch and the whole weights."""

    def __init__(
        self, optimizer: Optimizer | OptimizerWrapper, hcg: HybridCommunicateGroup, strategy: DistributedStrategy
    ) -> None:
        if hcg._sharding_degree > 1:
            if strategy.hybrid_configs["sharding_configs"].split_param:
                raise NotImplementedError("sharding gives each rank whole parameters, so split_param is not supported")
            optimizer = DygraphShardingOptimizer(optimizer, hcg)
        super().__init__(optimizer)
        self._hcg, self._strategy, self._sharding_enable = hcg, strategy, hcg._sharding_degree > 1
        self._dp_enable = hcg.get_parallel_mode() != ParallelMode.DATA_PARALLEL  # or else the model averages
        self._clips = join_clips(optimizer, members(hcg._mp_comm_group)) if hcg._mp_degree > 1 else []

    def step(self) -> None:
        observe(self)
        parameters = self._all_parameters()
        if self._sharding_enable:
            self._inner_opt.reduce_gradients(parameters, self._hcg)
        if self._dp_enable:
            fused_allreduce_gradients(parameters, self._hcg)
        self._step(parameters)

    def _step(self, parameters_list: Iterable[Tensor]) -> None:
        """The rest of a step, for trainers that average the gradients themselves."""
        observe(self)
        for clip in self._clips:
            clip.clip_in_place()
        if self._sharding_enable:
            self._inner_opt.step_without_averaging()
        else:
            super().step()
