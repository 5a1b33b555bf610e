import numpy as np
from ops.harness import Call, OpCase, floats
from scipy import special

from oarlock.nn import functional as F


def pointwise(op, expected, *variants, rejects=()):
    samples = [Call(floats(3, 5, scale=3), *arguments) for arguments in ((), *variants)]
    samples += [Call(floats()), Call(floats(0, 2)), Call(floats(4, dtype="float16")), Call(floats(6, scale=300))]
    return OpCase(op, lambda x, *arguments: expected(x.astype("float64"), *arguments), samples, rejects)


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


def gelu(x, approximate=False):
    return x * ((1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2 if approximate else special.ndtr(x))


def softplus(x, beta=1, threshold=20):
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


def glu(x, axis=-1):
    value, gate = np.split(x, 2, axis)
    return value * special.expit(gate)


def swiglu(x, y=None):
    x, y = np.split(x, 2, -1) if y is None else (x, y)
    return x * special.expit(x) * y


def maxout(x, groups, axis=1):
    moved = np.moveaxis(x, axis, -1)
    return np.moveaxis(moved.reshape(*moved.shape[:-1], -1, groups).max(-1), -1, axis)


def prelu(x, weight, data_format="NCHW"):
    return np.where(x > 0, x, x * (weight if data_format == "NHWC" else weight.reshape(-1, *[1] * (x.ndim - 2))))


def softmax_row(op, expected):
    return OpCase(
        op,
        lambda x, axis=-1: expected(x.astype("float64"), axis if x.ndim else None),
        [
            Call(floats(3, 5)),
            Call(floats(2, 3, 4), axis=1),
            Call(floats(4, scale=1e4)),
            Call(floats()),
            Call(floats(0, 5)),
            Call(floats(2, 7, dtype="float16")),
        ],
        [
            (Call(floats(3, 5), axis=2), ValueError, "axis 2 is out of range"),
            (Call(np.arange(3)), TypeError, "floating-point"),
        ],
    )


CASES = [
    pointwise(F.relu, lambda x: np.maximum(x, 0)),
    pointwise(F.relu6, lambda x: np.clip(x, 0, 6), rejects=[(Call(np.arange(3)), TypeError, "floating-point")]),
    pointwise(F.hardtanh, lambda x, low=-1, high=1: np.clip(x, low, high), (-2, 0.5)),
    pointwise(F.hardsigmoid, lambda x, slope=0.1666667, offset=0.5: np.clip(x * slope + offset, 0, 1), (0.2, 0.3)),
    pointwise(F.hardswish, lambda x: x * np.clip(x + 3, 0, 6) / 6),
    pointwise(F.leaky_relu, lambda x, slope=0.01: np.where(x > 0, x, slope * x), (1.5,)),
    pointwise(F.elu, elu, (0.3,)),
    pointwise(
        F.celu,
        lambda x, alpha=1: alpha * elu(x / alpha),
        (0.3,),
        rejects=[(Call(floats(2), 0), ZeroDivisionError, "alpha")],
    ),
    pointwise(F.selu, lambda x, scale=1.0507009873554805, alpha=1.6732632423543772: scale * elu(x, alpha), (2, 0.5)),
    pointwise(F.gelu, gelu, (True,), ("tanh",), rejects=[(Call(floats(2), "erf"), ValueError, "approximate")]),
    pointwise(F.sigmoid, special.expit),
    pointwise(F.tanh, np.tanh),
    pointwise(F.silu, lambda x: x * special.expit(x)),
    pointwise(F.swish, lambda x: x * special.expit(x)),
    pointwise(F.softplus, softplus, (2, 1)),
    pointwise(F.log_sigmoid, special.log_expit),
    pointwise(F.mish, lambda x: x * np.tanh(softplus(x))),
    pointwise(F.softsign, lambda x: x / (1 + abs(x))),
    pointwise(F.tanhshrink, lambda x: x - np.tanh(x)),
    pointwise(F.hardshrink, lambda x, limit=0.5: x * (abs(x) >= limit), (2,)),
    pointwise(F.softshrink, lambda x, limit=0.5: x - np.clip(x, -limit, limit), (2,)),
    pointwise(F.thresholded_relu, lambda x, limit=1, value=0: np.where(x > limit, x, value), (-1, 7)),
    OpCase(
        F.rrelu,
        lambda x, training: np.where(x > 0, x, x * 11 / 48),
        [Call(floats(3, 4), training=False)],
        [(Call(floats(2), 0.5, 0.2), ValueError, "lower <= upper")],
    ),
    OpCase(
        F.prelu,
        prelu,
        [Call(floats(2, 3, 4), floats(3)), Call(floats(2, 2, 2, 3), floats(3), "NHWC"), Call(floats(5), floats(1))],
        [(Call(floats(2, 3), floats(2)), ValueError, "does not match the channels")],
    ),
    OpCase(F.glu, glu, [Call(floats(3, 4)), Call(floats(2, 3), 0)], [(Call(floats(3)), ValueError, "split in half")]),
    OpCase(F.swiglu, swiglu, [Call(floats(3, 4)), Call(floats(2, 3), floats(2, 3))]),
    OpCase(
        F.maxout,
        maxout,
        [Call(floats(2, 6, 2, 3), 3), Call(floats(1, 2, 2, 4), 2, -1)],
        [(Call(floats(1, 5, 2, 2), 2), ValueError, "do not divide")],
    ),
    softmax_row(F.softmax, special.softmax),
    softmax_row(F.log_softmax, special.log_softmax),
]

TESTED_ELSEWHERE = [F.gumbel_softmax]
