"""Sorting and Fourier transforms in compiled programs: their values, and that none returns to Python."""

from unittest import mock

import numpy as np
import pytest
import scipy.fft
from support import modes
from support.work import kernels_of, products_in, returns_to_python

import oarlock as paddle
from oarlock import fft
from oarlock.compiler.backends.cpu import profile
from oarlock.core import engine

chance = np.random.default_rng(0)


def natively(function, *arrays, mode=modes.native):
    """The results as arrays, and the kernels that ran."""
    results = []
    with mode as convert:
        kernels = kernels_of(lambda: results.extend(convert(function)(*map(paddle.to_tensor, arrays))))
    return [result.numpy() for result in results], kernels


def stable_order(line, descending):
    ranks = np.unique(line, return_inverse=True)[1]  # which takes all NaNs for one, and for the largest
    return np.argsort(-ranks if descending else ranks, kind="stable")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int8", "uint8"])
@pytest.mark.parametrize("mode", [modes.native, modes.symbolic, modes.eager], ids=str)
def test_sorting_keeps_the_order_of_ties_and_selection_finds_the_same_values(dtype, mode):
    x = chance.integers(-100, 100, (700, 3, 11)).astype(dtype)
    if x.dtype.kind == "f":
        x.flat[chance.integers(0, x.size, 400)] = [np.nan, -0.0, np.inf, -np.inf] * 100

    def orders(x):
        selections = [x.topk(k, 0, largest)[0] for largest in (False, True) for k in (2, 90)]
        return [x.argsort(0), x.argsort(0, True), x.transpose([2, 0, 1])[:, ::2].argsort(0), *selections]

    found, kernels = natively(orders, x, mode=mode)
    rising, falling = (np.apply_along_axis(stable_order, 0, x, descending) for descending in (False, True))
    strided = np.apply_along_axis(stable_order, 0, x.transpose(2, 0, 1)[:, ::2], False)
    selections = [np.take_along_axis(x, order[:k], 0) for order in (rising, falling) for k in (2, 90)]
    for ours, expected in zip(found, [rising, falling, strided, *selections], strict=True):
        np.testing.assert_array_equal(ours, expected)
    assert not returns_to_python(kernels)


@pytest.mark.parametrize("mode", [modes.native, modes.symbolic, modes.eager], ids=str)
@pytest.mark.parametrize(
    ("length", "largest", "smallest", "kth"),
    [  # as Paddle 3.3.1 gives them
        (7, [6], [0], 0),
        (40, [6, 27, 28, 16, 5, 38], [24, 9, 11, 13, 31, 22], 22),
        (
            60,
            [27, 16, 17, 39, 38, 49, 50, 6, 5, 28, 56, 58, 59, 54, 43, 51, 52, 40, 37, 36, 34, 32, 29, 47],
            [13, 53, 9, 57, 55, 2, 11, 46, 44, 20, 42, 22, 24, 35, 0, 31, 33, 37, 58, 34, 40, 59, 56, 36],
            36,
        ),
        (700, [27, 17, 39, 28, 5, 38, 49, 16, 6], [13, 11, 24, 20, 0, 22, 31, 9, 2], 2),
    ],
)
def test_selection_breaks_ties_as_paddle_does(length, largest, smallest, kth, mode):
    x, k = np.tile(np.arange(length) ** 2 % 11 % 4, (2, 1)).astype("float32"), len(largest)
    found, _ = natively(lambda x: [x.topk(k)[1], x.topk(k, largest=False)[1], x.kthvalue(k)[1]], x, mode=mode)
    assert [order.tolist() for order in found] == [[largest] * 2, [smallest] * 2, [kth] * 2]


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1, 1)])
def test_sorting_next_to_nothing(shape):
    found, _ = natively(lambda x: [x.argsort(1), x.topk(0)[1]], np.zeros(shape, "float32"))
    assert [order.shape for order in found] == [shape, (shape[0], 0)] and not found[0].any()


def assert_close(found, expected):
    bound = 8 * np.finfo(found.dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=bound)


@pytest.mark.parametrize(
    ("length", "dtype", "mode"),
    [(1, "float32", modes.native), (13, "float64", modes.symbolic), (512, "float32", modes.symbolic),
     (630, "float64", modes.native), (286, "float32", modes.native)],
    ids=str,
)  # fmt: skip
def test_transforms_short_and_long(length, dtype, mode):
    x, y = chance.standard_normal((2, 7, length, 3)).astype(dtype)

    def transforms(library, x, z):
        return [library.fft(z, axis=1), library.ifft(z, axis=1), library.rfft(x, axis=1), library.irfft(z, length, 1)]

    found, kernels = natively(lambda x, y: transforms(fft, x, paddle.complex(x, y)), x, y, mode=mode)
    for ours, expected in zip(found, transforms(scipy.fft, x.astype("float64"), x.astype("float64") + 1j * y)):
        assert_close(ours, expected)
    assert not returns_to_python(kernels)


def test_a_large_prime_length_goes_to_numpy():
    x = chance.standard_normal((9, 1009))
    (found,), kernels = natively(lambda x: [fft.rfft(x)], x)
    assert_close(found, scipy.fft.rfft(x))
    assert returns_to_python(kernels) == ["half_spectrum"]


