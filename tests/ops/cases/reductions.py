import warnings

import numpy as np
from ops.harness import Call, OpCase, bools, complexes, floats, ints, positives
from scipy import integrate, special

import oarlock as paddle

GAPS = np.float32([[1, np.nan, 4, 2, 7], [3, 0, 5, 9, 8]])
BAD_AXIS = (Call(floats(2, 3), axis=2), ValueError, "axis 2 is out of range")


def along_axes(function):
    def expected(x, axis=None, keepdim=False, **options):
        axes = None if not x.ndim or axis == [] else tuple(axis) if isinstance(axis, list) else axis
        with warnings.catch_warnings(action="ignore"):
            return function(x, axis=axes, keepdims=keepdim, **options)

    return expected


def fold(name, function, *more, make=floats, rejects=(), **options):
    samples = [
        Call(make(3, 4), axis=-1),
        Call(make(2, 3, 2), axis=[0, 2], keepdim=True),
        Call(make(2, 3)),
        Call(make()).without_gradient(),
    ]
    return OpCase(getattr(paddle, name), along_axes(function), [*samples, *more], [BAD_AXIS, *rejects], name, **options)


def scan(name, function, *more, **options):
    def expected(x, axis=None):
        return function(x.ravel(), 0) if axis is None else function(x, axis)

    samples = [Call(floats(3, 5), -1), Call(floats(4, 2), 0), Call(floats(2, 3)), Call(floats(0, 2), 1)]
    return OpCase(getattr(paddle, name), expected, [*samples, *more], name=name, **options)


def running_extreme(extreme):
    def expected(x, axis):
        lines = np.moveaxis(x, axis, -1)
        found = [count - 1 - extreme(lines[..., :count][..., ::-1], -1) for count in range(1, lines.shape[-1] + 1)]
        positions = np.moveaxis(np.stack(found, -1), -1, axis)
        return np.take_along_axis(x, positions, axis), positions

    return expected


def variance(x, unbiased=True, correction=1, **where):
    return np.var(x, ddof=correction * unbiased, **where)


def median(function):
    def expected(x, mode="avg", **where):
        if mode == "avg":
            return function(x, 0.5, **where)
        value = function(x, 0.5, method="lower", **where)
        return value, (x == np.expand_dims(value, where["axis"])).argmax(where["axis"])

    return expected


def quantile(name):
    def expected(x, q, interpolation="linear", **where):
        return along_axes(getattr(np, name))(x, q=q, method=interpolation, **where)

    samples = [
        Call(floats(3, 6), 0.3, axis=1),
        Call(floats(2, 3, 4), [0, 0.4, 1], axis=[0, 2], keepdim=True),
        Call(GAPS, 0.6, axis=1),
    ]
    samples += [Call(floats(6), [0.3, 0.5], interpolation=way) for way in ("lower", "higher", "nearest", "midpoint")]
    return OpCase(
        getattr(paddle, name), expected, samples, [(Call(floats(3), 1.5), ValueError, r"q must be in \[0, 1\]")], name
    )


def histogram(x, bins=100, min=0, max=0, weight=None, density=False):
    return np.histogram(x, bins, None if min == max else (min, max), density, weight)[0]


def histogramdd(x, bins, ranges=None, density=False, weights=None):
    return np.histogramdd(x, bins, ranges and np.reshape(ranges, (-1, 2)), density, weights)


def diff(x, n=1, axis=-1, **ends):
    return np.diff(x, n, axis, **ends)


EMPTY = Call(floats(0, 3), axis=0).without_gradient()
NO_EXTREME = (EMPTY, ValueError, "axis 0 is empty")
INTEGRALS = [
    Call(floats(3, 4)),
    Call(floats(3, 4), floats(3), axis=0),
    Call(floats(2, 3), floats(2, 3)),
    Call(floats(4), dx=0.5),
]

