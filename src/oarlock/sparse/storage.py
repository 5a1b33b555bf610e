"""A sparse tensor is a pair of dense ones, so every mode and every order of gradient handles it as it does those."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.argument_types import ShapeLike, TensorLike
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.shapes import as_shape, as_size, expect_equal
from oarlock.core.tensor import Array, Tensor
from oarlock.core.views import without_gradient
from oarlock.device.placement import moved
from oarlock.device.places import DeviceLike
from oarlock.ir import Dim, DType, DTypeLike, dtypes
from oarlock.tensor import folds
from oarlock.tensor.arguments import expect_same_shape
from oarlock.tensor.elementary import checked
from oarlock.tensor.lines import flat, length, unraveled, with_axis
from oarlock.tensor.scans import diff
from oarlock.tensor.sorting import equal_rows, searchsorted


def linear(coordinates: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """Coordinates as positions in a row-major array."""
    position = coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=True):
        position = position * size + coordinate
    return position


def stacked(coordinates: Sequence[Tensor]) -> Tensor:
    return P.concatenate(*[with_axis(row, 0) for row in coordinates], axis=0)


def taken(x: Tensor, positions: Tensor) -> Tensor:
    return P.gather(x, positions, axis=0)


def totals(values: Tensor, groups: Tensor, count: Dim) -> Tensor:
    """The sum of the rows in each of `count` groups."""
    zeros = P.filled((count, *values.ir_type.shape[1:]), 0, values.dtype)
    return P.scatter(zeros, groups, values, axis=0, accumulate=True)


def distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The different keys in order, and which of them each key is."""
    firsts, groups, _ = equal_rows(with_axis(keys, -1), sort=True)
    return taken(keys, firsts), groups


def find(keys: Tensor, wanted: Tensor) -> Tensor:
    """Where each wanted key is among sorted ones, or their count if it is missing."""
    position = searchsorted(keys, wanted)
    is_found = taken(P.pad(keys, [(0, 1)], -1), position) == wanted
    return P.where(is_found, position, P.size_value(size=length(keys)))


