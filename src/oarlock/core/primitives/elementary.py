"""Elementary functions that no formula of the other primitives gives accurately."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from oarlock.core.primitive import Primitive, in_single_precision, primitive
from oarlock.core.primitives.elementwise import conjugate, elementwise, sqrt
from oarlock.core.primitives.rules import FLOAT, INEXACT, Allowed, elementwise_type
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Kind, dtypes


def with_slope(
    label: str,
    compute: Callable[[Array], Array],
    slope: Callable[[Tensor], Tensor],
    allowed: Allowed = INEXACT,
    kind: Kind = Kind.ELEMENTWISE,
) -> Primitive[Tensor]:
    """The primitive for a function of one element, given NumPy's and its derivative."""

    def reference(x: Array) -> Array:
        return np.asarray(compute(x), x.dtype)

    reference.__name__ = label
    rules = {"x": lambda grad, x: grad * conjugate(slope(x))}
    return primitive(kind, elementwise_type(allowed), rules, is_costly=True)(in_single_precision(reference))


log2 = with_slope("log2", np.log2, lambda x: 1 / (x * math.log(2)))
log10 = with_slope("log10", np.log10, lambda x: 1 / (x * math.log(10)))
asin = with_slope("asin", np.arcsin, lambda x: 1 / sqrt((1 - x) * (1 + x)))
acos = with_slope("acos", np.arccos, lambda x: -1 / sqrt((1 - x) * (1 + x)))
asinh = with_slope("asinh", np.arcsinh, lambda x: 1 / sqrt(x * x + 1))
acosh = with_slope("acosh", np.arccosh, lambda x: 1 / (sqrt(x - 1) * sqrt(x + 1)))
atanh = with_slope("atanh", np.arctanh, lambda x: 1 / ((1 - x) * (1 + x)))
sinh: Primitive[Tensor] = with_slope("sinh", np.sinh, lambda x: cosh(x))
cosh: Primitive[Tensor] = with_slope("cosh", np.cosh, lambda x: sinh(x))


@elementwise(FLOAT, result=dtypes.bool_)
def sign_bit(x: Array) -> Array:
    return np.signbit(x)
