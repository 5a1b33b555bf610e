import itertools

import numpy as np
from ops.harness import Call, OpCase, complexes, floats, ints, positives
from scipy import special

import oarlock as paddle

NAN, INF = np.nan, np.inf
EXTREMES = np.float32([NAN, INF, -INF, -0.0, 0.0, 1.5, -2.5])


def unary(name, expected, *more, low=-2.0, high=2.0, takes_complex=False, **options):
    samples = [Call(floats(*shape, low=low, high=high)) for shape in ((3, 4), (), (0, 2))]
    samples += [Call(floats(5, low=low, high=high, dtype=dtype)) for dtype in ("float64", "float16")]
    samples += [Call(complexes(4))] * takes_complex
    return OpCase(getattr(paddle, name), expected, [*samples, *more], name=name, **options)


def binary(name, expected, *more, make=floats, **options):
    samples = [Call(make(3, 4), make(4)), Call(make(2, 1), make(1, 3)), Call(make(), make()), Call(make(0, 2), make(2))]
    return OpCase(getattr(paddle, name), expected, [*samples, *more], name=name, **options)


def exactly(*values):
    return Call(np.float64(values)).without_gradient()


def double(function):
    return lambda x, *args: function(np.float64(x), *args)


def nonzero_ints(*shape):
    return np.asarray(ints(*shape, low=1, high=30) * (ints(*shape, high=2) * 2 - 1))


def divide(x, y, rounding_mode=None):
    return {None: np.asarray, "floor": np.floor, "trunc": np.trunc}[rounding_mode](x / y).astype(
        x.dtype if rounding_mode else float
    )


def scale(x, scale=1.0, bias=0.0, bias_after_scale=True):
    return x * scale + bias if bias_after_scale else (x + bias) * scale


def incremented(x, value):
    return paddle.increment(x * 1, value)


def right_shift(x, y, is_arithmetic=True):
    return x >> y if is_arithmetic else (x.view(np.uint8) >> y.view(np.uint8)).view(np.int8)


def combinations(x, r=2, with_replacement=False):
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return np.array(list(choose(x, r))).reshape(-1, r)


def broadcast_shapes(*shapes):
    together = paddle.broadcast_shapes(*shapes)
    assert paddle.broadcast_shape(shapes[0], together) == together
    return paddle.to_tensor(together)


BYTES = np.int8([-128, -7, -7, -7, 100]), np.int8([7, 0, 2, 8, 3])
HALVES = Call(np.float32([0.5, 1.5, 2.5, -0.5, -1.5, NAN, INF])).without_gradient()
SIGNED = ints(6, low=-5, high=5)


def sign(x):
    return np.exp(1j * np.angle(x)) * (x != 0) if np.iscomplexobj(x) else np.sign(x)  # NumPy 1 goes by the real part


