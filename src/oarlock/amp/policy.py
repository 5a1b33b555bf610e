"""Which operations run in half precision. Operations ask through `autocast`."""

from __future__ import annotations

from typing import Any, NamedTuple

from oarlock.core.conversion import astype
from oarlock.core.state import local
from oarlock.core.tensor import Tensor
from oarlock.ir import DType, dtypes

HALF_OPS = frozenset(
    {"matmul", "linear", "bmm", "mm", "scaled_dot_product_attention"}
    | {f"conv{rank}d{suffix}" for rank in (1, 2, 3) for suffix in ("", "_transpose")}
)
"""Contractions, which tolerate half precision."""

FULL_OPS = frozenset(
    {"softmax", "log_softmax", "cross_entropy", "nll_loss", "kl_div", "layer_norm"}
    | {"binary_cross_entropy", "binary_cross_entropy_with_logits"}
)
"""Operations whose range or accumulation needs float32."""

KERNEL_NAMES = {
    "matmul_v2": ("matmul", "linear", "bmm", "mm"),
    "matmul": ("matmul", "linear", "bmm", "mm"),
    "softmax_with_cross_entropy": ("cross_entropy",),
    "sigmoid_cross_entropy_with_logits": ("binary_cross_entropy_with_logits",),
}
"""Paddle's lists name its kernels, some of which serve several functions."""

_CASTABLE = (dtypes.float32, dtypes.float16, dtypes.bfloat16)


class Policy(NamedTuple):
    """A mixed-precision setting. Captures guard on it, so it is hashable."""

    dtype: DType
    level: str
    half_ops: frozenset[str]
    full_ops: frozenset[str]
    promotes: bool
    """At level O2, an unlisted operation follows its widest operand instead of running in half precision."""

    def dtype_for(self, op_name: str, operands: list[Tensor]) -> DType:
        if op_name in self.half_ops:
            return self.dtype
        if op_name in self.full_ops or self.level == "OD":
            return dtypes.float32
        if self.level == "O2" and not self.promotes:
            return self.dtype
        return self.dtype if all(operand.dtype is self.dtype for operand in operands) else dtypes.float32


def _is_castable(operand: Any) -> bool:
    return isinstance(operand, Tensor) and operand.dtype in _CASTABLE


def autocast(op_name: str, *tensors: Any) -> tuple[Any, ...]:
    """An operation's operands, in the precision that `auto_cast` asks for. None and integers pass through."""
    policy: Any = local.state.autocast
    if policy is None:
        return tensors
    dtype = policy.dtype_for(op_name, list(filter(_is_castable, tensors)))
    return tuple([astype(tensor, dtype) if _is_castable(tensor) else tensor for tensor in tensors])
