"""Slices, broadcasts and transposes as inputs of native code."""

from unittest import mock

import numpy as np
import pytest
from support.blocks import compiled
from support.strided import read_in_place
from support.work import kernels_of

import oarlock as paddle
from oarlock.compiler.backends.cpu import executable

PRODUCT = """
def main(x: float32[256, 256], y: float32[256, 256]):
    z: float32[256, 256] = multiply(x, y)
    return z
"""
whole = np.random.default_rng(0).standard_normal((600, 700)).astype("float32")
PARTS = {
    "columns": whole[:256, 100:356],
    "steps": whole[:512:2, :512:2],
    "transposed": whole[:256, :256].T,
    "row": np.broadcast_to(whole[0, :256], (256, 256)),
    "fill": np.broadcast_to(whole[0, 0], (256, 256)),
}


def is_copied(run, *arrays):
    seen, native = [], executable.Variant.run
    with mock.patch.object(executable.Variant, "run", lambda self, inputs: seen.append(inputs) or native(self, inputs)):
        np.testing.assert_array_equal(run(arrays)[0], np.multiply(*arrays))
    return seen[-1][0] is not arrays[0]


@pytest.mark.parametrize("name", PARTS)
def test_a_part_is_copied_until_that_has_cost_enough(name):
    run, other = compiled(PRODUCT), whole[-256:, -256:].copy()
    copies = [is_copied(run, PARTS[name], other) for _ in range(200)]
    assert copies[0] and not copies[-1] and copies == sorted(copies, reverse=True)


def test_many_layouts_take_few_programs():
    run = compiled(PRODUCT)
    with read_in_place():
        for x in [*PARTS.values(), whole[:256, 255::-1], whole[:256, :256].copy()] * 2:
            np.testing.assert_array_equal(run([x, x])[0], x * x)
    assert len(run.variants) <= 4


@pytest.mark.parametrize("name", PARTS)
def test_a_part_is_neither_overwritten_nor_returned(name):
    text = """
    def main(x: float32[256, 256], y: float32[256, 256]):
        z: float32[256, 256] = add(x, y)
        row: float32[1, 256] = strided_slice(y, starts=(3, 0), shape=(1, 256), steps=(1, 1))
        return z, y, row
    """
    x, before = PARTS[name], whole.copy()
    with read_in_place():
        results = compiled(text, donations={0: 0})([x, x])
    for found, expected in zip(results, [x + x, x, x[3:4]], strict=True):
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(whole, before)


@pytest.mark.parametrize(("shape", "copies"), [([96, 64 * 96], 1), ([2, 48, 64, 96], 0), ([96, 64, 1, 96], 0)])
def test_eager_code_reshapes_natively_where_that_takes_a_copy(shape, copies):
    array = np.arange(64 * 96 * 96, dtype="float32").reshape(64, 96, 96)
    x, results = paddle.to_tensor(array).transpose([1, 0, 2]), []
    assert len(kernels_of(lambda: results.append(x.reshape(shape)))) == copies
    np.testing.assert_array_equal(results[0].numpy(), array.transpose(1, 0, 2).reshape(shape))


def test_eager_code_compiles_a_large_result_of_small_operands():
    rows, columns, results = whole[:, :1], whole[:1], []
    assert kernels_of(lambda: results.append(paddle.to_tensor(rows) - paddle.to_tensor(columns)))
    np.testing.assert_array_equal(results[0].numpy(), rows - columns)
