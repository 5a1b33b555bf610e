"""What a script asks of fleet."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

__all__ = ["DistributedStrategy"]


def _off(names: str) -> dict[str, bool]:
    return dict.fromkeys(names.split(), False)


_UNSUPPORTED = _off(
    "adaptive_localsgd amp asp auto auto_search dgc elastic fp16_allreduce gradient_merge heter_ccl_mode is_fl_ps_mode"
    " is_with_coordinator lamb lars localsgd pipeline qat recompute semi_auto sharding sync_batch_norm tensor_parallel"
)
"""Switches with which Paddle rewrites a program."""
_TUNING: dict[str, object] = {
    **_off("adam_d2sum cudnn_batchnorm_spatial_persistent cudnn_exhaustive_search fuse_grad_merge"),
    **_off("use_hierarchical_allreduce"),
    **dict.fromkeys(["a_sync", "fuse_all_reduce_ops", "split_data", "sync_nccl_allreduce"], True),
    "build_strategy": None,
    "conv_workspace_size_limit": 512,
    "fuse_grad_size_in_num": 8,
    "hierarchical_allreduce_inter_nranks": 1,
    "nccl_comm_num": 1,
    "without_graph_optimization": True,
    **{f"{name}_configs": {} for name in ("a_sync", "adaptive_localsgd", "amp", "dgc", "gradient_merge", "lamb")},
    **{f"{name}_configs": {} for name in ("lars", "localsgd", "qat", "recompute", "sharding")},
}
"""They tune Paddle's own run time, or belong to one of the switches above, and change no result."""
_HYBRID = {
    "dp_degree": -1,
    **{f"{axis}_degree": 1 for axis in ("mp", "pp", "sharding", "sep", "cp", "cp_sharding", "ep", "moe_sharding")},
    **_off("enable_optimizer_timer split_norm_comm"),
    "mp_configs": SimpleNamespace(
        **_off("sync_grad sync_moment mp_async_allreduce mp_skip_c_identity mp_fused_linear_param_grad_add"),
        **_off("recompute_allgather sp_async_reduce_scatter"),
        sync_param=True,
        sync_mode="broadcast",
        need_broadcast_data=True,
    ),
    "pp_configs": SimpleNamespace(
        **_off("dp_comm_overlap delay_scale_loss enable_timer sharding_comm_overlap profiling release_gradients"),
        **_off("overlap_p2p_comm clear_every_step_cache best_unbalanced_scheduler enable_offload_queue"),
        **_off("enable_dynamic_shape use_dualpipev forward_backward_overlap_scheduler sync_param sync_moment"),
        use_batch_p2p_comm=True,
    ),
    "sharding_configs": SimpleNamespace(
        **_off("tensor_fusion comm_overlap split_param release_gradients free_grads_in_comm"),
        accumulate_steps=1,
        comm_buffer_size_MB=256,
        fuse_optimizer=True,
        use_reduce_avg=True,
    ),
}
_DEFAULTS = {
    **_UNSUPPORTED,
    **_TUNING,
    "find_unused_parameters": False,
    "fuse_grad_size_in_MB": 32,
    "gradient_scale_configs": {"scale_strategy": "avg"},
    "hybrid_configs": _HYBRID,
    "hybrid_parallel_order": ["dp", "pp", "sharding", "sep", "cp", "mp"],
    "last_comm_group_size_MB": 1.0,
    "pipeline_configs": {"micro_batch_size": 1, "accumulate_steps": 1, "schedule_mode": "1F1B"},
    "sync_param_name": ["embedding", "layer_norm", ".b_"],
    "tensor_parallel_configs": {"tensor_parallel_degree": 1, "tensor_init_seed": -1},
}


class DistributedStrategy:
    """Fleet's options, as attributes. Assigning a dict to one of the `..._configs` changes only its keys."""

    hybrid_configs: dict[str, Any]
    hybrid_parallel_order: list[str]
    pipeline_configs: dict[str, Any]
    tensor_parallel_configs: dict[str, int]
    gradient_scale_configs: dict[str, str]
    find_unused_parameters: bool
    fuse_grad_size_in_MB: float
    last_comm_group_size_MB: float

    def __init__(self) -> None:
        vars(self).update(copy.deepcopy(_DEFAULTS))

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _DEFAULTS:
            raise TypeError(f"{name} is not an attribute of DistributedStrategy")
        if name == "hybrid_configs":
            self._update_hybrid(value)
        elif name.endswith("_configs"):
            getattr(self, name).update(value)
        else:
            super().__setattr__(name, value)

    def _update_hybrid(self, options: Mapping[str, Any]) -> None:
        for key, value in options.items():
            if key == "order":
                self.hybrid_parallel_order = list(value)
            elif key not in _HYBRID:
                raise ValueError(f"hybrid_configs has no key {key!r}; it has 'order' and {sorted(_HYBRID)}")
            elif isinstance(value, Mapping):
                vars(self.hybrid_configs[key]).update(value)
            else:
                self.hybrid_configs[key] = value

    def _expect_supported(self) -> None:
        for name in _UNSUPPORTED:
            if getattr(self, name):
                raise NotImplementedError(
                    f"DistributedStrategy.{name} is not supported: set the degrees in hybrid_configs, and use"
                    " paddle.amp, fleet.utils.recompute and the optimizers directly"
                )
        if self.gradient_scale_configs["scale_strategy"] != "avg":
            raise NotImplementedError("gradients are always averaged over ranks, so scale_strategy must be 'avg'")

    def __repr__(self) -> str:
        changed = [f"{name}={value!r}" for name, value in vars(self).items() if value != _DEFAULTS[name]]
        return f"DistributedStrategy({', '.join(changed)})"
