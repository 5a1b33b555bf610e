import copy
import pickle

import numpy as np
import pytest
from support.modes import MODES

import oarlock as paddle


def matrix(**options):
    return paddle.to_tensor([[1.0, 5.0, 2.0], [4.0, 4.0, -1.0]], **options)


@pytest.mark.parametrize(
    ("make", "dtype", "values"),
    [
        (lambda: paddle.to_tensor(1.5), "float32", 1.5),
        (lambda: paddle.to_tensor([[1], [True]]), "int64", [[1], [1]]),
        (lambda: paddle.to_tensor(np.ones(1)), "float64", [1]),
        (lambda: paddle.to_tensor([paddle.ones([]), 2]), "float32", [1, 2]),
        (lambda: paddle.tensor([1, 2], dtype=paddle.int8, device="cpu"), "int8", [1, 2]),
        (lambda: paddle.as_tensor([1j]), "complex64", [1j]),
        (lambda: paddle.asarray([1], dtype="float16"), "float16", [1]),
        (lambda: paddle.from_numpy(np.int16([3])), "int16", [3]),
        (lambda: paddle.assign([1.5, 2]), "float64", [1.5, 2]),
        (lambda: paddle.assign(3), "int64", [3]),
        (lambda: paddle.Tensor([1, 2]), "float32", [1, 2]),
        (lambda: paddle.Tensor(np.int32([1]), paddle.CPUPlace()), "int32", [1]),
        (lambda: paddle.Tensor(1, 2), "float32", [[0, 0]]),
        (lambda: paddle.Tensor(), "float32", []),
        (lambda: paddle.LongTensor([2.0, 3.0]), "int64", [2, 3]),
        (lambda: paddle.BoolTensor(1, 2), "bool", [[False, False]]),
        (lambda: paddle.ones([1], "int32").new_full([2], 7), "int32", [7, 7]),
        (lambda: paddle.ones([1], "int32").new_ones(1, 2, device="cpu"), "int32", [[1, 1]]),
        (lambda: paddle.ones([1]).to("cpu", "int8"), "int8", [1]),
        (lambda: paddle.ones([1]).to(paddle.ones([], "bool")), "bool", [True]),
        (lambda: paddle.ones([1]).to(dtype=np.float64, blocking=False), "float64", [1]),
        (lambda: paddle.ones([1]).long(), "int64", [1]),
    ],
)
def test_dtype_and_values(make, dtype, values):
    tensor = make()
    assert (str(tensor.dtype), paddle.tolist(tensor)) == (f"paddle.{dtype}", values)


def test_to_tensor_copies_and_makes_a_leaf():
    array, source = np.zeros(2), matrix(stop_gradient=False)
    tensor, fresh = paddle.to_tensor(array), paddle.to_tensor(source * 2, stop_gradient=False)
    array[0] = 1
    fresh.sum().backward()
    assert tensor.tolist() == [0, 0]
    assert fresh.is_leaf and source.grad is None


def test_asarray_copies_only_on_request():
    x = matrix()
    assert paddle.asarray(x) is x and paddle.asarray(x, copy=True) is not x
    with pytest.raises(ValueError, match="without a copy"):
        paddle.asarray([1], copy=False)


def test_questions_about_dtypes():
    tensors = [paddle.ones([1], dtype) for dtype in ("bool", "uint8", "bfloat16", "complex64")]
    assert [paddle.is_integer(t) for t in tensors] == [False, True, False, False]
    assert [t.is_floating_point() for t in tensors] == [False, False, True, False]
    assert [t.is_complex() for t in tensors] == [False, False, False, True]
    assert paddle.is_tensor(tensors[0]) and not paddle.is_tensor(np.ones(1))


def test_limits():
    assert (paddle.iinfo(paddle.int8).min, paddle.iinfo("uint8").max) == (-128, 255)
    assert (paddle.finfo("bfloat16").eps, paddle.finfo("complex64").eps) == (2**-7, 2**-23)
    assert paddle.finfo("float32").resolution == pytest.approx(1e-6)
    with pytest.raises(ValueError, match="integer dtype"):
        paddle.iinfo("float32")


def test_layout_questions():
    x = paddle.zeros([2, 3, 4], "int16")
    assert (x.strides, x.stride(-2), x.dim(), x.element_size()) == ([12, 4, 1], 4, 3, 2)
    assert (x.T.shape, x.mT.shape, paddle.zeros([]).strides) == ([4, 3, 2], [2, 4, 3], [])


def test_names_are_distinct_and_can_be_set():
    a, b = matrix(), matrix()
    assert a.name == a.name != b.name
    a.name = "weights"
    assert a.name == "weights"


