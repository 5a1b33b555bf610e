import numpy as np
import pytest
from scipy import stats

import oarlock as paddle
from oarlock import nn
from oarlock.nn import initializer as init


def made(initializer, *shape):
    paddle.seed(0)
    return paddle.create_parameter(shape, "float32", default_initializer=initializer).numpy()


def uniform(variance):
    return stats.uniform(-np.sqrt(3 * variance), 2 * np.sqrt(3 * variance))


@pytest.mark.parametrize(
    ("initializer", "shape", "law"),
    [
        (None, (50, 200), uniform(2 / 250)),
        (init.Uniform(1, 3), (10000,), stats.uniform(1, 2)),
        (init.Normal(1, 3), (10000,), stats.norm(1, 3)),
        (init.TruncatedNormal(1, 2, 0, 5), (10000,), stats.truncnorm(-0.5, 2, 1, 2)),
        (init.TruncatedNormal(std=0.02), (10000,), stats.norm(0, 0.02)),
        (init.TruncatedNormal(a=6, b=8), (10000,), stats.truncnorm(6, 8)),
        (init.XavierNormal(gain=2), (20, 50, 10), stats.norm(0, 2 * np.sqrt(2 / 700))),
        (init.KaimingNormal(), (50, 200), stats.norm(0, np.sqrt(2 / 50))),
        (init.KaimingUniform(), (20, 50, 10), uniform(2 / 500)),
        (init.KaimingUniform(None, 1.0, "leaky_relu", "fan_out"), (20, 50, 10), uniform(1 / 200)),
    ],
)
def test_distribution(initializer, shape, law):
    assert stats.kstest(made(initializer, *shape).ravel(), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3)])
def test_orthogonal(shape):
    matrix = made(init.Orthogonal(2), *shape).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), [2, 2, 2], rtol=1e-5)


def test_dirac_passes_channels_on():
    x = paddle.randn([1, 4, 5])
    conv = nn.Conv1D(4, 4, 3, padding=1, groups=2, weight_attr=init.Dirac(2))
    np.testing.assert_allclose(conv(x).numpy(), x.numpy())


def test_bilinear_is_a_tent():
    np.testing.assert_allclose(made(init.Bilinear(), 1, 1, 4, 4)[0, 0], np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 16)


def test_an_attr_beats_the_global_initializer_which_beats_the_default():
    init.set_global_initializer(init.Constant(2), init.Constant(3))
    try:
        fc = nn.Linear(
            1, 1, bias_attr=paddle.ParamAttr(initializer=init.Assign([4]), learning_rate=0.5, trainable=False)
        )
    finally:
        init.set_global_initializer(None)
    assert (fc.weight.item(), fc.bias.item(), nn.Linear(1, 1).bias.item()) == (2, 4, 0)
    assert fc.bias.stop_gradient and fc.bias.optimize_attr == {"learning_rate": 0.5}


def test_an_initializer_refills_a_parameter_or_a_part_of_one():
    weight = nn.Linear(2, 2).weight
    init.Constant(1)(weight)
    nn.init.constant_(weight[1], 5)
    assert weight.tolist() == [[1, 1], [5, 5]] and weight.is_leaf and weight.trainable


def test_a_subclass_may_write_the_tensor_itself():
    class Doubled(init.Constant):
        def __call__(self, param, block=None):
            super().__call__(param, block)
            param.set_value(param * 2)

    assert made(Doubled(3), 2).tolist() == [6, 6]


def test_lazy_guard_defers():
    with paddle.LazyGuard():
        weight = nn.Linear(1, 1, init.Constant(7)).weight
    assert not weight._is_initialized()
    weight.initialize()
    assert weight.item() == 7
    weight.set_init_func(init.Constant(8))
    weight.initialize()
    assert weight.item() == 8


@pytest.mark.parametrize(
    ("initializer", "law"),
    [
        (init.UniformInitializer(low=2.0, high=5.0), stats.uniform(2, 3)),
        (init.NormalInitializer(loc=1.0, scale=2.0), stats.norm(1, 2)),
        (init.TruncatedNormalInitializer(loc=0.0, scale=2.0), stats.truncnorm(-1, 1, scale=2)),
        (init.XavierInitializer(), uniform(2 / 500)),
        (init.XavierInitializer(uniform=False, gain=2.0), stats.norm(0, 2 * np.sqrt(2 / 500))),
        (init.MSRAInitializer(), uniform(2 / 400)),
        (init.MSRAInitializer(uniform=False), stats.norm(0, np.sqrt(2 / 400))),
    ],
)
def test_older_random_initializers(initializer, law):
    assert stats.kstest(made(initializer, 400, 100).ravel(), law.cdf).statistic < 0.01


def test_older_fixed_initializers():
    assert made(init.ConstantInitializer(value=3.0), 2).tolist() == [3, 3]
    assert made(init.NumpyArrayInitializer(np.arange(2)), 2).tolist() == [0, 1]


def test_older_initializers_refuse_their_own_seed():
    with pytest.raises(NotImplementedError, match="NormalInitializer does not support seed=7"):
        init.NormalInitializer(seed=7)
