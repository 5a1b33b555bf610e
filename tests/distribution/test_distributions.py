import numpy as np
import pytest
from scipy import integrate, special, stats

import oarlock as paddle
from oarlock import distribution as D

DRAWS = 20_000


def double(value):
    return paddle.to_tensor(value, "float64")


def close(tensor, expected, tolerance=1e-7):
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=tolerance, atol=tolerance)


SCALAR = {
    D.Normal: (stats.norm, (1, 2), (0, 3)),
    D.LogNormal: (lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)), (0.2, 0.5), (0, 1)),
    D.Laplace: (stats.laplace, (1, 2), (0, 3)),
    D.Cauchy: (stats.cauchy, (1, 2), (0, 3)),
    D.Gumbel: (stats.gumbel_r, (1, 2), None),
    D.StudentT: (stats.t, (5, 1, 2), None),
    D.Uniform: (lambda low, high: stats.uniform(low, high - low), (1, 3), (0, 5)),
    D.Gamma: (lambda shape, rate: stats.gamma(shape, scale=1 / rate), (2.5, 2), (2, 1)),
    D.Chi2: (stats.chi2, (3,), (4,)),
    D.Exponential: (lambda rate: stats.expon(scale=1 / rate), (2,), (1,)),
    D.Beta: (stats.beta, (2, 3), (1.5, 1)),
    D.Bernoulli: (stats.bernoulli, (0.3,), (0.6,)),
    D.Geometric: (lambda p: stats.geom(p, loc=-1), (0.3,), (0.6,)),
    D.Binomial: (stats.binom, (7, 0.3), (7, 0.6)),
    D.Poisson: (stats.poisson, (3.5,), (2,)),
}


def log_density(law):
    return getattr(law, "logpdf", None) or law.logpmf


@pytest.mark.parametrize("kind", SCALAR, ids=lambda kind: kind.__name__)
def test_agrees_with_scipy(kind):
    reference, own, other = SCALAR[kind]
    ours, law = kind(*map(double, own)), reference(*own)
    points = law.ppf([0.1, 0.5, 0.9])
    close(ours.log_prob(double(points)), log_density(law)(points))
    close(ours.entropy(), law.entropy())
    if kind is not D.Cauchy:
        close(ours.mean, law.mean())
        close(ours.stddev, law.std())
    if kind.cdf is not D.Distribution.cdf:
        close(ours.cdf(double(points)), law.cdf(points))
    if other:
        limits = {"lb": -99, "ub": 99} if kind is D.Laplace else {}  # SciPy's density underflows further out
        divergence = law.expect(lambda x: log_density(law)(x) - log_density(reference(*other))(x), **limits)
        close(D.kl_divergence(ours, kind(*map(double, other))), divergence, 1e-5)
    paddle.seed(0)
    drawn = ours.sample([DRAWS]).numpy()
    np.testing.assert_allclose((drawn[:, None] <= points).mean(0), law.cdf(points), atol=0.015)


def test_parameters_broadcast_and_only_rsample_has_a_gradient():
    scale = paddle.to_tensor([1.0, 2.0, 3.0], stop_gradient=False)
    normal = D.Normal([[0.0], [1.0]], scale)
    assert (normal.batch_shape, normal.sample([4]).shape) == ((2, 3), [4, 2, 3])
    assert normal.sample().stop_gradient
    drawn = normal.rsample()
    drawn.sum().backward()
    close(scale.grad, ((drawn - normal.loc) / scale).numpy().sum(0), 1e-5)


def test_categorical():
    logits = np.array([[1.0, 3.0, 2.0], [1.0, 1.0, 2.0]])
    ours, shares = D.Categorical(logits), special.softmax(logits, -1)
    close(ours.entropy(), stats.entropy(shares, axis=-1))
    close(ours.kl_divergence(D.Categorical(logits[::-1])), stats.entropy(shares, shares[::-1], axis=-1)[:, None])
    close(ours.probs(paddle.to_tensor([2, 0])), [[2 / 6, 1 / 6], [2 / 4, 1 / 4]])
    close(ours.log_prob(paddle.to_tensor([[1], [2]])), np.log([[0.5], [0.5]]))
    paddle.seed(0)
    np.testing.assert_allclose(np.eye(3)[ours.sample([DRAWS]).numpy()].mean(0), shares, atol=0.015)


