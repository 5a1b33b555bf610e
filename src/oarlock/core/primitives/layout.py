"""Views: the same elements, addressed differently. None of them computes anything."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from oarlock.core import intrinsics
from oarlock.core import primitives as P
from oarlock.core.builder import unwrap_size
from oarlock.core.primitive import from_size, primitive
from oarlock.core.primitives.rules import from_first_row, of_one_rank, replaced
from oarlock.core.recording import Recording
from oarlock.core.shapes import expect_at_least, expect_equal, sizes_equal, wrong_assumption
from oarlock.core.state import local
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Attributes, Dim, Kind, Shape, TensorType, sizes
from oarlock.ir.patterns import coalesce, strides_on

_LARGEST_DENSE_FILL = 1 << 10
"""Compiled code takes small arrays dense, so a small fill is written out once rather than for each call."""
_COPY_SLICES_BELOW = 1 / 4
"""A small slice is copied, so that it does not keep the whole from being updated in place."""
_assuming_ranks: weakref.WeakSet[Recording] = weakref.WeakSet()
"""After an `assumed_squeeze`, even a reshape that seems to change nothing is recorded, as it settles the rank."""


def _unchanged(x: Tensor, *, shape: Shape) -> Tensor | None:
    return x if x.ir_type.shape == shape and local.state.recording not in _assuming_ranks else None


def _check_sizes(shape: Shape) -> None:
    if any(type(size) is int and size < 0 for size in shape):
        raise ValueError(f"shape {list(shape)} has a negative size")


def _expect_no_negatives(shape: Shape, known: Shape) -> None:
    """A size that was computed, such as `n - 2`, may be negative unless a tensor is `known` to have it."""
    for size in shape:
        if type(size) is not int and size not in known:
            expect_at_least(size, 0, f"shape {list(shape)} has a negative size")


def _reshape_type(x: TensorType, *, shape: Shape) -> TensorType:
    _check_sizes(shape)
    if sum(not sizes.is_nonnegative(size) for size in shape) > 1:  # one alone would show in the product
        _expect_no_negatives(shape, x.shape)
    expect_equal(x.numel, sizes.product(shape), f"shape {list(x.shape)} cannot become {list(shape)}")
    return x.with_shape(shape)


def _reshape_natively(x: Array, *, shape: tuple[int, ...]) -> Array:
    is_view = x.flags.c_contiguous or strides_on(coalesce(zip(x.shape, x.strides)), shape) is not None
    return (x if is_view else intrinsics.flattened(x)).reshape(shape)


@primitive(
    Kind.VIEW,
    _reshape_type,
    {"x": lambda grad, x_type: reshape(grad, shape=x_type.shape)},
    shortcut=_unchanged,
    write_back=lambda whole, part, *, shape: reshape(part, shape=whole.ir_type.shape),
    then=lambda first, second: second,
    works_on_sizes=True,
    distributes_over_sums=True,
    only_retypes=True,
    keeps_rows=lambda rank, varying, attrs: True,
    prefers_native=from_size(1 << 19),
    native_runner=_reshape_natively,
)
def reshape(x: Array, *, shape: tuple[int, ...]) -> Array:
    return x.reshape(shape)


def _squeeze_requirement(size: Dim, drops: bool) -> dict[str, Any]:
    if drops:
        problem = wrong_assumption("squeeze", "an axis that is named must have size 1, as it was taken out")
        return {"size": size - 1, "relation": "==", "error": "ValueError", "problem": problem}
    problem = wrong_assumption("squeeze", "give `axis`, as an axis of size 1 had to stay")
    return {"size": (size - 1) * (size - 1) - 1, "relation": ">=", "error": "ValueError", "problem": problem}


def _squeezed_type(x: TensorType, *, axes: tuple[int, ...], drops: bool) -> TensorType:
    return x.with_shape(size for axis, size in enumerate(x.shape) if not drops or axis not in axes)


def _lower_squeeze(x: Tensor, *, axes: tuple[int, ...], drops: bool) -> Tensor:
    for axis in axes:
        P.require_size(**_squeeze_requirement(x.ir_type.shape[axis], drops))
    return reshape(x, shape=_squeezed_type(x.ir_type, axes=axes, drops=drops).shape)


def _note_assumption(x: Tensor, *, axes: tuple[int, ...], drops: bool) -> Tensor | None:
    if not sizes.symbols_of(tuple(x.ir_type.shape[axis] for axis in axes)):
        return _lower_squeeze(x, axes=axes, drops=drops)
    _assuming_ranks.add(cast(Recording, local.state.recording))
    return None


@primitive(
    Kind.VIEW,
    _squeezed_type,
    {"x": lambda grad, x_type: reshape(grad, shape=x_type.shape)},
    shortcut=_note_assumption,
    lowering=_lower_squeeze,
    write_back=lambda whole, part, *, axes, drops: reshape(part, shape=whole.ir_type.shape),
    can_fail=True,
)
def assumed_squeeze(x: Array, *, axes: tuple[int, ...], drops: bool) -> Array:
    """Squeezes axes of unknown sizes. It `drops` them all or keeps them all, and fails if that proves wrong."""
    for axis in axes:
        P.require_size.reference(**_squeeze_requirement(x.shape[axis], drops))
    return x.squeeze(axes) if drops else x


def inverse_permutation(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def _transpose_type(x: TensorType, *, perm: tuple[int, ...]) -> TensorType:
    if sorted(perm) != list(range(x.ndim)):
        raise ValueError(f"{list(perm)} is not a permutation of {x.ndim} axes")
    return x.with_shape(x.shape[axis] for axis in perm)


@primitive(
    Kind.VIEW,
    _transpose_type,
    {"x": lambda grad, perm: transpose(grad, perm=inverse_permutation(perm))},
    shortcut=lambda x, *, perm: x if perm == tuple(range(x.ndim)) else None,
    write_back=lambda whole, part, *, perm: transpose(part, perm=inverse_permutation(perm)),
    then=lambda first, second: {"perm": tuple(first["perm"][axis] for axis in second["perm"])},
    works_on_sizes=True,
    distributes_over_sums=True,
    keeps_rows=lambda rank, varying, attrs: attrs["perm"][0] == 0,
)
def transpose(x: Array, *, perm: tuple[int, ...]) -> Array:
    return x.transpose(perm)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    perm = list(range(x.ndim))
    perm.insert(destination % x.ndim, perm.pop(source))
    return transpose(x, perm=tuple(perm))


def _broadcast_type(x: TensorType, *, shape: Shape) -> TensorType:
    _check_sizes(shape)
    _expect_no_negatives(shape, x.shape)
    problem = f"shape {list(x.shape)} does not broadcast to {list(shape)}"
    expect_at_least(len(shape), x.ndim, problem)
    for old, new in zip(reversed(x.shape), reversed(shape)):
        if old != 1:
            expect_equal(old, new, problem)
    return x.with_shape(shape)


@primitive(
    Kind.VIEW,
    _broadcast_type,
    {"x": lambda grad, x_type: sum_to(grad, x_type.shape)},
    shortcut=_unchanged,
    works_on_sizes=True,
    repeats_elements=True,
    only_retypes=True,
    keeps_rows=of_one_rank,
)
def broadcast(x: Array, *, shape: tuple[int, ...]) -> Array:
    """Adds leading axes and repeats along axes of literal size 1. `broadcast_to` also handles symbols."""
    if x.size == 1 and x.dtype != object:  # several times faster than NumPy's own
        if (count := math.prod(shape)) <= _LARGEST_DENSE_FILL:
            return np.ndarray(shape, x.dtype, x.tobytes() * count)
        return np.ndarray(shape, x.dtype, memoryview(x.tobytes()), 0, (0,) * len(shape))
    return np.broadcast_to(x, shape)


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """The reverse of broadcasting `shape` up to `x`."""
    own = x.ir_type.shape
    padded = (1,) * (len(own) - len(shape)) + tuple(shape)
    axes = tuple([axis for axis, size in enumerate(padded) if size == 1 and own[axis] != 1])
    if axes:
        x = P.reduce_sum(x, axes=axes)
    return x if len(own) == len(shape) else reshape(x, shape=x.ir_type.shape[len(own) - len(shape) :])


def _stretch_sources(old: Dim, new: Dim) -> Tensor:
    return P.iota(size=new) * P.size_value(size=sizes.minimum(sizes.maximum(old - 1, 0), 1))


def _settled_stretch(x: Tensor, *, axis: int, size: Dim) -> Tensor | None:
    shape = x.ir_type.shape
    if sizes_equal(shape[axis], size):
        return x
    if sizes_equal(shape[axis], 1):
        return broadcast(reshape(x, shape=replaced(shape, axis, 1)), shape=replaced(shape, axis, size))
    return None


def _settled_unstretch(x: Tensor, *, axis: int, size: Dim) -> Tensor | None:
    if sizes_equal(x.ir_type.shape[axis], size):
        return x
    return P.reduce_sum(x, axes=(axis,)) if sizes_equal(size, 1) else None


def _resized_type(x: TensorType, *, axis: int, size: Dim) -> TensorType:
    return x.with_shape(replaced(x.shape, axis, size))


@primitive(
    Kind.MOVEMENT,
    _resized_type,
    {"x": lambda grad, x_type, axis: unstretch(grad, axis=axis, size=x_type.shape[axis])},
    shortcut=_settled_stretch,
    lowering=lambda x, *, axis, size: P.gather(x, _stretch_sources(x.ir_type.shape[axis], size), axis=axis),
)
def stretch(x: Array, *, axis: int, size: int) -> Array:
    """Broadcasts an axis whose size is either `size` or 1, where only a run can tell which."""
    return np.broadcast_to(x, replaced(x.shape, axis, size))  # type: ignore[arg-type]


def _lower_unstretch(x: Tensor, *, axis: int, size: Dim) -> Tensor:
    zeros = P.zeros_of(_resized_type(x.ir_type, axis=axis, size=size))
    return P.scatter(zeros, _stretch_sources(size, x.ir_type.shape[axis]), x, axis=axis, accumulate=True)


@primitive(
    Kind.MOVEMENT,
    _resized_type,
    {"x": lambda grad, x_type, axis: stretch(grad, axis=axis, size=x_type.shape[axis])},
    shortcut=_settled_unstretch,
    lowering=_lower_unstretch,
)
def unstretch(x: Array, *, axis: int, size: int) -> Array:
    return x if x.shape[axis] == size else x.sum(axis, keepdims=True, dtype=x.dtype)


def fit_axis(x: Tensor, axis: int, size: Dim) -> Tensor:
    """Make a symbolic axis either equal to `size` or a literal 1."""
    shape = x.ir_type.shape
    old = shape[axis]
    if old == 1 or (equal := sizes_equal(old, size)):
        return x
    is_one = sizes_equal(old, 1)
    problem = f"size {old} of shape {list(shape)} does not broadcast to {size}"
    if is_one:
        return reshape(x, shape=replaced(shape, axis, 1))
    if is_one is False:
        expect_equal(old, size, problem)
        return x
    expect_equal((old - 1) * (old - size if equal is None else 1), 0, problem)
    return stretch(x, axis=axis, size=size)


def joint_size(a: Dim, b: Dim) -> Dim:
    """What two sizes broadcast to. `fit_axis` checks that they do."""
    if a == 1 or b == 1 or sizes_equal(a, b):
        return b if a == 1 else a
    if sizes_equal(a, 1):
        return b
    return a if sizes_equal(b, 1) else sizes.broadcast(a, b)


def aligned(operands: Sequence[Tensor], keep_last: int = 0) -> list[Tensor]:
    """The operands, changed so that NumPy's rule for literal sizes broadcasts them rightly."""
    tensors = list(operands)
    recording = local.state.recording
    if recording is None or recording.trusts_sizes:
        return tensors
    for axis in range(-max(tensor.ndim for tensor in tensors), -keep_last):
        present = [number for number, tensor in enumerate(tensors) if tensor.ndim >= -axis]
        along = {tensors[number].ir_type.shape[axis]: None for number in present}
        along.pop(1, None)
        if len(along) > 1 and any(type(size) is not int for size in along):
            joint: Dim = 1
            for size in along:
                joint = joint_size(joint, size)
            for number in present:
                tensors[number] = fit_axis(tensors[number], tensors[number].ndim + axis, joint)
    return tensors


