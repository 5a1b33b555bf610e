"""Paddle's options for compiling a program."""

from __future__ import annotations

import enum

from oarlock.core.errors import warn

__all__ = ["BuildStrategy"]


class BuildStrategy:
    """Switches for graph optimizations. They change nothing, as the compiler always applies its own.

    A program runs on one device, so asking for more trainers raises.
    """

    class ReduceStrategy(enum.Enum):
        """Which devices get the sum of a gradient."""

        AllReduce = 0
        Reduce = 1

    # Fusions
    fuse_bn_add_act_ops = True
    build_cinn_pass = enable_auto_fusion = fuse_adamw = fuse_all_optimizer_ops = False
    fuse_bn_act_ops = fuse_elewise_add_act_ops = fuse_gemm_epilogue = fuse_relu_depthwise_conv = fuse_resunit = False
    fuse_dot_product_attention = fused_attention = fused_feedforward = False

    # Memory and scheduling
    enable_backward_optimizer_op_deps = enable_inplace = True
    allow_cuda_graph_capture = cache_runtime_context = enable_addto = memory_optimize = sequential_run = False

    # How devices would communicate, if there were several
    fuse_all_reduce_ops = fuse_broadcast_ops = True
    sync_batch_norm = use_hierarchical_allreduce = False
    bkcl_comm_num = nccl_comm_num = 1
    hierarchical_allreduce_inter_nranks = 0
    reduce_strategy = ReduceStrategy.AllReduce

    # Only these values are supported
    async_mode, num_trainers, trainer_id, debug_graphviz_path = False, 1, 0, ""

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("async_mode", "num_trainers", "trainer_id") and value != getattr(BuildStrategy, name):
            raise NotImplementedError(
                f"BuildStrategy.{name} = {value!r} is not supported: train on several ranks with paddle.DataParallel"
            )
        if name == "debug_graphviz_path" and value:
            warn("no drawing of the program is written; print the program to see its operations")
        super().__setattr__(name, value)
