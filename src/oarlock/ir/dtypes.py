"""Element types."""

from __future__ import annotations

import builtins
import enum
from typing import Any

import ml_dtypes
import numpy as np


class Category(enum.IntEnum):
    """Families of element types, ordered so that a later one can hold an earlier one's values."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


class DType:
    """An element type. There is one object for each, so `is` compares them."""

    def __init__(self, storage: type[np.generic], category: Category) -> None:
        self.numpy: np.dtype[Any] = np.dtype(storage)
        self.label: str = self.numpy.name
        self.itemsize: int = self.numpy.itemsize
        self.category = category
        self.is_floating_point = category is Category.FLOAT
        self.is_complex = category is Category.COMPLEX
        self.is_integer = category is Category.INTEGER
        self.is_inexact = category >= Category.FLOAT
        self.is_unsigned = self.numpy.kind == "u"
        self.is_half = self.is_floating_point and self.itemsize == 2
        self.is_float8 = self.is_floating_point and self.itemsize == 1
        BY_LABEL[self.label] = BY_NUMPY[self.numpy] = self

    @property
    def name(self) -> str:
        """Paddle's spelling, such as `FLOAT32`."""
        return self.label.upper()

    @property
    def value(self) -> int:
        """Its number in Paddle's enumeration."""
        return _PADDLES_NUMBERS[self.label]

    def __repr__(self) -> str:
        return f"paddle.{self.label}"

    def __reduce__(self) -> str | tuple[Any, tuple[str]]:
        return (as_dtype, (self.label,)) if as_dtype(self.label) is self else self.label


_PADDLES_NUMBERS = {
    "bool": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "uint32": 6, "int32": 7, "uint64": 8, "int64": 9,
    "float32": 10, "float64": 11, "complex64": 12, "complex128": 13, "float16": 15, "bfloat16": 16,
    "float8_e4m3fn": 17, "float8_e5m2": 18,
}  # fmt: skip
BY_LABEL: dict[str, DType] = {}
BY_NUMPY: dict[np.dtype[Any], DType] = {}

bool_ = DType(np.bool_, Category.BOOL)
uint8 = DType(np.uint8, Category.INTEGER)
uint16 = DType(np.uint16, Category.INTEGER)
uint32 = DType(np.uint32, Category.INTEGER)
uint64 = DType(np.uint64, Category.INTEGER)
int8 = DType(np.int8, Category.INTEGER)
int16 = DType(np.int16, Category.INTEGER)
int32 = DType(np.int32, Category.INTEGER)
int64 = DType(np.int64, Category.INTEGER)
float8_e4m3fn = DType(ml_dtypes.float8_e4m3fn, Category.FLOAT)
float8_e5m2 = DType(ml_dtypes.float8_e5m2, Category.FLOAT)
float16 = DType(np.float16, Category.FLOAT)
bfloat16 = DType(ml_dtypes.bfloat16, Category.FLOAT)
float32 = DType(np.float32, Category.FLOAT)
float64 = DType(np.float64, Category.FLOAT)
complex64 = DType(np.complex64, Category.COMPLEX)
complex128 = DType(np.complex128, Category.COMPLEX)

DTypeLike = DType | str | np.dtype | type


def as_dtype(spec: DTypeLike) -> DType:
    """The element type that a name, a NumPy type or a Python type stands for."""
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, str) and spec in BY_LABEL and spec != "uint16":
        return BY_LABEL[spec]
    try:
        storage = None if spec is None else np.dtype(spec)
    except TypeError:
        storage = None
    if storage is not None and storage.newbyteorder("=") == np.uint16:  # Paddle's stand-in for bfloat16
        return bfloat16
    if storage is None or storage.newbyteorder("=") not in BY_NUMPY:
        raise TypeError(f"{spec!r} is not a supported dtype; use one of {', '.join(BY_LABEL)}")
    return BY_NUMPY[storage.newbyteorder("=")]


def real_part_of(dtype: DType) -> DType:
    """The type of a complex type's components; any other type is its own."""
    if dtype is complex64:
        return float32
    return float64 if dtype is complex128 else dtype


def extreme(dtype: DType, *, highest: builtins.bool) -> Any:
    """The value that no other of this type lies beyond."""
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        return limits.max if highest else limits.min
    if dtype is bool_:
        return highest
    farthest = float(ml_dtypes.finfo(dtype.numpy).max) if dtype is float8_e4m3fn else np.inf  # it has no infinity
    return farthest if highest else -farthest
