"""Training on several processes, over MPI."""

from oarlock.distributed import stream
from oarlock.distributed.auto_parallel import (
    LocalLayer,
    dtensor_from_fn,
    local_map,
    reshard,
    shard_layer,
    shard_optimizer,
    shard_scaler,
    shard_tensor,
    unshard_dtensor,
)
from oarlock.distributed.checkpoints import load_merged_state_dict, load_state_dict, save_state_dict
from oarlock.distributed.collectives import (
    ReduceOp,
    all_gather,
    all_reduce,
    alltoall,
    alltoall_single,
    barrier,
    broadcast,
    gather,
    reduce,
    reduce_scatter,
    scatter,
)
from oarlock.distributed.dist_attr import DistAttr
from oarlock.distributed.environment import (
    ParallelEnv,
    destroy_process_group,
    get_backend,
    get_group,
    get_rank,
    get_world_size,
    init_parallel_env,
    is_available,
    is_initialized,
    new_group,
)
from oarlock.distributed.fleet.tensor_parallel import split
from oarlock.distributed.fleet.topology import ParallelMode
from oarlock.distributed.mesh import (
    Partial,
    Placement,
    ProcessMesh,
    ReduceType,
    Replicate,
    Shard,
    get_mesh,
    set_mesh,
)
from oarlock.distributed.messages import P2POp, batch_isend_irecv, irecv, isend, recv, send, wait
from oarlock.distributed.objects import (
    all_gather_object,
    broadcast_object_list,
    recv_object_list,
    scatter_object_list,
    send_object_list,
)
from oarlock.distributed.parallel import DataParallel
from oarlock.distributed.sharded_weights import ShardedStateDict, ShardedWeight, build_sharded_state_dict, shard_weight
from oarlock.distributed.spawning import spawn
from oarlock.support.missing import module_getattr

__all__ = [
    "DataParallel",
    "DistAttr",
    "LocalLayer",
    "P2POp",
    "ParallelEnv",
    "ParallelMode",
    "Partial",
    "Placement",
    "ProcessMesh",
    "ReduceOp",
    "ReduceType",
    "Replicate",
    "Shard",
    "ShardedStateDict",
    "ShardedWeight",
    "all_gather",
    "all_gather_object",
    "all_reduce",
    "alltoall",
    "alltoall_single",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "broadcast_object_list",
    "build_sharded_state_dict",
    "destroy_process_group",
    "dtensor_from_fn",
    "gather",
    "get_backend",
    "get_group",
    "get_mesh",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "irecv",
    "is_available",
    "is_initialized",
    "isend",
    "load_merged_state_dict",
    "load_state_dict",
    "local_map",
    "new_group",
    "recv",
    "recv_object_list",
    "reduce",
    "reduce_scatter",
    "reshard",
    "save_state_dict",
    "scatter",
    "scatter_object_list",
    "send",
    "send_object_list",
    "set_mesh",
    "shard_layer",
    "shard_optimizer",
    "shard_scaler",
    "shard_tensor",
    "shard_weight",
    "spawn",
    "split",
    "stream",
    "unshard_dtensor",
    "wait",
]

_reports_its_effects = True
__getattr__ = module_getattr(__name__)
