"""Diagonals and triangles of matrices."""

from __future__ import annotations

import math

from oarlock.core import primitives as P
from oarlock.core.argument_types import Operand
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.declaration import declared
from oarlock.core.shapes import as_size, expect_equal, size_max, size_min
from oarlock.core.tensor import Tensor
from oarlock.core.views import reshaped, transposed
from oarlock.ir import DTypeLike, as_dtype
from oarlock.tensor.arguments import distinct_axes
from oarlock.tensor.creation import as_scalar, assign
from oarlock.tensor.matrices import diagonal_offsets
from oarlock.tensor.search import nonzero
from oarlock.tensor.shaping import flatten, moveaxis

__all__ = [
    "diag",
    "diag_embed",
    "diagflat",
    "diagonal",
    "diagonal_scatter",
    "fill_diagonal_",
    "fill_diagonal_tensor",
    "tril",
    "tril_indices",
    "triu",
    "triu_indices",
]


def _matrix_shape(x: Tensor, function: str) -> list[int]:
    if x.ndim < 2:
        raise ValueError(f"{function} needs at least two axes, not shape {x.shape}")
    return x.shape[-2:]


@declared()
def tril(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """The matrices in the last two axes, with zeros above a diagonal."""
    return P.where(diagonal_offsets(*_matrix_shape(x, "tril")) <= diagonal, x, P.scalar(0, x.dtype))


@declared()
def triu(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """The matrices in the last two axes, with zeros below a diagonal."""
    return P.where(diagonal_offsets(*_matrix_shape(x, "triu")) >= diagonal, x, P.scalar(0, x.dtype))


def _coordinates(mask: Tensor, dtype: DTypeLike) -> Tensor:
    return astype(P.transpose(nonzero(mask), perm=(1, 0)), as_dtype(dtype))


def tril_indices(row: int, col: int | None = None, offset: int = 0, dtype: DTypeLike = "int64") -> Tensor:
    """The rows and the columns of the elements that `tril` keeps, as the two rows of the result."""
    return _coordinates(diagonal_offsets(as_size(row), as_size(row if col is None else col)) <= offset, dtype)


def triu_indices(row: int, col: int | None = None, offset: int = 0, dtype: DTypeLike = "int64") -> Tensor:
    """The rows and the columns of the elements that `triu` keeps, as the two rows of the result."""
    return _coordinates(diagonal_offsets(as_size(row), as_size(row if col is None else col)) >= offset, dtype)


class _Diagonal:
    """A tensor with two axes merged into a last one, and where in that a diagonal lies."""

    def __init__(self, x: Tensor, offset: int, axis1: int, axis2: int, function: str) -> None:
        _matrix_shape(x, function)
        axes = distinct_axes([axis1, axis2], x.ndim)
        self.perm = (*[axis for axis in range(x.ndim) if axis not in axes], *axes)
        self.shape = tuple(x.shape[axis] for axis in self.perm)
        *self.batch, rows, columns = self.shape
        self.merged = reshaped(transposed(x, self.perm), (*self.batch, rows * columns))
        self.length = size_max(size_min(rows - max(-offset, 0), columns - max(offset, 0)), 0)
        self.start: int = offset if offset >= 0 else -offset * columns
        self.step: int = columns + 1

    def positions(self) -> Tensor:
        return P.iota(size=self.length) * self.step + self.start

    def replaced_by(self, values: Tensor) -> Tensor:
        merged = P.scatter(self.merged, self.positions(), values, axis=len(self.batch), accumulate=False)
        return P.transpose(P.reshape(merged, shape=self.shape), perm=P.inverse_permutation(self.perm))


def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Tensor:
    """A view of a diagonal of two axes, as the last axis."""
    line = _Diagonal(x, offset, axis1, axis2, "diagonal")
    if type(line.step) is not int:  # a slice's step cannot be a symbol
        return P.gather(line.merged, line.positions(), axis=len(line.batch))
    return line.merged[..., line.start : line.start + line.length * line.step : line.step]


def diagonal_scatter(
    x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor:
    """A copy of `x` with `y` in place of what `diagonal` would read."""
    line = _Diagonal(x, offset, axis1, axis2, "diagonal_scatter")
    shape = [*line.batch, line.length]
    expect_equal(y.size, math.prod(shape), f"a diagonal of shape {shape} cannot be filled from shape {y.shape}")
    return line.replaced_by(P.reshape(y, shape=tuple(shape)))


def fill_diagonal_tensor(
    x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, name: str | None = None
) -> Tensor:
    """Another spelling of `diagonal_scatter`."""
    return diagonal_scatter(x, y, offset, dim1, dim2)


def fill_diagonal_(x: Tensor, value: Operand, offset: int = 0, wrap: bool = False, name: str | None = None) -> Tensor:
    """Set a diagonal to one value, in place. `wrap` starts it again below each square of a tall matrix."""
    _matrix_shape(x, "fill_diagonal_")
    shape = x.ir_type.shape
    rows = P.positions(shape, 0)
    if wrap and x.ndim == 2:
        rows = rows % (x.shape[1] + 1)
    chosen = (rows < x.shape[-1]) & (P.positions(shape, x.ndim - 1) == rows + offset)
    for axis in range(1, x.ndim - 1):
        for size in shape[axis : axis + 2]:
            expect_equal(size, shape[0], f"fill_diagonal_: beyond two axes, sizes must be equal, not {x.shape}")
        chosen = chosen & (P.positions(shape, axis) == rows)
    return assign(P.where(chosen, as_scalar(value, x.dtype), x), x)


def _embedded(x: Tensor, offset: int, padding: Operand) -> Tensor:
    *batch, length = x.shape
    background = P.filled((*batch, length + abs(offset), length + abs(offset)), padding, x.dtype)
    return _Diagonal(background, offset, -2, -1, "diag").replaced_by(x)


@declared()
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices of zeros with the last axis of `input` on a diagonal."""
    input = as_tensor(input)
    if not input.ndim:
        raise ValueError("diag_embed needs at least one axis")
    return moveaxis(_embedded(input, offset, 0), [-2, -1], [dim1, dim2])


def diagflat(x: Tensor, offset: int = 0, name: str | None = None) -> Tensor:
    """A square matrix of zeros with all the elements of `x` on a diagonal."""
    return _embedded(flatten(x), offset, 0)


@declared()
def diag(x: Tensor, offset: int = 0, padding_value: Operand = 0, name: str | None = None) -> Tensor:
    """A copy of a matrix's diagonal, or a square matrix with a vector on its diagonal."""
    if x.ndim > 2:
        raise ValueError(f"diag takes a vector or a matrix, not shape {x.shape}")
    return diagonal(x, offset).new_cell() if x.ndim == 2 else _embedded(flatten(x), offset, padding_value)
