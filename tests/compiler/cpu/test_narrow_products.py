"""Products of few rows, and weights that are converted as they are read."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock.compiler.backends.cpu import profile
from oarlock.compiler.schedule import steps as S


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8"])
@pytest.mark.parametrize(("rows", "transposed"), [(1, False), (1, True), (7, False), (40, True)])
def test_no_widened_copy_of_the_weights_is_made(dtype, rows, transposed):
    rng = np.random.default_rng(0)
    x, stored = rng.standard_normal((rows, 300), "float32"), rng.integers(-100, 100, (300, 203))
    weight = paddle.to_tensor(stored.T.copy() if transposed else stored).astype(dtype)
    product = paddle.jit.to_static(lambda x, w: paddle.matmul(x, w.astype("float32"), transpose_y=transposed))
    with profile.collecting(calls := []):
        found = product(paddle.to_tensor(x), weight)
    np.testing.assert_allclose(found.numpy(), x.astype("float64") @ stored, rtol=0, atol=3e-3)
    steps = [kernel.step for kernel in calls[0].kernels]
    assert max(buffer.size for step in steps for buffer in step.writes()) < stored.size / 4
    assert any(isinstance(step, S.Contraction) for step in steps) == (rows > 1)
