"""Layers and functions of neural networks on sparse tensors."""

from oarlock.sparse.nn import functional, layers
from oarlock.sparse.nn.layers import *  # noqa: F403

__all__ = ["functional"]
__all__ += layers.__all__
