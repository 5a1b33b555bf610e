"""Initializers as functions that fill a tensor in place and return it."""

from __future__ import annotations

import numpy as np

from oarlock.core.tensor import Tensor
from oarlock.framework import initializers
from oarlock.framework.initializers import calculate_gain
from oarlock.support.missing import module_getattr

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]


def _filled(tensor: Tensor, initializer: initializers.Initializer) -> Tensor:
    initializer(tensor)
    return tensor


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with ones on the diagonal and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_ fills a matrix, not a tensor of shape {tensor.shape}")
    return _filled(tensor, initializers.Assign(np.eye(*tensor.shape)))


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one value."""
    return _filled(tensor, initializers.Constant(val))


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return _filled(tensor, initializers.Constant(1))


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return _filled(tensor, initializers.Constant(0))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Fill as `Uniform` does."""
    return _filled(tensor, initializers.Uniform(a, b))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fill as `Normal` does."""
    return _filled(tensor, initializers.Normal(mean, std))


def trunc_normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Tensor:
    """Fill as `TruncatedNormal` does."""
    return _filled(tensor, initializers.TruncatedNormal(mean, std, a, b))


def kaiming_normal_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """Fill as `KaimingNormal` does."""
    return _filled(tensor, initializers.KaimingNormal(None, a, nonlinearity, mode))


def kaiming_uniform_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """Fill as `KaimingUniform` does."""
    return _filled(tensor, initializers.KaimingUniform(None, a, nonlinearity, mode))


def xavier_normal_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> Tensor:
    """Fill as `XavierNormal` does."""
    return _filled(tensor, initializers.XavierNormal(fan_in, fan_out, gain))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> Tensor:
    """Fill as `XavierUniform` does."""
    return _filled(tensor, initializers.XavierUniform(fan_in, fan_out, gain))


def orthogonal_(tensor: Tensor, gain: float = 1) -> Tensor:
    """Fill as `Orthogonal` does."""
    return _filled(tensor, initializers.Orthogonal(gain))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill as `Dirac` does."""
    return _filled(tensor, initializers.Dirac(groups))


__getattr__ = module_getattr(__name__)
