"""Python and NumPy data as tensors, and Paddle's rules for mixing dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.settings import settings
from oarlock.core.symbolic import is_placeholder
from oarlock.core.tensor import Tensor
from oarlock.ir import DType, DTypeLike, as_dtype, dtypes
from oarlock.ir.dtypes import Category

_CATEGORIES = {bool: Category.BOOL, int: Category.INTEGER, float: Category.FLOAT, complex: Category.COMPLEX}
_KINDS = {"b": Category.BOOL, "i": Category.INTEGER, "u": Category.INTEGER, "f": Category.FLOAT, "c": Category.COMPLEX}


def number_category(item: object) -> Category | None:
    """What kind of number a Python or NumPy scalar is. None for anything else."""
    if type(item) in _CATEGORIES:
        return _CATEGORIES[type(item)]
    if isinstance(item, np.generic):
        return _KINDS.get(item.dtype.kind, Category.FLOAT if item.dtype in dtypes.BY_NUMPY else None)
    return next((category for kind, category in _CATEGORIES.items() if isinstance(item, kind)), None)


def default_dtype_of(category: Category) -> DType:
    if category is Category.COMPLEX:
        return dtypes.complex128 if settings.default_dtype is dtypes.float64 else dtypes.complex64
    return (dtypes.bool_, dtypes.int64, settings.default_dtype)[category]


def astype(x: Tensor, dtype: DType) -> Tensor:
    """`x` itself if it already has the dtype."""
    return x if x.dtype is dtype else P.cast(x, dtype=dtype)


def widened_dtype(dtype: DType) -> DType:
    """The precision to compute in: float32 for the half precisions, whose sums would lose too much."""
    return dtypes.float32 if dtype.is_half else dtype


def widened(x: Tensor) -> Tensor:
    """`x` in its `widened_dtype`."""
    return astype(x, dtypes.float32) if x.dtype.is_half else x


def _holds_tensors(data: object) -> bool:
    if not isinstance(data, list | tuple):
        return isinstance(data, Tensor) or is_placeholder(data)
    return not set(map(type, data)) <= _CATEGORIES.keys() and any(map(_holds_tensors, data))


def as_tensor(data: Any, dtype: DTypeLike | None = None) -> Tensor:
    """Any data as a tensor, with `to_tensor`'s choice of dtype. A tensor passes through; other data is copied."""
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(data, Tensor):
        return data if wanted is None else astype(data, wanted)
    if not isinstance(data, np.generic) and (category := number_category(data)) is not None:
        return P.scalar(data, wanted or default_dtype_of(category))
    if _holds_tensors(data):
        return _stacked([as_tensor(item, wanted) for item in data])
    try:
        array = np.array(data, order="C")
        if array.dtype == np.uint16:
            array = array.view(dtypes.bfloat16.numpy)
        found = wanted if wanted and array.dtype.kind == "u" else as_dtype(array.dtype)
    except ValueError as error:
        raise ValueError(f"cannot make a tensor from this data: {error}") from None
    except TypeError:
        raise TypeError(
            f"cannot make a tensor from this {type(data).__name__}: it must hold numbers of a supported dtype"
        ) from None
    if wanted is None and isinstance(data, list | tuple | range) and found in (dtypes.float64, dtypes.complex128):
        wanted = default_dtype_of(found.category)
    array = array.astype(found.numpy, copy=False)
    if wanted is not None and wanted is not found:
        with np.errstate(all="ignore"):
            array = np.asarray(P.cast.reference(array, dtype=wanted))
    return P.from_array(array)


def _stacked(parts: list[Tensor]) -> Tensor:
    dtype = parts[0].dtype
    for part in parts:
        dtype = wider_dtype(dtype, part.dtype)
    return P.concatenate(*[P.reshape(astype(p, dtype), shape=(1, *p.ir_type.shape)) for p in parts], axis=0)


def wider_dtype(a: DType, b: DType) -> DType:
    """The dtype that holds both, letting a float absorb any integer."""
    if a is b:
        return a
    low, high = sorted((a, b), key=lambda dtype: (dtype.category, dtype.itemsize))
    if high.is_complex and low is dtypes.float64:
        return dtypes.complex128
    if low.category is not high.category:
        return high
    if low.is_integer:
        common = np.promote_types(low.numpy, high.numpy)
        return dtypes.BY_NUMPY[common] if common.kind in "iu" else dtypes.int64
    return dtypes.float32 if low.itemsize == high.itemsize else high


def _tensors_dtype(x: Tensor, y: Tensor) -> DType:
    a, b = x.dtype, y.dtype
    if a is b:
        return a
    if x.ndim and y.ndim and not (a.is_complex or b.is_complex or (a.is_inexact and b.is_inexact)):
        raise TypeError(
            f"a {x.ir_type} and a {y.ir_type} cannot be combined: only floating-point and complex tensors"
            " are promoted, so cast one of them with astype()"
        )
    if a.category is b.category and bool(x.ndim) != bool(y.ndim):
        return a if x.ndim else b
    return wider_dtype(a, b)


def promote(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Two operands as tensors of one dtype, by Paddle's rules. Either may be a number or an array."""
    if not isinstance(x, Tensor):
        if isinstance(y, Tensor) or (number_category(x) is not None and number_category(y) is None):
            second, first = promote(y, x)
            return first, second
        x = as_tensor(x)
    if not isinstance(y, Tensor):
        category, dtype = number_category(y), x.dtype
        if category is not None:
            if category > dtype.category:
                dtype = wider_dtype(dtype, default_dtype_of(category))
                x = P.cast(x, dtype=dtype)
            return x, P.scalar(y, dtype)
        y = as_tensor(y)
    dtype = _tensors_dtype(x, y)
    return astype(x, dtype), astype(y, dtype)


def inexact(x: object) -> Tensor:
    """A tensor that floating-point functions accept: integers and bools become the default dtype."""
    tensor = as_tensor(x)
    return tensor if tensor.dtype.is_inexact else astype(tensor, settings.default_dtype)
