"""What a script asks of fleet."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from oarlock.distributed.fleet import prototxt

__all__ = ["DistributedStrategy"]


def _off(names: str) -> dict[str, bool]:
    return dict.fromkeys(names.split(), False)


_HYBRID: dict[str, object] = {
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


class _Configs:
    """A dict of options, of which each strategy has its own copy."""

    def __init__(self, **defaults: object) -> None:
        self.defaults = defaults

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, strategy: object, owner: type | None = None) -> dict[str, Any]:
        if strategy is None:
            return copy.deepcopy(self.defaults)
        options: dict[str, Any] = vars(strategy).setdefault(self.name, copy.deepcopy(self.defaults))
        return options


class _ProgramRewrites:
    """Switches with which Paddle rewrites a program. A strategy with one of them on cannot be used."""

    amp = asp = qat = recompute = gradient_merge = sync_batch_norm = False
    auto = auto_search = semi_auto = pipeline = sharding = tensor_parallel = False
    adaptive_localsgd = dgc = fp16_allreduce = lamb = lars = localsgd = False
    elastic = heter_ccl_mode = is_fl_ps_mode = is_with_coordinator = False


class DistributedStrategy(_ProgramRewrites):
    """Fleet's options, as attributes. Assigning a dict to one of the `..._configs` changes only its keys."""

    hybrid_parallel_order: list[str]
    find_unused_parameters = False
    fuse_grad_size_in_MB: float = 32
    last_comm_group_size_MB = 1.0
    gradient_scale_configs = _Configs(scale_strategy="avg", scale_gradient=False)
    hybrid_configs = _Configs(**_HYBRID)
    pipeline_configs = _Configs(
        micro_batch_size=1,
        accumulate_steps=1,
        schedule_mode="1F1B",
        p2p_cache_shape=True,
        enable_partial_send_recv=True,
    )
    tensor_parallel_configs = _Configs(tensor_parallel_degree=1, tensor_init_seed=-1)

    # These tune Paddle's own run time, and change no result.
    a_sync = fuse_all_reduce_ops = split_data = sync_nccl_allreduce = without_graph_optimization = True
    adam_d2sum = fuse_grad_merge = use_hierarchical_allreduce = False
    cudnn_batchnorm_spatial_persistent = cudnn_exhaustive_search = False
    hierarchical_allreduce_inter_nranks = nccl_comm_num = 1
    conv_workspace_size_limit, fuse_grad_size_in_num = 512, 8
    build_strategy: object = None

    # Each of these applies only with a parameter server, or with its switch on. Scripts fill them in regardless.
    a_sync_configs = _Configs(
        **_off("independent_recv_thread runtime_split_send_recv"),
        **dict.fromkeys(["max_merge_var_num", "min_send_grad_num_before_recv", "send_wait_times"], 1),
        k_steps=-1,
        send_queue_size=16,
        thread_pool_size=1,
        launch_barrier=True,
        heter_worker_device_guard="cpu",
        lr_decay_steps=10,
        use_ps_gpu=0,
        use_gpu_graph=0,
    )
    adaptive_localsgd_configs = _Configs(init_k_steps=1, begin_step=1)
    amp_configs = _Configs(
        **_off("use_pure_fp16 use_optimizer_fp16 use_pure_bf16"),
        init_loss_scaling=32768.0,
        incr_every_n_steps=1000,
        decr_every_n_nan_or_inf=2,
        incr_ratio=2.0,
        decr_ratio=0.8,
        use_dynamic_loss_scaling=True,
        use_fp16_guard=True,
        custom_white_list=[],
        custom_black_list=[],
        custom_black_varnames=[],
    )
    dgc_configs = _Configs(rampup_begin_step=0, rampup_step=1, sparsity=[])
    gradient_merge_configs = _Configs(k_steps=1, avg=True)
    lamb_configs = _Configs(lamb_weight_decay=0.01, exclude_from_weight_decay=[])
    lars_configs = _Configs(lars_coeff=0.001, lars_weight_decay=0.0005, epsilon=0.0, exclude_from_weight_decay=[])
    localsgd_configs = _Configs(k_steps=1, begin_step=1)
    qat_configs = _Configs(channel_wise_abs_max=True, weight_bits=8, activation_bits=8, not_quant_pattern=[], algo="")
    recompute_configs = _Configs(
        **_off("enable_offload enable_tuning"), checkpoints=[], checkpoint_shape=[], refined_ops_patterns=[]
    )
    sharding_configs = _Configs(
        **_off("hybrid_dp optimize_offload pp_allreduce_in_optimize optimize_cast enable_tuning use_calc_stream"),
        **dict.fromkeys(["mp_degree", "dp_degree", "pp_degree", "gradient_merge_acc_step", "stage"], 1),
        sharding_degree=8,
        sharding_segment_strategy="segment_broadcast_MB",
        segment_broadcast_MB=32.0,
        segment_anchors=[],
        _dp_as_optimizer_sharding=False,
    )

    def __init__(self) -> None:
        vars(self).update(
            hybrid_parallel_order=["dp", "pp", "sharding", "sep", "cp", "mp"],
            sync_param_name=["embedding", "layer_norm", ".b_"],
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(self, name):
            raise TypeError(f"{name} is not an attribute of DistributedStrategy")
        if name == "hybrid_configs":
            self._update_hybrid(value)
        elif name.endswith("_configs"):
            configs = getattr(self, name)
            if unknown := value.keys() - configs.keys():
                raise ValueError(f"{name} has no key {min(unknown)!r}; it has {sorted(configs)}")
            configs.update(value)
        else:
            super().__setattr__(name, value)

    def save_to_prototxt(self, output: str) -> None:
        """Write the options that were changed to a text file."""
        lines = prototxt.lines_of(self._options(), DistributedStrategy()._options())
        Path(output).write_text("".join(f"{line}\n" for line in lines), "utf-8")

    def load_from_prototxt(self, pb_file: str) -> None:
        """Set the options that a file of `save_to_prototxt` has."""
        for name, value in prototxt.parsed(Path(pb_file).read_text("utf-8"), self._options()).items():
            setattr(self, name, value)

    def _options(self) -> dict[str, object]:
        public = {name: getattr(self, name) for name in dir(self) if not name.startswith("_")}
        return {name: value for name, value in public.items() if not callable(value) and name != "build_strategy"}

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
        for name in vars(_ProgramRewrites):
            if not name.startswith("_") and getattr(self, name):
                raise NotImplementedError(
                    f"DistributedStrategy.{name} is not supported: set the degrees in hybrid_configs, and use"
                    " paddle.amp, fleet.utils.recompute and the optimizers directly"
                )
        if self.gradient_scale_configs["scale_strategy"] != "avg":
            raise NotImplementedError("gradients are always averaged over ranks, so scale_strategy must be 'avg'")

    def __repr__(self) -> str:
        fresh = DistributedStrategy()
        changed = [f"{name}={value!r}" for name, value in vars(self).items() if value != getattr(fresh, name)]
        return f"DistributedStrategy({', '.join(changed)})"
