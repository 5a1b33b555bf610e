"""Layers and functions of neural networks on sparse tensors."""

from oarlock.sparse.nn import functional, layers
from oarlock.sparse.nn.layers import *  # noqa: F403
from oarlock.support.missing import module_getattr

__all__ = ["functional"]
__all__ += layers.__all__


__getattr__ = module_getattr(__name__)
