import numpy as np
import pytest
from scipy import stats

import oarlock as paddle

COUNT = 20_000


def full(value):
    return paddle.full([COUNT], value)


LAWS = {
    "rand": (lambda: paddle.rand([COUNT]), stats.uniform()),
    "rand_like": (lambda: paddle.rand_like(full(0.0)), stats.uniform()),
    "uniform": (lambda: paddle.uniform([COUNT], "float64", -1, 3), stats.uniform(-1, 4)),
    "uniform_": (lambda: full(0.0).uniform_(2, 3), stats.uniform(2, 1)),
    "randn": (lambda: paddle.randn(100, COUNT // 100), stats.norm()),
    "randn_like": (lambda: paddle.randn_like(full(0.0), "float16"), stats.norm()),
    "complex_randn": (lambda: paddle.randn([COUNT], "complex64").imag(), stats.norm(0, 0.5**0.5)),
    "normal": (lambda: paddle.normal(1.0, 2.0, [COUNT]), stats.norm(1, 2)),
    "gaussian": (lambda: paddle.tensor.random.gaussian([COUNT], 1.0, 2.0, dtype="float64"), stats.norm(1, 2)),
    "normal_of_tensor": (lambda: paddle.normal(full(3.0), 0.5), stats.norm(3, 0.5)),
    "normal_": (lambda: full(0.0).normal_(1, 2), stats.norm(1, 2)),
    "log_normal": (lambda: paddle.log_normal(0.0, 0.5, [COUNT]), stats.lognorm(0.5)),
    "log_normal_": (lambda: full(0.0).log_normal_(0.0, 0.5), stats.lognorm(0.5)),
    "exponential_": (lambda: full(0.0).exponential_(2.0), stats.expon(scale=0.5)),
    "cauchy_": (lambda: full(0.0).cauchy_(1, 2), stats.cauchy(1, 2)),
    "geometric_": (lambda: full(0.0).geometric_(0.3), stats.geom(0.3)),
    "randint": (lambda: paddle.randint(-2, 5, [COUNT]), stats.randint(-2, 5)),
    "randint_like": (lambda: paddle.randint_like(full(0.0), 4), stats.randint(0, 4)),
    "random_": (lambda: full(0.0).random_(3, 9), stats.randint(3, 9)),
    "bernoulli": (lambda: paddle.bernoulli(full(0.3)), stats.bernoulli(0.3)),
    "bernoulli_": (lambda: full(0.0).bernoulli_(0.3), stats.bernoulli(0.3)),
    "poisson": (lambda: paddle.poisson(full(4.0)), stats.poisson(4)),
    "binomial": (lambda: paddle.binomial(full(9), full(0.3)), stats.binom(9, 0.3)),
    "standard_gamma": (lambda: paddle.standard_gamma(full(0.7)), stats.gamma(0.7)),
    "multinomial": (lambda: paddle.multinomial(paddle.to_tensor([1.0, 2, 1, 0]), COUNT, True), stats.binom(2, 0.5)),
    "first_of_multinomial": (
        lambda: paddle.multinomial(paddle.to_tensor([1.0, 2, 1, 0]).tile([COUNT, 1]), 2)[:, 0],
        stats.binom(2, 0.5),
    ),
}


@pytest.mark.parametrize("name", LAWS)
def test_follows_its_law_and_repeats_from_a_seed(name):
    draw, law = LAWS[name]
    paddle.seed(7)
    first, second = draw().numpy().ravel(), draw().numpy().ravel()
    points = law.ppf([0.05, 0.3, 0.5, 0.7, 0.95])
    np.testing.assert_allclose((first[:, None] <= points).mean(0), law.cdf(points), atol=0.015)
    assert not np.array_equal(first, second)
    paddle.seed(7)
    np.testing.assert_array_equal(draw().numpy().ravel(), first)


def test_state_can_be_restored():
    state = paddle.get_rng_state()
    first = paddle.rand([3]).tolist()
    paddle.set_rng_state(state)
    assert paddle.rand([3]).tolist() == first
    paddle.set_cuda_rng_state(paddle.get_cuda_rng_state())


def test_own_seed_ignores_the_generator():
    assert paddle.uniform([3], seed=5).tolist() == paddle.uniform([3], seed=5).tolist()


def test_draws_without_replacement_are_distinct():
    order = paddle.randperm(50, "int32")
    assert order.dtype is paddle.int32 and sorted(order.tolist()) == list(range(50)) != order.tolist()
    assert sorted(paddle.multinomial(paddle.to_tensor([5.0, 0, 1, 1e-9]), 3).tolist()) == [0, 2, 3]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: paddle.rand([2], "int32"), TypeError, "floating-point"),
        (lambda: paddle.randint(3, 3), ValueError, "is empty"),
        (lambda: paddle.randint(0, 1.5), TypeError, "must be integers"),
        (lambda: paddle.bernoulli(full(1.5)), ValueError, "probability"),
        (lambda: paddle.poisson(full(-1.0)), ValueError, "out of range"),
        (lambda: paddle.multinomial(paddle.to_tensor([0.0, 1]), 2), ValueError, "too few"),
        (lambda: paddle.multinomial(paddle.to_tensor([-1.0, 2])), ValueError, "not negative"),
    ],
)
def test_rejections(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0, 5 / 6, 1 / 6]),
        ({"mode": "non-truncated"}, [0, 5 / 8, 3 / 8]),
        ({"threshold": paddle.to_tensor([0.9])}, [0, 1, 0]),
    ],
)
def test_top_p_sampling_draws_from_the_nucleus(options, shares):
    paddle.seed(0)
    chances = paddle.to_tensor([[0.2, 0.5, 0.3]]).tile([4000, 1])
    scores, tokens = chances.top_p_sampling(paddle.full([4000], 0.6), **options)
    np.testing.assert_allclose(np.bincount(tokens.numpy().ravel(), minlength=3) / 4000, shares, atol=0.03)
    np.testing.assert_array_equal(scores, chances.numpy()[0][tokens.numpy()])
