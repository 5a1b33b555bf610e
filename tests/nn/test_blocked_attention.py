"""Long attention goes a block of queries at a time, and agrees with the plain formula."""

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.compiler import driver
from oarlock.core.recording import trace
from oarlock.ir import TensorType, dtypes
from oarlock.nn.functional import blocked_attention

rng = np.random.default_rng(0)


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr("oarlock.core.score_matrices._FEWEST_ROWS", 5)
    for name in ("_PAYS_FROM", "_PAYS_IF_CAUSAL_FROM"):
        monkeypatch.setattr(blocked_attention, name, 5)


def plain(q, k, v, allowed, bias):
    k, v = (np.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v))
    powers = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[3]) + bias) * allowed
    return np.einsum("bhqk,bkhd->bqhd", powers / np.maximum(powers.sum(3, keepdims=True), 1e-300), v)


def slope(function, arrays, directions, step=1e-5):
    ahead, behind = (function(*[a + sign * step * d for a, d in zip(arrays, directions)]) for sign in (1, -1))
    return (ahead - behind) / (2 * step)


@pytest.mark.usefixtures("short_blocks")
@pytest.mark.parametrize("mode", [lambda function: function, paddle.jit.to_static], ids=["eager", "converted"])
@pytest.mark.parametrize(("keys", "causal", "masked"), [(11, True, None), (7, True, "bool"), (13, False, "bias")])
def test_values_and_two_orders_of_gradients(mode, keys, causal, masked):
    arrays = [rng.standard_normal(shape) for shape in [(2, 11, 2, 3), (2, keys, 1, 3), (2, keys, 1, 4)]]
    directions = [rng.standard_normal(array.shape) for array in arrays]
    allowed, bias = rng.random((11, keys)) < (0.6 if masked == "bool" else 1), rng.standard_normal((2, 1, 1, keys))
    allowed[3] &= masked != "bool"
    mask = {None: None, "bool": paddle.to_tensor(allowed), "bias": paddle.to_tensor(bias)}[masked]
    options = allowed & (np.tri(11, keys, dtype=bool) | (not causal)), bias * (masked == "bias")

    def loss(*arrays):
        return (plain(*arrays, *options) ** 2).sum()

    def along(grads):
        return sum((grad * paddle.to_tensor(direction)).sum() for grad, direction in zip(grads, directions))

    tensors = [paddle.to_tensor(array, stop_gradient=False) for array in arrays]
    out = mode(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal))(*tensors)
    np.testing.assert_allclose(out.numpy(), plain(*arrays, *options), atol=1e-12)
    first = along(paddle.grad((out * out).sum(), tensors, create_graph=True))
    assert first.item() == pytest.approx(slope(loss, arrays, directions), rel=1e-6)
    second = slope(lambda *moved: slope(loss, moved, directions, 1e-4), arrays, directions, 1e-4)
    assert along(paddle.grad(first, tensors)).item() == pytest.approx(second, rel=1e-4)


def test_memory_is_linear_in_the_length():
    def gradients(q, k, v):
        return paddle.grad(F.scaled_dot_product_attention(q, k, v).square().sum(), [q, k, v])

    def working_bytes(length):
        block = trace(gradients, [TensorType(dtypes.float32, (1, length, 4, 16))] * 3)
        return driver.compile_block(block, {}, "attention").schedule([(0, 1, 2, 3)] * 3).arena_bytes

    assert working_bytes(2048) < 2.2 * working_bytes(1024) < 1024 * 1024 * 4 * 4 * 2
