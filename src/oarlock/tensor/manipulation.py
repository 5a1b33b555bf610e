"""Rearranging tensors. This module gathers those that do it, under Paddle's name for them."""

from oarlock.tensor import joining, shaping, slicing
from oarlock.tensor.joining import *  # noqa: F403
from oarlock.tensor.shaping import *  # noqa: F403
from oarlock.tensor.slicing import *  # noqa: F403

__all__: list[str] = []
__all__ += joining.__all__
__all__ += shaping.__all__
__all__ += slicing.__all__
