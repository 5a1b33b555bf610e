import numpy as np
import pytest
from support.modes import MODES

import oarlock as paddle
from oarlock.tensor.manipulation import tensor_array_to_tensor

X = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_list_joins_and_tells_its_sizes(mode):
    with mode as convert:
        joined, sizes = convert(lambda x: tensor_array_to_tensor([x, x[:, :1]]))(paddle.to_tensor(X))
    np.testing.assert_array_equal(joined.numpy(), np.hstack([X, X[:, :1]]))
    np.testing.assert_array_equal(sizes.numpy(), np.int64([3, 1]), strict=True)


@pytest.mark.parametrize(("use_stack", "join"), [(False, np.concatenate), (True, np.stack)])
def test_a_static_programs_array_joins(use_stack, join):
    program = paddle.static.Program()
    with paddle.static.program_guard(program):
        x = paddle.static.data("x", [-1, 3])
        results = tensor_array_to_tensor(paddle.tensor.create_array("float32", [x, 2 * x]), 1, use_stack)
    joined, sizes = paddle.static.Executor().run(program, {"x": X}, list(results))
    np.testing.assert_array_equal(joined, join([X, 2 * X], 1))
    np.testing.assert_array_equal(sizes, np.int32([3, 3]), strict=True)
