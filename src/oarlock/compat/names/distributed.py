"""Private names of Paddle's groups and collectives."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from oarlock.comm.partitioned import fan_out, join_parts, own_part, sum_terms
from oarlock.core.tensor import Tensor
from oarlock.distributed.collectives import ReduceOp, Task
from oarlock.distributed.environment import Group, get_group, is_initialized, members
from oarlock.distributed.fleet.tensor_parallel import look_up_part, split_cross_entropy

_is_parallel_ctx_initialized = is_initialized


def _get_global_group() -> Group:
    return get_group(0)


def _get_reduce_op(reduce_op: ReduceOp, func_name: str | None = None) -> ReduceOp:
    return ReduceOp(reduce_op)


@contextlib.contextmanager
def _coalescing_manager(group: Group | None, tasks: list[Task] | None = None) -> Iterator[None]:
    """Sends never block, so messages need no grouping. The tasks are finished at the end."""
    yield
    for task in tasks or ():
        task.wait()


def _c_identity(tensor: Tensor, group: Group | None = None, skip_c_identity_dynamic: bool = False) -> Tensor:
    return fan_out(tensor, members(group))


def _c_concat(tensor: Tensor, group: Group | None = None) -> Tensor:
    return join_parts(tensor, -1, members(group))


def _c_split(tensor: Tensor, group: Group | None = None) -> Tensor:
    return own_part(tensor, -1, members(group))


def _mp_allreduce(
    tensor: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group | None = None,
    use_calc_stream: bool = True,
    use_model_parallel: bool = True,
    skip_c_identity_dynamic: bool = False,
) -> Tensor:
    if op != ReduceOp.SUM:
        raise ValueError(f"_mp_allreduce only sums, so it cannot take {ReduceOp(op).name}")
    return sum_terms(tensor, members(group))


def _c_lookup_table(
    table: Tensor, index: Tensor, start_index: int = 0, vocab_size: int = -1, name: str | None = None
) -> Tensor:
    return look_up_part(table, index, start_index)


def _c_softmax_with_cross_entropy(
    logits: Tensor, label: Tensor, group: Group | None = None, return_softmax: bool = False, ignore_index: int = -100
) -> Tensor | tuple[Tensor, Tensor]:
    loss, softmax = split_cross_entropy(logits, label, group, ignore_index)
    return (loss, softmax) if return_softmax else loss


def in_auto_parallel_align_mode() -> bool:
    """A mode for comparing automatic parallelism with fleet, which cannot be switched on here."""
    return False
