"""Winograd's convolution, for the three convolution primitives, where it is expected to pay.

A window's sum is a product of polynomials. Evaluating tiles of six inputs and the window at six points, multiplying
there, and interpolating back takes 36 products for the 16 outputs of a 3x3 window, instead of 144.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.compiler.passes.decompose import inline_lowering
from oarlock.core import primitives as P
from oarlock.core.primitives.convolutions import COST_OF_AN_ELEMENT, Geometry
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Dim, OpDef, Operation, Rewriter, Shape, Value, dtypes, sizes
from oarlock.ir.sizes import estimate

_POINTS = (0, 0.625, -0.625, 1.5, -1.5)
"""And infinity. With small integers instead, the rounding error would be over twice as large."""
_TILE = len(_POINTS) + 1
_WINDOWS = (1, 3)
"""With others, one of the three convolutions has to interpolate five values, which loses another digit."""
_LEAST_GAIN = 1.35
_LEAST_WORK = 1 << 24
_TYPICAL_BATCH = 4


def _evaluation(count: int) -> Array:
    """The matrix that takes a polynomial's `count` coefficients to its values at the points."""
    return np.array([*[[point**power for power in range(count)] for point in _POINTS], np.eye(count)[-1]])


class _Transforms(NamedTuple):
    """Along one axis: from a tile of inputs, the window, and a tile of outputs, to the values at the points."""

    inputs: Array
    window: Array
    outputs: Array


@functools.cache
def _transforms(window: int, *, is_flipped: bool = False) -> _Transforms:
    """A flipped window is the same as flipped inputs and outputs, so the gradient can share the window's values."""
    if window == 1:
        return _Transforms(*[np.ones((1, 1))] * 3)
    inputs, outputs = np.linalg.inv(_evaluation(_TILE)).T, _evaluation(_TILE + 1 - window)
    # Each row's last factor moves to the window, which leaves short exact numbers and many ones.
    scales = np.array([[row[row.round(12).nonzero()][-1]] for row in inputs])
    inputs = (inputs / scales).round(12)
    direction = -1 if is_flipped else 1
    return _Transforms(inputs[:, ::direction], scales * _evaluation(window), outputs[:, ::direction])


def _transformed(x: Tensor, axes: Sequence[int], matrices: Sequence[Array]) -> Tensor:
    return P.transform(x, axes=tuple(axes), matrices=tuple(tuple(map(tuple, m.tolist())) for m in matrices))


def _tiles_at_points(
    x: Tensor, befores: Shape, counts: Shape, steps: Sequence[int], matrices: Sequence[Array]
) -> Tensor:
    """`[*points, tiles, channels]`, for tiles that start every `steps` positions of the padded `x`."""
    rank, tile = len(counts), tuple(matrix.shape[1] for matrix in matrices)
    afters = [
        (count - 1) * step + length - before - size
        for count, step, length, before, size in zip(counts, steps, tile, befores, x.ir_type.shape[1:])
    ]
    padded = P.pad(x, [(0, 0), *zip(befores, afters), (0, 0)])
    tiles = P.windows(padded, window=tile, strides=tuple(steps), dilations=(1,) * rank)
    perm = (*range(rank + 1, 2 * rank + 1), *range(rank + 1), 2 * rank + 1)
    values = _transformed(P.transpose(tiles, perm=perm), range(rank), matrices)
    *leading, channels = values.ir_type.shape
    return P.reshape(values, shape=(*leading[:rank], sizes.product(leading[rank:]), channels))


def _tiling(spatial: Shape, transforms: Sequence[_Transforms]) -> tuple[Shape, list[int]]:
    """How many tiles cover an output along each axis, and their sizes."""
    steps = [along.outputs.shape[1] for along in transforms]
    return tuple(map(sizes.ceildiv, spatial, steps)), steps


