"""Probability distributions, their divergences, and changes of variables."""

from oarlock.distribution import continuous, discrete, multivariate, transform
from oarlock.distribution.base import Distribution, Independent, kl_divergence, register_kl
from oarlock.distribution.continuous import *  # noqa: F403
from oarlock.distribution.continuous_bernoulli import ContinuousBernoulli
from oarlock.distribution.discrete import *  # noqa: F403
from oarlock.distribution.exponential_family import ExponentialFamily
from oarlock.distribution.lkj_cholesky import LKJCholesky
from oarlock.distribution.multivariate import *  # noqa: F403
from oarlock.distribution.transform import *  # noqa: F403
from oarlock.support.missing import module_getattr

__all__ = [
    "ContinuousBernoulli",
    "Distribution",
    "ExponentialFamily",
    "Independent",
    "LKJCholesky",
    "kl_divergence",
    "register_kl",
]

_reports_its_effects = True
__all__ += continuous.__all__
__all__ += discrete.__all__
__all__ += multivariate.__all__
__all__ += transform.__all__


__getattr__ = module_getattr(__name__)
