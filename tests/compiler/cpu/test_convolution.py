"""Convolutions large enough for each algorithm and each way of packing, against float64 sums in NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.compiler.backends.cpu import profile
from oarlock.compiler.backends.cpu.codegen import sliding
from oarlock.compiler.schedule import steps as S


def expected(x, weight, seed, stride, padding):
    """The result, and the gradients that `seed` gives the input and the weight."""
    x, weight, seed = (array.astype("float64") for array in (x, weight, seed))
    padded = np.pad(x, [(0, 0), (0, 0), *[(p, p) for p in padding]])
    seen = sliding_window_view(padded, weight.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    spread, total = np.einsum("nopq,ocuv->uvncpq", seed, weight, optimize=True), np.zeros_like(padded)
    for u, v in np.ndindex(weight.shape[2:]):
        total[:, :, u::stride, v::stride][:, :, : seed.shape[2], : seed.shape[3]] += spread[u, v]
    return (
        np.einsum("ncpquv,ocuv->nopq", seen, weight, optimize=True),
        total[:, :, padding[0] : padding[0] + x.shape[2], padding[1] : padding[1] + x.shape[3]],
        np.einsum("ncpquv,nopq->ocuv", seen, seed, optimize=True),
    )


def multiplications(calls):
    steps = [kernel.step for call in calls for kernel in call.kernels if isinstance(kernel.step, S.Contraction)]
    return sum(np.prod([axis.size for axis in (*s.batch, *s.rows, s.column, *s.depth)]) for s in steps)


def run(x_shape, weight_shape, stride, padding, spec=None):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape).astype("float32") for shape in (x_shape, weight_shape)]
    x, weight = (paddle.to_tensor(array, stop_gradient=False) for array in arrays)

    def convolve(x):
        return F.conv2d(x, weight, stride=stride, padding=list(padding))

    converted = paddle.jit.to_static(convolve, input_spec=spec, full_graph=True)
    if spec:  # general code is tuned for the first sizes that it sees
        converted(paddle.ones([4, x_shape[1], 48, 40]).requires_grad_())
    with profile.collecting(calls := []):
        y = converted(x)
        seed = rng.standard_normal(y.shape).astype("float32")
        y.backward(paddle.to_tensor(seed))
    for found, wanted in zip((y, x.grad, weight.grad), expected(*arrays, seed, stride, padding)):
        np.testing.assert_allclose(found.numpy(), wanted, rtol=0, atol=2e-5 * wanted.std())
    return calls, y.size * weight.size // weight_shape[0]


@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "padding"),
    [
        ((2, 64, 28, 28), (64, 64, 3, 3), (1, 1)),
        ((3, 67, 29, 22), (83, 67, 3, 3), (0, 2)),
        ((4, 256, 9, 40), (256, 256, 1, 3), (0, 1)),
    ],
)
def test_winograd_multiplies_less_and_stays_accurate(x_shape, weight_shape, padding):
    calls, plain = run(x_shape, weight_shape, 1, padding)
    assert multiplications(calls) < 0.6 * 3 * plain


def test_winograd_takes_unknown_sizes():
    spec = [paddle.static.InputSpec([None, 64, None, None])]
    calls, _ = run((1, 64, 5, 11), (64, 64, 3, 3), 1, (1, 1), spec)
    assert any(kernel.name.startswith("contraction 36x") for kernel in calls[0].kernels)


def test_an_input_gradient_does_not_multiply_wide_padding():
    calls, plain = run((8, 20, 12, 12), (50, 20, 5, 5), 1, (0, 0))
    assert multiplications(calls) == 3 * plain


@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "stride", "padding"),
    [
        ((2, 131, 15, 15), (200, 131, 3, 3), 2, (1, 1)),
        ((3, 257, 13, 11), (81, 257, 1, 1), 1, (0, 0)),
        ((2, 3, 33, 35), (70, 3, 7, 7), 2, (3, 3)),
    ],
)
def test_plain_convolutions_with_ragged_tiles(x_shape, weight_shape, stride, padding):
    run(x_shape, weight_shape, stride, padding)


@pytest.mark.parametrize(
    ("width", "channels", "stride"), [(3, 8, 1), (7, 8, 1), (11, 13, 1), (16, 13, 1), (18, 24, 2), (32, 8, 2)]
)
def test_a_depthwise_window_slides_over_any_width(width, channels, stride):
    rng = np.random.default_rng(width)
    x, w = rng.standard_normal((2, 6, width, channels)), rng.standard_normal((channels, 1, 5, 5))
    windows = sliding_window_view(np.pad(x, [(0, 0), (2, 2), (2, 2), (0, 0)]), (5, 5), (1, 2))
    wanted = np.einsum("nhwcuv,cuv->nhwc", windows[:, ::stride, ::stride], w[:, 0])

    @paddle.jit.to_static
    def convolve(x, w):
        y = F.conv2d(x, w, stride=stride, padding=2, groups=channels, data_format="NHWC")
        return y, y.sum((1, 2))

    y, sums = convolve(*[paddle.to_tensor(array, "float32") for array in (x, w)])
    np.testing.assert_allclose(y.numpy(), wanted, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(sums.numpy(), wanted.sum((1, 2)), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("height", "width"), [(1, 701), (2, 200), (5, 97)])
@pytest.mark.parametrize("is_width_known", [True, False])
def test_threads_share_the_row_along_which_a_window_slides(height, width, is_width_known):
    rng = np.random.default_rng(width)
    x, w = rng.standard_normal((1, height, width, 40)), rng.standard_normal((40, 1, 5, 5))
    windows = sliding_window_view(np.pad(x, [(0, 0), (2, 2), (2, 2), (0, 0)]), (5, 5), (1, 2))
    wanted, weight = np.einsum("nhwcuv,cuv->nhwc", windows, w[:, 0]), paddle.to_tensor(w, "float32")

    @paddle.jit.to_static(input_spec=[paddle.static.InputSpec([1, height, width if is_width_known else None, 40])])
    def convolve(x):
        y = F.conv2d(x, weight, padding=2, groups=40, data_format="NHWC")
        return y, y.sum((1, 2)), y.max((1, 2))

    with profile.collecting(calls := []):
        found = convolve(paddle.to_tensor(x, "float32"))
    for ours, theirs in zip(found, [wanted, wanted.sum((1, 2)), wanted.max((1, 2))], strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-4, atol=1e-3)
    window = max(calls[0].kernels, key=lambda kernel: kernel.flops).step
    assert window.parallel_loops and sliding.shifts_of(window, window.loops())


def test_a_depthwise_window_slides_over_an_unknown_width():
    w = np.random.default_rng(0).standard_normal((8, 1, 5, 5)).astype("float32")
    weight = paddle.to_tensor(w)

    @paddle.jit.to_static(input_spec=[paddle.static.InputSpec([1, 4, None, 8])])
    def convolve(x):
        y = F.conv2d(x, weight, padding=2, groups=8, data_format="NHWC")
        return y, y.sum((1, 2))

    for width in (20, 2, 5, 6, 13):
        x = np.random.default_rng(width).standard_normal((1, 4, width, 8)).astype("float32")
        windows = sliding_window_view(np.pad(x, [(0, 0), (2, 2), (2, 2), (0, 0)]), (5, 5), (1, 2))
        wanted, (y, sums) = np.einsum("nhwcuv,cuv->nhwc", windows, w[:, 0]), convolve(paddle.to_tensor(x))
        np.testing.assert_allclose(y.numpy(), wanted, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(sums.numpy(), wanted.sum((1, 2)), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("height", "stride", "padding", "taps"), [(1, 1, 2, 5), (2, 1, 2, 10), (3, 1, 2, 15), (3, 2, 2, 15), (4, 1, 2, 25)]
)
def test_a_depthwise_window_that_is_higher_than_its_input_skips_the_padding(height, stride, padding, taps):
    rng = np.random.default_rng(height)
    x, w = rng.standard_normal((2, height, 12, 16)), rng.standard_normal((16, 1, 5, 5))
    windows = sliding_window_view(np.pad(x, [(0, 0), (padding, padding), (2, 2), (0, 0)]), (5, 5), (1, 2))
    wanted = np.einsum("nhwcuv,cuv->nhwc", windows[:, ::stride], w[:, 0])
    with profile.collecting(calls := []):
        tensors = [paddle.to_tensor(array, "float32") for array in (x, w)]
        y = F.conv2d(*tensors, stride=(stride, 1), padding=(padding, 2), groups=16, data_format="NHWC")
    np.testing.assert_allclose(y.numpy(), wanted, rtol=1e-4, atol=1e-4)
    assert sum(kernel.flops for call in calls for kernel in call.kernels) == taps * wanted.size


def test_a_product_over_several_unknown_axes_may_have_no_depth():
    spec = paddle.static.InputSpec

    @paddle.jit.to_static(input_spec=[spec([None, 40, None]), spec([None, 48, None])])
    def product(x, y):
        return paddle.einsum("aib,ajb->ij", x, y)

    for depth in (30, 0):
        found = product(paddle.ones([20, 40, depth]), paddle.ones([20, 48, depth]))
        np.testing.assert_array_equal(found.numpy(), np.full((40, 48), 20 * depth))
