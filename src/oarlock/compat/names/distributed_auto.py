"""Private parts of Paddle's automatic parallelism and of its checkpoints.

Projects import them in any case, but most are called only when a model is spread over a mesh of several ranks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from oarlock.core.tensor import Tensor
from oarlock.distributed.auto_parallel import reshard
from oarlock.distributed.mesh import Placement, ProcessMesh
from oarlock.distributed.sharded_weights import ShardedWeight


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"{name} belongs to Paddle's automatic parallelism, which is not supported")

    return refuse


fully_shard = _refusal("fully_shard")
parallelize_model = _refusal("parallelize_model")
parallelize_optimizer = _refusal("parallelize_optimizer")
shard_seq_load_balance = _refusal("shard_seq_load_balance")
_patch_grads_for_step = _refusal("_patch_grads_for_step")
_load_state_dict = _refusal("_load_state_dict")
get_rank_to_read_files = _refusal("get_rank_to_read_files")
dedup_key_in_dict = _refusal("dedup_key_in_dict")
merge_state_dict_metadata = _refusal("merge_state_dict_metadata")
has_parallelized_model = False


def dtensor_from_local(local_tensor: Tensor, mesh: ProcessMesh, placements: Sequence[Placement]) -> Tensor:
    return reshard(local_tensor, mesh, placements)


def create_sharded_weight_with_new_local(
    new_key: str, new_local_tensor: Tensor, reference_tensor: ShardedWeight
) -> ShardedWeight:
    whole, offset = reference_tensor.global_shape, reference_tensor.global_offset
    return ShardedWeight(new_key, new_local_tensor, tuple(new_local_tensor.shape), whole, offset)


@dataclass
class LocalTensorMetadata:
    global_offset: tuple[int, ...]
    local_shape: tuple[int, ...]
    dtype: str
    global_shape: tuple[int, ...] | None = None
    is_flattened: bool = False
    flattened_range: tuple[int, int] | None = None


@dataclass(frozen=True)
class LocalTensorIndex:
    tensor_key: str
    global_offset: tuple[int, ...]
    is_flattened: bool = False
    flattened_range: tuple[int, int] | None = None
    replica_id: int | None = None
    local_shape: tuple[int, ...] | None = None


@dataclass
class Metadata:
    state_dict_metadata: dict[str, list[LocalTensorMetadata]] | None = None
    storage_metadata: dict[LocalTensorIndex, str] | None = None
    flat_mapping: dict[str, tuple[str, ...]] | None = None
