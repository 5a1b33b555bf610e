"""Products of vectors and matrices."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from oarlock.core import operators
from oarlock.core import primitives as P
from oarlock.core.argument_types import IntLike, IntsLike
from oarlock.core.declaration import declared
from oarlock.core.shapes import (
    expect_at_least,
    expect_equal,
    learn_sizes,
    normalize_axis,
    sizes_equal,
    wrong_assumption,
)
from oarlock.core.tensor import Tensor
from oarlock.core.views import transposed
from oarlock.ir import Dim, sizes
from oarlock.tensor import folds
from oarlock.tensor.arguments import distinct_axes, expect_same_shape, integers, is_literal
from oarlock.tensor.diagonals import diagonal
from oarlock.tensor.lines import flat, grouped, length, with_axis, zeros_with_gradient
from oarlock.tensor.scans import cumprod

__all__ = [
    "addmm",
    "baddbmm",
    "bmm",
    "cross",
    "dot",
    "ger",
    "inner",
    "kron",
    "matmul",
    "matrix_transpose",
    "mm",
    "multi_dot",
    "mv",
    "outer",
    "t",
    "tensordot",
    "trace",
    "vander",
    "vecdot",
]

_FIRST_OF_THREE = 9
"""Paddle's default for `cross`'s axis."""


def _expect_ranks(function: str, tensors: Sequence[Tensor], ranks: Sequence[int]) -> None:
    if [tensor.ndim for tensor in tensors] != list(ranks):
        given = " and ".join(str(list(tensor.ir_type.shape)) for tensor in tensors)
        raise ValueError(f"{function}: expected {' and '.join(map(str, ranks))} dimensions, not shapes {given}")


def t(input: Tensor, name: str | None = None) -> Tensor:
    """The transpose of a tensor of at most two dimensions."""
    if input.ndim > 2:
        raise ValueError(f"t: expected at most 2 dimensions, not {input.ndim}; use transpose")
    return transposed(input, (1, 0)) if input.ndim == 2 else input


def matrix_transpose(x: Tensor, name: str | None = None) -> Tensor:
    """A view with the last two axes exchanged."""
    return x.mT


@declared()
def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, name: str | None = None
) -> Tensor:
    """The matrix product over the last two axes; the others broadcast. A vector acts as a row or a column."""
    x = P.swap_last(x) if transpose_x and x.ndim > 1 else x
    y = P.swap_last(y) if transpose_y and y.ndim > 1 else y
    return operators.matmul(x, y)


def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor:
    """`input @ mat2`."""
    return operators.matmul(input, mat2)


@declared()
def bmm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The products of two equally long batches of matrices."""
    _expect_ranks("bmm", (x, y), (3, 3))
    expect_equal(length(x, 0), length(y, 0), f"bmm: the batches of a {x.ir_type} and a {y.ir_type} differ")
    return operators.matmul(x, y)


@declared()
def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """The product of a matrix and a vector."""
    _expect_ranks("mv", (x, vec), (2, 1))
    return operators.matmul(x, vec)