CASES = [
    fold(
        "sum",
        np.sum,
        EMPTY,
        Call(floats(2, 2), axis=[]),
        Call(bools(5)),
        Call(ints(3, dtype="int32")),
        Call(floats(3), dtype="float64"),
        Call(complexes(3)),
    ),
    fold("mean", np.mean, EMPTY, Call(np.full(70000, 2, "float16")).without_gradient(), Call(complexes(3))),
    OpCase(paddle.mean, np.any, [Call(np.array([[True, False], [False, False]]), 1)], name="mean_of_bools"),
    fold("prod", np.prod, EMPTY, Call(np.float32([2, 0, 3])), Call(ints(3))),
    fold("max", np.max, Call(GAPS, axis=1), Call(ints(4)), rejects=[NO_EXTREME]),
    fold("min", np.min, Call(GAPS, axis=1), Call(ints(4)), rejects=[NO_EXTREME]),
    fold("all", np.all, EMPTY, make=bools),
    fold("any", np.any, EMPTY, make=bools),
    fold("count_nonzero", np.count_nonzero, make=lambda *shape: ints(*shape, high=3)),
    fold("nansum", np.nansum, Call(GAPS, axis=0)),
    fold("nanmean", np.nanmean, Call(GAPS, axis=1)),
    fold(
        "logsumexp",
        special.logsumexp,
        Call(floats(4, scale=1e4)),
        Call(np.float32([[-np.inf] * 2, [np.inf, 0]]), axis=1),
    ),
    fold(
        "var",
        variance,
        Call(floats(5), unbiased=False),
        Call(floats(5), correction=2),
        Call(complexes(4)),
        Call(floats(5) + 100),
    ),
    fold("std", lambda x, **options: np.sqrt(variance(x, **options)), Call(floats(5), unbiased=False)),
    fold("median", median(np.quantile), Call(GAPS, axis=1), Call(floats(2, 4), axis=1, mode="min"), Call(ints(4))),
    fold("nanmedian", median(np.nanquantile), Call(GAPS, axis=1), Call(GAPS, axis=1, mode="min")),
    quantile("quantile"),
    quantile("nanquantile"),
    OpCase(
        paddle.reduce_as,
        lambda x, target: x.sum((0, 2))[:, None],
        [Call(floats(2, 3, 4), floats(3, 1))],
        [(Call(floats(3), floats(2)), ValueError, "broadcast")],
    ),
    scan("cumsum", np.cumsum, Call(ints(4, dtype="int32")), Call(floats())),
    scan("cumprod", np.cumprod, Call(np.float32([2, 0, 3, 0, 5])), Call(complexes(5)), Call(ints(4))),
    scan("logcumsumexp", np.logaddexp.accumulate, Call(floats(6, scale=1e3))),
    scan("cummax", running_extreme(np.argmax), Call(ints(9, high=3))),
    scan("cummin", running_extreme(np.argmin), Call(ints(9, high=3))),
    OpCase(
        paddle.diff,
        diff,
        [
            Call(floats(3, 4)),
            Call(floats(3, 2), 2, 0, prepend=floats(1, 2), append=floats(2, 2)),
            Call(bools(5)),
            Call(floats(2), 3),
        ],
    ),
    OpCase(
        paddle.trapezoid, integrate.trapezoid, INTEGRALS, [(Call(floats(2), floats(2), 1.0), ValueError, "not both")]
    ),
    OpCase(paddle.cumulative_trapezoid, integrate.cumulative_trapezoid, INTEGRALS),
    OpCase(
        paddle.bincount,
        np.bincount,
        [Call(ints(9), floats(9)), Call(ints(9, dtype="int32"), minlength=12), Call(ints(0))],
        [(Call(np.int64([1, -2])), ValueError, "-2 is negative")],
    ),
    OpCase(
        paddle.histogram,
        histogram,
        [
            Call(floats(4, 9), 5),
            Call(ints(20), 4, 0, 8),
            Call(floats(20), 3, -1, 1, positives(20), True).without_gradient(),
        ],
        [(Call(floats(3), 2, 1, 0), ValueError, "ascending")],
    ),
    OpCase(
        paddle.histogram_bin_edges,
        lambda x, bins, *limits: np.histogram_bin_edges(x, bins, limits or None),
        [Call(floats(9), 4), Call(ints(3), 2, -1, 5), Call(np.ones(2, "float32"), 2)],
        gradients=0,
    ),
    OpCase(
        paddle.histogramdd,
        histogramdd,
        [
            Call(floats(20, 2), [2, 3]),
            Call(floats(20, 2), 2, [-1, 1, -2, 2], True, positives(20)),
            Call(floats(9, 1), [np.float32([-1, 0, 3])]),
        ],
        gradients=0,
    ),
]
