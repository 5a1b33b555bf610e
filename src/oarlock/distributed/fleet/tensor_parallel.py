"""Layers whose weights are split among the ranks of a group. On one rank they are the plain layers."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from oarlock import tensor as T
from oarlock.comm.partitioned import fan_out, join_parts, own_part, sum_terms
from oarlock.comm.world import Ranks
from oarlock.core.conversion import astype, widened
from oarlock.core.tensor import Tensor
from oarlock.distributed.collectives import ReduceOp, reduced
from oarlock.distributed.environment import Group, members, resolved
from oarlock.distributed.fleet.rng import get_rng_state_tracker
from oarlock.distributed.fleet.topology import model_parallel_group
from oarlock.framework.param_attr import ParamAttr
from oarlock.framework.parameter import Parameter
from oarlock.nn import Layer
from oarlock.nn import functional as F
from oarlock.nn.initializer import Constant

__all__ = ["ColumnParallelLinear", "ParallelCrossEntropy", "RowParallelLinear", "VocabParallelEmbedding", "split"]


def _localized(index: Tensor, start: int, count: int) -> tuple[Tensor, Tensor]:
    """Indices into a part of a table, 0 for those outside it, and which are inside."""
    is_inside = (index >= start) & (index < start + count)
    return T.where(is_inside, index - start, T.zeros_like(index)), is_inside


def look_up_part(table: Tensor, index: Tensor, start: int) -> Tensor:
    """The rows of a table's part that begins at `start`, and zeros for indices outside it."""
    local, is_inside = _localized(index, start, table.shape[0])
    rows = F.embedding(local, table)
    own_rows: Tensor = T.where(T.unsqueeze(is_inside, -1), rows, T.zeros_like(rows))
    return own_rows


def split_cross_entropy(logits: Tensor, label: Tensor, group: Group | None, ignore_index: int) -> tuple[Tensor, Tensor]:
    """The loss, with a last axis of 1, and this rank's part of the softmax, for classes split among the ranks."""
    if label.ndim not in (logits.ndim, logits.ndim - 1):
        raise ValueError(f"logits of shape {logits.shape} do not go with labels of shape {label.shape}")
    ranks, classes, wide = members(group), logits.shape[-1], widened(logits)
    label = T.reshape(label, [*logits.shape[:-1], 1])
    local, is_inside = _localized(label, resolved(group).rank * classes, classes)
    shifted = wide - reduced(T.max(wide, -1, keepdim=True), ReduceOp.MAX, ranks)
    powers, picked = T.exp(shifted), T.take_along_axis(shifted, local, -1, broadcast=False)
    total = sum_terms(T.sum(powers, -1, keepdim=True), ranks)
    loss = T.log(total) - sum_terms(T.where(is_inside, picked, T.zeros_like(picked)), ranks)
    loss = T.where(label == ignore_index, T.zeros_like(loss), loss)
    return astype(loss, logits.dtype), astype(powers / fan_out(total, ranks), logits.dtype)


class SplitLayer(Layer):
    def __init__(self, mp_group: Group | None, name: str | None) -> None:
        super().__init__()
        self.model_parallel_group, self._name = model_parallel_group(mp_group), name
        self.world_size, self.rank = self.model_parallel_group.nranks, self.model_parallel_group.rank
        self.is_mp = self.world_size > 1
        self._ranks: Ranks = members(self.model_parallel_group)

    def _share_of(self, size: int, what: str) -> int:
        if size % self.world_size:
            raise ValueError(f"{size} {what} do not divide among {self.world_size} ranks")
        return size // self.world_size

    def _create_part(self, shape: Sequence[int], attr: ParamAttr | None, split_axis: int) -> Parameter:
        """Ranks draw from the tracker's stream, or their parts would start out equal."""
        with get_rng_state_tracker().rng_state() if self.is_mp else contextlib.nullcontext():
            return self._marked(self.create_parameter(shape, attr, self._dtype), split_axis)

    def _create_bias(self, size: int) -> Parameter:
        bias: Parameter = self.create_parameter([size], None, self._dtype, is_bias=True, default_initializer=Constant())
        return bias

    def _marked(self, part: Parameter, split_axis: int) -> Parameter:
        if self.is_mp:
            vars(part).update(is_distributed=True, split_axis=split_axis)
        return part


