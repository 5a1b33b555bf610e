"""What layers and functions do beyond the op table: state, randomness, and passing their arguments on."""

from functools import partial

import numpy as np
import pytest
from support.modes import MODES, backend

import oarlock as paddle
from oarlock import nn
from oarlock.core.graph import Graph
from oarlock.core.recording import trace
from oarlock.core.state import local
from oarlock.ir.sizes import fresh_symbol
from oarlock.nn import functional as F
from oarlock.nn.functional import resizing


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=tolerance, atol=tolerance)


@pytest.fixture(autouse=True)
def seeded():
    paddle.seed(0)


@pytest.mark.parametrize(
    ("layer", "function"),
    [
        (nn.Softplus(2, 1), lambda x: F.softplus(x, beta=2, threshold=1)),
        (nn.Softmax2D(), lambda x: F.softmax(x, dim=1)),
        (nn.GLU(dim=1), lambda x: F.glu(x, axis=1)),
        (nn.MaxPool2D(3, 2, 1, ceil_mode=True), lambda x: F.max_pool2d(x, 3, stride=2, padding=1, ceil_mode=True)),
        (nn.AvgPool2D(3, 2, 1, exclusive=False), lambda x: F.avg_pool2d(x, 3, stride=2, padding=1, exclusive=False)),
        (nn.AdaptiveAvgPool2d(2, "NHWC"), lambda x: F.adaptive_avg_pool2d(x, 2, data_format="NHWC")),
        (nn.ReflectionPad2D(1), lambda x: F.pad(x, [1, 1, 1, 1], mode="reflect")),
        (nn.ConstantPad2D([1, 0, 0, 2], 3.0), lambda x: F.pad(x, [1, 0, 0, 2], value=3.0)),
        (nn.GroupNorm(2, 4, eps=0.5), lambda x: F.group_norm(x, 2, epsilon=0.5)),
        (nn.LayerNorm([5, 6], 0.5), lambda x: F.layer_norm(x, [5, 6], epsilon=0.5)),
        (nn.InstanceNorm2D(4, 0.5), lambda x: F.instance_norm(x, eps=0.5)),
        (nn.BatchNorm(4, act="relu").eval(), lambda x: F.relu(x / (1 + 1e-5) ** 0.5)),
        (nn.Flatten(), lambda x: x.reshape([2, -1])),
        (nn.Unflatten(3, [2, -1]), lambda x: x.reshape([2, 4, 5, 2, 3])),
    ],
    ids=lambda item: type(item).__name__,
)
def test_a_layer_passes_its_arguments_on(layer, function):
    x = paddle.randn([2, 4, 5, 6])
    assert_close(layer(x), function(x))


def test_convolution_layers():
    x, conv = paddle.randn([1, 2, 4, 5]), nn.Conv2D(2, 3, 3, padding=[1, 2], padding_mode="circular")
    wrapped = np.pad(x.numpy(), [(0, 0), (0, 0), (1, 1), (2, 2)], "wrap")
    assert_close(conv(x), F.conv2d(paddle.to_tensor(wrapped), conv.weight))
    assert nn.Conv1DTranspose(2, 4, 3, 2, 0, 1, 2)(x[:, :, 0]).shape == [1, 4, 12]
    assert nn.Conv2DTranspose(2, 1, 3, 2, output_padding=1)(x, output_size=[9, 12]).shape == [1, 1, 9, 12]


def test_batch_norm_keeps_biased_running_statistics():
    norm, x = nn.BatchNorm2D(3, momentum=0.8), paddle.randn([4, 3, 2, 2]) * 2 + 1
    norm(x)
    mean, variance = 0.2 * x.numpy().mean((0, 2, 3)), 0.8 + 0.2 * x.numpy().var((0, 2, 3))
    assert_close(norm.eval()(x), (x.numpy() - mean[:, None, None]) / np.sqrt(variance[:, None, None] + 1e-5))
    assert_close(norm._mean, mean)
    assert_close(norm._variance, variance)
    frozen = nn.BatchNorm2D(3, use_global_stats=True)
    frozen(x)
    assert frozen._mean.tolist() == [0, 0, 0]


