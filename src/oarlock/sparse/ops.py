"""Functions of sparse tensors, at a cost in proportion to the stored values."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence

from oarlock.core import primitives as P
from oarlock.core.argument_types import IntsLike, Operand, ShapeLike
from oarlock.core.conversion import as_tensor, promote
from oarlock.core.shapes import expect_equal, normalize_axes
from oarlock.core.tensor import Tensor
from oarlock.ir import DTypeLike, dtypes
from oarlock.sparse.storage import SparseTensor, find, linear, taken, totals
from oarlock.tensor import elementary, folds, shaping
from oarlock.tensor.arguments import distinct_axes, expect_same_shape, integers
from oarlock.tensor.factorizations import sketched_svd
from oarlock.tensor.lines import length, unraveled, with_axis, without_axes
from oarlock.tensor.manipulation import repeat_interleave
from oarlock.tensor.sorting import searchsorted

__all__ = [
    "abs",
    "add",
    "addmm",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cast",
    "coalesce",
    "deg2rad",
    "divide",
    "expm1",
    "is_same_shape",
    "isnan",
    "log1p",
    "mask_as",
    "masked_matmul",
    "matmul",
    "multiply",
    "mv",
    "neg",
    "pca_lowrank",
    "pow",
    "rad2deg",
    "reshape",
    "sin",
    "sinh",
    "slice",
    "sqrt",
    "square",
    "subtract",
    "sum",
    "tan",
    "tanh",
    "transpose",
]


def sparse(x: Tensor) -> SparseTensor:
    if not isinstance(x, SparseTensor):
        raise TypeError("expected a sparse tensor; call to_sparse_coo() on a dense one")
    return x


def mapped(function: Callable[..., Tensor], x: Tensor, *arguments: object) -> SparseTensor:
    """Apply a function to the stored values."""
    entries = sparse(x)
    return entries.with_values(function(entries.values(), *arguments))


def _of_values(function: Callable[[Tensor], Tensor]) -> Callable[..., SparseTensor]:
    def call(x: Tensor, name: str | None = None) -> SparseTensor:
        return mapped(function, x)

    call.__name__ = call.__qualname__ = function.__name__
    call.__doc__ = f"`{function.__name__}` of each stored value."
    return call


abs, neg, isnan = _of_values(elementary.abs), _of_values(elementary.neg), _of_values(elementary.isnan)
sin, tan, sinh, tanh = map(_of_values, (elementary.sin, elementary.tan, elementary.sinh, elementary.tanh))
asin, atan, asinh, atanh = map(_of_values, (elementary.asin, elementary.atan, elementary.asinh, elementary.atanh))
sqrt, square, log1p, expm1 = map(_of_values, (elementary.sqrt, elementary.square, elementary.log1p, elementary.expm1))
deg2rad, rad2deg = _of_values(elementary.deg2rad), _of_values(elementary.rad2deg)


def pow(x: Tensor, factor: float, name: str | None = None) -> SparseTensor:
    """Each stored value to a power."""
    return mapped(lambda values: values**factor, x)


def cast(
    x: Tensor, index_dtype: DTypeLike | None = None, value_dtype: DTypeLike | None = None, name: str | None = None
) -> SparseTensor:
    """With indices or values of another dtype."""
    x = sparse(x)
    return x._with_parts((as_tensor(x.indices(), index_dtype), as_tensor(x.values(), value_dtype)))


def coalesce(x: Tensor, name: str | None = None) -> SparseTensor:
    """With the coordinates in order, and the values at equal ones added up."""
    return sparse(x).coalesce()


def is_same_shape(x: Tensor, y: Tensor) -> bool:
    """Whether two tensors, sparse or dense, have one shape."""
    return x.shape == y.shape


def _expect_alike(x: Tensor, y: Tensor) -> None:
    if not isinstance(x, Tensor) or not isinstance(y, Tensor):
        raise TypeError(f"expected two tensors, not {type(x).__name__} and {type(y).__name__}")
    expect_same_shape(x.shape, y.shape, f"shapes {x.shape} and {y.shape} differ, and sparse tensors do not broadcast")
    if isinstance(x, SparseTensor) and isinstance(y, SparseTensor) and x.sparse_dim() != y.sparse_dim():
        raise ValueError(f"one tensor has {x.sparse_dim()} sparse axes and the other {y.sparse_dim()}")


def mask_as(x: Tensor, mask: Tensor, name: str | None = None) -> SparseTensor:
    """The elements of `x` at the coordinates of `mask`."""
    _expect_alike(x, mask := sparse(mask))
    return mask.with_values(mask.values_of(x))


def add(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`x + y`, which is dense if either is."""
    _expect_alike(x, y)
    if not isinstance(x, SparseTensor) or not isinstance(y, SparseTensor):
        return x.to_dense() + y.to_dense()
    coordinates = [P.concatenate(*pair, axis=0) for pair in zip(x.coordinates(), y.coordinates())]
    return x.with_entries(coordinates, P.concatenate(*promote(x.values(), y.values()), axis=0), x.sparse_sizes)


