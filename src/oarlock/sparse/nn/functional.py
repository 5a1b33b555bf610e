"""Neural-network functions of sparse tensors. Images are channels-last, with the channels as their one dense axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.argument_types import Ints
from oarlock.core.conversion import as_tensor
from oarlock.core.shapes import expect_at_least, expect_equal, normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import Dim, dtypes
from oarlock.nn import functional as dense
from oarlock.sparse import ops
from oarlock.sparse.storage import SparseTensor, distinct, find, linear, stacked, taken, totals
from oarlock.tensor.arguments import integers
from oarlock.tensor.elementary import select
from oarlock.tensor.gathering import scatter_reduce
from oarlock.tensor.lines import flat, length, unraveled, with_axis

__all__ = [
    "attention",
    "conv2d",
    "conv3d",
    "leaky_relu",
    "max_pool3d",
    "relu",
    "relu6",
    "softmax",
    "subm_conv2d",
    "subm_conv2d_igemm",
    "subm_conv3d",
    "subm_conv3d_igemm",
]

CHANNELS_LAST = {2: "NHWC", 3: "NDHWC"}


def relu(x: Tensor, name: str | None = None) -> SparseTensor:
    """`relu` of each stored value."""
    return ops.mapped(dense.relu, x)


def relu6(x: Tensor, name: str | None = None) -> SparseTensor:
    """`relu6` of each stored value."""
    return ops.mapped(dense.relu6, x)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> SparseTensor:
    """`leaky_relu` of each stored value."""
    return ops.mapped(dense.leaky_relu, x, negative_slope)


def _largest(values: Tensor, groups: Tensor, count: Dim) -> Tensor:
    """The largest of the rows in each of `count` groups, element by element."""
    each = values.shape[1:]
    cells = with_axis(groups, -1) * math.prod(each) + P.iota(size=math.prod(each))
    lowest = P.filled((count * math.prod(each),), dtypes.extreme(values.dtype, highest=False), values.dtype)
    largest = scatter_reduce(lowest, 0, flat(cells), flat(values), "amax")
    return P.reshape(largest, shape=(count, *each))


def softmax(x: Tensor, axis: int = -1, name: str | None = None) -> SparseTensor:
    """The softmax among the stored values along an axis. The others count as minus infinity."""
    x, axis = ops.coalesce(x), normalize_axis(axis, x.ndim)
    if axis >= x.sparse_dim():
        return ops.mapped(dense.softmax, x, axis - x.sparse_dim() + 1)
    coordinates = x.coordinates()
    coordinates[axis] = coordinates[axis] * 0
    lines, groups = distinct(linear(coordinates, x.sparse_sizes))
    powers = P.exp(x.values() - taken(_largest(without_gradient(x.values()), groups, length(lines)), groups))
    return x.with_values(powers / taken(totals(powers, groups, length(lines)), groups))


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_mask: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Attention of `[batch, heads, length, width]` among the pairs that `sparse_mask` stores, for each head in turn.

    Zeros in `key_padding_mask`, `[batch, length]`, and in `attn_mask`, `[length, length]`, remove further pairs.
    """
    batch, heads, count, width = shape = query.shape
    query, key, value = (P.reshape(each, shape=(batch * heads, count, width)) for each in (query, key, value))
    scores = ops.masked_matmul(query / math.sqrt(width), P.swap_last(key), sparse_mask)
    head, row, column = scores.coordinates()
    for mask, line in ((key_padding_mask, head // heads), (attn_mask, row)):
        if mask is not None:
            scores = scores.with_values(select(mask[line, column] == 0, -math.inf, scores.values()))
    return P.reshape(ops.matmul(softmax(scores), value), shape=tuple(shape))


def per_axis(setting: Ints, rank: int, what: str) -> list[int]:
    if isinstance(setting, str):
        raise NotImplementedError(f"{what}={setting!r} is not supported for sparse tensors; give integers")
    numbers = integers(setting)
    if len(numbers) not in (1, rank):
        raise ValueError(f"{what} must be one integer or {rank}, not {setting}")
    return numbers * (rank // len(numbers))


def _image(x: Tensor, rank: int, data_format: str) -> SparseTensor:
    if data_format != CHANNELS_LAST[rank]:
        raise ValueError(f"data_format must be {CHANNELS_LAST[rank]!r}, not {data_format!r}")
    image = ops.coalesce(x)
    if (image.sparse_dim(), image.dense_dim()) != (rank + 1, 1):
        raise ValueError(f"expected {rank + 1} sparse axes and dense channels; call to_sparse_coo({rank + 1})")
    return image


def _reach(x: SparseTensor, window: Sequence[int], *geometry: Sequence[int]) -> tuple[Tensor, Tensor, list[Any]]:
    """Each pair of a window's tap and a stored value that reaches the result, where it does, and the result's sizes.

    The geometry is the strides, paddings and dilations. Pairs are numbered `tap * nnz + value`.
    """
    keys, *spatial = x.coordinates()
    sizes: list[Any] = [x.sparse_sizes[0]]
    taps, reaches = np.indices(window).reshape(len(window), -1, 1), as_tensor(True)
    for along, tap, size, width, stride, padding, dilation in zip(spatial, taps, x.sparse_sizes[1:], window, *geometry):
        sizes.append(P.window_count(size + 2 * padding, width, stride, dilation))
        expect_at_least(sizes[-1], 1, f"a window of {list(window)} does not fit in {list(x.sparse_sizes[1:])}")
        start = along + padding - as_tensor(tap * dilation)
        reaches = reaches & (start % stride == 0) & (start >= 0) & (start // stride < sizes[-1])
        keys = keys * sizes[-1] + start // stride
    pairs = P.nonzero(reaches)
    return pairs, taken(flat(keys), pairs), sizes


def _at_keys(keys: Tensor, values: Tensor, sizes: Sequence[int]) -> SparseTensor:
    return SparseTensor(stacked(unraveled(keys, sizes)), values, sizes, ordered=True)


def _convolution(label: str, rank: int, keeps_sites: bool) -> Callable[..., SparseTensor]:
    def convolve(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        data_format: str = CHANNELS_LAST[rank],
        key: str | None = None,
        name: str | None = None,
    ) -> SparseTensor:
        x, (*window, channels, filters) = _image(x, rank, data_format), weight.shape
        if groups != 1:
            raise NotImplementedError("a sparse convolution has only one group")
        for a, b in ((len(window), rank), (channels, x.shape[-1])):
            expect_equal(a, b, f"a weight of shape {weight.shape} does not fit an input of shape {x.shape}")
        strides, paddings = per_axis(stride, rank, "stride"), per_axis(padding, rank, "padding")
        dilations = per_axis(dilation, rank, "dilation")
        if keeps_sites:
            if set(strides) != {1} or not all(width % 2 for width in window):
                raise NotImplementedError("a submanifold convolution needs a stride of 1 and odd kernel sizes")
            paddings = [width // 2 * step for width, step in zip(window, dilations)]
        pairs, targets, sizes = _reach(x, window, strides, paddings, dilations)
        terms = x.values() @ P.reshape(weight, shape=(math.prod(window), channels, filters))
        terms = taken(P.reshape(terms, shape=(math.prod(window) * x.nnz(), filters)), pairs)
        keys, sites = (x.flat_positions(), find(x.flat_positions(), targets)) if keeps_sites else distinct(targets)
        values = P.narrow(totals(terms, sites, length(keys) + 1), 0, 0, length(keys))  # the last row takes the missing
        return _at_keys(keys, values if bias is None else values + bias, sizes)

    where = (
        "only at the input's coordinates, whatever the padding" if keeps_sites else "wherever a stored value reaches"
    )
    convolve.__name__ = convolve.__qualname__ = label
    convolve.__doc__ = f"A convolution by a `[*window, channels, filters]` weight, stored {where}."
    return convolve


conv2d, conv3d = _convolution("conv2d", 2, keeps_sites=False), _convolution("conv3d", 3, keeps_sites=False)
subm_conv2d = _convolution("subm_conv2d", 2, keeps_sites=True)
subm_conv3d = _convolution("subm_conv3d", 3, keeps_sites=True)
subm_conv2d_igemm, subm_conv3d_igemm = subm_conv2d, subm_conv3d  # in Paddle, another kernel for the same sums


def max_pool3d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> SparseTensor:
    """The largest stored value in each window that has one."""
    if ceil_mode:
        raise NotImplementedError("ceil_mode is not supported for sparse tensors")
    x, window = _image(x, 3, data_format), per_axis(kernel_size, 3, "kernel_size")
    strides = window if stride is None else per_axis(stride, 3, "stride")
    pairs, targets, sizes = _reach(x, window, strides, per_axis(padding, 3, "padding"), [1] * 3)
    keys, sites = distinct(targets)
    values = taken(x.values(), P.remainder(pairs, P.size_value(size=x.nnz())))
    return _at_keys(keys, _largest(values, sites, keys.shape[0]), sizes)
