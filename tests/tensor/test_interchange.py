import ctypes
import gc

import numpy as np
import pytest

import oarlock as paddle


def matrix():
    return paddle.arange(6.0).reshape([2, 3]) + 0


def test_a_transposed_view_goes_out_and_comes_back():
    x = matrix().T
    assert np.from_dlpack(x).tolist() == [[0, 3], [1, 4], [2, 5]]
    assert paddle.from_dlpack(paddle.to_dlpack(x)).tolist() == [[0, 3], [1, 4], [2, 5]]


def test_an_imported_array_is_shared_but_earlier_results_are_not():
    array = np.arange(3.0)
    x = paddle.from_dlpack(array)
    before, tail = x.clone(), x[1:]
    array[1] = 7
    assert (x.tolist(), tail.tolist(), before.tolist()) == ([0, 7, 2], [7, 2], [0, 1, 2])
    tail.add_(paddle.ones([2], "float64"))
    assert array.tolist() == [0, 8, 3]
    assert paddle.from_dlpack(array, copy=True).zero_().tolist() == [0, 0, 0] and array[1] == 8


def test_an_exported_tensor_is_shared_until_the_borrower_is_gone():
    x = matrix()
    row = paddle.from_dlpack(paddle.to_dlpack(x[1]))
    x.scale_(2)
    assert row.tolist() == [6, 8, 10]
    row[0] = -1
    del row
    gc.collect()
    assert x.tolist() == [[0, 2, 4], [-1, 8, 10]]
    assert x.view_link is None


def test_a_converted_function_reads_and_writes_shared_memory():
    array = np.ones(2, "float32")
    x, double = paddle.Tensor(array, zero_copy=True), paddle.jit.to_static(lambda x: x.scale_(2) + 0)
    for start in (1, 5, 7):
        array[:] = start
        assert double(x).tolist() == array.tolist() == [2 * start] * 2


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", paddle.uint16])
def test_dtypes_that_numpy_would_refuse_or_mistake(dtype):
    x = paddle.to_tensor([1.0, 3.0]).astype(dtype)
    y = paddle.from_dlpack(paddle.to_dlpack(x))
    assert y.dtype is x.dtype and y.astype("float32").tolist() == [1, 3]


def test_what_dlpack_refuses():
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(paddle.ones([1]).requires_grad_())
    with pytest.raises(TypeError, match="capsule"):
        paddle.from_dlpack([1])
    capsule = paddle.to_dlpack(matrix())
    paddle.from_dlpack(capsule)
    with pytest.raises(ValueError, match="used already"):
        paddle.from_dlpack(capsule)


@pytest.mark.parametrize(("x", "expected"), [(matrix().T, [0, 3, 1, 4, 2, 5]), (paddle.ones([6]), [1] * 6)])
def test_data_ptr_is_the_address_of_row_major_elements(x, expected):
    assert list((ctypes.c_float * 6).from_address(x.data_ptr())) == expected


def test_mapped_file(tmp_path):
    (tmp_path / "data").write_bytes(np.arange(4, dtype="float32").tobytes())
    raw = paddle.MmapStorage(tmp_path / "data", 16).get_slice(paddle.uint8, 4, 12)
    assert raw.view(paddle.float32).tolist() == [1, 2]


def test_a_slice_of_a_mapped_file_starts_at_a_byte_and_counts_elements(tmp_path):
    (tmp_path / "data").write_bytes(np.arange(8, dtype="float32").tobytes())
    storage = paddle.MmapStorage(tmp_path / "data", 32)
    assert storage.get_slice(paddle.float32, 8, 12).tolist() == [2, 3, 4, 5]  # as in Paddle
    assert storage.get_slice(paddle.float32, 8, step=2).tolist() == [2, 4, 6]
    with pytest.raises(ValueError, match="takes 32 bytes, but only 24"):
        storage.get_slice(paddle.float32, 8, 16)
