import numpy as np
import pytest

import oarlock as paddle


@pytest.mark.parametrize("name", ["sum", "max", "min"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("axes", [(1,), (3,), (1, 3)])
def test_many_results_of_few_terms(name, dtype, axes):
    data = np.random.default_rng(0).integers(-50, 50, (20, 3, 20, 2)).astype(dtype)
    if dtype == "float32":
        data[0, 1, 0, 0] = np.nan
    x = paddle.to_tensor(data)
    np.testing.assert_array_equal(getattr(x, name)(axes).numpy(), getattr(data, name)(axes))
    np.testing.assert_array_equal(x.numpy(), data)
