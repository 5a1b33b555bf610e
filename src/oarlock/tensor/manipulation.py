"""Rearranging tensors. This module gathers those that do it, under Paddle's name for them."""

from oarlock.tensor import diagonals, gathering, joining, memory, shaping, slicing
from oarlock.tensor.array import tensor_array_to_tensor as tensor_array_to_tensor
from oarlock.tensor.diagonals import *  # noqa: F403
from oarlock.tensor.gathering import *  # noqa: F403
from oarlock.tensor.joining import *  # noqa: F403
from oarlock.tensor.memory import *  # noqa: F403
from oarlock.tensor.shaping import *  # noqa: F403
from oarlock.tensor.slicing import *  # noqa: F403

__all__: list[str] = []
__all__ += diagonals.__all__
__all__ += gathering.__all__
__all__ += joining.__all__
__all__ += memory.__all__
__all__ += shaping.__all__
__all__ += slicing.__all__