def _accumulated(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    product = product if alpha == 1 else alpha * product
    if beta != 1:
        input = beta * input if beta else zeros_with_gradient(input)
    return product + P.broadcast_to(input, product.shape)


@declared()
def addmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> Tensor:
    """`beta * input + alpha * x @ y`, for matrices."""
    _expect_ranks("addmm", (x, y), (2, 2))
    return _accumulated(input, operators.matmul(x, y), beta, alpha)


@declared()
def baddbmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> Tensor:
    """`beta * input + alpha * bmm(x, y)`."""
    return _accumulated(input, bmm(x, y), beta, alpha)


@declared()
def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The inner product of two vectors, or of each pair of rows of two matrices."""
    problem = f"dot: expected two vectors or two matrices of one shape, not a {x.ir_type} and a {y.ir_type}"
    if x.ndim not in (1, 2):
        raise ValueError(problem)
    expect_same_shape(x.shape, y.shape, problem)
    return folds.fold(P.reduce_sum, x * y, -1, keepdim=False)


def vecdot(x: Tensor, y: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The sum of `conj(x) * y` along an axis."""
    return folds.sum(P.conjugate(x) * y, axis)


def _contracted(x: Tensor, y: Tensor, x_axes: Sequence[int], y_axes: Sequence[int]) -> Tensor:
    x_free, y_free = ([a for a in range(t.ndim) if a not in axes] for t, axes in ((x, x_axes), (y, y_axes)))
    product = operators.matmul(grouped(x, x_free, x_axes), grouped(y, y_axes, y_free))
    return P.reshape(product, shape=(*(length(x, a) for a in x_free), *(length(y, a) for a in y_free)))


def inner(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The inner product of every line of `x` with every line of `y`, along their last axes."""
    return _contracted(x, y, [x.ndim - 1], [y.ndim - 1]) if x.ndim and y.ndim else x * y


def outer(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The matrix of products of each element of `x` with each of `y`."""
    return with_axis(flat(x), -1) * flat(y)


ger = outer


def _paired_axes(axes: Any, x_rank: int, y_rank: int) -> tuple[list[int], list[int]]:
    axes = axes.tolist() if isinstance(axes, Tensor) else axes
    if not isinstance(axes, Sequence):
        if not 0 <= axes <= min(x_rank, y_rank):
            raise ValueError(f"tensordot: cannot contract {axes} axes of tensors that have {x_rank} and {y_rank}")
        return list(range(x_rank - axes, x_rank)), list(range(axes))
    is_nested = any(isinstance(item, Sequence) or getattr(item, "ndim", 0) for item in axes)
    left, right = [*map(integers, axes), []][:2] if is_nested else (integers(axes), [])
    left, right = left + right[len(left) :], right + left[len(right) :]  # the longer list completes the other
    return distinct_axes(left, x_rank), distinct_axes(right, y_rank)


def tensordot(x: Tensor, y: Tensor, axes: IntLike | Sequence[IntsLike] = 2, name: str | None = None) -> Tensor:
    """Sum products over the last `axes` axes of `x` and the first of `y`, or over two lists of axes."""
    x_axes, y_axes = _paired_axes(axes, x.ndim, y.ndim)
    for a, b in zip(x_axes, y_axes):
        if sizes.symbols_of((length(x, a), length(y, b))):
            joint = P.joint_size(length(x, a), length(y, b))
            x, y = P.fit_axis(x, a, joint), P.fit_axis(y, b, joint)
        if is_literal(length(x, a), 1):
            y = P.reduce_sum(y, axes=(b,))
        elif is_literal(length(y, b), 1):
            x = P.reduce_sum(x, axes=(a,))
        expect_equal(
            length(x, a), length(y, b), f"tensordot: axis {a} of a {x.ir_type} and {b} of a {y.ir_type} differ"
        )
    return _contracted(x, y, x_axes, y_axes)


@declared()
def kron(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The Kronecker product: a copy of `y` scaled by each element of `x`."""
    rank = max(x.ndim, y.ndim)
    outside, inside = ((1,) * (rank - tensor.ndim) + tensor.ir_type.shape for tensor in (x, y))
    x = P.reshape(x, shape=tuple(n for size in outside for n in (size, 1)))
    y = P.reshape(y, shape=tuple(n for size in inside for n in (1, size)))
    return P.reshape(x * y, shape=tuple(a * b for a, b in zip(outside, inside)))


def _first_axis_of_three(x: Tensor) -> int:
    """The axis must be chosen now, so an unknown size before it is checked when the graph runs."""
    is_three = [sizes_equal(size, 3) for size in x.ir_type.shape]
    if next((answer for answer in is_three if answer is not False), False) is None and learn_sizes("cross"):
        return _first_axis_of_three(x)
    axis = next((is_three.index(answer) for answer in (True, None) if answer in is_three), 0)
    if is_three and is_three[axis] is None:
        expect_equal(length(x, axis), 3, wrong_assumption("cross", f"give `axis`, as axis {axis} does not have size 3"))
    for earlier in range(axis):
        if is_three[earlier] is None:
            excess = length(x, earlier) - 3
            problem = f"cross: axis {earlier}, whose size was unknown, has length 3 as axis {axis} does; give `axis`"
            expect_at_least(excess * excess, 1, problem)
    return axis


@declared()
def cross(x: Tensor, y: Tensor, axis: int | None = _FIRST_OF_THREE, name: str | None = None) -> Tensor:
    """The cross product along an axis of length 3; by default the first such."""
    if axis is None or axis == _FIRST_OF_THREE:
        axis = _first_axis_of_three(x)
    problem = f"cross: a {x.ir_type} and a {y.ir_type} must both have length 3 along axis {axis}"
    if x.ndim != y.ndim or not x.ndim:
        raise ValueError(problem)
    along = normalize_axis(axis, x.ndim)

    def rolled(tensor: Tensor) -> Tensor:
        expect_equal(length(tensor, along), 3, problem)
        return P.concatenate(P.narrow(tensor, along, 1, 2), P.narrow(tensor, along, 0, 1), axis=along)

    x_next, y_next = rolled(x), rolled(y)
    return rolled(x * y_next - x_next * y)


@declared()
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Tensor:
    """The sum along a diagonal, `offset` above the main one, of two axes."""
    return folds.fold(P.reduce_sum, diagonal(x, offset, axis1, axis2), -1, keepdim=False)


def vander(x: Tensor, n: int | None = None, increasing: bool = False, name: str | None = None) -> Tensor:
    """The Vandermonde matrix, whose `n` columns are the powers of a vector."""
    _expect_ranks("vander", (x,), (1,))
    if n is not None and n < 0:
        raise ValueError(f"vander: n must not be negative, but is {n}")
    exponents = P.iota(size=length(x) if n is None else n)
    powers = cumprod(P.where(exponents == 0, P.scalar(1, x.dtype), with_axis(x, -1)), 1)
    return powers if increasing else P.flip(powers, (1,))


@declared()
def multi_dot(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The product of a chain of matrices, in the cheapest order. The first and the last may be vectors."""
    if len(x) < 2 or any(m.ndim != 2 for m in x[1:-1]) or not {x[0].ndim, x[-1].ndim} <= {1, 2}:
        raise ValueError("multi_dot: expected two or more matrices, of which only the ends may be vectors")
    edges = [
        length(x[0], 0) if x[0].ndim == 2 else 1,
        *(length(m, 0) for m in x[1:]),
        length(x[-1]) if x[-1].ndim == 2 else 1,
    ]
    if not all(type(size) is int for size in edges):
        return functools.reduce(operators.matmul, x)
    chain = [m if m.ndim == 2 else with_axis(m, -1 if place else 0) for place, m in enumerate(x)]

    @functools.cache
    def best_split(start: int, stop: int) -> tuple[Dim, int]:
        options = (
            (best_split(start, cut)[0] + best_split(cut, stop)[0] + edges[start] * edges[cut] * edges[stop], cut)
            for cut in range(start + 1, stop)
        )
        return min(options, default=(0, start))

    def product(start: int, stop: int) -> Tensor:
        cut = best_split(start, stop)[1]
        return chain[start] if cut == start else product(start, cut) @ product(cut, stop)

    return P.reshape(product(0, len(x)), shape=(*x[0].ir_type.shape[:-1], *x[-1].ir_type.shape[1:]))