def subtract(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`x - y`, which is dense if either is."""
    return add(x, neg(y) if isinstance(y, SparseTensor) else -y)


def multiply(x: Tensor, y: Operand, name: str | None = None) -> SparseTensor:
    """`x * y`, for a tensor or a number `y`."""
    if not isinstance(y, Tensor) or not y.ndim:
        return mapped(lambda values: values * y, x)
    _expect_alike(x := coalesce(x), y)
    if isinstance(y, SparseTensor):
        x = _kept(x, find(y.coalesce().flat_positions(), x.flat_positions()) < y.coalesce().nnz())
    return x.with_values(x.values() * x.values_of(y))


def divide(x: Tensor, y: Operand, name: str | None = None) -> SparseTensor:
    """`x / y`, for a tensor or a number `y`. By a sparse `y` the result stores everything, as 0 / 0 is not zero."""
    if not isinstance(y, Tensor) or not y.ndim:
        return mapped(lambda values: values / y, x)
    _expect_alike(x := sparse(x), y)
    if not isinstance(y, SparseTensor):
        return x.with_values(x.values() / x.values_of(y))
    count = math.prod(x.sparse_sizes)
    values = P.reshape(x.to_dense() / y.to_dense(), shape=(count, *x.values().shape[1:]))
    return x.with_entries(unraveled(P.iota(size=count), x.sparse_sizes), values, x.sparse_sizes)


def _kept(x: SparseTensor, wanted: Tensor) -> SparseTensor:
    positions = P.nonzero(wanted)
    return x._with_parts((P.gather(x.indices(), positions, axis=1), taken(x.values(), positions)))


def transpose(x: Tensor, perm: Sequence[int], name: str | None = None) -> SparseTensor:
    """Reorder the sparse axes among themselves, and the dense ones."""
    x, perm = sparse(x), distinct_axes(perm, x.ndim)
    rank, coordinates = x.sparse_dim(), x.coordinates()
    if len(perm) != x.ndim or max(perm[:rank]) >= rank:
        raise ValueError(f"{perm} is not a permutation of {x.ndim} axes that keeps the {rank} sparse ones first")
    values = P.transpose(x.values(), perm=(0, *(axis - rank + 1 for axis in perm[rank:])))
    return x.with_entries(
        [coordinates[axis] for axis in perm[:rank]], values, [x.sparse_sizes[axis] for axis in perm[:rank]]
    )


def reshape(x: Tensor, shape: ShapeLike, name: str | None = None) -> SparseTensor:
    """Give the sparse axes other sizes. The dense ones stay."""
    x = sparse(x)
    sizes = shaping.reshape(P.filled(tuple(x.shape), False, dtypes.bool_), shape).shape
    rank = len(sizes) - x.dense_dim()
    if rank < 1 or sizes[rank:] != x.values().shape[1:]:
        raise ValueError(f"shape {sizes} does not end in the dense sizes {x.values().shape[1:]}")
    return x.with_entries(unraveled(x.flat_positions(), sizes[:rank]), x.values(), sizes[:rank])


def slice(x: Tensor, axes: IntsLike, starts: IntsLike, ends: IntsLike, name: str | None = None) -> SparseTensor:
    """The part from `starts` up to `ends` along `axes`, with Python's rules for the bounds."""
    x = sparse(x)
    for axis, *bounds in zip(distinct_axes(axes, x.ndim), integers(starts), integers(ends), strict=True):
        start, stop, _ = builtins.slice(*bounds).indices(x.shape[axis])
        count = max(stop - start, 0)
        if axis >= x.sparse_dim():
            x = x.with_values(P.narrow(x.values(), axis - x.sparse_dim() + 1, start, count))
            continue
        along = x.coordinates()[axis]
        x = _kept(x, (along >= start) & (along < stop))
        coordinates, sizes = x.coordinates(), list(x.sparse_sizes)
        coordinates[axis], sizes[axis] = coordinates[axis] - start, count
        x = x.with_entries(coordinates, x.values(), sizes)
    return x


def sum(
    x: Tensor,
    axis: IntsLike | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> SparseTensor:
    """The sum along some axes. If it would have no sparse axis, it gets one of length 1."""
    x, axes = sparse(x), normalize_axes(axis, x.ndim)
    rank, coordinates = x.sparse_dim(), x.coordinates()
    values = folds.sum(with_axis(x.values(), -1), -1, dtype)
    if dense_axes := [each - rank + 1 for each in axes if each >= rank]:
        values = folds.sum(values, dense_axes, None, keepdim)
    collapsed = P.zeros_of(coordinates[0].ir_type), 1
    kept = [
        collapsed if a in axes else (coordinates[a], x.sparse_sizes[a]) for a in range(rank) if keepdim or a not in axes
    ]
    rows, sizes = zip(*(kept or [collapsed]))
    return x.with_entries(rows, values, sizes)


def _product_sizes(x: Tensor, y: Tensor) -> list[int]:
    problem = f"shapes {x.shape} and {y.shape} cannot be multiplied"
    if x.ndim != y.ndim or x.ndim < 2:
        raise ValueError(problem)
    if any(isinstance(each, SparseTensor) and each.dense_dim() for each in (x, y)):
        raise NotImplementedError("a sparse factor must have no dense axes")
    for a, b in zip([*x.shape[:-2], x.shape[-1]], y.shape[:-1]):
        expect_equal(a, b, problem)
    return [*x.shape[:-1], y.shape[-1]]


def _rows(x: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
    *sizes, width = x.shape
    return taken(P.reshape(x, shape=(math.prod(sizes), width)), linear(coordinates, sizes))


def matmul(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The product of matrices, or of equal batches of them. It is sparse if both are."""
    sizes = _product_sizes(x, y)
    if not isinstance(x, SparseTensor):
        return P.swap_last(matmul(transpose(y, [*range(y.ndim - 2), -1, -2]), P.swap_last(x)))
    *batch, row, column = x.coordinates()
    if not isinstance(y, SparseTensor):
        terms = with_axis(x.values(), -1) * _rows(y, [*batch, column])
        return P.reshape(totals(terms, linear([*batch, row], sizes[:-1]), math.prod(sizes[:-1])), shape=tuple(sizes))
    y = y.coalesce()
    y_rows, wanted = linear(y.coordinates()[:-1], y.shape[:-1]), linear([*batch, column], y.shape[:-1])
    first = searchsorted(y_rows, wanted)
    counts = searchsorted(y_rows, wanted, right=True) - first
    left = repeat_interleave(P.iota(size=length(counts)), counts)  # each value of x meets a whole row of y
    right = P.iota(size=length(left)) + taken(first + counts - P.cumulative_sum(counts, axis=0), left)
    coordinates = [*(taken(each, left) for each in (*batch, row)), taken(y.coordinates()[-1], right)]
    return x.with_entries(coordinates, taken(x.values(), left) * taken(y.values(), right), sizes)


def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """The product of a sparse matrix and a dense vector."""
    return without_axes(matmul(sparse(x), with_axis(vec, -1)), [1])


def masked_matmul(x: Tensor, y: Tensor, mask: Tensor, name: str | None = None) -> SparseTensor:
    """The product of dense matrices, computed only at the coordinates of `mask`."""
    _expect_alike(P.filled(tuple(_product_sizes(x, y)), False, dtypes.bool_), mask := sparse(mask))
    *batch, row, column = mask.coordinates()
    return mask.with_values(folds.sum(_rows(x, [*batch, row]) * _rows(P.swap_last(y), [*batch, column]), 1))


def addmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> Tensor:
    """`beta * input + alpha * x @ y`."""
    return add(input * beta, matmul(x, y) * alpha)


def pca_lowrank(
    x: Tensor, q: int | None = None, center: bool = True, niter: int = 2, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`linalg.pca_lowrank` of a sparse matrix. Its mean is taken from the products, so it stays sparse."""
    if sparse(x).ndim != 2:
        raise ValueError(f"pca_lowrank takes one sparse matrix, not a tensor of shape {x.shape}")
    flipped, rows = transpose(x, [1, 0]), x.shape[0]
    mean = matmul(flipped, P.filled((rows, 1), 1 if center else 0, x.dtype)) / rows

    def times(y: Tensor) -> Tensor:
        return matmul(x, y) - P.swap_last(mean) @ y

    def adjoint_times(y: Tensor) -> Tensor:
        product: Tensor = matmul(flipped, y) - mean * folds.sum(y, 0)
        return product

    return sketched_svd(times, adjoint_times, x, q, niter)


def _attach() -> None:
    operators: dict[str, Callable[..., object]] = {
        "add": add,
        "sub": subtract,
        "mul": multiply,
        "truediv": divide,
        "matmul": matmul,
        "pow": pow,
        "neg": neg,
        "abs": abs,
        "radd": add,
        "rsub": lambda x, y: subtract(y, x),
        "rmul": multiply,
        "rmatmul": lambda x, y: matmul(y, x),
    }
    for name, function in operators.items():
        setattr(SparseTensor, f"__{name}__", function)


_attach()