class SparseTensor(Tensor):
    """Some slices of a tensor whose other elements are zero.

    It holds their coordinates, `[sparse axes, count]`, and their values, `[count, *dense axes]`. Values at the same
    coordinates add up. Compressed rows are stored in the same way, row by row, and differ only in what they show.
    """

    def __init__(
        self, indices: Tensor, values: Tensor, sizes: Sequence[int], *, ordered: bool = False, csr: bool = False
    ):
        self._parts = indices, values
        self.sparse_sizes = tuple(sizes)
        """Of the sparse axes."""
        self._is_ordered, self._is_csr = ordered, csr

    @property
    def _layout(self) -> tuple[object, ...]:
        """All that `_with_parts` keeps."""
        return self.sparse_sizes, self._is_ordered, self._is_csr

    def _with_parts(self, parts: Sequence[Tensor]) -> SparseTensor:
        return SparseTensor(parts[0], parts[1], self.sparse_sizes, ordered=self._is_ordered, csr=self._is_csr)

    def with_values(self, values: Tensor) -> SparseTensor:
        return self._with_parts((self._parts[0], values))

    def with_entries(self, coordinates: Sequence[Tensor], values: Tensor, sizes: Sequence[int]) -> SparseTensor:
        """Other entries, in any order, with this tensor's format and index dtype."""
        indices = astype(stacked(coordinates), self._parts[0].dtype)
        result = SparseTensor(indices, values, sizes).coalesce()
        return result.to_sparse_csr() if self._is_csr and result.ndim in (2, 3) else result

    def coordinates(self) -> list[Tensor]:
        indices = astype(self._parts[0], dtypes.int64)
        return [flat(P.narrow(indices, 0, axis, 1)) for axis in range(len(self.sparse_sizes))]

    def flat_positions(self) -> Tensor:
        if all(type(size) is int for size in self.sparse_sizes) and math.prod(self.sparse_sizes) >= 2**63:
            raise NotImplementedError(f"a sparse tensor of shape {self.shape} has too many elements to number")
        return linear(self.coordinates(), self.sparse_sizes)

    @property
    def raw_value(self) -> Any:
        raise TypeError("this operation takes a dense tensor; call to_dense(), or use the sparse module's functions")

    @property
    def shape(self) -> list[int]:
        return [*self.sparse_sizes, *self.values().shape[1:]]

    @property
    def dtype(self) -> DType:
        return self.values().dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def stop_gradient(self) -> bool:
        return self.values().stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self.values().stop_gradient = stop

    @property
    def is_leaf(self) -> bool:
        return self.values().is_leaf

    @property
    def grad(self) -> SparseTensor | None:
        """The gradient of the stored values."""
        gradient = self.values().grad
        return None if gradient is None else self.with_values(gradient)

    def backward(self, grad_tensor: Tensor | None = None, *args: Any, **kwargs: Any) -> None:
        """Propagate a gradient of the stored values, by default ones."""
        self.values().backward(None if grad_tensor is None else self.values_of(grad_tensor), *args, **kwargs)

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Forget the gradient."""
        self.values().clear_gradient(set_to_zero)

    def retain_grads(self) -> None:
        """Keep the gradient although this is not a leaf."""
        self.values().retain_grads()

    def detach(self) -> SparseTensor:
        """The same data, with no gradient."""
        return self.with_values(self.values().detach())

    def clone(self) -> SparseTensor:  # type: ignore[override]
        """A copy that gradients flow through."""
        return self.with_values(self.values().new_cell())

    def astype(self, dtype: DTypeLike) -> SparseTensor:  # type: ignore[override]
        """With values of another dtype."""
        return self.with_values(as_tensor(self.values(), dtype))

    def indices(self) -> Tensor:
        """The coordinates of the stored values, one row for each sparse axis."""
        return self._parts[0]

    def values(self) -> Tensor:
        """The stored values."""
        return self._parts[1]

    def crows(self) -> Tensor:
        """For each matrix in turn, where each of its rows starts among its values, and then their count."""
        *batch, rows, _ = self._compressed().sparse_sizes
        row = linear(self.coordinates()[:-1], self.sparse_sizes[:-1])
        counts = totals(P.filled(row.ir_type.shape, 1, dtypes.int64), row, math.prod(batch) * rows)
        ends = P.cumulative_sum(P.reshape(counts, shape=(math.prod(batch), rows)), axis=1)
        return astype(flat(P.pad(ends, [(0, 0), (1, 0)])), self.indices().dtype)

    def cols(self) -> Tensor:
        """The column of each stored value."""
        return astype(self._compressed().coordinates()[-1], self.indices().dtype)

    def _compressed(self) -> SparseTensor:
        if not self._is_csr:
            raise ValueError("only a tensor in compressed rows has crows and cols; call to_sparse_csr()")
        return self

    def nnz(self) -> int:
        """How many slices are stored."""
        count: int = self.values().shape[0]
        return count

    def sparse_dim(self) -> int:
        """How many leading axes have coordinates."""
        return len(self.sparse_sizes)

    def dense_dim(self) -> int:
        """How many axes each stored slice has."""
        return self.values().ndim - 1

    def is_sparse_coo(self) -> bool:
        return not self._is_csr

    def is_sparse_csr(self) -> bool:
        return self._is_csr

    def is_coalesced(self) -> bool:
        """Whether the coordinates are known to be different and in order."""
        return self._is_ordered

    def coalesce(self, name: str | None = None) -> SparseTensor:
        """With the coordinates in order, and the values at equal ones added up."""
        if self._is_ordered:
            return self
        firsts, groups, _ = equal_rows(P.swap_last(self.indices()), sort=True)
        indices, values = P.gather(self.indices(), firsts, axis=1), totals(self.values(), groups, length(firsts))
        return SparseTensor(indices, values, self.sparse_sizes, ordered=True, csr=self._is_csr)

    def values_of(self, other: Tensor) -> Tensor:
        """The slices of any tensor of this shape at this one's coordinates."""
        if not isinstance(other, SparseTensor):
            slices = P.reshape(
                other, shape=(math.prod(self.sparse_sizes), *other.ir_type.shape[len(self.sparse_sizes) :])
            )
            return taken(slices, self.flat_positions())
        other = other.coalesce()
        with_zero = P.pad(other.values(), [(0, 1)] + [(0, 0)] * other.dense_dim())
        return taken(with_zero, find(other.flat_positions(), self.flat_positions()))

    def to_dense(self) -> Tensor:
        is_bool = self.dtype is dtypes.bool_
        values = astype(self.values(), dtypes.int32) if is_bool else self.values()
        return astype(
            P.reshape(totals(values, self.flat_positions(), math.prod(self.sparse_sizes)), shape=tuple(self.shape)),
            self.dtype,
        )

    def to_sparse_coo(self, sparse_dim: int | None = None) -> SparseTensor:
        if sparse_dim not in (None, self.sparse_dim()):
            raise NotImplementedError(f"a tensor of {self.sparse_dim()} sparse axes cannot get {sparse_dim}")
        return SparseTensor(*self._parts, self.sparse_sizes, ordered=self._is_ordered)

    def to_sparse_csr(self) -> SparseTensor:
        if self.dense_dim() or self.ndim not in (2, 3):
            raise ValueError(f"compressed rows need 2 or 3 axes, all sparse, not shape {self.shape}")
        return SparseTensor(*self.coalesce()._parts, self.sparse_sizes, ordered=True, csr=True)

    def numpy(self, set_to_1d: bool = True, /) -> Array:
        """The dense data."""
        return self.to_dense().numpy()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        return functools.partial(SparseTensor, ordered=self._is_ordered, csr=self._is_csr), (
            *self._parts,
            self.sparse_sizes,
        )

    def __deepcopy__(self, memo: dict[int, object]) -> SparseTensor:
        return self._with_parts(copy.deepcopy(self._parts, memo))

    def __repr__(self) -> str:
        text = f"Tensor(shape={self.shape}, dtype={self.dtype}, place={self.place}, stop_gradient={self.stop_gradient}"
        for part in ("crows", "cols", "values") if self._is_csr else ("indices", "values"):
            start = f"       {part}="
            text += f",\n{start}{np.array2string(getattr(self, part)().numpy(), separator=', ', prefix=start)}"
        return text + ")"

    __str__ = __repr__


