"""What a tensor is: its shape, its kind of element, and the limits of dtypes."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.ir import DType, DTypeLike, as_dtype, dtypes

__all__ = ["imag", "is_complex", "is_floating_point", "is_integer", "numel", "rank", "real", "shape", "tolist"]


def shape(input: Tensor) -> Tensor:
    """The sizes, as an int64 tensor."""
    sizes = input.ir_type.shape
    if all(type(size) is int for size in sizes):
        return P.from_array(np.array(sizes, np.int64))
    return P.concatenate(*[P.reshape(P.size_value(size=size), shape=(1,)) for size in sizes], axis=0)


def rank(input: Tensor) -> Tensor:
    """The number of axes, as a 0-d tensor."""
    return P.scalar(input.ndim, dtypes.int32)


def numel(x: Tensor, name: str | None = None) -> Tensor:
    """The number of elements, as a 0-d tensor."""
    return P.size_value(size=x.ir_type.numel)


def tolist(x: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return x.tolist()


def _dtype_of(x: Tensor) -> DType:
    if not isinstance(x, Tensor):
        raise TypeError(f"expected a Tensor, not {type(x).__name__}")
    return x.dtype


def is_complex(x: Tensor) -> bool:
    """Whether the elements are complex numbers."""
    return _dtype_of(x).is_complex


def is_floating_point(x: Tensor) -> bool:
    """Whether the elements are real floating-point numbers."""
    return _dtype_of(x).is_floating_point


def is_integer(x: Tensor) -> bool:
    """Whether the elements are integers."""
    return _dtype_of(x).is_integer


def real(x: Tensor, name: str | None = None) -> Tensor:
    """The real parts."""
    return P.real(x) if is_complex(x) else x.new_cell()


def imag(x: Tensor, name: str | None = None) -> Tensor:
    """The imaginary parts."""
    return P.imag(x) if is_complex(x) else P.zeros_of(x.ir_type)


class _Limits:
    def __repr__(self) -> str:
        return f"paddle.{type(self).__name__}({', '.join(f'{key}={value}' for key, value in vars(self).items())})"


class iinfo(_Limits):
    """The limits of an integer dtype."""

    def __init__(self, dtype: DTypeLike) -> None:
        found = as_dtype(dtype)
        if not found.is_integer:
            raise ValueError(f"iinfo takes an integer dtype, not {found.label}")
        limits = np.iinfo(found.numpy)
        self.min, self.max, self.bits, self.dtype = limits.min, limits.max, limits.bits, found.label


class finfo(_Limits):
    """The limits of a floating-point dtype, or of a complex one's parts."""

    def __init__(self, dtype: DTypeLike) -> None:
        found = dtypes.real_part_of(as_dtype(dtype))
        if not found.is_floating_point:
            raise ValueError(f"finfo takes a floating-point or complex dtype, not {found.label}")
        limits = ml_dtypes.finfo(found.numpy)
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.resolution = 10.0 ** math.ceil(math.log10(self.eps))
        self.smallest_normal = self.tiny = float(limits.tiny)
        self.bits, self.dtype = limits.bits, found.label
