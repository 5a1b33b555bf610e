"""The primitives under region pooling. Each box reads a patch of its own size, so NumPy goes through them in turn."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from oarlock.core.primitive import primitive
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Dim, Kind, TensorType, dtypes


def _weights_type(starts: TensorType, extents: TensorType, *, bins: int, size: Dim, samples: int) -> TensorType:
    return starts.with_shape((*starts.shape, bins, size))


@primitive(Kind.HOST, _weights_type)
def sample_weights(starts: Array, extents: Array, *, bins: int, size: int, samples: int) -> Array:
    """Along one axis, `[boxes, bins, size]`: each pixel's share in the mean of a bin's linear samples.

    Unless `samples` is positive, a bin takes about one for each pixel that it spans.
    """
    steps, weights = extents / bins, np.zeros((len(starts), bins, size), starts.dtype)
    counts = np.full_like(steps, samples) if samples > 0 else np.nan_to_num(np.ceil(steps), posinf=0)
    edges = starts[:, None] + np.arange(bins, dtype=starts.dtype) * steps[:, None]
    for sample in range(int(counts.max(initial=0)) if size else 0):
        positions = edges + ((sample + 0.5) * steps / counts)[:, None]
        box, cell = np.nonzero((sample < counts)[:, None] & (positions >= -1) & (positions <= size))
        position = positions[box, cell].clip(0, size - 1)
        below = position.astype(np.int64)
        weights[box, cell, below] += (1 - (position - below)) / counts[box]
        weights[box, cell, np.minimum(below + 1, size - 1)] += (position - below) / counts[box]
    return weights


def _patches(rows: Array, columns: Array) -> Iterator[tuple[int, slice, slice]]:
    """Each box that gives weight to any pixel, and the rows and columns in which those lie."""
    for box in range(len(rows)):
        ys, xs = np.flatnonzero(rows[box].any(0)), np.flatnonzero(columns[box].any(0))
        if ys.size and xs.size:
            yield box, slice(ys[0], ys[-1] + 1), slice(xs[0], xs[-1] + 1)


def _pooled_type(x: TensorType, image: TensorType, rows: TensorType, columns: TensorType) -> TensorType:
    return x.with_shape((image.shape[0], x.shape[1], rows.shape[1], columns.shape[1]))


def _pool_vjp(grad: Tensor, x_type: TensorType, image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return spread_regions(grad, image, rows, columns, batch=x_type.shape[0])


@primitive(Kind.HOST, _pooled_type, {"x": _pool_vjp})
def pool_regions(x: Array, image: Array, rows: Array, columns: Array) -> Array:
    """For each box and channel, `rows[box] @ x[image[box], channel] @ columns[box].T`."""
    pixels, channels = np.ascontiguousarray(np.moveaxis(x, 1, 3)), x.shape[1]
    pooled = np.zeros((len(image), rows.shape[1], columns.shape[1], channels), x.dtype)
    for box, ys, xs in _patches(rows, columns):
        patch = pixels[image[box], ys, xs]
        strips = rows[box, :, ys] @ patch.reshape(len(patch), -1)
        pooled[box] = columns[box, :, xs] @ strips.reshape(len(strips), *patch.shape[1:])
    return np.moveaxis(pooled, 3, 1)


def _spread_type(
    pooled: TensorType, image: TensorType, rows: TensorType, columns: TensorType, *, batch: Dim
) -> TensorType:
    return pooled.with_shape((batch, pooled.shape[1], rows.shape[2], columns.shape[2]))


@primitive(
    Kind.HOST, _spread_type, {"pooled": lambda grad, image, rows, columns: pool_regions(grad, image, rows, columns)}
)
def spread_regions(pooled: Array, image: Array, rows: Array, columns: Array, *, batch: int) -> Array:
    """The transpose of `pool_regions`."""
    bins = np.ascontiguousarray(np.moveaxis(pooled, 1, 3))
    pixels = np.zeros((batch, rows.shape[2], columns.shape[2], pooled.shape[1]), pooled.dtype)
    for box, ys, xs in _patches(rows, columns):
        patch, strips = pixels[image[box], ys, xs], columns[box, :, xs].T @ bins[box]
        patch += (rows[box, :, ys].T @ strips.reshape(len(strips), -1)).reshape(patch.shape)
    return np.moveaxis(pixels, 3, 1)


def _largest_type(x: TensorType, image: TensorType, rows: TensorType, columns: TensorType) -> TensorType:
    return _pooled_type(x, image, rows, columns).with_dtype(dtypes.int64)


@primitive(Kind.HOST, _largest_type)
def largest_in_bins(x: Array, image: Array, rows: Array, columns: Array) -> Array:
    """Where in its plane each bin's first maximum is, or -1 if the bin is empty.

    `rows` and `columns` are `[boxes, bins, 2]`: where each bin starts and ends.
    """
    found = np.full((len(image), x.shape[1], rows.shape[1], columns.shape[1]), -1, np.int64)
    for box, row, column in np.ndindex(len(image), rows.shape[1], columns.shape[1]):
        (top, bottom), (left, right) = rows[box, row], columns[box, column]
        patch = x[image[box], :, top:bottom, left:right]
        if patch.size:
            down, across = np.divmod(patch.reshape(len(patch), -1).argmax(1), patch.shape[2])
            found[box, :, row, column] = (top + down) * x.shape[3] + left + across
    return found
