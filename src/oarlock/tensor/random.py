"""Random tensors, and the state of the generator that draws them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core import random
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.dispatch import Kind
from oarlock.core.mutation import store
from oarlock.core.primitive import primitive
from oarlock.core.primitives.rules import same_type
from oarlock.core.settings import settings
from oarlock.core.shapes import as_shape, as_size
from oarlock.core.tensor import Array, Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import DType, DTypeLike, as_dtype, dtypes

__all__ = [
    "bernoulli",
    "get_rng_state",
    "normal",
    "normal_",
    "rand",
    "randint",
    "randn",
    "randperm",
    "seed",
    "set_rng_state",
    "standard_normal",
    "uniform",
    "uniform_",
]


def seed(seed: int) -> random.Generator:
    """Restart the random numbers from a seed."""
    return random.generator.manual_seed(int(seed))


def get_rng_state(device: str | None = None) -> list[Any]:
    """The generator's state, for `set_rng_state`."""
    return [without_gradient(random.generator.cell)]


def set_rng_state(state_list: Sequence[Any], device: str | None = None) -> None:
    """Go back to a state that `get_rng_state` gave."""
    store(random.generator.cell, as_tensor(state_list[0], dtypes.int64))


def _dtype(dtype: DTypeLike | None) -> DType:
    return settings.default_dtype if dtype is None else as_dtype(dtype)


def rand(shape: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Uniform in [0, 1)."""
    return random.uniform(random.key_for(), shape=as_shape(shape), dtype=_dtype(dtype))


def uniform(
    shape: Any, dtype: Any = None, min: Any = -1.0, max: Any = 1.0, seed: int = 0, name: str | None = None
) -> Tensor:
    """Uniform in [min, max)."""
    return random.uniform(random.key_for(seed), shape=as_shape(shape), dtype=_dtype(dtype)) * (max - min) + min


def randn(shape: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Standard normal."""
    return random.normal(random.key_for(), shape=as_shape(shape), dtype=_dtype(dtype))


standard_normal = randn


def normal(mean: Any = 0.0, std: Any = 1.0, shape: Any = None, name: str | None = None) -> Tensor:
    """Normal."""
    return randn((mean + std).shape if shape is None else shape) * std + mean


def randint(
    low: int = 0, high: int | None = None, shape: Any = (1,), dtype: Any = None, name: str | None = None
) -> Tensor:
    """Uniform integers."""
    low, high = (0, low) if high is None else (low, high)
    return as_tensor(random.bits(random.key_for(), as_shape(shape)) % (high - low) + low, dtype)


@primitive(Kind.HOST, same_type)
def sorting_order(keys: Array) -> Array:
    return np.argsort(keys, kind="stable")


def randperm(n: int, dtype: DTypeLike = "int64", name: str | None = None) -> Tensor:
    """A shuffle."""
    return as_tensor(sorting_order(random.bits(random.key_for(), (as_size(n),))), dtype)


def bernoulli(x: Tensor, p: float | None = None, name: str | None = None) -> Tensor:
    """Ones and zeros."""
    return astype(rand(x.shape) < (x if p is None else p), x.dtype)


def uniform_(x: Tensor, min: float = -1.0, max: float = 1.0, seed: int = 0, name: str | None = None) -> Tensor:
    """Fill."""
    store(x, uniform(x.shape, x.dtype, min, max, seed))
    return x


def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> Tensor:
    """Fill."""
    store(x, randn(x.shape, x.dtype) * std + mean)
    return x
