"""Layers and wrappers for models that are split among ranks."""

from oarlock.distributed.fleet.hybrid import ShardingParallel, TensorParallel
from oarlock.distributed.fleet.pipeline import (
    LayerDesc,
    LocalSharedLayerDesc,
    PipelineLayer,
    PipelineParallel,
    SharedLayerDesc,
)
from oarlock.distributed.fleet.rng import RNGStatesTracker, get_rng_state_tracker, model_parallel_random_seed
from oarlock.distributed.fleet.tensor_parallel import (
    ColumnParallelLinear,
    ParallelCrossEntropy,
    RowParallelLinear,
    VocabParallelEmbedding,
)

__all__ = [
    "ColumnParallelLinear",
    "LayerDesc",
    "LocalSharedLayerDesc",
    "ParallelCrossEntropy",
    "PipelineLayer",
    "PipelineParallel",
    "RNGStatesTracker",
    "RowParallelLinear",
    "ShardingParallel",
    "SharedLayerDesc",
    "TensorParallel",
    "VocabParallelEmbedding",
    "get_rng_state_tracker",
    "model_parallel_random_seed",
]
