"""Fleet: one place to set up the ranks, and to wrap a model and an optimizer for them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence

from numpy.typing import ArrayLike

from oarlock.comm import world
from oarlock.core.notices import effect, observe_attribute
from oarlock.core.tensor import Array, Tensor
from oarlock.distributed.environment import (
    ParallelEnv,
    get_rank,
    get_world_size,
    init_parallel_env,
    refuse_several_ranks,
)
from oarlock.distributed.fleet.hybrid import HybridParallelOptimizer, ShardingParallel, TensorParallel
from oarlock.distributed.fleet.pipeline import PipelineLayer, PipelineParallel
from oarlock.distributed.fleet.rng import model_parallel_random_seed
from oarlock.distributed.fleet.roles import PaddleCloudRoleMaker, UtilBase
from oarlock.distributed.fleet.strategy import DistributedStrategy
from oarlock.distributed.fleet.timing import CollectiveTiming
from oarlock.distributed.fleet.topology import AXES, CommunicateTopology, HybridCommunicateGroup, ParallelMode
from oarlock.distributed.parallel import DataParallel
from oarlock.nn import Layer
from oarlock.nn.clip import Pairs
from oarlock.optimizer import Optimizer

__all__ = ["Fleet"]


def _topology(strategy: DistributedStrategy) -> CommunicateTopology:
    """Data parallelism takes the ranks that the other kinds leave, unless its degree is given."""
    configs, order = strategy.hybrid_configs, strategy.hybrid_parallel_order
    refuse_several_ranks("expert parallelism", configs["ep_degree"])
    if unknown := [axis for axis in order if axis not in (*AXES, "ep", "moe_sharding")]:
        raise ValueError(f"the order of the axes has {unknown}, which are not among {list(AXES)}")
    degrees = {axis: max(configs[f"{axis}_degree"], 1) for axis in (*order, *AXES) if axis in AXES}
    if configs["dp_degree"] < 0:
        degrees["dp"] = max(get_world_size() // math.prod(degrees.values()), 1)
    return CommunicateTopology([AXES[axis] for axis in degrees], list(degrees.values()))


class Fleet(CollectiveTiming):
    """The functions of `fleet` are the methods of one of these. As projects test for, it has `_hcg` after `init`."""

    _reports_its_effects = True  # models ask for the topology in `forward`, and should still replay

    def __init__(self) -> None:
        self._role_maker: PaddleCloudRoleMaker | None = None
        self._optimizer: Optimizer | HybridParallelOptimizer | None = None
        self.util = UtilBase()

    def init(
        self,
        role_maker: PaddleCloudRoleMaker | None = None,
        is_collective: bool = False,
        strategy: DistributedStrategy | None = None,
        log_level: int | str = "INFO",
    ) -> Fleet:
        """Join the other ranks, and lay them out by the degrees in `strategy.hybrid_configs`. Nothing is logged."""
        effect("sets up fleet")
        role_maker, strategy = role_maker or PaddleCloudRoleMaker(is_collective), strategy or DistributedStrategy()
        role_maker._generate_role()
        init_parallel_env()
        self._hcg = HybridCommunicateGroup(_topology(strategy))
        self._role_maker, self._user_defined_strategy = role_maker, strategy
        if self._hcg._mp_degree > 1:
            seed = strategy.tensor_parallel_configs["tensor_init_seed"]
            model_parallel_random_seed(None if seed == -1 else seed)
        return self

    def get_hybrid_communicate_group(self) -> HybridCommunicateGroup:
        try:
            observe_attribute(self, "_hcg")
            return self._hcg
        except AttributeError:
            raise AttributeError("fleet has no topology ('_hcg') before fleet.init() is called") from None

    def get_hybrid_parallel_topology(self) -> CommunicateTopology:
        return self.get_hybrid_communicate_group().topology()

    def distributed_model(self, model: Layer) -> Layer:
        """The model, wrapped for the topology. On one rank only a pipeline needs that."""
        effect("wraps a model for the ranks")
        hcg, strategy = self.get_hybrid_communicate_group(), self._user_defined_strategy
        strategy._expect_supported()
        if hcg.nranks == 1:
            return PipelineParallel(model, hcg, strategy) if isinstance(model, PipelineLayer) else model
        if hcg.get_parallel_mode() == ParallelMode.TENSOR_PARALLEL:
            return TensorParallel(model, hcg, strategy)
        if hcg.get_parallel_mode() == ParallelMode.SHARDING_PARALLEL:
            return ShardingParallel(model, hcg, strategy)
        sizes = strategy.fuse_grad_size_in_MB, strategy.last_comm_group_size_MB
        return DataParallel(model, None, *sizes, strategy.find_unused_parameters, hcg.get_data_parallel_group())

    def distributed_optimizer(
        self, optimizer: Optimizer, strategy: DistributedStrategy | None = None
    ) -> Optimizer | HybridParallelOptimizer:
        """The optimizer, wrapped for the topology. On one rank it needs nothing."""
        effect("gives fleet an optimizer")
        hcg, strategy = self.get_hybrid_communicate_group(), strategy or self._user_defined_strategy
        strategy._expect_supported()
        self.user_defined_optimizer = optimizer
        self._optimizer = optimizer if hcg.nranks == 1 else HybridParallelOptimizer(optimizer, hcg, strategy)
        return self._optimizer

    def minimize(
        self,
        loss: Tensor,
        startup_program: object = None,
        parameter_list: Sequence[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> tuple[list[object], Pairs]:
        """That of the optimizer that `distributed_optimizer` gave last."""
        observe_attribute(self, "_optimizer")
        if self._optimizer is None:
            raise RuntimeError("call fleet.distributed_optimizer() before fleet.minimize()")
        return self._optimizer.minimize(loss, startup_program, parameter_list, no_grad_set)

    def worker_index(self) -> int:
        return get_rank()

    def worker_num(self) -> int:
        return get_world_size()

    def local_rank(self) -> int:
        """This rank's number on its machine."""
        return int(os.environ.get("PADDLE_RANK_IN_NODE", get_rank()))

    def node_num(self) -> int:
        """The number of machines."""
        return world.current_job().machines if get_world_size() > 1 else 1

    def is_first_worker(self) -> bool:
        return get_rank() == 0

    def is_worker(self) -> bool:
        return True

    def is_server(self) -> bool:
        return False

    def is_coordinator(self) -> bool:
        return False

    def server_num(self) -> int:
        return 0

    def server_endpoints(self, to_string: bool = False) -> list[str] | str:
        return "" if to_string else []

    def init_worker(self) -> None:
        """Connect to the parameter servers, of which collective mode has none. Scripts for both modes call it."""

    def stop_worker(self) -> None:
        """The counterpart of `init_worker`."""

    def worker_endpoints(self, to_string: bool = False) -> list[str] | str:
        endpoints = ParallelEnv().trainer_endpoints
        return ",".join(endpoints) if to_string else endpoints

    def barrier_worker(self) -> None:
        self.util.barrier()

    def all_reduce(self, input: ArrayLike, mode: str = "sum") -> Array:
        return self.util.all_reduce(input, mode)
