"""Python numbers that a recording does not know: sizes, and numbers that tensor conditions decide.

Both claim to be of the type that they stand for, so `isinstance(n, int)` holds in every mode. Whatever
needs the actual number gets it through `__index__`, `__float__` or `__bool__`: from the hints, which is
recorded as a decision that later calls are checked against, or else by a graph break.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from oarlock.core import intrinsics, tensor_shape
from oarlock.core.builder import unwrap_size
from oarlock.core.devices import DeviceArray
from oarlock.core.errors import GraphBreak
from oarlock.core.recording import Recording
from oarlock.core.state import local
from oarlock.core.tensor import Array, Tensor
from oarlock.core.tensor_shape import ElementCount, TensorShape, size_of
from oarlock.ir import Dim, DType, Size, dtypes, sizes
from oarlock.ir.location import is_library_file

PYTHON_DTYPES: dict[type, DType] = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64}
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


class Placeholder:
    """What `SymbolicInt` and `Number` share: acting like the number once it is known."""

    python_type: type

    def value(self) -> Any:
        raise NotImplementedError

    def as_tensor(self) -> Tensor:
        raise NotImplementedError

    @property
    def is_decidable(self) -> bool:
        """Whether `value` needs no graph break."""
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.python_type

    def __index__(self) -> int:
        return operator.index(self.value())

    def __int__(self) -> int:
        return int(self.value())

    def __float__(self) -> float:
        return float(self.value())

    def __bool__(self) -> bool:
        return bool(self.value())

    def __hash__(self) -> int:
        return hash(self.value())

    def __format__(self, spec: str) -> str:
        return format(self.value(), spec)

    def __str__(self) -> str:
        return str(self.value())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.value(), digits)

    def __floor__(self) -> int:
        return math.floor(self.value())  # type: ignore[no-any-return]

    def __ceil__(self) -> int:
        return math.ceil(self.value())  # type: ignore[no-any-return]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value(), dtype)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.python_type, (self.value(),)

    def __deepcopy__(self, memo: object) -> Placeholder:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.python_type, name):
            raise AttributeError(f"{self.python_type.__name__!r} object has no attribute {name!r}")
        return getattr(self.value(), name)

    def __neg__(self) -> Any:
        return combine("mul", self, -1)

    def __pos__(self) -> Placeholder:
        return self

    def __abs__(self) -> Any:
        return abs(self.value()) if self.is_decidable else Number(abs(self.as_tensor()))

    def __divmod__(self, other: object) -> tuple[float, float]:
        return combine("floordiv", self, other), combine("mod", self, other)

    def __rdivmod__(self, other: object) -> tuple[float, float]:
        return combine("floordiv", other, self), combine("mod", other, self)

    def __invert__(self) -> Any:
        if self.python_type is float:
            raise TypeError("bad operand type for unary ~: 'float'")
        return combine("sub", -1, self)

    def __trunc__(self) -> int:
        return int(self.value())

    def __complex__(self) -> complex:
        return complex(self.value())


class SymbolicInt(Placeholder):
    """A size, as `Tensor.shape` gives it."""

    python_type = int
    shape: TensorShape
    """Only if it came from `Tensor.size`, which can be called."""

    def __init__(self, size: Size, recording: Recording | None) -> None:
        self.size = size
        self.hints = recording.hints if recording else {}

    def __call__(self, dim: int | None = None) -> TensorShape | int:
        if "shape" not in vars(self):
            raise TypeError("'int' object is not callable")
        return size_of(self.shape, dim)

    def as_size(self) -> Any:
        recording = local.state.recording
        is_over = recording is None or recording.hints is not self.hints
        return sizes.substitute(self.size, self.hints) if is_over else self.size

    @property
    def is_decidable(self) -> bool:
        return self.size.symbols <= self.hints.keys()

    def value(self) -> int:
        recording = local.state.recording
        if not self.is_decidable:
            cause = GraphBreak("needs a size that is only known when the graph runs", "use it as a size or a tensor")
            if recording is None:
                raise cause.as_error()
            recording.interrupt(cause)
        value: int = sizes.substitute(self.size, self.hints)
        if recording is not None and recording.hints is self.hints:
            recording.decide(self.size - value, "==")
        return value

    def as_tensor(self) -> Tensor:
        return intrinsics.primitives.size_value(size=self.as_size())

    def __bool__(self) -> bool:
        return bool(combine("ne", self, 0))

    def __repr__(self) -> str:
        if self.is_decidable and is_library_file(sys._getframe(1).f_code.co_filename):
            return repr(sizes.substitute(self.size, self.hints))  # for an error message, which decides nothing
        return repr(self.value()) if self.is_decidable else "-1"

    def _reads_as_minus_one(self) -> bool:
        """A static program's unknown size is -1 to the user's code, as in Paddle, but never to the library's."""
        recording = local.state.recording
        is_static = (recording is None or not recording.ends) and not self.is_decidable
        asker = sys._getframe(2)
        if asker.f_globals is vars(tensor_shape) and asker.f_back is not None:  # it compares on its caller's behalf
            asker = asker.f_back
        return is_static and not is_library_file(asker.f_code.co_filename)

    def __int__(self) -> int:
        return -1 if self._reads_as_minus_one() else self.value()

    def __str__(self) -> str:
        return "-1" if self._reads_as_minus_one() else str(self.value())

    def __format__(self, spec: str) -> str:
        if not spec and is_library_file(sys._getframe(1).f_code.co_filename):
            return repr(self)
        return format(-1 if self._reads_as_minus_one() else self.value(), spec)