def test_set_value_keeps_the_layout_and_the_gradient():
    x = paddle.to_tensor(np.zeros((2, 3), "float32"), stop_gradient=False)
    x.raw_value = np.asfortranarray(x.raw_value)
    x.set_value(matrix().numpy())
    assert x.raw_value.flags.f_contiguous and x.tolist() == matrix().tolist() and not x.stop_gradient
    for wrong in (np.zeros((3, 2), "float32"), np.zeros((2, 3), "float64"), np.zeros(6, "float32")):
        with pytest.raises(ValueError, match=r"float32\[2, ?3\]"):
            x.set_value(wrong)


def test_data_and_detach_share_data_but_no_gradient():
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    x.data.add_(paddle.ones([2]))
    detached = x.detach()
    x.data = paddle.to_tensor([5.0, 6.0])
    assert detached.tolist() == [5, 6] and detached.stop_gradient
    x.data = paddle.ones([3], "float64")
    (x * 2).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("duplicate", [paddle.clone, paddle.assign])
def test_a_copy_of_a_leaf_can_be_written(mode, duplicate):
    def function(x):
        result = duplicate(x)
        result[0] = 0
        return result

    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    with mode as convert:
        convert(function)(x).sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([1, 2], [0, 1])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_leaves(duplicate):
    x = matrix(dtype="bfloat16", stop_gradient=False)
    x.note = ["mine"]
    first, second = duplicate([x, x])
    first.data.zero_()
    first.sum().backward()
    assert first is second and first.dtype is paddle.bfloat16
    assert first.note == x.note and first.note is not x.note
    assert x.grad is None and x.tolist() == matrix().tolist()


def test_numpy_protocol():
    x = matrix()
    array = np.asarray(x)
    array[0, 0] = 9
    assert x[0, 0].item() == 1 and np.array(x, "int8").dtype == np.int8
    assert isinstance(np.ones(3, "float32") + x, paddle.Tensor)


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ([[11.0, 5.0], [4.0, -1.0]], "[[11.,  5.],\n        [ 4., -1.]]"),
        ([1, -20], "[ 1 , -20]"),
        ([True, False], "[True , False]"),
        (1.5, "1.50000000"),
        ([0.5, float("nan")], "[0.50000000, nan       ]"),
        (list(range(2000)), "[0   , 1   , 2   , ..., 1997, 1998, 1999]"),
    ],
)
def test_repr_is_paddles(data, text):
    x = paddle.to_tensor(data)
    facts = f"shape={x.shape}, dtype={x.numpy().dtype}, place=Place(cpu), stop_gradient=True"
    assert repr(x) == f"Tensor({facts},\n       {text})"


def test_print_options_and_format():
    paddle.set_printoptions(precision=2)
    try:
        assert str(paddle.to_tensor([1 / 3])).endswith("[0.33])")
    finally:
        paddle.set_printoptions(precision=8)
    assert f"{paddle.to_tensor([1 / 3]):.1f} {paddle.to_tensor(2)}" == "0.3 2"


@pytest.mark.parametrize(
    "use_gpu",
    [
        lambda: paddle.set_device("gpu:0"),
        lambda: paddle.CUDAPlace(0),
        lambda: matrix().cuda(),
        lambda: matrix(place="gpu"),
        lambda: paddle.zeros([1], device="cuda"),
        lambda: paddle.device.cuda.max_memory_allocated(),
    ],
)
def test_gpus_are_refused(use_gpu):
    with pytest.raises(ValueError, match="is not available"):
        use_gpu()


def test_the_cpu_is_the_device():
    assert paddle.set_device("cpu") == matrix().place == paddle.CPUPlace()
    assert paddle.get_device() == "cpu" and not paddle.is_compiled_with_cuda()


def test_copy_takes_the_shape_of_its_source():
    x = matrix()
    x.copy_(paddle.to_tensor([1.0, 2.0, 3.0]))
    assert x.tolist() == [1, 2, 3]


def test_get_tensor_reads_and_replaces_the_data():
    x = matrix(stop_gradient=False)
    handle = x.value().get_tensor()
    assert (handle.shape(), np.array(handle)[0].tolist()) == ([2, 3], [1, 5, 2])
    for array in (np.ones((2, 3), "float32"), np.arange(2.0)):
        handle.set(array, paddle.CPUPlace())
        np.testing.assert_array_equal(x.numpy(), array, strict=True)
        assert x.is_leaf and not x.stop_gradient


def test_trapezoids_are_methods():
    assert (matrix().trapezoid().tolist(), matrix()[0].cumulative_trapezoid().tolist()) == ([6.5, 5.5], [3, 6.5])


def test_reconstruct_from_takes_another_tensors_place():
    x, weight = paddle.zeros([3], "int32"), paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    x.reconstruct_from_(weight * 3)
    x.sum().backward()
    assert (x.tolist(), weight.grad.tolist()) == ([3, 6], [3, 3])


def test_dtypes_have_paddles_numbers():
    assert [dtype.value for dtype in (paddle.bool, paddle.int64, paddle.float32, paddle.bfloat16)] == [1, 9, 10, 16]
