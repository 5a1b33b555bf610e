"""Between tensor-parallel layers, each rank keeps only its share of the sequence, which is the first axis."""

from __future__ import annotations

import functools

from oarlock.comm.partitioned import fan_out, join_parts, own_part, sum_terms
from oarlock.comm.world import Ranks
from oarlock.core.autodiff.gradients import register_hook
from oarlock.core.tensor import Tensor
from oarlock.distributed.environment import members
from oarlock.distributed.fleet.tensor_parallel import SplitColumns, SplitRows
from oarlock.distributed.fleet.topology import model_parallel_group
from oarlock.framework.parameter import Parameter
from oarlock.nn import Layer
from oarlock.nn import functional as F

__all__ = [
    "AllGatherOp",
    "ColumnSequenceParallelLinear",
    "GatherOp",
    "ReduceScatterOp",
    "RowSequenceParallelLinear",
    "ScatterOp",
    "all_gather",
    "is_sequence_parallel_parameter",
    "mark_as_sequence_parallel_parameter",
    "reduce_scatter",
    "register_sequence_parallel_allreduce_hooks",
    "scatter",
]


def _ranks() -> Ranks:
    return members(model_parallel_group())


def scatter(input: Tensor) -> Tensor:
    """This rank's share of a sequence that all have."""
    return own_part(input, 0, _ranks())


def all_gather(input: Tensor) -> Tensor:
    """The whole sequence, for all ranks to use alike."""
    return join_parts(input, 0, _ranks())


def reduce_scatter(input: Tensor) -> Tensor:
    """This rank's share of the sum of all ranks' sequences."""
    return scatter(sum_terms(input, _ranks()))


class ScatterOp:
    apply = staticmethod(scatter)


class GatherOp:
    apply = staticmethod(all_gather)


class ReduceScatterOp:
    apply = staticmethod(reduce_scatter)


class AllGatherOp:
    @staticmethod
    def apply(input: Tensor) -> Tensor:
        """The whole sequence, for each rank to use in its own way."""
        return fan_out(all_gather(input), _ranks())


def mark_as_sequence_parallel_parameter(parameter: Tensor) -> None:
    """Say that each rank applies a parameter only to its share of the sequence."""
    vars(parameter)["sequence_parallel"] = True


def is_sequence_parallel_parameter(parameter: Tensor) -> bool:
    return getattr(parameter, "sequence_parallel", False)


def register_sequence_parallel_allreduce_hooks(
    model: Layer, accumulation_steps: int, fuse_sequence_parallel_allreduce: bool
) -> None:
    """Sum the gradients of the marked parameters over the ranks. That happens in every backward, one by one."""
    for parameter in model.parameters() if accumulation_steps > 0 and len(_ranks()) > 1 else ():
        if is_sequence_parallel_parameter(parameter) and not parameter.stop_gradient:
            register_hook(parameter, functools.partial(sum_terms, ranks=_ranks()))


class ColumnSequenceParallelLinear(SplitColumns):
    """From this rank's share of the sequence, its share of the features of the whole sequence."""

    def forward(self, x: Tensor) -> Tensor:
        if self.gather_output and self.is_mp:
            raise ValueError("a ColumnSequenceParallelLinear needs gather_output=False")
        return F.linear(fan_out(join_parts(x, 0, self._ranks), self._ranks), self.weight, self.bias)


class RowSequenceParallelLinear(SplitRows):
    """From this rank's share of the features of the whole sequence, its share of the sequence."""

    def _create_bias(self, size: int) -> Parameter:
        bias = super()._create_bias(size)
        mark_as_sequence_parallel_parameter(bias)
        return bias

    def forward(self, x: Tensor) -> Tensor:
        if not self.input_is_parallel and self.is_mp:
            raise ValueError("a RowSequenceParallelLinear needs input_is_parallel=True")
        return self._with_bias(own_part(sum_terms(F.linear(x, self.weight), self._ranks), 0, self._ranks))
