"""Functions under the names that PyTorch's `special` gives them."""

from oarlock import softmax
from oarlock.tensor.math import expm1
from oarlock.tensor.reduction import logsumexp

__all__ = ["expm1", "logsumexp", "softmax"]
