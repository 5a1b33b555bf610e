"""Python's operators on tensors: promotion, then a primitive."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from oarlock.core import indexing
from oarlock.core import primitives as P
from oarlock.core.argument_types import TensorLike
from oarlock.core.conversion import as_tensor, inexact, number_category, promote
from oarlock.core.declaration import DECLARATIONS
from oarlock.core.notices import as_api_call
from oarlock.core.shapes import expect_equal
from oarlock.core.state import local
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes

Binary = Callable[[TensorLike, TensorLike], Tensor]
_UNROLLED_POWERS = 4


def _promoting(op: Callable[[Tensor, Tensor], Tensor]) -> Binary:
    return lambda x, y: op(*promote(x, y))


add, subtract, multiply = _promoting(P.add), _promoting(P.subtract), _promoting(P.multiply)
equal, less, less_equal = _promoting(P.equal), _promoting(P.less), _promoting(P.less_equal)
maximum, minimum = _promoting(P.maximum), _promoting(P.minimum)
bitwise_and, bitwise_or, bitwise_xor = _promoting(P.bitwise_and), _promoting(P.bitwise_or), _promoting(P.bitwise_xor)
shift_left, shift_right = _promoting(P.shift_left), _promoting(P.shift_right)


def not_equal(x: TensorLike, y: TensorLike) -> Tensor:
    return P.bitwise_not(equal(x, y))


def greater(x: TensorLike, y: TensorLike) -> Tensor:
    return less(y, x)


def greater_equal(x: TensorLike, y: TensorLike) -> Tensor:
    return less_equal(y, x)


def divide(x: TensorLike, y: TensorLike) -> Tensor:
    x, y = promote(x, y)
    return P.divide(x, y) if x.dtype.is_inexact else P.divide(inexact(x), inexact(y))


def _with_nonzero_divisor(x: TensorLike, y: Any) -> tuple[Tensor, Tensor]:
    is_safe = type(y) in (int, float) and 0 < abs(y) < 128
    x, y = promote(x, y)
    if x.dtype.is_integer and not is_safe:
        y = P.require(y, y != 0, error="ZeroDivisionError", problem="integer division or remainder by zero")
    return x, y


def floor_divide(x: TensorLike, y: TensorLike) -> Tensor:
    return P.floor_divide(*_with_nonzero_divisor(x, y))


def remainder(x: TensorLike, y: TensorLike) -> Tensor:
    return P.remainder(*_with_nonzero_divisor(x, y))


def power(x: TensorLike, y: Any) -> Tensor:
    base, exponent = promote(x, y)
    if type(y) in (int, float) and base.dtype is not dtypes.bool_:
        most = 2 if base.dtype.is_half else _UNROLLED_POWERS  # a half would be rounded after each product
        if y in range(1, most + 1):
            result = base.new_cell()
            for _ in range(int(y) - 1):
                result = P.multiply(result, base)
            return result
        if y == 0.5:
            return P.sqrt(base)
    return P.power(base, exponent)


def absolute(x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return x.new_cell() if x.dtype is dtypes.bool_ else P.absolute(x)
    squared = P.real(x) * P.real(x) + P.imag(x) * P.imag(x)
    is_zero = squared == 0  # where the square root's slope is infinite
    return P.where(is_zero, squared, P.sqrt(P.where(is_zero, P.scalar(1, squared.dtype), squared)))


def matmul(x: TensorLike, y: TensorLike) -> Tensor:
    """NumPy's `matmul`: vectors gain and lose an axis, and leading axes broadcast."""
    x, y = as_tensor(x), as_tensor(y)
    (x_dtype, left), (y_dtype, right) = x.ir_type, y.ir_type
    if x_dtype is not y_dtype:
        x, y = promote(x, y)
    if len(left) == 2 == len(right):
        return P.matmul(x, y)
    problem = f"matmul: shapes {list(left)} and {list(right)} cannot be multiplied"
    if not left or not right:
        raise ValueError(problem)
    expect_equal(left[-1], right[-min(2, len(right))], problem)
    if len(right) <= 2:  # one big product is faster than many small ones, and so is its gradient
        rows = P.reshape(x, shape=(x.ir_type.with_shape(left[:-1]).numel, left[-1]))
        product = P.matmul(rows, y if len(right) == 2 else P.reshape(y, shape=(*right, 1)))
        return P.reshape(product, shape=(*left[:-1], *right[1:]))
    rank = max(len(left), len(right))
    x, y = (P.reshape(t, shape=(1,) * (rank - t.ndim) + t.ir_type.shape) for t in (x, y))
    product = P.matmul(x, y)
    shape = product.ir_type.shape
    return P.reshape(product, shape=(*shape[:-2], shape[-1])) if len(left) == 1 else product