COVARIANCE = np.array([[2.0, 0.6], [0.6, 1.0]])
VECTOR = {
    "dirichlet": (lambda: D.Dirichlet(double([2, 3])), stats.dirichlet([2, 3]), [0.3, 0.7], [0.4, 0.6]),
    "multinomial": (lambda: D.Multinomial(4, double([1, 3])), stats.multinomial(4, [0.25, 0.75]), [1, 3], [1, 3]),
    "normal": (
        lambda: D.MultivariateNormal(double([1, 2]), precision_matrix=double(np.linalg.inv(COVARIANCE))),
        stats.multivariate_normal([1, 2], COVARIANCE),
        [0, 1],
        [1, 2],
    ),
}


@pytest.mark.parametrize("name", VECTOR)
def test_vectors_agree_with_scipy(name):
    make, law, point, mean = VECTOR[name]
    ours = make()
    close(ours.log_prob(double(point)), log_density(law)(point))
    close(ours.entropy(), law.entropy())
    close(ours.mean, mean)
    paddle.seed(0)
    drawn = ours.sample([DRAWS])
    close(drawn.mean(0), mean, 0.03)
    close(ours.variance, drawn.numpy().var(0), 0.03)


def test_diagonal_covariance_is_independent_normals():
    pairs = [(double([0, 1]), double([1, 2])), (double([2, 1]), double([3, 0.5]))]
    expected = np.log(3 / 1) + (1 + 4) / 18 + np.log(0.5 / 2) + 4 / 0.5 - 1
    close(D.kl_divergence(*[D.MultivariateNormal(loc, scale_tril=paddle.diag(s)) for loc, s in pairs]), expected)
    close(D.kl_divergence(*[D.Independent(D.Normal(*pair), 1) for pair in pairs]), expected)


TRANSFORMS = [
    D.ExpTransform(),
    D.SigmoidTransform(),
    D.TanhTransform(),
    D.StickBreakingTransform(),
    D.PowerTransform(double(3)),
    D.ReshapeTransform([3], [1, 3]),
    D.StackTransform([D.ExpTransform(), D.TanhTransform(), D.AffineTransform(double(1), double(2))]),
    D.ChainTransform([D.AffineTransform(double(1), double(-2)), D.StickBreakingTransform()]),
    D.IndependentTransform(D.ExpTransform(), 1),
]


@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda each: type(each).__name__)
def test_transforms_invert_and_know_their_jacobians(transform):
    x = np.array([0.3, 1.2, 0.7])
    y = transform(double(x))
    assert tuple(y.shape) == transform.forward_shape([3])
    close(transform.inverse(y), x)
    jacobian = [(transform(double(x + step)) - y).numpy().ravel()[:3] / 1e-7 for step in np.eye(3) * 1e-7]
    close(transform.forward_log_det_jacobian(double(x)).sum(), np.linalg.slogdet(jacobian)[1], 1e-5)


def test_transformed_distribution():
    ours = D.TransformedDistribution(
        D.Normal(double(0), 1), [D.AffineTransform(double(1), double(2)), D.ExpTransform()]
    )
    close(ours.log_prob(double([0.5, 4])), stats.lognorm(2, scale=np.e).logpdf([0.5, 4]))


def test_a_transform_called_on_another_comes_first():
    close(D.ExpTransform()(D.AffineTransform(double(1), double(2))).forward(double(3)), 1 + 2 * np.exp(3))


def test_laplace_has_its_slope_at_the_median():
    law, (median, half) = D.Laplace(0.0, 2.0), (paddle.to_tensor(each, stop_gradient=False) for each in (0.0, 0.5))
    (law.cdf(median) + law.icdf(half)).backward()
    close(median.grad, stats.laplace(0, 2).pdf(0))
    close(half.grad, 1 / stats.laplace(0, 2).pdf(0))