CASES = [
    *[
        unary(name, getattr(np, name), takes_complex=True)
        for name in ("exp", "expm1", "sin", "cos", "sinh", "cosh", "tanh", "square", "conj", "positive", "angle")
    ],
    *[
        unary(name, getattr(np, name), low=0.2, takes_complex=True)
        for name in ("log", "log1p", "log10", "sqrt", "reciprocal")
    ],
    unary("log2", np.log2, exactly(2.0**29, 0, -1), Call(np.int64([1, 8])), low=0.2),
    unary("rsqrt", lambda x: x**-0.5, low=0.2),
    unary("tan", np.tan, low=-1.2, high=1.2, takes_complex=True),
    *[
        unary(name, getattr(np, f"arc{name[1:]}"), exactly(1, -1, 2), low=-0.9, high=0.9, takes_complex=True)
        for name in ("asin", "acos", "atanh", "atan", "asinh")
    ],
    unary("acosh", np.arccosh, low=1.1, high=3, takes_complex=True),
    unary("sinc", double(np.sinc), Call(np.float32([0, 1e-6]))),
    unary("sigmoid", double(special.expit), exactly(-1000, 1000)),
    unary("stanh", lambda x, a=0.67, b=1.7159: b * np.tanh(a * x), Call(floats(3), 2.0, 3.0)),
    unary(
        "logit",
        double(lambda x, eps=0: special.logit(np.clip(x, eps, 1 - eps) if eps else x)),
        Call(floats(8), 0.1),
        exactly(-1, 0, 1),
        low=0.1,
        high=0.9,
    ),
    unary("erf", double(special.erf)),
    unary("deg2rad", np.deg2rad),
    unary("rad2deg", np.rad2deg),
    unary("abs", np.abs, Call(SIGNED), takes_complex=True),
    unary("neg", np.negative, Call(SIGNED), takes_complex=True),
    unary("sign", sign, Call(SIGNED), Call(EXTREMES), takes_complex=True),
    *[unary(name, getattr(np, name), HALVES) for name in ("floor", "ceil", "trunc")],
    unary("round", np.round, HALVES, Call(floats(4, dtype="float64"), 2), Call(floats(4, scale=99), -1), Call(SIGNED)),
    unary("frac", lambda x: x - np.trunc(x)),
    unary("frexp", lambda x: [part.astype(x.dtype) for part in np.frexp(x)], exactly(0, 8)),
    *[
        unary(name, getattr(np, name), Call(EXTREMES), Call(SIGNED))
        for name in ("isnan", "isinf", "isfinite", "isposinf", "isneginf", "signbit")
    ],
    unary("isreal", np.isreal, Call(np.complex64([1, 1j]))),
    unary(
        "nan_to_num",
        lambda x, **given: np.nan_to_num(x, **given),
        Call(EXTREMES),
        Call(EXTREMES, nan=1, posinf=2, neginf=3),
    ),
    unary("lgamma", double(special.gammaln), exactly(0, -1, -2.5, 1e5), low=0.2),
    unary("digamma", double(special.digamma), exactly(-2.3, -0.5, 1e-3, 1e5, -1), low=0.2),
    unary("erfinv", double(special.erfinv), exactly(-1, 1, 2, 1e-12, 1 - 1e-12), low=-0.9, high=0.9),
    *[
        unary(name, double(getattr(special, name)), exactly(0, -24, 26, 300), low=-3)
        for name in ("i0", "i1", "i0e", "i1e")
    ],
    OpCase(
        paddle.polygamma,
        lambda x, n: special.polygamma(n, np.float64(x)),
        [Call(positives(3, 2), 1), Call(positives(3, dtype="float64"), 4), Call(np.float64([-1.3, -0.4, 50]), 2)],
        [(Call(positives(2), -1), ValueError, "must not be negative")],
    ),
    OpCase(paddle.multigammaln, lambda x, p: special.multigammaln(x, p), [Call(floats(3, 2, low=2), 3)]),
    *[
        binary(
            name,
            getattr(special, name),
            Call(np.float64([0.5, 3, 200, 200]), np.float64([0, 40, 190, 230])).without_gradient(),
            make=positives,
            constant=[0],
            rejects=[(Call(positives(2), -positives(2)), ValueError, "must not be negative")],
        )
        for name in ("gammainc", "gammaincc")
    ],
    binary(
        "add",
        lambda x, y, alpha=1: x + alpha * y,
        Call(floats(2), floats(2), alpha=3),
        Call(SIGNED, SIGNED),
        rejects=[(Call(floats(2), floats(3)), ValueError, "broadcast")],
    ),
    binary("subtract", lambda x, y, alpha=1: x - alpha * y, Call(floats(2), floats(2), alpha=3)),
    binary("multiply", np.multiply, Call(complexes(2), complexes(2))),
    binary(
        "divide",
        divide,
        *[Call(make(9), make(9), rounding_mode=mode) for make in (nonzero_ints, floats) for mode in ("trunc", "floor")],
        Call(SIGNED, nonzero_ints(6)),
        Call(np.int64([-1, 1, -4]), np.int64([3, -3, 2]), rounding_mode="trunc"),
        make=positives,
        rejects=[(Call(floats(2), floats(2), rounding_mode="up"), ValueError, "rounding_mode")],
    ),
    binary(
        "floor_divide",
        np.floor_divide,
        make=nonzero_ints,
        rejects=[(Call(SIGNED, SIGNED * 0), ZeroDivisionError, "by zero")],
    ),
    binary("remainder", np.remainder, Call(SIGNED, nonzero_ints(6)), make=positives),
    binary("pow", np.power, Call(floats(3), 2), Call(SIGNED, 3), make=positives),
    *[
        binary(name, getattr(np, name), Call(EXTREMES, EXTREMES[::-1]))
        for name in ("maximum", "minimum", "fmax", "fmin", "copysign")
    ],
    binary("atan2", np.arctan2),
    binary("hypot", np.hypot, Call(np.float32([3e30, 0]), np.float32([4e30, 0])).without_gradient()),
    binary(
        "logaddexp",
        np.logaddexp,
        Call(np.float32([-INF, INF, INF, 1e4]), np.float32([-INF, INF, 1, 1e4])),
        Call(np.ones(2), np.ones(2)),
    ),
    binary("heaviside", np.heaviside, Call(np.float32([0, 1]), np.float32([0.5, 3])).without_gradient()),
    OpCase(paddle.ldexp, np.ldexp, [Call(floats(3, 2), ints(2, low=-4, dtype="int32"))]),
    OpCase(
        lambda x, y: paddle.nextafter(x, y) - x,
        lambda x, y: np.nextafter(x, y) - x,
        [Call(floats(4, scale=1e9), floats(4))],
        covers=[paddle.nextafter],
        gradients=0,
    ),
    *[
        binary(name, getattr(np, name), Call(np.int32([0, 0]), np.int32([0, 4])), make=nonzero_ints)
        for name in ("gcd", "lcm")
    ],
    OpCase(
        paddle.scale, scale, [Call(floats(3, 2), 2.0, 1.0), Call(floats(3), floats(1), 1.0, False), Call(SIGNED, 2, 1)]
    ),
    OpCase(
        paddle.clip,
        lambda x, min=None, max=None: np.clip(x, min, max),
        [
            Call(floats(3, 4), -0.5, 0.5),
            Call(floats(5), max=0),
            Call(floats(5), floats(1)),
            Call(SIGNED, -2, 2**40),
            Call(SIGNED, -1.5, 2.5),
            Call(EXTREMES, -1, 1),
            Call(SIGNED, np.array(-1.5, "float32"), np.array(2.5, "float32")).without_gradient(),
        ],
        [(Call(floats(2), 2, 1), ValueError, "must not exceed")],
    ),
    OpCase(
        paddle.lerp,
        lambda x, y, w: x + w * (y - x),
        [Call(floats(3, 2), floats(2), floats(3, 1)), Call(floats(2), floats(2), 0.3)],
    ),
    OpCase(
        paddle.add_n,
        lambda parts: sum(parts),
        [Call([floats(3, 2) for _ in range(3)]), Call([SIGNED])],
        [(Call([floats(2), floats(1)]), ValueError, "differ in shape"), (Call([]), ValueError, "at least one")],
    ),
    OpCase(
        incremented,
        np.add,
        [Call(floats(1), 2.0), Call(ints(), 1)],
        [(Call(floats(2), 1), ValueError, "one element")],
        covers=[paddle.increment],
    ),
    OpCase(paddle.bitwise_left_shift, np.left_shift, [Call(*BYTES), Call(SIGNED, 2)]),
    OpCase(paddle.bitwise_right_shift, right_shift, [Call(*BYTES, False), Call(*BYTES), Call(SIGNED, 2)]),
    OpCase(
        paddle.take,
        np.take,
        [Call(floats(2, 3), ints(2, 2, low=-6, high=6)), *[Call(floats(3), SIGNED, mode=m) for m in ("wrap", "clip")]],
        [(Call(floats(3), np.int64([3])), IndexError, "out of range")],
    ),
    OpCase(
        paddle.isin,
        np.isin,
        [Call(ints(3, 4), ints(5)), Call(EXTREMES, EXTREMES[:4], invert=True), Call(SIGNED * 0, ints(0))],
    ),
    OpCase(
        paddle.multiplex,
        lambda inputs, index: np.choose(index, [rows[: len(index)] for rows in inputs]),
        [Call([floats(3, 2), floats(3, 2)], np.int32([[1], [0], [1]])), Call([np.eye(2), -np.eye(2)], np.int32([[1]]))],
    ),
    OpCase(
        paddle.cartesian_prod,
        lambda x: np.array(list(itertools.product(*x))),
        [Call([floats(2), floats(3), floats(2)])],
    ),
    OpCase(paddle.combinations, combinations, [Call(floats(4)), Call(ints(3), 3, True), Call(floats(2), 3)]),
    OpCase(
        broadcast_shapes,
        lambda *shapes: np.array(np.broadcast_shapes(*shapes)),
        [Call([2, 1, 3], [4, 1], [])],
        [(Call([2], [3]), ValueError, "do not broadcast")],
        covers=[paddle.broadcast_shapes, paddle.broadcast_shape],
    ),
]
