"""Reductions. Each keeps the reduced axes, with length one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.primitive import from_size, in_single_precision, primitive
from oarlock.core.primitives.elementwise import add, maximum, minimum, multiply, needs_fractions
from oarlock.core.primitives.rules import NUMERIC, ORDERED, Allowed, shared_dtype
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Kind, TensorType, dtypes

Axes = tuple[int, ...]
LONGEST_CHAIN = 1 << 14
"""More terms than this are not added one after the other in single precision. At 2^24, a sum of ones stalls."""
_NATIVE_FROM = from_size(1 << 16)
_MOST_TERMS, _FEWEST_RESULTS = 9, 256


def in_double_precision(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    """The type in which to add up a long chain."""
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


def _reduced_type(allowed: Allowed) -> Callable[..., TensorType]:
    def infer(x: TensorType, *, axes: Axes) -> TensorType:
        shared_dtype([x], allowed)
        if not all(0 <= axis < x.ndim for axis in axes):
            raise ValueError(f"axes {list(axes)} are out of range")
        return x.with_shape(1 if axis in axes else size for axis, size in enumerate(x.shape))

    return infer


def _nothing_to_reduce(x: Tensor, *, axes: Axes) -> Tensor | None:
    return x if all(0 <= axis < x.ndim and x.ir_type.shape[axis] == 1 for axis in axes) else None


def _is_many_short(x: Array, axes: Axes) -> bool:
    """Whether there are many results of few terms each, as in pooling. NumPy would start a loop for each result."""
    if x.size < 2 * _FEWEST_RESULTS or len(axes) == x.ndim:
        return False
    terms = math.prod([x.shape[axis] for axis in axes])
    return 1 < terms <= _MOST_TERMS and x.size >= terms * _FEWEST_RESULTS


def _reduced(combine: np.ufunc, x: Array, axes: Axes, **options: Any) -> Array:
    """`combine.reduce`, or the same by combining one whole slice at a time."""
    if not _is_many_short(x, axes):
        reduced: Array = combine.reduce(x, axes, keepdims=True, **options)
        return reduced
    choices = [
        [slice(n, n + 1) for n in range(size)] if axis in axes else [slice(None)] for axis, size in enumerate(x.shape)
    ]
    first, second, *rest = [x[index] for index in itertools.product(*choices)]
    total: Array = combine(first, second)
    for term in rest:
        combine(total, term, out=total)
    return total


def _chain_length(x: Array, axes: Axes) -> int:
    """How many terms NumPy may add one after the other. It adds pairwise only along the axis that is dense."""
    chained = set(axes)
    dense = x.itemsize
    for axis in sorted(range(x.ndim), key=lambda axis: x.strides[axis]):
        if x.shape[axis] == 1:
            continue
        if axis not in axes or x.strides[axis] != dense:
            break
        chained.remove(axis)
        dense *= x.shape[axis]
    return math.prod(x.shape[axis] for axis in chained)


@primitive(
    Kind.REDUCTION,
    _reduced_type(NUMERIC),
    {"x": lambda grad, x_type: P.broadcast(grad, shape=x_type.shape)},
    shortcut=_nothing_to_reduce,
    combines_with=add,
    prefers_native=_NATIVE_FROM,
    works_on_sizes=True,
    is_linear=True,
    distributes_over_sums=True,
)
@in_single_precision
def reduce_sum(x: Array, *, axes: Axes) -> Array:
    if x.size > LONGEST_CHAIN and _chain_length(x, axes) > LONGEST_CHAIN:
        return np.add.reduce(x, axes, in_double_precision(x.dtype), keepdims=True).astype(x.dtype, copy=False)
    return _reduced(np.add, x, axes, dtype=x.dtype)  # without the dtype, NumPy would widen int32


@needs_fractions
def _product_vjp(grad: Tensor, x: Tensor, axes: Axes) -> Tensor:
    # The product of the others, which dividing would get wrong at zeros.
    zero, one = P.scalar(0, x.dtype), P.scalar(1, x.dtype)
    is_zero = x == 0
    safe = P.where(is_zero, one, x)
    zeros = reduce_sum(P.cast(is_zero, dtype=dtypes.int64), axes=axes) - P.cast(is_zero, dtype=dtypes.int64)
    zeroed = P.where(is_zero, x, zero)  # worth nothing, but it carries the second derivative
    factor = P.where(zeros == 0, one, P.where(zeros == 1, reduce_sum(zeroed, axes=axes) - zeroed, zero))
    return grad * P.conjugate(reduce_prod(safe, axes=axes) / safe * factor)


@primitive(
    Kind.REDUCTION,
    _reduced_type(NUMERIC),
    {"x": _product_vjp},
    shortcut=_nothing_to_reduce,
    combines_with=multiply,
    prefers_native=_NATIVE_FROM,
    works_on_sizes=True,
)
@in_single_precision
def reduce_prod(x: Array, *, axes: Axes) -> Array:
    return np.multiply.reduce(x, axes, x.dtype, keepdims=True)


@needs_fractions
def _extreme_vjp(grad: Tensor, x: Tensor, out: Tensor, axes: Axes) -> Tensor:
    reached = x == out
    ties = reduce_sum(P.cast(reached, dtype=x.dtype), axes=axes)
    return P.where(reached, grad / ties, P.scalar(0, x.dtype))


@primitive(
    Kind.REDUCTION,
    _reduced_type(ORDERED),
    {"x": _extreme_vjp},
    shortcut=_nothing_to_reduce,
    combines_with=maximum,
    prefers_native=_NATIVE_FROM,
)
def reduce_max(x: Array, *, axes: Axes) -> Array:
    """NaN if any element is; the lowest value if there is none. Ties share the gradient."""
    return _reduced(np.maximum, x, axes, initial=dtypes.extreme(dtypes.BY_NUMPY[x.dtype], highest=False))


@primitive(
    Kind.REDUCTION,
    _reduced_type(ORDERED),
    {"x": _extreme_vjp},
    shortcut=_nothing_to_reduce,
    combines_with=minimum,
    prefers_native=_NATIVE_FROM,
)
def reduce_min(x: Array, *, axes: Axes) -> Array:
    return _reduced(np.minimum, x, axes, initial=dtypes.extreme(dtypes.BY_NUMPY[x.dtype], highest=True))


def first_position(x: Tensor, extreme: Tensor, axis: int) -> Tensor:
    """Where along `axis` an extreme that `reduce_max` or `reduce_min` gave first occurs."""
    reached = (x == extreme) | (x != x)
    beyond = P.size_value(size=x.ir_type.shape[axis])
    return reduce_min(P.where(reached, P.positions(x.ir_type.shape, axis), beyond), axes=(axis,))


def _cumulative_type(x: TensorType, *, axis: int) -> TensorType:
    _reduced_type(NUMERIC)(x, axes=(axis,))
    return x


@primitive(
    Kind.MOVEMENT,
    _cumulative_type,
    {"x": lambda grad, axis: P.flip(cumulative_sum(P.flip(grad, (axis,)), axis=axis), (axis,))},
    accumulates=True,
    prefers_native=_NATIVE_FROM,
)
@in_single_precision
def cumulative_sum(x: Array, *, axis: int) -> Array:
    if x.shape[axis] > LONGEST_CHAIN:
        return np.cumsum(x, axis, in_double_precision(x.dtype)).astype(x.dtype, copy=False)
    return np.cumsum(x, axis, x.dtype)