def test_sync_batch_norm_takes_over_the_tensors():
    model = nn.Sequential(nn.BatchNorm1D(2, bias_attr=False))
    before = model.state_dict()
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert isinstance(converted[0], nn.SyncBatchNorm)
    assert {key: id(t) for key, t in converted.state_dict().items()} == {key: id(t) for key, t in before.items()}


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_only_the_first_maximum_gets_the_gradient(mode):
    x = paddle.to_tensor(np.zeros((2, 1, 3, 3), "float32"), stop_gradient=False)
    with mode as convert:
        convert(lambda x: F.max_pool2d(x, 3, 2, 1))(x).sum().backward()
    assert x.grad[1, 0].tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 0]]


WEIGHT = np.linspace(-1, 1, 36, dtype="float32").reshape(2, 2, 3, 3)
OF_ANY_SIZE = {
    "conv": lambda x: F.conv2d(x, paddle.to_tensor(WEIGHT), stride=2, padding="SAME"),
    "transposed": lambda x: F.conv2d_transpose(x, paddle.to_tensor(WEIGHT), stride=2, padding=1, output_padding=1),
    "max": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "unpool": lambda x: F.max_unpool2d(*F.max_pool2d(x, 3, 3, 1, return_mask=True), 3, output_size=x.shape),
    "average": lambda x: F.avg_pool2d(x, 3, 2, "SAME"),
    "global": lambda x: F.adaptive_avg_pool2d(x, 1),
    "adaptive average": lambda x: F.adaptive_avg_pool2d(x, [3, None]),
    "adaptive max": lambda x: F.adaptive_max_pool2d(x, 3),
    "batch": lambda x: F.batch_norm(x, paddle.zeros([2]), paddle.ones([2]), training=True),
    "group": lambda x: F.group_norm(x, 2),
    "layer": lambda x: F.layer_norm(x, x.shape[2:]),
    "pad": lambda x: F.pad(x, [1, 2, 0, 1], "reflect"),
}


@pytest.mark.parametrize("name", OF_ANY_SIZE)
def test_one_graph_serves_every_image_size(name):
    function, like = OF_ANY_SIZE[name], paddle.ones([1]).ir_type
    with backend("reference"):
        batch, height, width = (fresh_symbol() for _ in range(3))
        graph = Graph(trace(lambda x: [function(x)], [like.with_shape([batch, 2, height, width])], [True]), name)
        for shape in ([2, 2, 5, 8], [1, 2, 6, 7]):
            x = paddle.randn(shape)
            x.stop_gradient = False
            actual, expected = graph([x])[0], function(x)
            weights = paddle.randn(expected.shape)
            assert_close(actual, expected)
            assert_close(paddle.grad(actual, x, weights)[0], paddle.grad(expected, x, weights)[0])


@pytest.mark.parametrize("name", OF_ANY_SIZE)
def test_checks_do_not_fix_the_batch_size(name):
    batch, decisions = fresh_symbol(), {}

    def recorded(x):
        result = OF_ANY_SIZE[name](x)
        decisions.update(local.state.recording.decisions)
        return [result]

    trace(recorded, [paddle.ones([1]).ir_type.with_shape([batch, 2, 6, 7])], [True], hints={batch.text: 5})
    assert not [size for (size, relation), holds in decisions.items() if relation == "==" and holds]


def test_a_lone_window_may_overhang():
    x = paddle.randn([1, 1, 5, 7])
    assert_close(F.avg_pool2d(x, 7).item(), x.numpy().mean())


def test_large_operands_give_what_small_ones_do():
    """Above a size, eager code runs these as compiled kernels."""
    layers = (
        nn.Conv2D(4, 4, 3, padding=1),
        nn.BatchNorm2D(4),
        nn.MaxPool2D(3, 1, 1),
        nn.LayerNorm(8),
        nn.GELU(),
        nn.Softmax(),
    )
    model, sample, weights = nn.Sequential(*layers), paddle.randn([1, 4, 8, 8]), paddle.randn([8])
    results = []
    for copies in (1, 64):
        x = sample.tile([copies, 1, 1, 1]).detach()
        x.stop_gradient = False
        y = model(x)
        (y * weights).sum().backward()
        results.append(paddle.stack([y[-1], x.grad[-1]]))
    assert_close(*results, tolerance=1e-4)