def test_names_and_shapes_are_paddles():
    assert (D.Normal(0, 1).name, D.Bernoulli(0.5, "coin").name) == ("Normal", "coin")
    assert (D.Poisson(2.0).sample([3]).shape, D.Cauchy(0, 1).sample([3], name="draw").shape) == ([3, 1], [3])


def test_rejections():
    for make in (lambda: D.Chi2(0.0), lambda: D.StudentT(-3.0, 0.0, 1.0), lambda: D.StudentT(3.0, 0.0, -1.0)):
        with pytest.raises(ValueError, match="must be positive"):
            make()
    with pytest.raises(NotImplementedError, match="register_kl"):
        D.kl_divergence(D.Normal(0, 1), D.Uniform(0, 1))
    with pytest.raises(ValueError, match=r"in \[0, 1\]"):
        D.Bernoulli(1.5)


@pytest.mark.parametrize("p", [0.02, 0.3, 0.44, 0.5, 0.5001, 0.9])
def test_continuous_bernoulli_agrees_with_quadrature(p):
    def density(x, p=p):
        return p**x * (1 - p) ** (1 - x) / integrate.quad(lambda x: p**x * (1 - p) ** (1 - x), 0, 1)[0]

    def expect(function, end=1):
        return integrate.quad(lambda x: function(x) * density(x), 0, end)[0]

    probs = paddle.to_tensor(p, "float64", stop_gradient=False)
    ours, mean, share = D.ContinuousBernoulli(probs), expect(lambda x: x), expect(lambda x: 1, 0.4)
    variance = expect(lambda x: (x - mean) ** 2)
    close(ours.prob(double(0.4)), density(0.4))
    close(ours.mean, mean)
    close(ours.variance, variance)
    close(ours.cdf(double([-1, 0.4, 2])), [0, share, 1])
    close(ours.icdf(double(share)), 0.4)
    close(ours.entropy(), expect(lambda x: -np.log(density(x))))
    close(
        ours.kl_divergence(D.ContinuousBernoulli(double(0.7))), expect(lambda x: np.log(density(x) / density(x, 0.7)))
    )
    close(paddle.grad(ours.mean, probs)[0], variance / (p * (1 - p)))
    paddle.seed(0)
    drawn = D.ContinuousBernoulli(p).sample([DRAWS])
    assert drawn.shape == [DRAWS, 1]
    close(drawn.mean(), mean, 0.01)


class Bell(D.ExponentialFamily):
    _mean_carrier_measure = -np.log(2 * np.pi) / 2

    def __init__(self, loc, scale):
        self.loc, self.scale = loc, scale
        super().__init__(loc.shape)

    @property
    def _natural_parameters(self):
        precision = self.scale**-2
        return self.loc * precision, precision / -2

    def _log_normalizer(self, a, b):
        return -(a**2) / (4 * b) - paddle.log(-2 * b) / 2


def test_an_exponential_family_derives_its_entropy_and_divergence():
    scale = paddle.to_tensor([2.0, 0.5], "float64", stop_gradient=False)
    p, q = Bell(double([1, 0]), scale), Bell(double([0, 0]), double([1, 1]))
    close(p.entropy(), stats.norm(0, [2, 0.5]).entropy())
    close(paddle.grad(p.entropy().sum(), scale)[0], [0.5, 2])
    assert q.entropy().stop_gradient
    with paddle.no_grad():
        close(D.kl_divergence(p, q), [2 - np.log(2), np.log(2) - 0.375])
    with pytest.raises(NotImplementedError, match="register_kl"):
        D.kl_divergence(p, D.Beta(1.0, 2.0))


def test_transforms_show_what_they_were_given():
    affine, power, reshape = (
        D.AffineTransform(double(1), double(2)),
        D.PowerTransform(double(3)),
        D.ReshapeTransform([4], [2, 2]),
    )
    stacked = D.StackTransform([affine, power], 1)
    assert [float(value) for value in (affine.loc, affine.scale, power.power)] == [1, 2, 3]
    assert (reshape.in_event_shape, reshape.out_event_shape) == ((4,), (2, 2))
    assert (stacked.transforms, stacked.axis) == ([affine, power], 1)
