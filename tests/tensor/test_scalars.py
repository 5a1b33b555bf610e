"""A 0-d tensor is computed like any other, although NumPy 1 promotes 0-d arrays by other rules."""

import numpy as np
import pytest

import oarlock as paddle


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "complex64"])
@pytest.mark.parametrize("function", [paddle.sigmoid, paddle.tanh, lambda x: x * 0.1 + 1])
def test_a_scalar_keeps_its_dtype_and_is_rounded_like_an_element(function, dtype):
    vector = paddle.to_tensor([0.3]).astype(dtype)
    result = function(vector[0])
    assert (result.shape, result.dtype) == ([], vector.dtype)
    np.testing.assert_array_equal(result.numpy(), function(vector).numpy()[0])
