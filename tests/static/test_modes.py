"""Each layer that differs between training and eval mode, in each mode, by each way of running it."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from support.modes import backend

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn, static
from oarlock.nn.quant import quant_layers

X = np.random.default_rng(0).normal(1, 2, (4, 2, 3, 3)).astype("float32")
SEED = np.random.default_rng(1).normal(0, 1, X.shape).astype("float32")


def standardized(axes):
    return lambda x: (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def by_running(x):
    return x / np.sqrt(1 + 1e-5)


def same(x):
    return x


def on_grid(scale):
    return lambda x: np.round(np.clip(x / scale(x), -1, 1) * 127) * scale(x) / 127


by_batch = standardized((0, 2, 3))
RANDOM, OTHER = "differs from call to call", "is not compared with NumPy"


class Row(NamedTuple):
    make: Callable
    training: Callable | str
    testing: Callable | str
    updates_in: tuple[bool, ...] = ()
    """The values of `training` with which a call changes the state dict."""


class Calls(nn.Layer):
    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner

    def forward(self, x):
        return self.function(self, x)


def functional(function):
    return lambda: Calls(lambda self, x: function(x, self.training))


def reshaped(make, shape):
    def call(self, x):
        result = self.inner(x.reshape(shape))
        return (result[0] if isinstance(result, tuple) else result).reshape([-1, 2, 3, 3])

    return lambda: Calls(call, make())


def in_branch(self, x):
    return static.nn.cond(x.abs().sum() > 0, lambda: self.inner(x), lambda: x * 0)


def in_loop(self, x):
    start = (x.abs().sum() < 0).astype("int64")
    return static.nn.while_loop(lambda i, _: i < 1, lambda i, y: [i + 1, self.inner(y)], [start, x])[1]


def attention(x, training):
    return F.scaled_dot_product_attention(x, x, x, dropout_p=0.5, training=training)


BOTH, TRAINING = (True, False), (True,)
ROWS = {
    "batch_norm": Row(lambda: nn.BatchNorm2D(2), by_batch, by_running, TRAINING),
    "batch_norm_global": Row(lambda: nn.BatchNorm2D(2, use_global_stats=True), by_running, by_running),
    "batch_norm_never_global": Row(lambda: nn.BatchNorm2D(2, use_global_stats=False), by_batch, by_batch, BOTH),
    "batch_norm_in_branch": Row(lambda: Calls(in_branch, nn.BatchNorm2D(2)), by_batch, by_running, TRAINING),
    "batch_norm_in_loop": Row(lambda: Calls(in_loop, nn.BatchNorm2D(2)), by_batch, by_running, TRAINING),
    "older_batch_norm": Row(lambda: nn.BatchNorm(2), by_batch, by_running, TRAINING),
    "older_is_test": Row(lambda: nn.BatchNorm(2, is_test=True), by_batch, by_running, TRAINING),
    "older_global": Row(lambda: nn.BatchNorm(2, use_global_stats=True), by_running, by_running),
    "older_trainable": Row(lambda: nn.BatchNorm(2, trainable_statistics=True), by_batch, by_batch, BOTH),
    "older_both": Row(lambda: nn.BatchNorm(2, use_global_stats=True, trainable_statistics=True), *[by_running] * 2),
    "sync_batch_norm": Row(lambda: nn.SyncBatchNorm(2), by_batch, by_running, TRAINING),
    "instance_norm": Row(lambda: nn.InstanceNorm2D(2), standardized((2, 3)), standardized((2, 3))),
    "dropout": Row(nn.Dropout, RANDOM, same),
    "dropout_downscaled": Row(lambda: nn.Dropout(0.25, mode="downscale_in_infer"), RANDOM, lambda x: x * 0.75),
    "dropout_tensor_rate": Row(functional(lambda x, on: F.dropout(x, paddle.full([], 0.5), training=on)), RANDOM, same),
    "dropout_in_place": Row(functional(lambda x, on: F.dropout(x * 1, training=on, inplace=True)), RANDOM, same),
    "dropout2d": Row(nn.Dropout2D, RANDOM, same),
    "dropout3d": Row(reshaped(nn.Dropout3D, [-1, 6, 1, 1, 3]), RANDOM, same),
    "alpha_dropout": Row(nn.AlphaDropout, RANDOM, same),
    "feature_alpha_dropout": Row(nn.FeatureAlphaDropout, RANDOM, same),
    "rrelu": Row(lambda: nn.RReLU(0.1, 0.3), RANDOM, lambda x: np.where(x < 0, x * 0.2, x)),
    "rnn_dropout": Row(reshaped(lambda: nn.SimpleRNN(9, 9, 2, dropout=0.5), [-1, 2, 9]), RANDOM, OTHER),
    "attention_dropout": Row(functional(attention), RANDOM, OTHER),
    "spectral_norm": Row(lambda: nn.utils.spectral_norm(nn.Linear(3, 3)), OTHER, OTHER, TRAINING),
    "moving_scale": Row(quant_layers.MovingAverageAbsMaxScale, same, same, TRAINING),
    "moving_quanter": Row(
        quant_layers.FakeQuantMovingAverageAbsMax,
        on_grid(lambda x: (0.9 + np.abs(x).max()) / 1.9),
        on_grid(lambda x: 0.001),
        TRAINING,
    ),
}


def state_of(layer):
    return [tensor.numpy() for tensor in layer.state_dict().values()]


def called(function):
    def call():
        x = paddle.to_tensor(X, stop_gradient=False)
        y = function(x)
        return y.numpy(), paddle.grad(y, x, paddle.to_tensor(SEED))[0].numpy()

    return call


def eager(layer, training, folder):
    layer.train() if training else layer.eval()
    return called(layer)


def converted(layer, training, folder):
    return eager(paddle.jit.to_static(layer, full_graph=True), training, folder)


def built(layer):
    layer.train()
    with static.program_guard(program := static.Program(), static.Program()):
        x = static.data("x", [None, 2, 3, 3])
        x.stop_gradient = False
        y = layer(x)
        return program, x, y, static.gradients([(y * paddle.to_tensor(SEED)).sum()], [x])[0]


def program(layer, training, folder):
    main, _, y, slope = built(layer)
    chosen = main.clone(for_test=not training)
    return lambda: static.Executor().run(chosen, {"x": X}, [y, slope])


def saved_layer(layer, training, folder):
    layer.train()
    paddle.jit.save(layer, folder / "model", [static.InputSpec([None, 2, 3, 3])])
    loaded = paddle.jit.load(folder / "model")
    loaded.train()  # a model is saved in eval mode for good
    return lambda: (loaded(paddle.to_tensor(X)).numpy(), None)


def saved_program(layer, training, folder):
    main, x, y, _ = built(layer)
    static.save_inference_model(folder / "model", [x], [y], static.Executor(), program=main)
    loaded, _, outputs = static.load_inference_model(folder / "model", static.Executor())
    return lambda: (static.Executor().run(loaded, {"x": X}, outputs)[0], None)


WAYS = [(way, training) for way in (eager, converted, program) for training in BOTH]
WAYS += [(saved_layer, False), (saved_program, False)]


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(("way", "training"), WAYS)
@pytest.mark.parametrize("name", ROWS)
def test_each_mode_is_the_same_by_each_way(name, way, training, tmp_path):
    paddle.seed(0)
    row = ROWS[name]
    layer, expected = row.make(), row.training if training else row.testing
    before, reference = state_of(layer), eager(copy.deepcopy(layer), training, tmp_path)
    call = way(layer, training, tmp_path)
    paddle.seed(1)
    y, slope = call()
    is_changed = not all(map(np.array_equal, before, state_of(layer)))
    assert is_changed == (training in row.updates_in and way not in (saved_layer, saved_program))
    if expected is RANDOM:
        assert not np.array_equal(y, call()[0])
    elif expected is not OTHER:
        np.testing.assert_allclose(y, expected(X), atol=1e-5)
    paddle.seed(1)
    for found, wanted in zip((y, slope), reference()):
        if found is not None:
            np.testing.assert_allclose(found, wanted, atol=1e-4, rtol=1e-4)


@pytest.fixture
def interpreted():
    """Modes are settled before any code is generated, so the table need not wait for LLVM."""
    with backend("reference"):
        yield


def test_is_test_starts_a_batch_norm_in_eval_mode():
    norm = nn.BatchNorm(2, is_test=True)
    np.testing.assert_allclose(norm(paddle.to_tensor(X)).numpy(), by_running(X), rtol=1e-6)
    assert not norm.training and not norm._mean.any()


@pytest.mark.parametrize("options", [{}, {"is_test": True}, {"use_global_stats": True}])
def test_batch_norm_as_a_layer_function(main, run, options):
    y = static.nn.batch_norm(static.data("x", X.shape), **options)
    np.testing.assert_allclose(run([y], main.clone(for_test=True), x=X)[0], by_running(X), atol=1e-5)
    np.testing.assert_allclose(run([y], x=X)[0], (by_running if options else by_batch)(X), atol=1e-5)


@pytest.mark.parametrize("use_global_stats", [None, True, False])
@pytest.mark.parametrize("training", BOTH)
def test_sparse_batch_norm(training, use_global_stats):
    norm = paddle.sparse.nn.BatchNorm(3, use_global_stats=use_global_stats)
    norm.train() if training else norm.eval()
    uses_batch = training if use_global_stats is None else not use_global_stats
    y = norm(paddle.to_tensor(X[None]).to_sparse_coo(4)).to_dense().numpy()[0]
    np.testing.assert_allclose(y, (standardized((0, 1, 2)) if uses_batch else by_running)(X), atol=1e-5)


@pytest.mark.parametrize("batch", [1, None])
def test_a_batch_of_one_passes_through_training_but_not_through_testing(main, run, batch):
    norm, row = nn.BatchNorm1D(2, epsilon=3.0), np.float32([[2, 6]])
    y = norm(static.data("x", [batch, 2]))
    np.testing.assert_array_equal(run([y], x=row)[0], row)
    np.testing.assert_allclose(run([y], main.clone(for_test=True), x=row)[0], row / 2)


def test_a_test_clone_has_its_own_derivatives_of_each_order(main, run):
    x, norm = static.data("x", X.shape), nn.BatchNorm2D(2, epsilon=3.0)
    x.stop_gradient = False
    slope, by_weight = static.gradients([(F.dropout(norm(x)) ** 3).sum()], [x, norm.weight])
    (curvature,) = static.gradients([slope.sum()], [x])
    found = run([slope, curvature, by_weight], main.clone(for_test=True), x=X)
    for value, wanted in zip(found, [3 * X**2 / 8, 6 * X / 8, 3 * (X**3).sum((0, 2, 3)) / 8]):
        np.testing.assert_allclose(value, wanted, rtol=1e-4)
