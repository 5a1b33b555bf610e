"""Training large models: data, tensor and sharded parallelism, set up from a strategy."""

from oarlock.distributed.fleet import meta_parallel, utils
from oarlock.distributed.fleet.collective_mode import Fleet
from oarlock.distributed.fleet.hybrid import HybridParallelOptimizer
from oarlock.distributed.fleet.roles import PaddleCloudRoleMaker, Role, UserDefinedRoleMaker, UtilBase
from oarlock.distributed.fleet.slot_data import MultiSlotDataGenerator, MultiSlotStringDataGenerator
from oarlock.distributed.fleet.strategy import DistributedStrategy
from oarlock.distributed.fleet.topology import CommunicateTopology, HybridCommunicateGroup
from oarlock.distributed.optimizers import distributed_scaler
from oarlock.support.missing import module_getattr

fleet = Fleet()
init, util = fleet.init, fleet.util
distributed_model, distributed_optimizer = fleet.distributed_model, fleet.distributed_optimizer
get_hybrid_communicate_group = fleet.get_hybrid_communicate_group
get_hybrid_parallel_topology = fleet.get_hybrid_parallel_topology
worker_index = rank = fleet.worker_index
worker_num = nranks = world_size = fleet.worker_num
local_rank = rank_in_node = fleet.local_rank
is_first_worker, is_worker, is_server = fleet.is_first_worker, fleet.is_worker, fleet.is_server
worker_endpoints, barrier_worker, all_reduce = fleet.worker_endpoints, fleet.barrier_worker, fleet.all_reduce
is_coordinator, server_num, server_endpoints = fleet.is_coordinator, fleet.server_num, fleet.server_endpoints
init_worker, stop_worker = fleet.init_worker, fleet.stop_worker
minimize, node_num, collective_perf = fleet.minimize, fleet.node_num, fleet.collective_perf

__all__ = [
    "CommunicateTopology",
    "DistributedStrategy",
    "Fleet",
    "HybridCommunicateGroup",
    "HybridParallelOptimizer",
    "MultiSlotDataGenerator",
    "MultiSlotStringDataGenerator",
    "PaddleCloudRoleMaker",
    "Role",
    "UserDefinedRoleMaker",
    "UtilBase",
    "distributed_model",
    "distributed_optimizer",
    "distributed_scaler",
    "get_hybrid_communicate_group",
    "init",
    "meta_parallel",
    "utils",
]
__getattr__ = module_getattr(__name__)