class Number(Placeholder):
    """A Python number held in a 0-d tensor. Like any Python number, it takes the dtype of a tensor it meets."""

    is_nonzero = False
    """It is known not to be zero."""
    is_checked = False
    """The user's code computes with it, so the graph must fail where its arithmetic would not be Python's."""

    def __init__(self, tensor: Tensor, from_sizes: Callable[[], float] | None = None) -> None:
        self.tensor, self.from_sizes = tensor, from_sizes
        self.python_type = float if tensor.dtype.is_inexact else int if tensor.dtype.is_integer else bool

    @property
    def is_decidable(self) -> bool:
        return self.from_sizes is not None or isinstance(self.tensor.raw_value, np.ndarray | DeviceArray)

    def value(self) -> Any:
        if isinstance(self.tensor.raw_value, np.ndarray | DeviceArray):
            return self.tensor.raw_value.item()
        if self.from_sizes is not None:
            return self.from_sizes()
        return self.tensor.host_array("needs a number that depends on a tensor condition or an unknown size").item()

    def as_tensor(self) -> Tensor:
        return self.tensor

    def __repr__(self) -> str:
        return repr(self.value())


SizeLike: TypeAlias = int | Size | SymbolicInt
"""A size, as the IR keeps it or as user code sees it."""


def is_placeholder(item: object) -> bool:
    return type(item) is SymbolicInt or type(item) is Number


def wrap_size(size: Any) -> Any:
    """A size, or a tuple that holds some, as user code sees it. The opposite of `unwrap_size`."""
    if type(size) is tuple:
        return tuple(map(wrap_size, size))
    return SymbolicInt(size, local.state.recording) if type(size) is Size else size


def number_tensor(number: Any, python_type: type | None = None) -> Tensor:
    """A Python number, or a placeholder for one, as a 0-d tensor of Python's own precision."""
    dtype = PYTHON_DTYPES[python_type or _python_type(number)]
    return intrinsics.primitives.scalar(number, dtype)


def _python_type(number: object) -> type:
    return next(kind for kind in PYTHON_DTYPES if isinstance(number, kind))


def _concrete(item: Any) -> Any:
    return item.value() if is_placeholder(item) else item


