"""Comparisons, and logical and bitwise operations."""

from __future__ import annotations

from collections.abc import Callable

from oarlock.core import operators
from oarlock.core import primitives as P
from oarlock.core.argument_types import FloatLike, Operand
from oarlock.core.conversion import as_tensor, astype, promote
from oarlock.core.declaration import declared
from oarlock.core.shapes import size_min, sizes_equal
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes

__all__ = [
    "allclose",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "eq",
    "equal",
    "equal_all",
    "ge",
    "greater",
    "greater_equal",
    "greater_than",
    "gt",
    "is_empty",
    "is_tensor",
    "isclose",
    "le",
    "less",
    "less_equal",
    "less_than",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "lt",
    "ne",
    "not_equal",
]


def _binary(title: str, operation: Callable[[Operand, Operand], Tensor], summary: str) -> Callable[..., Tensor]:
    def function(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
        return operation(x, y)

    function.__name__ = function.__qualname__ = title
    function.__doc__ = f"{summary}, element by element."
    return function


def _truth(x: Operand) -> Tensor:
    return astype(as_tensor(x), dtypes.bool_)


equal = eq = _binary("equal", operators.equal, "Whether `x == y`")
not_equal = ne = declared()(_binary("not_equal", operators.not_equal, "Whether `x != y`"))
less_than = less = lt = _binary("less_than", operators.less, "Whether `x < y`")
less_equal = le = _binary("less_equal", operators.less_equal, "Whether `x <= y`")
greater_than = greater = gt = declared()(_binary("greater_than", operators.greater, "Whether `x > y`"))
greater_equal = ge = declared()(_binary("greater_equal", operators.greater_equal, "Whether `x >= y`"))
logical_and = _binary("logical_and", lambda x, y: _truth(x) & _truth(y), "Whether neither is zero")
logical_or = _binary("logical_or", lambda x, y: _truth(x) | _truth(y), "Whether either is not zero")
logical_xor = _binary("logical_xor", lambda x, y: _truth(x) ^ _truth(y), "Whether just one is zero")
bitwise_and = _binary("bitwise_and", operators.bitwise_and, "The bits that both have")
bitwise_or = _binary("bitwise_or", operators.bitwise_or, "The bits that either has")
bitwise_xor = _binary("bitwise_xor", operators.bitwise_xor, "The bits that just one has")


def logical_not(x: Tensor, name: str | None = None) -> Tensor:
    """Whether each element is zero."""
    return ~_truth(x)


def bitwise_not(x: Tensor, name: str | None = None) -> Tensor:
    """Each element with its bits inverted."""
    return P.bitwise_not(x)


bitwise_invert = bitwise_not


def _everywhere(mask: Tensor) -> Tensor:
    return P.reshape(P.reduce_min(mask, axes=tuple(range(mask.ndim))), shape=())


@declared()
def isclose(
    x: Tensor,
    y: Tensor,
    rtol: FloatLike = 1e-05,
    atol: FloatLike = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor:
    """Whether `|x - y| <= atol + rtol * |y|`, element by element. An infinity is close only to itself."""
    x, y = (without_gradient(t) for t in promote(x, y))
    if x.dtype.is_half or not x.dtype.is_inexact:
        x, y = astype(x, dtypes.float64), astype(y, dtypes.float64)
    distance = abs(x - y)
    close: Tensor = (x == y) | ((distance <= atol + rtol * abs(y)) & (distance < float("inf")))
    return close | ((x != x) & (y != y)) if equal_nan else close


@declared()
def allclose(
    x: Tensor,
    y: Tensor,
    rtol: FloatLike = 1e-05,
    atol: FloatLike = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor:
    """Whether `isclose` holds everywhere, as a 0-d tensor."""
    return _everywhere(isclose(x, y, rtol, atol, equal_nan))


@declared()
def equal_all(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Whether the tensors have the same shape and elements, as a 0-d tensor."""
    if x.ndim != y.ndim or any(sizes_equal(a, b) is False for a, b in zip(x.shape, y.shape)):
        return P.scalar(False, dtypes.bool_)
    same = P.scalar(True, dtypes.bool_)
    for axis, (a, b) in enumerate(zip(x.shape, y.shape)):
        if sizes_equal(a, b) is None:
            same, shared = same & (P.size_value(size=a) == b), size_min(a, b)
            x, y = P.narrow(x, axis, 0, shared), P.narrow(y, axis, 0, shared)
    return same & _everywhere(x == y)


def is_empty(x: Tensor, name: str | None = None) -> Tensor:
    """Whether there are no elements, as a 0-d tensor."""
    return P.size_value(size=x.ir_type.numel) == 0


def is_tensor(x: object) -> bool:
    """Whether `x` is a Tensor."""
    return isinstance(x, Tensor)