@pytest.mark.parametrize("norm", ["backward", "ortho"])
def test_only_the_frequencies_that_matter_are_computed(norm):
    def filtered(library, x, weights, spectrum):
        whole = library.rfft2(x, norm=norm)
        spectrum[:, :3, :2], spectrum[:, -3:, :2] = whole[:, :3, :2] * weights, whole[:, -3:, :2]
        return library.irfft2(spectrum, norm=norm)

    def with_gradient(x, weights, seed):
        x.stop_gradient = False
        y = filtered(fft, x, weights, paddle.zeros([5, 256, 129], "complex128"))
        return [y, *paddle.grad(y, x, seed)]

    x, seed = chance.standard_normal((2, 5, 256, 256))
    weights = chance.standard_normal((3, 4)).view("complex128")
    (y, gradient), kernels = natively(with_gradient, x, weights, seed)
    assert_close(y, filtered(scipy.fft, x, weights, np.zeros((5, 256, 129), "complex128")))
    assert_close(gradient, filtered(scipy.fft, seed, weights.conj(), np.zeros((5, 256, 129), "complex128")))
    assert not returns_to_python(kernels)
    assert 0 < sum(kernel.flops for kernel in products_in(kernels)) < 40 * x.size
    assert sum(kernel.nbytes for kernel in kernels) < 12 * x.nbytes


def test_complex_products_and_elementary_functions_stay_native():
    def mixed(x, y):
        z = paddle.einsum("bix,iox->box", x, y) / paddle.exp(x)
        return [z.conj().sum(1), paddle.asinh(paddle.real(z))]

    x, y = (chance.standard_normal((4, 4, 10)).view("complex128") for _ in range(2))
    found, kernels = natively(mixed, x, y)
    z = np.einsum("bix,iox->box", x, y) / np.exp(x)
    assert_close(found[0], z.conj().sum(1))
    assert_close(found[1], np.arcsinh(z.real))
    assert not returns_to_python(kernels)


@pytest.mark.parametrize(("batch", "mode"), [(1, modes.native), (3, modes.native), (3, modes.symbolic)], ids=str)
def test_a_product_for_each_frequency_leaves_its_weights_in_place(batch, mode):
    def with_gradients(x, weights, seed):
        x.stop_gradient = weights.stop_gradient = False
        y = paddle.einsum("bixy,ioxy->boxy", x.transpose([0, 3, 1, 2]), weights)
        return [y, *paddle.grad(y, [x, weights], seed)]

    x, weights, seed = map(chance.standard_normal, [(batch, 5, 7, 6), (6, 4, 5, 7), (batch, 4, 5, 7)])
    found, kernels = natively(with_gradients, x, weights, seed, mode=mode)
    assert_close(found[0], np.einsum("bxyi,ioxy->boxy", x, weights))
    assert_close(found[1], np.einsum("boxy,ioxy->bxyi", seed, weights))
    assert_close(found[2], np.einsum("bxyi,boxy->ioxy", x, seed))
    assert batch == 1 or mode is modes.symbolic or not products_in(kernels)


def test_a_truncated_transform_keeps_a_convolutional_network_channels_last():
    def layer(x, weight):
        x = paddle.nn.functional.conv2d(x, weight)
        return [fft.irfft(fft.rfft(x)[..., :3], 32) + x]

    x, weight = chance.standard_normal((2, 3, 5, 32)), chance.standard_normal((16, 3, 1, 1))
    (found,), kernels = natively(layer, x, weight)
    mixed = np.einsum("bixy,oi->boxy", x, weight[..., 0, 0])
    assert_close(found, scipy.fft.irfft(scipy.fft.rfft(mixed)[..., :3], 32) + mixed)
    assert [kernel.step.column.size for kernel in products_in(kernels)] == [16] * 3


def test_eager_code_transforms_and_sorts_large_tensors_natively():
    x = chance.standard_normal((300, 256))
    (spectrum, order), kernels = natively(lambda x: [fft.rfft(x), x.argsort(1)], x, mode=modes.eager)
    assert_close(spectrum, scipy.fft.rfft(x))
    np.testing.assert_array_equal(order, x.argsort(1))
    assert {"fourier", "sorting"} <= {kernel.name for kernel in kernels} and not returns_to_python(kernels)


def test_a_large_eager_transform_and_its_gradient_are_one_call_each():
    x, seed = (paddle.to_tensor(chance.standard_normal(shape)) for shape in [(16, 64, 64), (16, 64, 33, 2)])
    x.stop_gradient, seed = False, paddle.as_complex(seed)
    with profile.collecting(calls := []):
        spectrum = fft.rfft2(x, norm="ortho")
        (grad,) = paddle.grad(spectrum, x, seed)
    assert_close(spectrum.numpy(), scipy.fft.rfft2(x.numpy(), norm="ortho"))
    assert_close(grad.numpy(), scipy.fft.ifft2(seed.numpy(), (64, 64), norm="ortho").real)
    assert len(calls) == 2


def test_an_eager_transform_is_not_compiled_for_each_length():
    with mock.patch.object(engine, "compile_block", wraps=engine.compile_block) as compiling:
        for length in range(400, 430):
            x = chance.standard_normal((200, length))
            assert_close(fft.rfft(paddle.to_tensor(x), norm="forward").numpy(), scipy.fft.rfft(x, norm="forward"))
    assert compiling.call_count <= 10
