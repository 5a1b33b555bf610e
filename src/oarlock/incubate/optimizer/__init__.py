"""Optimizers that Paddle has not yet moved to its main package, or has kept here as well."""

from oarlock.incubate.optimizer.averaging import LookAhead, ModelAverage
from oarlock.optimizer import LBFGS
from oarlock.support.missing import module_getattr

__all__ = ["LBFGS", "LookAhead", "ModelAverage"]

__getattr__ = module_getattr(__name__)
