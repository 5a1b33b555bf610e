"""Convolution and pooling, against loops over output positions."""

import math

import numpy as np
from ops.harness import Call, OpCase, floats, positives

from oarlock.nn import functional as F


def each(value, rank):
    return np.broadcast_to(value, rank)


def channels_first(function):
    def call(x, *args, data_format="NCHW", **kwargs):
        if data_format.endswith("C"):
            return np.moveaxis(function(np.moveaxis(x, -1, 1), *args, **kwargs), 1, -1)
        return function(x, *args, **kwargs)

    return call


def pairs(padding, sizes, window, stride):
    if padding == "SAME":
        totals = np.maximum((np.ceil(np.divide(sizes, stride)).astype(int) - 1) * stride + window - sizes, 0)
        return np.stack([totals // 2, totals - totals // 2], 1)
    widths = np.array(0 if padding == "VALID" else padding)
    return widths.reshape(-1, 2) if widths.size == 2 * len(sizes) else np.stack([each(widths, len(sizes))] * 2, 1)


def taps_of(position, window, stride, dilation=1):
    starts, dilation = np.multiply(position, stride), each(dilation, len(window))
    return (..., *[slice(start, start + (k - 1) * d + 1, d) for start, k, d in zip(starts, window, dilation)])


def plus_bias(out, bias):
    return out if bias is None else out + bias.reshape(-1, *[1] * (out.ndim - 2))


@channels_first
def conv(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    window = np.array(weight.shape[2:])
    x = np.pad(x, [(0, 0), (0, 0), *pairs(padding, x.shape[2:], window, stride)])
    counts = (np.array(x.shape[2:]) - np.multiply(dilation, window - 1) - 1) // stride + 1
    out = np.zeros((len(x), len(weight), *counts))
    for filter_, *position in np.ndindex(out.shape[1:]):
        group = np.split(x, groups, 1)[filter_ // (len(weight) // groups)]
        products = group[taps_of(position, window, stride, dilation)] * weight[filter_]
        out[(slice(None), filter_, *position)] = products.sum(tuple(range(1, x.ndim)))
    return plus_bias(out, bias)


@channels_first
def conv_transpose(x, weight, bias=None, stride=1, padding=0, output_padding=0, dilation=1, groups=1, output_size=None):
    window, sizes = np.array(weight.shape[2:]), np.array(x.shape[2:])
    full = (sizes - 1) * stride + np.multiply(dilation, window - 1) + 1
    out = np.zeros((len(x), weight.shape[1] * groups, *(full + stride)))
    for sample, channel, *position in np.ndindex(x.shape):
        group = np.split(out[sample], groups)[channel // (x.shape[1] // groups)]
        group[taps_of(position, window, stride, dilation)] += x[(sample, channel, *position)] * weight[channel]
    widths = pairs(padding, sizes, window, stride)
    kept = full - widths.sum(1) + output_padding if output_size is None else output_size
    return plus_bias(out[(..., *[slice(start, start + n) for start, n in zip(widths[:, 0], kept)])], bias)


def over_regions(x, by_axis, reduce):
    """`reduce` takes each region's elements along the last axis, and their flat positions."""
    numbers = np.arange(math.prod(x.shape[2:]), dtype="int32").reshape(x.shape[2:])
    counts, parts = [len(regions) for regions in by_axis], []
    for position in np.ndindex(*counts):
        places = numbers[tuple(regions[number] for regions, number in zip(by_axis, position))].ravel()
        parts.append(reduce(x.reshape(*x.shape[:2], -1)[..., places], places))
    return np.stack(parts, -1).reshape(*x.shape[:2], *counts)


def maxima(x, by_axis, return_mask):
    out = over_regions(x, by_axis, lambda values, places: values.max(-1))
    return (out, over_regions(x, by_axis, lambda values, places: places[values.argmax(-1)])) if return_mask else out


def sliding(x, kernel_size, stride=None, padding=0, ceil_mode=False):
    sizes = x.shape[2:]
    window, stride = each(kernel_size, len(sizes)), each(stride or kernel_size, len(sizes))
    by_axis = []
    for n, k, step, (before, after) in zip(sizes, window, stride, pairs(padding, sizes, window, stride)):
        count = (math.ceil if ceil_mode else math.floor)((n + before + after - k) / step) + 1
        by_axis.append([slice(max(i * step - before, 0), i * step - before + k) for i in range(count)])
    return by_axis


@channels_first
def max_pool(x, *window, return_mask=False, **options):
    return maxima(x, sliding(x, *window, **options), return_mask)


@channels_first
def avg_pool(x, kernel_size, *window, exclusive=True, divisor_override=None, **options):
    divisor = divisor_override or (None if exclusive else each(kernel_size, x.ndim - 2).prod())
    regions = sliding(x, kernel_size, *window, **options)
    return over_regions(x, regions, lambda values, places: values.sum(-1, "float64") / (divisor or len(places)))


def lp_pool(x, p, *window, **options):
    return over_regions(x, sliding(x, *window, **options), lambda values, places: np.linalg.norm(values, p, -1))


def adaptive(x, output_size):
    counts = [count or n for count, n in zip(each(output_size, x.ndim - 2), x.shape[2:])]
    return [[slice(i * n // m, math.ceil((i + 1) * n / m)) for i in range(m)] for n, m in zip(x.shape[2:], counts)]


@channels_first
def adaptive_avg_pool(x, output_size):
    return over_regions(x, adaptive(x, output_size), lambda values, places: values.mean(-1))


def adaptive_max_pool(x, output_size, return_mask=False):
    return maxima(x, adaptive(x, output_size), return_mask)


def fractional_max_pool(x, output_size, kernel_size=None, random_u=None, return_mask=False):
    """For seven elements in five regions at u = 0.3, the borders are those that Paddle 3.3.1 gives."""
    borders = [0, 1, 3, 4, 6, 7]
    regions = [slice(a, a + 2) for a in (0, 1, 2, 4, 5)] if kernel_size else list(map(slice, borders, borders[1:]))
    return maxima(x, [regions] * (x.ndim - 2), return_mask)


def max_unpool(x, indices, kernel_size, output_size=None):
    sizes = output_size or [n * kernel_size for n in x.shape[2:]]
    out = np.zeros((*x.shape[:2], math.prod(sizes)))
    np.put_along_axis(out, indices.reshape(*x.shape[:2], -1), x.reshape(*x.shape[:2], -1), -1)
    return out.reshape(*x.shape[:2], *sizes)


def unpooling(*shape, **options):
    return Call(*max_pool(floats(*shape), 2, return_mask=True), 2, **options)


def image():
    return floats(2, 4, 5, 6)


def volume():
    return floats(2, 2, 4, 3, 5)


CASES = [
    OpCase(
        F.conv1d,
        conv,
        [
            Call(floats(2, 4, 7), floats(6, 2, 3), floats(6), 2, [1, 2], 2, 2),
            Call(floats(2, 7, 3), floats(2, 3, 2), data_format="NLC"),
        ],
    ),
    OpCase(
        F.conv2d,
        conv,
        [
            Call(image(), floats(3, 4, 3, 2), floats(3), 2, 1),
            Call(image(), floats(4, 1, 3, 3), padding=1, groups=4),
            Call(image(), floats(6, 2, 2, 2), None, [2, 1], [1, 0, 2, 1], [1, 2], 2),
            Call(image(), floats(2, 4, 2, 3), stride=2, padding="SAME"),
            Call(image(), floats(2, 6, 2, 3), floats(2), padding=[[1, 0], [0, 2]], data_format="NHWC"),
            Call(floats(0, 2, 3, 3), floats(2, 2, 1, 1), padding="VALID"),
        ],
        [
            (Call(image(), floats(3, 2, 1, 1)), ValueError, r"\[2, 4, 5, 6\] has 4 channels.*\[3, 2, 1, 1\]"),
            (Call(floats(4, 5, 6), floats(3, 4, 1, 1)), ValueError, "must have 4 dimensions"),
            (Call(image(), floats(3, 4, 7, 1)), ValueError, "does not fit"),
            (Call(image(), floats(3, 4, 1, 1), floats(2)), ValueError, "bias"),
            (Call(image(), floats(3, 4, 1, 1), padding=-1), ValueError, "negative"),
            (Call(image(), floats(3, 4, 1, 1), stride=0), ValueError, "stride"),
            (Call(image(), floats(3, 4, 1, 1), data_format="NCL"), ValueError, "data_format"),
            (
                Call(image(), floats(3, 4, 1, 1), padding=[[0, 0], [1, 0], [0, 0], [0, 0]]),
                ValueError,
                "cannot be padded",
            ),
        ],
    ),
    OpCase(F.conv3d, conv, [Call(volume(), floats(3, 2, 2, 2, 3), floats(3), [1, 2, 1], [1, 0, 1])]),
    OpCase(
        F.conv1d_transpose,
        conv_transpose,
        [Call(floats(2, 4, 5), floats(4, 3, 3), floats(6), 2, 1, 1, groups=2, dilation=2)],
    ),
    OpCase(
        F.conv2d_transpose,
        conv_transpose,
        [
            Call(floats(2, 3, 3, 4), floats(3, 2, 3, 2), floats(2), 2, 1, 1),
            Call(floats(1, 2, 3, 2), floats(2, 1, 2, 2), stride=3, groups=2, output_size=[9, 7]),
            Call(floats(1, 3, 2, 2), floats(2, 3, 2, 3), padding=[1, 0, 0, 1], dilation=2, data_format="NHWC"),
        ],
        [
            (
                Call(floats(1, 2, 3, 3), floats(2, 1, 2, 2), stride=2, output_size=9),
                ValueError,
                "less than the strides",
            ),
            (Call(floats(1, 2, 3, 3), floats(2, 1, 2, 2), None, 2, 0, 1, output_size=6), ValueError, "cannot both"),
        ],
    ),
    OpCase(
        F.conv3d_transpose,
        conv_transpose,
        [Call(floats(2, 2, 2, 3, 2), floats(2, 3, 2, 2, 3), floats(3), [1, 2, 1], 1)],
    ),
    OpCase(F.max_pool1d, max_pool, [Call(floats(2, 3, 8), 3, 2, 1, return_mask=True)]),
    OpCase(
        F.max_pool2d,
        max_pool,
        [
            Call(image(), 3, 2, 1),
            Call(image(), 2, ceil_mode=True, return_mask=True),
            Call(image(), [2, 3], 2, "SAME", data_format="NHWC"),
            Call(np.zeros((1, 1, 4, 4), "float32"), 3, 2, 1, return_mask=True).without_gradient(),
        ],
        [
            (Call(image(), 7, 1), ValueError, "does not fit"),
            (Call(image(), 2, 2, "VALID", ceil_mode=True), ValueError, "ceil_mode"),
        ],
    ),
    OpCase(F.max_pool3d, max_pool, [Call(volume(), 2, [2, 1, 2], [1, 0, 1], return_mask=True)]),
    OpCase(
        F.avg_pool1d, avg_pool, [Call(floats(2, 3, 8), 3, 2, 1, ceil_mode=True), Call(floats(1, 2, 7), 3, 2, [1, 0])]
    ),
    OpCase(
        F.avg_pool2d,
        avg_pool,
        [
            Call(image(), 3, 2, 1),
            Call(image(), 3, 2, 1, exclusive=False),
            Call(image(), 2, ceil_mode=True),
            Call(image(), 2, divisor_override=3, data_format="NHWC"),
        ],
    ),
    OpCase(F.avg_pool3d, avg_pool, [Call(volume(), 2, 2, [1, 0, 1])]),
    OpCase(F.lp_pool1d, lp_pool, [Call(positives(2, 2, 7), 3, 3, 2), Call(positives(1, 2, 6), np.inf, 2)]),
    OpCase(F.lp_pool2d, lp_pool, [Call(image(), 2, 3, 2, 1, ceil_mode=True)]),
    OpCase(
        F.max_unpool1d,
        max_unpool,
        [unpooling(2, 3, 6)],
        [(Call(floats(1, 1, 1), np.array([[[2]]]), 2), IndexError, "out of range")],
    ),
    OpCase(F.max_unpool2d, max_unpool, [unpooling(2, 3, 4, 6), unpooling(1, 2, 5, 5, output_size=[5, 5])]),
    OpCase(F.max_unpool3d, max_unpool, [unpooling(2, 1, 2, 4, 4)]),
    OpCase(
        F.adaptive_avg_pool1d,
        adaptive_avg_pool,
        [Call(floats(2, 3, 7), 3)],
        [(Call(floats(2, 3, 7), 0), ValueError, "positive")],
    ),
    OpCase(
        F.adaptive_avg_pool2d,
        adaptive_avg_pool,
        [Call(image(), 1), Call(image(), [None, 2]), Call(image(), [3, 8]), Call(image(), 3, data_format="NHWC")],
    ),
    OpCase(F.adaptive_avg_pool3d, adaptive_avg_pool, [Call(volume(), 2)]),
    OpCase(F.adaptive_max_pool1d, adaptive_max_pool, [Call(floats(2, 3, 7), 3, True)]),
    OpCase(
        F.adaptive_max_pool2d,
        adaptive_max_pool,
        [Call(image(), [3, 4], True), Call(image(), 1), Call(image(), [None, 3], True)],
    ),
    OpCase(F.adaptive_max_pool3d, adaptive_max_pool, [Call(volume(), 2, True)]),
    OpCase(
        F.fractional_max_pool2d,
        fractional_max_pool,
        [Call(floats(2, 2, 7, 7), 5, None, 0.3, True), Call(floats(1, 2, 7, 7), 5, 2, 0.3)],
        [(Call(image(), 6, None, 0.3), ValueError, "do not fit")],
    ),
    OpCase(F.fractional_max_pool3d, fractional_max_pool, [Call(floats(1, 1, 7, 7, 7), 5, None, 0.3)]),
]