@pytest.mark.parametrize(
    ("mode", "kept", "evaluated"), [("upscale_in_train", 4 / 3, 1), ("downscale_in_infer", 1, 0.75)]
)
def test_dropout(mode, kept, evaluated):
    x, layer = paddle.ones([4000]), nn.Dropout(0.25, mode=mode)
    x.stop_gradient = False
    y = layer(x)
    y.sum().backward()
    assert_close(np.unique(y.numpy()), [0, kept])
    assert (y.numpy() == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert_close(x.grad, y)
    assert (layer(x) != y).any()
    assert_close(layer.eval()(x), np.full(4000, evaluated))


def test_dropout_extremes():
    x = paddle.ones([3])
    assert F.dropout(x, 0) is x
    assert F.dropout(x, 1).tolist() == F.dropout(x, paddle.ones([1])).tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="between 0 and 1"):
        F.dropout(x, 1.5)
    assert F.dropout(x, 1, inplace=True) is x and x.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("drop", "rank"), [(F.dropout1d, 1), (F.dropout2d, 2), (F.dropout3d, 3), (F.feature_alpha_dropout, 2)]
)
def test_whole_channels_are_dropped(drop, rank):
    y = drop(paddle.ones([6, 7, *[3] * rank])).numpy().reshape(42, -1)
    assert (y == y[:, :1]).all() and len(np.unique(y)) == 2


def test_alpha_dropout_keeps_the_moments():
    y = nn.AlphaDropout(0.3)(paddle.randn([10000])).numpy()
    assert (y.mean(), y.std()) == pytest.approx((0, 1), abs=0.04)


def test_random_activations():
    slopes = -nn.RReLU(0.2, 0.4)(-paddle.ones([1000])).numpy()
    assert (slopes.min(), slopes.max()) == pytest.approx((0.2, 0.4), abs=0.005)
    logits = paddle.to_tensor(np.log([[0.2, 0.8]] * 4000), stop_gradient=False)
    picks = F.gumbel_softmax(logits, hard=True)
    picks[:, 0].sum().backward()
    assert set(picks.numpy().ravel()) == {0, 1} and (logits.grad[:, 0] > 0).all()
    assert picks.numpy().mean(0) == pytest.approx([0.2, 0.8], abs=0.03)


def test_in_place_activations_are_differentiable():
    x = paddle.to_tensor([-2.0, 3.0], stop_gradient=False)
    y = x * 1
    assert F.leaky_relu_(y, 0.5) is y
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([-1, 3], [0.5, 1])


def test_embedding_options():
    table = nn.Embedding(
        3, 2, padding_idx=0, max_norm=1.0, scale_grad_by_freq=True, weight_attr=nn.initializer.Constant(2)
    )
    table(paddle.to_tensor([0, 1, 1])).sum().backward()
    assert_close(table.weight, [[0, 0], [0.5**0.5] * 2, [2, 2]])
    assert table.weight.grad.tolist() == [[0, 0], [1, 1], [0, 0]]


@pytest.mark.parametrize(("dim", "lengths"), [(0, [3]), (1, [2]), (None, [])])
def test_weight_norm(dim, lengths):
    conv, x = nn.Conv1D(2, 3, 2), paddle.randn([1, 2, 4])
    before = conv(x).numpy()
    nn.utils.weight_norm(conv, dim=dim)
    assert list(conv.state_dict()) == ["bias", "weight_v", "weight_g"] and conv.weight_g.shape == lengths
    conv.weight_g.set_value(conv.weight_g * 2)
    conv(x).sum().backward()
    assert_close((conv.weight_v.grad * conv.weight_v).sum(), 0)
    nn.utils.remove_weight_norm(conv)
    assert_close(conv(x), 2 * before)
    assert list(conv.state_dict()) == ["bias", "weight"]


def test_spectral_norm_converges():
    fc = nn.utils.spectral_norm(nn.Linear(4, 3), n_power_iterations=10)
    (fc(paddle.ones([4])) + fc(paddle.ones([4]))).sum().backward()
    assert list(fc.state_dict()) == ["bias", "weight_orig", "weight_u", "weight_v"]
    assert_close((fc.weight_orig.grad * fc.weight_orig).sum(), 0)
    for weight in (fc.weight, nn.SpectralNorm([4, 3], 1, 30)(fc.weight_orig)):
        assert_close(np.linalg.norm(weight.numpy(), 2), 1, tolerance=1e-3)


