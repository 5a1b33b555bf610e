import gzip
import random
import struct
from collections import namedtuple
from unittest import mock

import numpy as np
import pytest
from support.scripts import output_of

import oarlock as paddle
from oarlock.compat.names.dataset import mnist
from oarlock.nn.functional.flash_attention import flash_attention


def test_structures_go_by_sorted_keys():
    pair = namedtuple("pair", "first second")
    nest = {"b": 1, "a": [2, pair(3, None)]}
    assert paddle.utils.flatten(nest) == [2, 3, None, 1]
    packed = paddle.utils.pack_sequence_as(nest, [10, 20, 30, 40])
    assert list(packed.items()) == [("b", 40), ("a", [10, (20, 30)])] and packed["a"][1].second == 30
    assert paddle.utils.map_structure(lambda x, y: x + y, {"b": 1, "a": [2]}, {"a": [5], "b": 7}) == {"b": 8, "a": [7]}
    with pytest.raises(ValueError, match="4 places"):
        paddle.utils.pack_sequence_as(nest, [1])


def test_structures_in_a_converted_function():
    doubled = paddle.jit.to_static(lambda nest: paddle.utils.map_structure(lambda x: x * 2, nest), full_graph=True)
    for number in (1.0, 2.0, 3.0):
        assert doubled({"a": [paddle.to_tensor(number)]})["a"][0].item() == 2 * number


def test_a_reader_is_shuffled_within_each_run():
    random.seed(0)
    samples = list(paddle.reader.shuffle(lambda: range(25), 10)())
    assert samples != sorted(samples)
    assert [sorted(samples[n : n + 10]) for n in (0, 10, 20)] == [[*range(10)], [*range(10, 20)], [*range(20, 25)]]


def test_the_mnist_reader(tmp_path):
    (tmp_path / "x").write_bytes(gzip.compress(struct.pack(">4i", 2051, 1, 28, 28) + bytes([0, 255] * 392)))
    (tmp_path / "y").write_bytes(gzip.compress(struct.pack(">2i", 2049, 1) + bytes([7])))
    local = paddle.vision.datasets.MNIST(tmp_path / "x", tmp_path / "y")
    with mock.patch.object(mnist, "MNIST", return_value=local):
        ((pixels, digit),) = mnist.train()()
    assert (pixels.tolist(), digit) == ([-1, 1] * 392, 7)


def test_fill_constant():
    out = paddle.zeros([2], "int64")
    paddle.tensor.fill_constant([2], "int64", 1.7, force_cpu=True, out=out)
    assert out.tolist() == [1, 1]


def test_flash_attention_with_equal_keys_averages_what_it_may_see():
    values = paddle.arange(3.0).reshape([1, 3, 1, 1])
    out, weights = flash_attention(values, paddle.ones_like(values), values, causal=True)
    np.testing.assert_allclose(out.numpy().ravel(), [0, 0.5, 1], rtol=1e-6)
    assert weights is None


def test_assert_in_a_static_program(capfd):
    program = paddle.static.Program()
    with paddle.static.program_guard(program):
        x = paddle.static.data("x", [1])
        paddle.static.nn.control_flow.Assert(x > 0, [x])
    paddle.static.Executor().run(program, {"x": np.float32([1])})
    assert capfd.readouterr().out == ""
    with pytest.raises(ValueError, match="Assert is false"):
        paddle.static.Executor().run(program, {"x": np.float32([-25])})
    assert "-25" in capfd.readouterr().out


SCRIPT = """
import paddle
from paddle.autograd.ir_backward import grad
from paddle.jit.pir_translated_layer import PIR_INFER_MODEL_SUFFIX

paddle.enable_static()
paddle.framework.random._manual_program_seed(1)
with paddle.base.dygraph.guard(paddle.CPUPlace()):
    print(paddle.ones([]).item(), PIR_INFER_MODEL_SUFFIX, paddle.jit.api.to_static is paddle.jit.to_static)
x = paddle.full([], 3.0)
x.stop_gradient = False
print(paddle.base.executor.Executor().run(fetch_list=grad(x * x, x))[0], paddle.framework.core is paddle.base.core)
"""


def test_private_modules_under_the_alias(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert output_of("script.py", folder=tmp_path) == "1.0 .json True\n6.0 True\n"


SUBMODULES = """
import paddle
print(paddle.tensor.stat.var is paddle.var, paddle.distribution.kl.kl_divergence is paddle.distribution.kl_divergence)

from paddle.distribution.normal import Normal
from paddle.sparse.unary import sin
from paddle.tensor.linalg import svd
from paddle.tensor.ops import exp

print(Normal is paddle.distribution.Normal, sin is paddle.sparse.sin, svd is paddle.linalg.svd, exp is paddle.exp)
"""


def test_paddles_submodules_under_the_alias(tmp_path):
    (tmp_path / "script.py").write_text(SUBMODULES)
    assert output_of("script.py", folder=tmp_path).split() == ["True"] * 6


def test_the_version_names_paddles_commit():
    assert paddle.version.commit.startswith("7688495")
