"""Tools for training large models."""

from oarlock.distributed.fleet import utils
from oarlock.utils.missing import module_getattr

__all__ = ["utils"]
__getattr__ = module_getattr(__name__)