def broadcast_to(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """NumPy's `broadcast_to`, for any sizes."""
    target = unwrap_size(tuple(shape))
    _expect_no_negatives(target, x.ir_type.shape)  # before an axis is stretched to one
    for axis in range(max(0, x.ndim - len(target)), x.ndim):
        size = target[axis + len(target) - x.ndim]
        if type(x.ir_type.shape[axis]) is not int:
            x = fit_axis(x, axis, size)
    return broadcast(x, shape=target)


@functools.lru_cache(maxsize=1024)
def python_slices(starts: tuple[int, ...], shape: tuple[int, ...], steps: tuple[int, ...]) -> tuple[Any, ...]:
    stops = [start + size * step for start, size, step in zip(starts, shape, steps)]
    parts = [
        slice(start, stop if stop >= 0 else None, step) if size else slice(0, 0)
        for start, stop, size, step in zip(starts, stops, shape, steps)
    ]
    return (*parts, Ellipsis)


def check_slice(whole: Shape, starts: Shape, shape: Shape, steps: tuple[int, ...]) -> None:
    """Rejects what is known to be out of range. Callers clamp symbolic bounds, which cannot be checked here."""
    if not len(whole) == len(starts) == len(shape) == len(steps) or 0 in steps:
        raise ValueError(f"a slice needs a start, a size and a non-zero step for each of {len(whole)} axes")
    _check_sizes(shape)
    for limit, start, size, step in zip(whole, starts, shape, steps):
        last = start + (size - 1) * step
        overshoots = -start - 1, -last - 1, start - limit, last - limit
        if type(size) is int and size and any(map(sizes.is_nonnegative, overshoots)):
            raise IndexError(f"{size} elements from {start} in steps of {step} do not fit in {limit}")


def _slice_type(x: TensorType, *, starts: Shape, shape: Shape, steps: tuple[int, ...]) -> TensorType:
    check_slice(x.shape, starts, shape, steps)
    return x.with_shape(shape)


def _add_to_slice(
    total: Array, grad: Array, *, starts: tuple[int, ...], shape: tuple[int, ...], steps: tuple[int, ...]
) -> None:
    total[python_slices(starts, shape, steps)] += grad


def _slice_of_slice(first: Attributes, second: Attributes) -> dict[str, Any]:
    starts = tuple(a + b * step for a, b, step in zip(first["starts"], second["starts"], first["steps"]))
    steps = tuple(a * b for a, b in zip(first["steps"], second["steps"]))
    return {"starts": starts, "shape": second["shape"], "steps": steps}


def _whole_slice(x: Tensor, *, starts: Shape, shape: Shape, steps: tuple[int, ...]) -> Tensor | None:
    return x if shape == x.ir_type.shape and set(starts) <= {0} and set(steps) <= {1} else None


@primitive(
    Kind.VIEW,
    _slice_type,
    {"x": lambda grad, x_type, starts, steps: P.update_slice(P.zeros_of(x_type), grad, starts=starts, steps=steps)},
    shortcut=_whole_slice,
    write_back=lambda whole, part, *, starts, shape, steps: P.update_slice(whole, part, starts=starts, steps=steps),
    add_vjp_to=_add_to_slice,
    then=_slice_of_slice,
    works_on_sizes=True,
    keeps_rows=from_first_row,
)
def strided_slice(x: Array, *, starts: tuple[int, ...], shape: tuple[int, ...], steps: tuple[int, ...]) -> Array:
    """Along each axis, `shape` elements from `starts`, `steps` apart. A step may be negative."""
    part: Array = x[python_slices(starts, shape, steps)]
    return part.copy(order="K") if part.size < x.size * _COPY_SLICES_BELOW else part


def narrow(x: Tensor, axis: int, start: Dim, size: Dim, step: int = 1) -> Tensor:
    """A slice along one axis. The bounds must be in range."""
    zeros, ones = (0,) * x.ndim, (1,) * x.ndim
    starts, shape = replaced(zeros, axis, start), replaced(x.ir_type.shape, axis, size)
    return strided_slice(x, starts=starts, shape=shape, steps=replaced(ones, axis, step))


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    shape = x.ir_type.shape
    starts = tuple(size - 1 if axis in axes else 0 for axis, size in enumerate(shape))
    steps = tuple(-1 if axis in axes else 1 for axis in range(x.ndim))
    return strided_slice(x, starts=starts, shape=shape, steps=steps)
