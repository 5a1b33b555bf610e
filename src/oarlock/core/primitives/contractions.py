"""Sums of products: matrix multiplication, and what convolutions lower to."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.primitive import in_single_precision, primitive
from oarlock.core.primitives.rules import FLOAT, NUMERIC, broadcast_shape, elementwise_type, shared_dtype
from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Dim, Kind, TensorType

_NATIVE_MATMUL_FROM = 1 << 18
"""Multiply-adds. Below this NumPy's BLAS stays on one thread and is as quick as a call into our kernels."""


def swap_last(x: Tensor) -> Tensor:
    return P.transpose(x, perm=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _matmul_type(x: TensorType, y: TensorType) -> TensorType:
    if x.ndim != y.ndim or x.ndim < 2:
        raise ValueError("the operands must have the same rank, at least 2")
    expect_equal(x.shape[-1], y.shape[-2], f"shapes {list(x.shape)} and {list(y.shape)} cannot be multiplied")
    batch = broadcast_shape(x.shape[:-2], y.shape[:-2])
    return TensorType(shared_dtype([x, y], NUMERIC), (*batch, x.shape[-2], y.shape[-1]))


@primitive(
    Kind.CONTRACTION,
    _matmul_type,
    {
        "x": lambda grad, y: matmul(grad, swap_last(P.conjugate(y))),
        "y": lambda grad, x: matmul(swap_last(P.conjugate(x)), grad),
    },
    broadcasts=True,
    unbroadcast_axes=2,
    keeps_rows=lambda rank, varying, attrs: rank > 2 or 1 not in varying,
    prefers_native=lambda x, y: x.numel * y.shape[-1] >= _NATIVE_MATMUL_FROM and not x.dtype.is_complex,
)
@in_single_precision
def matmul(x: Array, y: Array) -> Any:
    """Over the last two axes; the others broadcast."""
    return np.matmul(x, y)


def labelled_sizes(x: Any, y: Any, x_axes: str, y_axes: str) -> dict[str, Dim]:
    return dict(zip(x_axes + y_axes, (*x.shape, *y.shape), strict=True))


def _contract_type(x: TensorType, y: TensorType, *, x_axes: str, y_axes: str, out_axes: str) -> TensorType:
    size_of = labelled_sizes(x, y, x_axes, y_axes)
    return TensorType(shared_dtype([x, y], NUMERIC), tuple(size_of[label] for label in out_axes))


def _contract_back(grad: Tensor, other: Tensor, grad_axes: str, other_axes: str, own_axes: str) -> Tensor:
    return contract(grad, P.conjugate(other), x_axes=grad_axes, y_axes=other_axes, out_axes=own_axes)


@primitive(
    Kind.CONTRACTION,
    _contract_type,
    {
        "x": lambda grad, y, x_axes, y_axes, out_axes: _contract_back(grad, y, out_axes, y_axes, x_axes),
        "y": lambda grad, x, x_axes, y_axes, out_axes: _contract_back(grad, x, out_axes, x_axes, y_axes),
    },
)
@in_single_precision
def contract(x: Array, y: Array, *, x_axes: str, y_axes: str, out_axes: str) -> Any:
    """An einsum in which every label occurs at least twice. Convolutions lower to it, after autodiff."""
    return np.einsum(f"{x_axes},{y_axes}->{out_axes}", x, y, optimize=True)


@primitive(Kind.ELEMENTWISE, elementwise_type(FLOAT, None), broadcasts=True)
def multiply_add(x: Array, y: Array, total: Array) -> Any:
    """Rounded once or twice, as suits the machine. Convolutions lower to it, after autodiff."""
    return x * y + total


Matrix = tuple[tuple[float, ...], ...]


def _transform_type(x: TensorType, *, axes: tuple[int, ...], matrices: tuple[Matrix, ...]) -> TensorType:
    rows = {axis: len(matrix) for axis, matrix in zip(axes, matrices, strict=True)}
    return x.with_shape(tuple(rows.get(axis, size) for axis, size in enumerate(x.shape)))


@primitive(Kind.CONTRACTION, _transform_type)
def transform(x: Array, *, axes: tuple[int, ...], matrices: tuple[Matrix, ...]) -> Any:
    """Multiplies by a small constant matrix along each of the axes. Convolutions lower to it, after autodiff."""
    for axis, matrix in zip(axes, matrices):
        x = np.moveaxis(np.tensordot(np.array(matrix, x.dtype), x, (1, axis)), 0, axis)
    return np.ascontiguousarray(x)
