import numpy as np
import pytest
from scipy import stats

import oarlock as paddle
from oarlock.distribution import LKJCholesky


@pytest.mark.parametrize("method", ["onion", "cvine"])
def test_each_correlation_is_beta_distributed(method):
    paddle.seed(0)
    factors = LKJCholesky(4, paddle.to_tensor([0.5, 2.0]), method).sample([2000]).numpy()
    assert factors.shape == (2000, 2, 4, 4)
    assert not np.triu(factors, 1).any()
    matrices = factors @ factors.swapaxes(-1, -2)
    np.testing.assert_allclose(matrices.diagonal(0, -1, -2), 1, atol=1e-5)
    for batch, weight in enumerate([1.5, 3.0]):  # concentration - 1 + dim / 2
        for row, column in zip(*np.tril_indices(4, -1)):
            assert stats.kstest(matrices[:, batch, row, column], stats.beta(weight, weight, -1, 2).cdf).pvalue > 1e-4


def test_the_density_of_one_correlation_is_a_beta_density():
    factor = paddle.to_tensor([[1.0, 0.0], [0.6, 0.8]])
    assert LKJCholesky(2, 2.5).log_prob(factor).item() == pytest.approx(stats.beta(2.5, 2.5, -1, 2).logpdf(0.6), 1e-5)


def test_uniform_correlations_of_three_variables_fill_a_volume_of_half_pi_squared():
    assert LKJCholesky(3).log_prob(paddle.eye(3)).item() == pytest.approx(-np.log(np.pi**2 / 2), 1e-5)
