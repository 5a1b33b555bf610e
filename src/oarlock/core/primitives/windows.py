"""Sliding windows, from which pooling, `unfold` and convolution are built."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from oarlock.core.primitive import in_single_precision, primitive
from oarlock.core.primitives.layout import strided_slice
from oarlock.core.shapes import expect_at_least
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Dim, Kind, Shape, TensorType, sizes

Steps = tuple[int, ...]


def window_count(size: Dim, window: Dim, stride: int, dilation: int) -> Dim:
    """How many whole windows fit along an axis."""
    return (size - dilation * (window - 1) - 1) // stride + 1


def overhang(size: Dim, window: Dim, before: Dim, after: Dim) -> Dim:
    """By how much a window is longer than a padded axis."""
    return sizes.maximum(window - before - size - after, 0)


def _windows_type(x: TensorType, *, window: Shape, strides: Steps, dilations: Steps) -> TensorType:
    if not x.ndim - 2 == len(window) == len(strides) == len(dilations) or min(*strides, *dilations) < 1:
        raise ValueError(f"expected [batch, {len(window)} spatial axes, channels], and positive strides and dilations")
    counts = tuple(map(window_count, x.shape[1:-1], window, strides, dilations))
    for count in counts:
        expect_at_least(count, 1, f"a window of {list(window)} does not fit in {list(x.shape[1:-1])}")
    return x.with_shape((x.shape[0], *counts, *window, x.shape[-1]))


@primitive(
    Kind.VIEW,
    _windows_type,
    {
        "x": lambda grad, x_type, strides, dilations: overlap_add(
            grad, spatial=x_type.shape[1:-1], strides=strides, dilations=dilations
        )
    },
    repeats_elements=True,
)
def windows(x: Array, *, window: tuple[int, ...], strides: Steps, dilations: Steps) -> Array:
    """`[batch, *spatial, channels]` seen as `[batch, *positions, *window, channels]`."""
    first, *spatial, last = x.strides
    counts: Any = map(window_count, x.shape[1:-1], window, strides, dilations)
    steps = (first, *np.multiply(spatial, strides), *np.multiply(spatial, dilations), last)
    raw = x.view(f"V{x.itemsize}")  # `as_strided` cannot spell every dtype
    seen = np.lib.stride_tricks.as_strided(raw, (len(x), *counts, *window, x.shape[-1]), steps, writeable=False)
    return seen.view(x.dtype)


def _overlap_type(x: TensorType, *, spatial: Shape, strides: Steps, dilations: Steps) -> TensorType:
    rank = len(spatial)
    if x.ndim != 2 * rank + 2:
        raise ValueError(f"expected [batch, {rank} position axes, {rank} window axes, channels]")
    for given, count in zip(x.shape[1:], map(window_count, spatial, x.shape[1 + rank :], strides, dilations)):
        expect_at_least(count, given, f"the windows do not fit in {list(spatial)}")
    return x.with_shape((x.shape[0], *spatial, x.shape[-1]))


def _overlap_vjp(grad: Tensor, x_type: TensorType, strides: Steps, dilations: Steps) -> Tensor:
    every = windows(grad, window=x_type.shape[1 + len(strides) : -1], strides=strides, dilations=dilations)
    return strided_slice(every, starts=(0,) * x_type.ndim, shape=x_type.shape, steps=(1,) * x_type.ndim)


@primitive(Kind.REDUCTION, _overlap_type, {"x": _overlap_vjp}, is_linear=True)
@in_single_precision
def overlap_add(x: Array, *, spatial: tuple[int, ...], strides: Steps, dilations: Steps) -> Array:
    """The transpose of `windows`: adds each window's elements back where they would have come from."""
    rank = len(spatial)
    out = np.zeros((len(x), *spatial, x.shape[-1]), x.dtype)
    for tap in itertools.product(*map(range, x.shape[1 + rank : -1])):
        starts = np.multiply(tap, dilations)
        reach = [slice(s, s + n * step, step) for s, n, step in zip(starts, x.shape[1:], strides)]
        out[(slice(None), *reach)] += x[(slice(None),) * (1 + rank) + tap]
    return out
