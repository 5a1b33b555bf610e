"""Functions under the names that PyTorch's `special` gives them."""

from oarlock import expm1, logsumexp, softmax

__all__ = ["expm1", "logsumexp", "softmax"]

_reports_its_effects = True