def combine(name: str, a: Any, b: Any) -> Any:
    """Python's binary operator `name`, where either side may be a placeholder."""
    function = getattr(operator, f"__{name}__")
    a, b = (x.item() if isinstance(x, np.generic) else wrap_size(x) for x in (a, b))
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return NotImplemented
    if not isinstance(a, int | float) or not isinstance(b, int | float):
        if name in ("eq", "ne") and not isinstance(a, np.ndarray) and not isinstance(b, np.ndarray):
            return name == "ne"
        return function(_concrete(a), _concrete(b))
    recording = local.state.recording
    if recording is None:
        return function(_concrete(a), _concrete(b))
    if SymbolicInt in (type(a), type(b)):
        a, b = (int(x) if type(x) in (bool, ElementCount) else x for x in (a, b))
    are_sizes = {type(a), type(b)} <= {int, SymbolicInt}
    if are_sizes and (found := _on_sizes(recording, name, unwrap_size(a), unwrap_size(b))) is not None:
        return found
    decidable = all(x.is_decidable for x in (a, b) if is_placeholder(x))
    kinds = {_python_type(a), _python_type(b)}
    is_fraction = float in kinds or name == "truediv" or (name == "pow" and not is_placeholder(b) and b < 0)
    may_outgrow_int64 = name in ("pow", "lshift") and not is_fraction
    divides_by_zero = name in ("truediv", "floordiv", "mod") and decidable and _is_zero(recording, b)
    if decidable and (name in _COMPARISONS or may_outgrow_int64 or divides_by_zero):
        return function(_concrete(a), _concrete(b))
    stays_bool = kinds == {bool} and name in ("and", "or", "xor", "eq", "ne")
    whole_kind = bool if stays_bool else int
    kind = float if is_fraction else whole_kind
    if not decidable and any(type(x) is Number and x.is_checked for x in (a, b)):
        _check_arithmetic(name, a, b, kind)
    tensor = function(number_tensor(a, kind), number_tensor(b, kind))
    return Number(tensor, (lambda: function(_concrete(a), _concrete(b))) if decidable else None)


def _check_arithmetic(name: str, a: float, b: float, kind: type) -> None:
    def require(holds: Tensor, error: str, problem: str) -> None:
        intrinsics.primitives.require(holds, holds, error=error, problem=problem)

    if name in ("truediv", "floordiv", "mod") and kind is float and (is_placeholder(b) or not b):
        require(number_tensor(b, float) != 0, "ZeroDivisionError", "division by zero")
    is_step = name in ("add", "sub") and any(type(x) is int and abs(x) < 1 << 31 for x in (a, b))  # as of a counter
    if name == "pow" or (kind is int and name in ("add", "sub", "mul", "lshift") and not is_step):
        x, y = number_tensor(a, float), number_tensor(b, float)
        estimate = abs(x * 2.0**y if name == "lshift" else getattr(operator, name)(x, y))
        if kind is int:
            require(estimate < 2.0**63, "OverflowError", "an int that a tensor decides does not fit in 64 bits")
        else:
            is_real = (estimate < math.inf) | ~(abs(x) + abs(y) < math.inf)
            require(is_real, "ValueError", "a power of a number that a tensor decides is not finite and real")


def _is_zero(recording: Recording, number: object) -> bool:
    if type(number) is SymbolicInt:
        return bool(recording.decide(number.as_size(), "=="))
    return not is_placeholder(number) and not number


def _on_sizes(recording: Recording, name: str, a: Dim, b: Dim) -> Any:
    if name in ("add", "sub", "mul") or (name in ("floordiv", "mod") and recording.decide(b, "==") is not True):
        return wrap_size(getattr(operator, name)(a, b))
    if name in ("lshift", "rshift") and type(b) is int and 0 <= b < 32:
        return wrap_size(a * (1 << b) if name == "lshift" else a // (1 << b))
    if name == "pow" and type(b) is int and 0 <= b <= 4:
        return wrap_size(sizes.product([a] * b))
    if name in ("eq", "ne"):
        equal = recording.decide(a - b, "==")
        return None if equal is None else equal == (name == "eq")
    margins = {"ge": lambda: a - b, "gt": lambda: a - b - 1, "le": lambda: b - a, "lt": lambda: b - a - 1}
    return recording.decide(margins[name](), ">=") if name in margins else None


def _comparison(name: str) -> Callable[[SymbolicInt, Any], Any]:
    def compare(size: SymbolicInt, other: object) -> Any:
        return combine(name, -1 if type(other) is int and size._reads_as_minus_one() else size, other)

    return compare


def _power(base: Placeholder, exponent: object, modulus: object = None) -> Any:
    return combine("pow", base, exponent) if modulus is None else pow(*map(_concrete, (base, exponent, modulus)))


def _add_operators() -> None:
    for name in (*_ARITHMETIC, *_COMPARISONS):
        setattr(Placeholder, f"__{name}__", lambda self, other, name=name: combine(name, self, other))
    for name in _COMPARISONS:
        setattr(SymbolicInt, f"__{name}__", _comparison(name))
    for name in _ARITHMETIC:
        setattr(Placeholder, f"__r{name}__", lambda self, other, name=name: combine(name, other, self))
    Placeholder.__pow__ = _power  # type: ignore[operator]


_add_operators()