def _rows(x: Tensor) -> Iterator[Tensor]:
    return (x[position] for position in range(len(x)))


_ON_EQUAL_FLOATS = {add: P.add, subtract: P.subtract, multiply: P.multiply, divide: P.divide, less: P.less}
"""What these operators come to when no promotion is needed."""
_DECLARED_AS = {"ge": "greater_equal", "gt": "greater_than", "matmul": "matmul", "ne": "not_equal", "pow": "pow"}
"""The operators that are no single primitive, but one operation of Paddle's."""
_FLOATS = (dtypes.float32.numpy, dtypes.float64.numpy)


def _operator(name: str, function: Binary, *, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    direct, declared_as = _ON_EQUAL_FLOATS.get(function), _DECLARED_AS.get(name)

    def method(self: Tensor, other: Any) -> Any:
        state = local.state
        if direct is not None and state.recording is None and type(self) is Tensor:  # the common case, made short
            array, kind = self.raw_value, type(other)
            if type(array) is np.ndarray and array.dtype in _FLOATS:
                if kind is float or kind is int:
                    other, kind = P.scalar(other, dtypes.BY_NUMPY[array.dtype]), Tensor
                if kind is Tensor and type(other.raw_value) is np.ndarray and other.raw_value.dtype is array.dtype:
                    return direct.run(state, (other, self) if reflected else (self, other), {})
        if not isinstance(other, Tensor | np.ndarray) and number_category(other) is None:
            return NotImplemented
        policy: Any = state.autocast
        if policy is not None:
            self, other = policy.cast_for_operator(name, self, other)
        x, y = (other, self) if reflected else (self, other)
        if state.recording is None:
            return function(x, y)
        run = function if declared_as is None else functools.partial(DECLARATIONS[declared_as].recorded, function)
        return state.recording.api_call(function, run, (x, y), {})

    return method


def _attach() -> None:
    arithmetic = {
        "add": add,
        "sub": subtract,
        "mul": multiply,
        "truediv": divide,
        "floordiv": floor_divide,
        "mod": remainder,
        "pow": power,
        "matmul": matmul,
        "and": bitwise_and,
        "or": bitwise_or,
        "xor": bitwise_xor,
        "lshift": shift_left,
        "rshift": shift_right,
    }
    comparisons = {"eq": equal, "ne": not_equal, "lt": less, "le": less_equal, "gt": greater, "ge": greater_equal}
    methods: dict[str, Callable[..., object]] = {
        name: _operator(name, rule) for name, rule in (arithmetic | comparisons).items()
    }
    methods |= {f"r{name}": _operator(name, function, reflected=True) for name, function in arithmetic.items()}
    methods |= {"neg": lambda x: P.negative(x), "pos": lambda x: x, "invert": lambda x: P.bitwise_not(x)}
    methods |= {"abs": absolute, "getitem": as_api_call(indexing.get_item), "setitem": indexing.set_item, "iter": _rows}
    for name, method in methods.items():
        setattr(Tensor, f"__{name}__", method)


_attach()
