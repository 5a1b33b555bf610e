"""The precision in which each operation runs under `auto_cast`. The tables below are the one place that decides it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeGuard, TypeVar

import ml_dtypes

from oarlock.core import primitives as P
from oarlock.core import pytree
from oarlock.core.conversion import astype
from oarlock.core.state import local, thread_setting
from oarlock.core.tensor import Tensor
from oarlock.ir import DType, dtypes

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _names(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


_CONVOLUTIONS = frozenset(f"conv{rank}d{suffix}" for rank in (1, 2, 3) for suffix in ("", "_transpose"))

HALF_OPS = _names("matmul linear bmm mm scaled_dot_product_attention") | _CONVOLUTIONS
"""Contractions, which tolerate half precision."""

FULL_OPS = _names(
    # Their results or their sums leave the range of float16.
    "exp expm1 exp2 sinh cosh tan square pow reciprocal rsqrt hypot ldexp lgamma gammaln multigammaln polygamma i0 i1",
    "sum nansum prod cumsum cumprod var std dist cdist pdist renorm norm vector_norm cov corrcoef vander",
    "softmax log_softmax layer_norm normalize cosine_similarity pairwise_distance",
    "cross_entropy nll_loss kl_div binary_cross_entropy binary_cross_entropy_with_logits npair_loss",
    "multi_margin_loss triplet_margin_loss triplet_margin_with_distance_loss adaptive_log_probabilities",
    # They have no form in half precision.
    "complex cholesky cholesky_inverse cholesky_solve cond det eig eigh eigvals eigvalsh householder_product inverse",
    "lstsq lu lu_solve lu_unpack matrix_exp matrix_norm matrix_power matrix_rank ormqr pca_lowrank pinv qr slogdet",
    "solve svd svd_lowrank svdvals triangular_solve",
)
"""Operations that need float32."""

MATCHED_OPS = _CONVOLUTIONS | _names(
    "add_n complex diagonal_scatter diff fill_diagonal_tensor index_add masked_scatter scatter scatter_nd_add",
    "adaptive_log_probabilities triplet_margin_loss triplet_margin_with_distance_loss",
)
"""Their operands must have one dtype. Half results outlive `auto_cast`, so these widen them outside it too."""

_FILLING_OPS = _names("masked_fill where full_like")
"""They take a number, such as a mask's -1e9, that half precision may be unable to hold."""
_SCORING_OPS = _names("softmax log_softmax")

KERNEL_NAMES = {
    "matmul_v2": ("matmul", "linear", "bmm", "mm"),
    "matmul": ("matmul", "linear", "bmm", "mm"),
    "reduce_sum": ("sum",),
    "reduce_prod": ("prod",),
    "softmax_with_cross_entropy": ("cross_entropy",),
    "sigmoid_cross_entropy_with_logits": ("binary_cross_entropy_with_logits",),
}
"""Paddle's lists name its kernels, some of which serve several functions."""

_CASTABLE = (dtypes.float32, dtypes.float16, dtypes.bfloat16)
_LARGEST = {dtype: float(ml_dtypes.finfo(dtype.numpy).max) for dtype in _CASTABLE}


class Policy(NamedTuple):
    """A mixed-precision setting. Captures guard on it, so it is hashable."""

    dtype: DType
    level: str
    half_ops: frozenset[str]
    full_ops: frozenset[str]
    promotes: bool
    """At level O2, an unlisted operation follows its widest operand instead of running in half precision."""

    def cast(self, op_name: str, operands: Sequence[object]) -> tuple[Any, ...]:
        """An operation's operands in its precision. Whatever is no tensor of float32 or less passes through."""
        converted = _converted(operands, self._dtype_for(op_name, operands))
        if op_name in _SCORING_OPS and self.dtype is dtypes.float16:
            return tuple([_floored(operand) if _is_castable(operand) else operand for operand in converted])
        return converted

    def cast_for_operator(self, op_name: str, x: Tensor, y: object) -> tuple[Any, ...]:
        """`x @ y` is `matmul`. The other operators promote by themselves, except for a number that is too large."""
        if op_name == "matmul":
            return self.cast(op_name, (x, y))
        return _converted((x, y), dtypes.float32) if self._overflows(y) else (x, y)

    def _dtype_for(self, op_name: str, operands: Sequence[object]) -> DType:
        tensors = list(filter(_is_castable, operands))
        if op_name in self.half_ops and any(tensor.ndim > 1 for tensor in tensors):  # two vectors give only a sum
            return self.dtype
        if op_name in self.full_ops or self.level == "OD" or any(map(self._overflows, operands)):
            return dtypes.float32
        if self.level == "O2" and not self.promotes:
            return self.dtype
        return self.dtype if all(tensor.dtype is self.dtype for tensor in tensors) else dtypes.float32

    def _overflows(self, operand: object) -> bool:
        return isinstance(operand, int | float) and _LARGEST[self.dtype] < abs(operand) < math.inf


def _is_castable(operand: object) -> TypeGuard[Tensor]:
    return isinstance(operand, Tensor) and operand.dtype in _CASTABLE


def _converted(operands: Sequence[object], dtype: DType) -> tuple[Any, ...]:
    return tuple([astype(operand, dtype) if _is_castable(operand) else operand for operand in operands])


def _floored(scores: Tensor) -> Tensor:
    """A mask's -1e9 is -inf in float16, and a row of nothing else would give NaN."""
    return P.where(scores == -math.inf, P.scalar(-_LARGEST[scores.dtype], scores.dtype), scores)


def autocast(op_name: str, *operands: object) -> tuple[Any, ...]:
    """An operation's operands, in the precision that the tables ask for. For an operation that casts only some."""
    policy: Any = local.state.autocast
    if policy is not None:
        return policy.cast(op_name, operands)  # type: ignore[no-any-return]
    if op_name in MATCHED_OPS and len({operand.dtype for operand in operands if _is_castable(operand)}) > 1:
        return _converted(operands, dtypes.float32)
    return operands


def follows_autocast(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Cast a function's operands as the tables say of its name, and nothing inside it. If they do not, it stays."""
    name = function.__name__
    if not any(name in table for table in (HALF_OPS, FULL_OPS, MATCHED_OPS, _FILLING_OPS)):
        return function
    always_casts = name in MATCHED_OPS

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        if local.state.autocast is None and not always_casts:
            return function(*args, **kwargs)
        outputs = {"out": kwargs.pop("out")} if "out" in kwargs else {}
        operands = iter(autocast(name, *pytree.leaves((args, kwargs))))
        args, kwargs = pytree.map_leaves(lambda _: next(operands), (args, kwargs))
        with thread_setting("autocast", None):
            return function(*args, **kwargs, **outputs)

    return call


def without_autocast(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For library code whose products must keep their operands' precision, as those of a gradient rule must."""

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with thread_setting("autocast", None):
            return function(*args, **kwargs)

    return call
