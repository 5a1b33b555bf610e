"""A tensor's elements seen as a row-major block of memory: other dtypes, strides and windows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oarlock.core import mutation
from oarlock.core import primitives as P
from oarlock.core.declaration import declared
from oarlock.core.primitive import primitive
from oarlock.core.shapes import as_shape, expect_at_least, expect_equal, normalize_axis, size_min
from oarlock.core.tensor import Array, Tensor
from oarlock.core.views import reshaped, view_of, without_gradient
from oarlock.ir import DType, DTypeLike, Kind, TensorType, as_dtype, dtypes
from oarlock.tensor.keywords import spread
from oarlock.tensor.shaping import flatten, reshape

__all__ = [
    "as_complex",
    "as_real",
    "as_strided",
    "resize_",
    "set_",
    "unfold",
    "view",
    "view_as",
    "view_as_complex",
    "view_as_real",
]


def _reinterpreted_type(x: TensorType, *, dtype: DType) -> TensorType:
    if dtype.itemsize == x.dtype.itemsize:
        return x.with_dtype(dtype)
    problem = f"the last axis does not hold a whole number of {dtype.label} elements"
    expect_at_least(x.ndim, 1, problem)
    size = x.shape[-1] * x.dtype.itemsize
    expect_equal(size % dtype.itemsize, 0, problem)
    return TensorType(dtype, (*x.shape[:-1], size // dtype.itemsize))


def _written_back(whole: Tensor, part: Tensor, *, dtype: DType) -> Tensor:
    return reinterpret(part, dtype=whole.dtype)


@primitive(Kind.HOST, _reinterpreted_type, write_back=_written_back)
def reinterpret(x: Array, *, dtype: DType) -> Array:
    """The same bytes as another dtype."""
    data = np.array(x, order="C")
    return data.view(np.uint8) != 0 if dtype.numpy == np.bool_ else data.view(dtype.numpy)


@spread(1)
def view(x: Tensor, shape_or_dtype: Sequence[int] | DTypeLike, name: str | None = None) -> Tensor:
    """A view with another shape, or of the same bytes as another dtype."""
    if isinstance(shape_or_dtype, DType | str | np.dtype | type):
        dtype = as_dtype(shape_or_dtype)
        return view_of(x) if dtype is x.dtype else view_of(x, (reinterpret, {"dtype": dtype}))
    return reshape(x, shape_or_dtype)


def view_as(x: Tensor, other: Tensor, name: str | None = None) -> Tensor:
    """A view with the shape of `other`."""
    return reshaped(x, other.shape)


@declared()
def as_complex(x: Tensor, name: str | None = None) -> Tensor:
    """Complex numbers from a last axis that holds a real and an imaginary part."""
    expect_equal(x.shape[-1] if x.ndim else 0, 2, f"as_complex: the last axis must have size 2, not shape {x.shape}")
    return P.make_complex(x[..., 0], x[..., 1])


@declared()
def as_real(x: Tensor, name: str | None = None) -> Tensor:
    """The real and imaginary parts along a new last axis."""
    if not x.dtype.is_complex:
        raise TypeError(f"as_real takes a complex tensor, not a {x.dtype.label} one")
    column = P.reshape(x, shape=(*x.ir_type.shape, 1))
    return P.concatenate(P.real(column), P.imag(column), axis=x.ndim)


view_as_complex, view_as_real = as_complex, as_real


def as_strided(
    x: Tensor, shape: Sequence[int], stride: Sequence[int], offset: int = 0, name: str | None = None
) -> Tensor:
    """A copy of the elements that lie `stride` elements apart along each axis, from `offset` bytes on."""
    sizes, steps = as_shape(shape), as_shape(stride)
    if len(sizes) != len(steps) or offset % x.dtype.itemsize:
        raise ValueError(f"as_strided needs a stride for each of {list(sizes)}, and an offset of whole elements")
    linear = P.filled(sizes, offset // x.dtype.itemsize, dtypes.int64)
    for axis, step in enumerate(steps):
        linear = linear + P.positions(sizes, axis) * step
    positions = P.checked_index(flatten(linear), x.ir_type.numel, wrap_negative=False, what="element")
    return P.reshape(P.gather(flatten(x), positions, axis=0), shape=sizes)


def unfold(x: Tensor, axis: int, size: int, step: int, name: str | None = None) -> Tensor:
    """A copy of the windows of `size` that start `step` apart along an axis. Their elements form a new last axis."""
    axis, shape = normalize_axis(axis, x.ndim), x.shape
    if not shape or size < 1 or step < 1:
        raise ValueError(f"unfold needs an axis and a positive size and step, not shape {shape}, {size} and {step}")
    before, after = shape[:axis], shape[axis + 1 :]
    lines = P.reshape(x, shape=(math.prod(before), shape[axis], math.prod(after)))
    windows = P.move_axis(P.windows(lines, window=(size,), strides=(step,), dilations=(1,)), 2, 3)
    return P.reshape(windows, shape=(*before, windows.shape[1], *after, size))


def _become(x: Tensor, value: Tensor, function: str) -> Tensor:
    if not x.stop_gradient:
        raise ValueError(f"{function} takes only a tensor with stop_gradient=True")
    return mutation.rebind(x, without_gradient(value))


def resize_(x: Tensor, shape: Sequence[int], fill_zero: bool = False, name: str | None = None) -> Tensor:
    """Give `x` a shape of any size, in place. It keeps its first elements, and new ones are always zeros."""
    sizes = as_shape(shape)
    total = math.prod(sizes)
    kept = size_min(total, x.size)
    return _become(x, P.reshape(P.pad(P.narrow(flatten(x), 0, 0, kept), [(0, total - kept)]), shape=sizes), "resize_")


def set_(
    x: Tensor,
    source: Tensor | None = None,
    shape: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
    offset: int = 0,
    name: str | None = None,
) -> Tensor:
    """Make `x` a copy of what `as_strided` reads from `source`, or empty if there is none."""
    if source is None:
        return _become(x, P.filled((0,), 0, x.dtype), "set_")
    sizes = source.shape if shape is None else list(shape)
    steps = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))] if stride is None else stride
    return _become(x, as_strided(source, sizes, steps, offset), "set_")