class VocabParallelEmbedding(SplitLayer):
    """An embedding of which each rank holds a run of rows."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        weight_attr: ParamAttr | None = None,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group, name)
        self.num_embeddings = self.origin_num_embeddings = num_embeddings
        self._size = [self._share_of(num_embeddings, "embeddings"), embedding_dim]
        self.vocab_start_index = self.rank * self._size[0]
        self.weight = self._create_part(self._size, weight_attr, 0)

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_mp:
            return F.embedding(x, self.weight)
        return sum_terms(look_up_part(self.weight, x, self.vocab_start_index), self._ranks)


class _SplitLinear(SplitLayer):
    # Paddle's choices of kernel, which projects' subclasses read.
    mp_async_allreduce = mp_skip_c_identity = mp_fused_linear_param_grad_add = False
    mp_scale = None
    linear = staticmethod(F.linear)


class SplitColumns(_SplitLinear):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: ParamAttr | None = None,
        has_bias: bool | None = None,
        gather_output: bool = True,
        fuse_matmul_bias: bool = False,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group, name)
        self.gather_output, self.fuse_matmul_bias, self._weight_attr = gather_output, fuse_matmul_bias, weight_attr
        self.output_size_per_partition = columns = self._share_of(out_features, "output features")
        self.weight = self._create_part([in_features, columns], weight_attr, 1)
        self.bias = self._marked(self._create_bias(columns), 0) if has_bias else None


class SplitRows(_SplitLinear):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: ParamAttr | None = None,
        has_bias: bool = True,
        input_is_parallel: bool = False,
        fuse_matmul_bias: bool = False,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group, name)
        self.in_features, self.out_features, self._weight_attr = in_features, out_features, weight_attr
        self.input_is_parallel, self.fuse_matmul_bias = input_is_parallel, fuse_matmul_bias
        self.input_size_per_partition = rows = self._share_of(in_features, "input features")
        self.weight = self._create_part([rows, out_features], weight_attr, 0)
        self.bias = self._create_bias(out_features) if has_bias else None

    def _with_bias(self, y: Tensor) -> Tensor:
        return y if self.bias is None else y + astype(self.bias, y.dtype)


class ColumnParallelLinear(SplitColumns):
    """A linear layer of which each rank computes some outputs. Without `gather_output` it returns only those."""

    def forward(self, x: Tensor) -> Tensor:
        y = F.linear(fan_out(x, self._ranks), self.weight, self.bias)
        return join_parts(y, -1, self._ranks) if self.gather_output else y


class RowParallelLinear(SplitRows):
    """A linear layer of which each rank reads some inputs. With `input_is_parallel` it is given only those."""

    def forward(self, x: Tensor) -> Tensor:
        own = x if self.input_is_parallel else own_part(x, -1, self._ranks)
        return self._with_bias(sum_terms(F.linear(own, self.weight), self._ranks))


class ParallelCrossEntropy(SplitLayer):
    """Each sample's cross-entropy, from the logits of this rank's run of classes."""

    def __init__(self, mp_group: Group | None = None, name: str | None = None, ignore_index: int = -100) -> None:
        super().__init__(mp_group, name)
        self.ignore_index = ignore_index

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return split_cross_entropy(input, label, self.model_parallel_group, self.ignore_index)[0]


def split(
    x: Tensor,
    size: Sequence[int],
    operation: str,
    axis: int = 0,
    num_partitions: int = 1,
    gather_out: bool = True,
    weight_attr: ParamAttr | None = None,
    bias_attr: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Apply a new "embedding" or "linear" layer, whose weight of this size is split along an axis."""
    if num_partitions != (count := model_parallel_group().nranks):
        raise ValueError(f"num_partitions is {num_partitions}, but layers are split among {count} ranks")
    if not isinstance(bias_attr, bool | None):
        raise NotImplementedError("split takes only False or None as bias_attr")
    (rows, columns), has_bias = size, bias_attr is not False
    if (operation, axis) == ("embedding", 0):
        return VocabParallelEmbedding(rows, columns, weight_attr, name=name)(x)  # type: ignore[no-any-return]
    if (operation, axis) == ("linear", 0):
        return RowParallelLinear(rows, columns, weight_attr, has_bias, x.shape[-1] != rows, name=name)(x)  # type: ignore[no-any-return]
    if (operation, axis) == ("linear", 1):
        return ColumnParallelLinear(rows, columns, weight_attr, has_bias, gather_out, name=name)(x)  # type: ignore[no-any-return]
    raise ValueError(f"split takes 'embedding' along axis 0 or 'linear' along 0 or 1, not {operation!r} along {axis}")
