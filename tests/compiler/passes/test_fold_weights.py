import numpy as np
import pytest

import oarlock.nn.functional as F
from oarlock.compiler.backends.reference import interpret
from oarlock.compiler.passes.fold_weights import fold_weights
from oarlock.core.recording import trace
from oarlock.core.tensor import wrap


def norm(y, vector, layout="NCHW"):
    return F.batch_norm(y, vector * 0.3, vector, vector + 1, -vector, data_format=layout)


def by_channel(vector):
    return vector.reshape([-1, 1, 1])


def twice_read(x, w, v):
    y = F.conv2d(x, w)
    return norm(y, v) + y


# Each takes an image, a weight and a vector, and leaves this arithmetic around its convolution.
CASES = {
    "bias and norm": (lambda x, w, v: norm(F.conv2d(x, w, v), v), ["add"]),
    "channels last": (lambda x, w, v: norm(F.conv2d(x, w, data_format="NHWC"), v, "NHWC"), ["add"]),
    "scalars": (lambda x, w, v: v[:1] * F.conv2d(x, w) * 3 + v[1:2] - 0.5, ["add"]),
    "a factor alone": (lambda x, w, v: F.conv2d(x, w) / by_channel(v), []),
    "subtracted from": (lambda x, w, v: by_channel(v) - F.conv2d(x, w, v) * 2, ["add"]),
    "groups": (lambda x, w, v: norm(F.conv2d(x, w[:, :2], groups=2), v), ["add"]),
    "transposed": (lambda x, w, v: norm(F.conv2d_transpose(x, w, v, stride=2), v), ["add"]),
    "transposed groups": (lambda x, w, v: norm(F.conv2d_transpose(x, w[:, :2], groups=2), v), ["add"]),
    "along another axis": (lambda x, w, v: F.conv2d(x, w) * v, ["multiply"]),
    "a divisor": (lambda x, w, v: by_channel(v) / F.conv2d(x, w), ["divide"]),
    "scalars before": (lambda x, w, v: F.conv2d(0.5 - v[:1] * x / 3 + v[1:2], w, v), ["add"]),
    "scalars before groups": (lambda x, w, v: F.conv2d(x * 2 + v[:1], w[:, :2], stride=2, groups=2), ["add"]),
    "a factor before padding": (lambda x, w, v: F.conv2d(x * v[:1] / 3, w, padding=1), []),
    "a shift before padding": (lambda x, w, v: F.conv2d((x * 2 + 1) * v[:1], w, padding=1), ["multiply", "add"]),
    "a factor inside a product": (lambda x, w, v: F.conv2d(x * (x.exp() / 6) * v[:1], w), ["exp", "multiply"]),
    "a shift inside a product": (lambda x, w, v: F.conv2d(x * (x / v[:1] + v[1:2]), w), ["divide", "add", "multiply"]),
    "a factor before rounding": (
        lambda x, w, v: F.conv2d((x * v[:1]).astype("int32").astype(x.dtype), w),
        ["multiply", "cast", "cast"],
    ),
    "a vector before": (lambda x, w, v: F.conv2d(x * v, w), ["multiply"]),
    "read twice": (twice_read, ["subtract", "multiply", "add", "add"]),
}


@pytest.mark.parametrize("name", CASES)
def test_what_scales_and_shifts_channels_moves_into_the_weights(name):
    (function, left), rng = CASES[name], np.random.default_rng(0)
    x, *weights = arrays = [rng.uniform(0.5, 1.5, shape) for shape in [(2, 4, 4, 4), (4, 4, 1, 1), (4,)]]
    block = trace(lambda *operands: [function(*operands)], [wrap(array).ir_type for array in arrays])
    preparation, rest = fold_weights(block, [1, 2])
    assert [op.name for op in rest.ops if op.name not in ("transpose", "convolution", "convolution_transposed")] == left
    folded = interpret(rest, [x, *interpret(preparation, weights, {})], {})
    np.testing.assert_allclose(folded, interpret(block, arrays, {}), rtol=1e-12, atol=1e-12)


def test_a_large_broadcast_of_a_weight_is_not_kept():
    types = [wrap(np.ones(shape)).ir_type for shape in [(100, 100), (100,)]]
    preparation, _ = fold_weights(trace(lambda x, v: [x @ v.exp().expand([100, 100])], types), [1])
    assert [value.type.numel for value in preparation.results] == [100]
