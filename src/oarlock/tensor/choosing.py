"""Choosing and combining elements: the rest of what Paddle keeps among its mathematics."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype, wider_dtype
from oarlock.core.primitives import rules
from oarlock.core.shapes import expect_at_least
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes
from oarlock.tensor.arguments import tensor_list
from oarlock.tensor.arithmetic import clip
from oarlock.tensor.creation import meshgrid
from oarlock.tensor.joining import stack
from oarlock.tensor.lines import flat, length
from oarlock.tensor.sorting import searchsorted, sort

__all__ = ["broadcast_shape", "broadcast_shapes", "cartesian_prod", "combinations", "isin", "multiplex", "take"]


def broadcast_shapes(*shapes: Sequence[int]) -> list[Any]:
    """The shape to which these broadcast. A size of -1 is unknown."""
    known = rules.broadcast_shape((), *(tuple(1 if size == -1 else size for size in shape) for shape in shapes))
    unknown = {axis - len(shape) for shape in shapes for axis, size in enumerate(shape) if size == -1}
    return [-1 if size == 1 and axis - len(known) in unknown else size for axis, size in enumerate(known)]


def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> list[int]:
    """`broadcast_shapes` of two."""
    return broadcast_shapes(x_shape, y_shape)


def take(x: Tensor, index: Tensor, mode: str = "raise", name: str | None = None) -> Tensor:
    """Elements of the flattened tensor. An index out of range raises, or with mode "wrap" or "clip" is brought in."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"take: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if not index.dtype.is_integer:
        raise TypeError(f"take: the index must be integers, not {index.dtype.label}")
    positions, count = flat(astype(index, dtypes.int64)), P.size_value(size=x.ir_type.numel)
    if mode != "raise":
        positions = P.remainder(positions, count) if mode == "wrap" else clip(positions, 0, count - 1)
    return P.reshape(P.gather(flat(x), P.checked_index(positions, x.ir_type.numel), axis=0), shape=index.ir_type.shape)


def isin(
    x: Tensor, test_x: Tensor, assume_unique: bool = False, invert: bool = False, name: str | None = None
) -> Tensor:
    """Which elements occur in `test_x`. `assume_unique` is a promise that the search does not need."""
    dtype = wider_dtype(x.dtype, test_x.dtype)
    wanted, known = astype(flat(x), dtype), sort(astype(flat(without_gradient(test_x)), dtype))
    position = searchsorted(known, wanted)
    is_inside = position < P.size_value(size=length(known))
    found = is_inside & (P.gather(P.pad(known, [(0, 1)]), position, axis=0) == wanted)
    return P.reshape(~found if invert else found, shape=x.ir_type.shape)


def multiplex(inputs: Sequence[Tensor], index: Tensor, name: str | None = None) -> Tensor:
    """Row `i` of `inputs[index[i]]`, for each `i`."""
    choices, index = stack(tensor_list(inputs, "multiplex")), flat(index)
    expect_at_least(length(choices, 1), length(index), "multiplex: there are more indices than rows")
    return choices[P.checked_index(index, len(inputs), wrap_negative=False), P.iota(size=length(index))]


def cartesian_prod(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """One row for each way to take an element from every vector. A single vector gives itself."""
    vectors = tensor_list(x, "cartesian_prod")
    if any(vector.ndim > 1 for vector in vectors):
        raise ValueError("cartesian_prod takes vectors")
    return stack([flat(grid) for grid in meshgrid(vectors)], 1) if len(vectors) > 1 else flat(vectors[0])


def combinations(x: Tensor, r: int = 2, with_replacement: bool = False, name: str | None = None) -> Tensor:
    """One row for each way to choose `r` elements of a vector, keeping their order."""
    if x.ndim != 1 or r < 0:
        raise ValueError(f"combinations: expected a vector and r >= 0, not a {x.ir_type} and {r}")
    choose: Callable[[Iterable[int], int], Iterable[tuple[int, ...]]] = (
        itertools.combinations_with_replacement if with_replacement else itertools.combinations
    )
    positions = np.fromiter(itertools.chain.from_iterable(choose(range(len(x)), r)), np.int64)
    return P.reshape(P.gather(x, as_tensor(positions), axis=0), shape=(len(positions) // r, r) if r else (0,))