def to_sparse_coo(x: Tensor, sparse_dim: int | None = None) -> SparseTensor:
    """The slices that are not all zero, with their coordinates along the first `sparse_dim` axes."""
    return from_dense(x, x.ndim if sparse_dim is None else sparse_dim)


def from_dense(x: Tensor, sparse_dim: int) -> SparseTensor:
    if not 1 <= sparse_dim <= x.ndim:
        raise ValueError(f"sparse_dim must be from 1 to {x.ndim}, not {sparse_dim}")
    sizes, each = x.shape[:sparse_dim], x.shape[sparse_dim:]
    slices = P.reshape(x, shape=(math.prod(sizes), *each))
    keys = P.nonzero(folds.any(P.reshape(slices, shape=(math.prod(sizes), math.prod(each))), 1))
    return SparseTensor(stacked(unraveled(keys, sizes)), taken(slices, keys), sizes, ordered=True)


def _integers(data: TensorLike, what: str, rank: int) -> Tensor:
    tensor = as_tensor(data)
    if not isinstance(data, Tensor) and tensor.ir_type.numel == 0:
        tensor = astype(tensor, dtypes.int64)
    if not tensor.dtype.is_integer:
        raise TypeError(f"{what} must be integers, not {tensor.dtype.label}")
    if tensor.ndim != rank:
        raise ValueError(f"{what} must have {rank} dimensions, not {tensor.ndim}")
    return tensor


def _extent(coordinates: Tensor) -> Any:
    return as_size(P.relu(P.reduce_max(coordinates, axes=(0,)) + 1))


def sparse_coo_tensor(
    indices: TensorLike,
    values: TensorLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    place: DeviceLike = None,
    stop_gradient: bool = True,
) -> SparseTensor:
    """A tensor with `values[i]` at the coordinates `indices[:, i]`. By default its shape just holds them."""
    indices, values = _integers(indices, "the indices", 2), as_tensor(values, dtype)
    if place is not None:
        indices, values = moved(indices, place), moved(values, place)
    if not values.ndim or not (rank := int(indices.shape[0])):
        raise ValueError("the indices need at least one row, and the values at least one dimension")
    expect_equal(
        length(indices),
        length(values, 0),
        f"a {indices.ir_type} does not have a column for each row of a {values.ir_type}",
    )
    rows = [flat(P.narrow(indices, 0, axis, 1)) for axis in range(rank)]
    sizes = [*map(_extent, rows), *values.shape[1:]] if shape is None else as_shape(shape)
    problem = f"shape {list(sizes)} is not {rank} sizes and then those of a row of a {values.ir_type}"
    expect_equal(len(sizes), rank + values.ndim - 1, problem)
    expect_same_shape(sizes[rank:], values.shape[1:], problem)
    rows = [P.checked_index(row, size, wrap_negative=False) for row, size in zip(rows, sizes)]
    values = without_gradient(values) if stop_gradient or values.stop_gradient else values
    values.stop_gradient = stop_gradient
    return SparseTensor(astype(stacked(rows), indices.dtype), values, sizes[:rank])


def sparse_csr_tensor(
    crows: TensorLike,
    cols: TensorLike,
    values: TensorLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    place: DeviceLike = None,
    stop_gradient: bool = True,
) -> SparseTensor:
    """A matrix, or a batch of them, whose row `i` has the columns and values from `crows[i]` up to `crows[i + 1]`."""
    crows, cols = astype(_integers(crows, "crows", 1), dtypes.int64), _integers(cols, "cols", 1)
    sizes = (crows.shape[0] - 1, _extent(cols)) if shape is None else as_shape(shape)
    if len(sizes) not in (2, 3):
        raise ValueError(f"compressed rows need 2 or 3 axes, not shape {list(sizes)}")
    batch, rows = math.prod(sizes[:-2]), sizes[-2]
    expect_equal(length(crows), batch * (rows + 1), "crows must have one more element than each matrix has rows")
    counts = flat(diff(P.reshape(crows, shape=(batch, rows + 1))))
    is_consistent = (counts >= 0) & (folds.sum(counts) == P.size_value(size=length(cols)))
    counts = checked(counts, is_consistent, "crows must ascend to the number of values")
    row = searchsorted(P.cumulative_sum(counts, axis=0), P.iota(size=length(cols)), right=True)
    indices = stacked([*(astype(each, cols.dtype) for each in unraveled(row, sizes[:-1])), cols])
    entries = sparse_coo_tensor(indices, values, sizes, dtype, place, stop_gradient)
    return SparseTensor(*entries._parts, sizes, csr=True)