def test_parameters_as_a_vector():
    fc = nn.Linear(2, 1)
    nn.utils.vector_to_parameters(paddle.to_tensor([1.0, 2.0, 3.0]), fc.parameters())
    assert fc.weight.tolist() == [[1], [2]] and nn.utils.parameters_to_vector(fc.parameters()).tolist() == [1, 2, 3]


def test_gradient_clipping():
    fc = nn.Linear(2, 1)
    fc(paddle.to_tensor([2.0, -2.0])).sum().backward()
    assert nn.utils.clip_grad_norm_(fc.parameters(), 1.5).item() == 3
    nn.utils.clip_grad_value_(fc.parameters(), 0.75)
    assert_close(fc.weight.grad, [[0.75], [-0.75]])
    assert_close(fc.bias.grad, [0.5])
    fc.bias.grad = paddle.to_tensor([np.inf])
    with pytest.raises(RuntimeError, match="not finite"):
        nn.utils.clip_grad_norm_(fc.parameters(), 1, error_if_nonfinite=True)


@pytest.mark.parametrize("make", [partial(nn.Conv2D, 2, 2, 1), partial(nn.GroupNorm, 1, 2), partial(nn.LayerNorm, 2)])
def test_the_bias_goes_to_the_weights_device(make, monkeypatch):
    moved = []
    monkeypatch.setattr(nn.layer.layers, "move_in_place", lambda tensor, device: moved.append((tensor.name, device)))
    layer = make(device="gpu")
    assert moved == [(layer.weight.name, "gpu"), (layer.bias.name, "gpu")]


def test_a_given_table_gets_its_padding_row_cleared():
    given = paddle.ones([2, 1])
    assert nn.Embedding(2, 1, padding_idx=0, _weight=given).weight.tolist() == [[0], [1]]
    assert given.tolist() == [[1], [1]]


def test_unpooling_takes_its_output_size_at_the_call():
    pool = nn.MaxPool1D(2, return_mask=True)
    pooled, positions = pool(paddle.to_tensor([[[1.0, 2, 4, 3, 9]]]))
    assert nn.MaxUnPool1D(pool.kernel_size)(pooled, positions, [1, 1, 5]).tolist() == [[[0, 2, 4, 0, 0]]]


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda: nn.Conv2D(1, 1, 1, weight_attr=False), "weight_attr"),
        (lambda: F.cross_entropy(paddle.ones([1, 2]), paddle.to_tensor([0]), label_smoothing=1.5), "label_smoothing"),
        (lambda: nn.utils.clip_grad_value_([], -1), "clip_value"),
    ],
)
def test_a_senseless_argument_is_named(call, argument):
    with pytest.raises(ValueError, match=argument):
        call()


def test_rrelu_takes_the_mean_slope_in_a_program_cloned_for_testing():
    main = paddle.static.Program()
    with paddle.static.program_guard(main, paddle.static.Program()):
        y = nn.RReLU(0.2, 0.4)(paddle.static.data("x", [8]))
    feed = {"x": np.full(8, -1, "float32")}
    assert_close(paddle.static.Executor().run(main.clone(for_test=True), feed, [y])[0], np.full(8, -0.3))


def test_fused_linear_with_a_transposed_weight():
    layer, points = paddle.incubate.nn.FusedLinear(2, 3, transpose_weight=True), np.float32([[1, 2], [-3, 0.5]])
    np.testing.assert_allclose(layer(paddle.to_tensor(points)).numpy(), points @ layer.weight.numpy().T, atol=1e-6)


def test_a_small_resizing_is_compiled_once_it_has_been_repeated(monkeypatch):
    monkeypatch.setattr(resizing, "_CALLS_BEFORE_COMPILING", 1)
    upsample, x = nn.Upsample([5], mode="linear", align_corners=True), paddle.to_tensor([[[0.0, 4.0, 12.0]]])
    results = [upsample(x), upsample(x)]
    monkeypatch.delattr(resizing, "_blended")
    assert [result.tolist() for result in (*results, upsample(x))] == [[[[0, 2, 4, 8, 12]]]] * 3
