"""The parts of Paddle's incubator that real projects use."""

from oarlock.utils.missing import module_getattr

__all__ = ["ModelAverage"]

__getattr__ = module_getattr(__name__, {"ModelAverage": "oarlock.incubate.optimizer"})
