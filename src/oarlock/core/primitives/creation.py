"""Primitives without tensor operands, and the bridges between sizes and tensors."""

from __future__ import annotations

import builtins
import functools
from typing import Any, cast

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.devices import unplaced
from oarlock.core.primitive import primitive
from oarlock.core.primitives.known_values import known_contents
from oarlock.core.settings import settings
from oarlock.core.shapes import at_least, expect_at_least, expect_equal, sizes_equal
from oarlock.core.state import local
from oarlock.core.symbolic import is_placeholder, wrap_size
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir import Dim, DType, Kind, SequenceType, Shape, TensorType, Type, dtypes, sizes


@primitive(Kind.CREATION, lambda *, value: TensorType(dtypes.BY_NUMPY[value.dtype], value.shape))
def constant(*, value: Array) -> Array:
    """Fixed data. Call it through `from_array`."""
    return value


def from_array(array: Array) -> Tensor:
    """A tensor that takes over `array`, which nobody may change afterwards."""
    recording = local.state.recording
    if recording is None:
        return wrap(unplaced(array) if settings.uses_devices else array)
    return cast(Tensor, recording.apply(constant, (), {"value": array}))


def scalar(number: Any, dtype: DType) -> Tensor:
    """A Python number, or a placeholder for one, as a 0-d tensor."""
    if is_placeholder(number):
        return P.cast(number.as_tensor(), dtype=dtype)
    is_signed_zero = not number and type(number) is not int and str(number) != "0.0"  # it would hash like 0.0
    return from_array(_scalar(number, dtype) if is_signed_zero else _cached_scalar(number, dtype))


def _scalar(number: Any, dtype: DType) -> Array:
    if type(number) is int and not -(2**63) <= number < 2**63:
        if not dtype.is_inexact:
            raise OverflowError(f"{number} does not fit in {dtype.label}")
        number = float(number)
    with np.errstate(all="ignore"):
        return np.asarray(number).astype(dtype.numpy)


_cached_scalar = functools.lru_cache(maxsize=1024, typed=True)(_scalar)


def filled(shape: Shape, number: Any, dtype: DType) -> Tensor:
    return P.broadcast(scalar(number, dtype), shape=tuple(shape))


def zeros_of(type_: Type) -> Tensor:
    """The gradient that changes nothing, for a value of this type."""
    if isinstance(type_, SequenceType):
        return P.sequence_empty(type=type_)
    return filled(type_.shape, 0, type_.dtype)


def _iota_type(*, size: Dim) -> TensorType:
    expect_at_least(size, 0, "a size must not be negative")
    return TensorType(dtypes.int64, (size,))


@primitive(Kind.CREATION, _iota_type)
def iota(*, size: int) -> Array:
    """0, 1, ... size - 1."""
    return np.arange(size, dtype=np.int64)


def positions(shape: Shape, axis: int) -> Tensor:
    """The index along `axis`, shaped to broadcast against `shape`."""
    spread = tuple(size if position == axis else 1 for position, size in enumerate(shape))
    return P.reshape(iota(size=shape[axis]), shape=spread)


def _constant_size(*, size: Dim) -> Tensor | None:
    return scalar(size, dtypes.int64) if isinstance(size, int) else None


@primitive(Kind.CREATION, lambda *, size: TensorType(dtypes.int64, ()), shortcut=_constant_size)
def size_value(*, size: int) -> Array:
    """A size as a tensor."""
    return np.array(size, np.int64)


def shape_carrier(size: Dim) -> Tensor:
    """A tensor without elements that carries a size across a block's boundary."""
    return filled((size, 0), False, dtypes.bool_)


def shape_carrier_type(size: Dim) -> TensorType:
    return TensorType(dtypes.bool_, (size, 0))


def _known_size(count: Tensor) -> Tensor | None:
    assert local.state.recording is not None
    known = known_contents(local.state.recording, count)
    return None if known is None or at_least(known.item(), 0) is False else shape_carrier(known.item())


@primitive(
    Kind.CONTROL, lambda count: shape_carrier_type(sizes.fresh_symbol()), defines_sizes=True, shortcut=_known_size
)
def define_size(count: Array) -> Array:
    """Gives a symbol the value of an int64 scalar that is not negative."""
    return np.empty((max(int(count), 0), 0), np.bool_)


def size_from(tensor: Tensor, for_minus_one: Dim | None = None) -> Any:
    """The value of a tensor of one integer, as a size. If only a run shows that it is -1, it is `for_minus_one`."""
    recording = local.state.recording
    if recording is None:
        return int(tensor)
    expect_equal(tensor.ir_type.numel, 1, f"a size must be one integer, not a {tensor.ir_type}")
    if (known := known_contents(recording, tensor)) is not None:
        return wrap_size(known.item())
    count = P.cast(P.reshape(tensor, shape=()), dtype=dtypes.int64)
    if for_minus_one is not None:
        count = P.where(count == -1, size_value(size=for_minus_one), count)
    count = P.require(count, count >= 0, error="ValueError", problem="a size must not be negative, but is {value}")
    return define_size(count).shape[0]


def _settled_requirement(*, size: Dim, relation: str, error: str, problem: str) -> tuple[()] | None:
    holds = sizes_equal(size, 0) if relation == "==" else at_least(size, 0)
    return () if holds else None


@primitive(Kind.CONTROL, lambda **attrs: [], can_fail=True, result_count=0, shortcut=_settled_requirement)
def require_size(*, size: int, relation: str, error: str, problem: str) -> tuple[()]:
    """Raises unless `size == 0` or `size >= 0`. Nothing after it runs before it."""
    if not sizes.holds(size, relation):
        raise getattr(builtins, error)(problem)
    return ()