def _correlate(x: Tensor, weight: Tensor, befores: Shape, spatial: Shape, *, is_flipped: bool) -> Tensor:
    rank, batch = len(spatial), x.ir_type.shape[0]
    transforms = [_transforms(size, is_flipped=is_flipped) for size in weight.shape[:rank]]
    counts, steps = _tiling(spatial, transforms)
    inputs = _tiles_at_points(x, befores, counts, steps, [along.inputs for along in transforms])
    window = _transformed(weight, range(rank), [along.window for along in transforms])
    products = P.matmul(inputs, P.swap_last(window) if is_flipped else window)
    *points, _, channels = products.ir_type.shape
    perm = (rank, *(a for axis in range(rank) for a in (rank + 1 + axis, axis)), 2 * rank + 1)
    products = P.transpose(P.reshape(products, shape=(*points, batch, *counts, channels)), perm=perm)
    tiles = _transformed(products, range(2, 2 * rank + 1, 2), [along.outputs.T for along in transforms])
    out = P.reshape(tiles, shape=(batch, *(count * step for count, step in zip(counts, steps)), channels))
    return P.strided_slice(out, starts=(0,) * out.ndim, shape=(batch, *spatial, channels), steps=(1,) * out.ndim)


def _convolution(x: Tensor, weight: Tensor, **attrs: Any) -> Tensor:
    geometry = Geometry(**attrs)
    spatial = geometry.output_sizes(x.ir_type.shape[1:-1], weight.shape[:-2])
    return _correlate(x, weight, tuple(before for before, _ in geometry.padding), spatial, is_flipped=False)


def _input_gradient(y: Tensor, weight: Tensor, *, spatial: Shape, **attrs: Any) -> Tensor:
    befores = tuple(size - 1 - before for size, (before, _) in zip(weight.shape, attrs["padding"]))
    return _correlate(y, weight, befores, spatial, is_flipped=True)


def _weight_gradient(x: Tensor, y: Tensor, *, window: Shape, **attrs: Any) -> Tensor:
    transforms = list(map(_transforms, window))
    counts, steps = _tiling(y.ir_type.shape[1:-1], transforms)
    befores = tuple(before for before, _ in attrs["padding"])
    inputs = _tiles_at_points(x, befores, counts, steps, [along.inputs for along in transforms])
    outputs = _tiles_at_points(y, (0,) * len(window), counts, steps, [along.outputs for along in transforms])
    products = P.matmul(P.swap_last(inputs), outputs)
    return _transformed(products, range(len(window)), [along.window.T for along in transforms])


def _pays(weight: Shape, output: Shape) -> bool:
    *window, channels, filters = map(estimate, weight)
    batch, *spatial = map(estimate, output[:-1])
    if sizes.is_guessed(output[0]):
        batch = _TYPICAL_BATCH
    transforms = list(map(_transforms, window))
    tiles = batch * math.prod(map(estimate, _tiling(tuple(spatial), transforms)[0]))
    points = math.prod(len(along.window) for along in transforms)
    plain = batch * math.prod(spatial) * math.prod(window) * channels * filters
    moved = 2 * points * (tiles * (channels + filters) + channels * filters)
    return plain >= max(_LEAST_WORK, _LEAST_GAIN * (points * tiles * channels * filters + COST_OF_AN_ELEMENT * moved))


def _is_plain(geometry: Geometry, window: Sequence[Dim]) -> bool:
    if sizes.symbols_of((geometry.padding, tuple(window))) or len(window) > 2:
        return False
    sides = zip(map(estimate, window), geometry.padding)
    is_small = all(size in _WINDOWS and max(padding) < size for size, padding in sides)
    return is_small and {geometry.groups, *geometry.strides, *geometry.dilations} == {1}


def suits_winograd(op: Operation) -> bool:
    if op.definition not in _ALGORITHMS or op.result.type.dtype is not dtypes.float32:
        return False
    _, weight_at, output_at = _ALGORITHMS[op.definition]
    shapes = [value.tensor_type.shape for value in (*op.operands, op.result)]
    geometry = Geometry(*(op.attrs[name] for name in Geometry._fields))
    return _is_plain(geometry, shapes[weight_at][:-2]) and _pays(shapes[weight_at], shapes[output_at])


def convolve_by_winograd(op: Operation, rewriter: Rewriter) -> Sequence[Value] | None:
    """The sum's rounding changes, and an infinity or a NaN among the inputs spoils its whole tile."""
    return inline_lowering(op, _ALGORITHMS[op.definition][0], rewriter) if suits_winograd(op) else None


_ALGORITHMS: dict[OpDef, tuple[Callable[..., Tensor], int, int]] = {
    P.convolution: (_convolution, 1, 2),
    P.convolution_transposed: (_input_gradient, 1, 0),
    P.convolution_weight: (_weight_gradient, 2, 1),
}
"""With where the convolution's weight and output are among the operands and the result."""
