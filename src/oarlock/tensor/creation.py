"""Making tensors."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.core import conversion, mutation, pytree
from oarlock.core import primitives as P
from oarlock.core.argument_types import FloatLike, IntLike, Operand, ShapeLike, TensorLike
from oarlock.core.conversion import astype, number_category
from oarlock.core.settings import settings
from oarlock.core.shapes import as_shape, as_size, expect_at_least, expect_equal, size_max
from oarlock.core.state import in_static_program
from oarlock.core.symbolic import Number, SymbolicInt
from oarlock.core.tensor import Array, Tensor
from oarlock.core.transfers import new_tensors_need_a_device
from oarlock.core.views import without_gradient
from oarlock.device.placement import moved
from oarlock.device.places import DeviceLike
from oarlock.ir import DType, DTypeLike, as_dtype, dtypes
from oarlock.ir.dtypes import Category
from oarlock.tensor.arguments import is_fractional, known_size, tensor_list, truncated
from oarlock.tensor.keywords import spread

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "arange",
    "as_tensor",
    "asarray",
    "assign",
    "clone",
    "complex",
    "empty",
    "empty_like",
    "eye",
    "from_numpy",
    "full",
    "full_like",
    "linspace",
    "logspace",
    "meshgrid",
    "ones",
    "ones_like",
    "polar",
    "range",
    "to_tensor",
    "zeros",
    "zeros_like",
]


_FILL_DTYPES: dict[Category | None, DType] = {
    dtypes.Category.BOOL: dtypes.bool_,
    dtypes.Category.COMPLEX: dtypes.complex128,
}
_COUNT_DTYPES = {"linspace": (dtypes.int32, dtypes.int64), "logspace": (dtypes.int32,)}


def _dtype_or(dtype: DTypeLike | None, default: DType | None = None) -> DType:
    return (default or settings.default_dtype) if dtype is None else as_dtype(dtype)


def to_tensor(
    data: TensorLike, dtype: DTypeLike | None = None, place: DeviceLike = None, stop_gradient: bool = True
) -> Tensor:
    """A new leaf tensor with a copy of a number, a nested list, an array or a tensor."""
    tensor = without_gradient(conversion.as_tensor(data, dtype))
    if place is not None or new_tensors_need_a_device():
        tensor = moved(tensor, place)
    if not stop_gradient:
        tensor.stop_gradient = False
    return tensor


def as_tensor(
    data: TensorLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`to_tensor` with PyTorch's names for its parameters."""
    return to_tensor(data, dtype, "gpu_pinned" if pin_memory else device, not requires_grad)


def _typed_constructor(title: str, dtype: DType) -> Callable[..., Tensor]:
    """A function such as `FloatTensor`."""

    def construct(*args: Any) -> Tensor:
        if all(isinstance(arg, int) for arg in args):
            return zeros(args or [0], dtype)
        return to_tensor(args[0], dtype, *args[1:])

    construct.__name__ = construct.__qualname__ = title
    construct.__doc__ = f"A {dtype.label} tensor from data, or of the sizes given."
    return construct


BoolTensor = _typed_constructor("BoolTensor", dtypes.bool_)
ByteTensor = _typed_constructor("ByteTensor", dtypes.uint8)
CharTensor = _typed_constructor("CharTensor", dtypes.int8)
ShortTensor = _typed_constructor("ShortTensor", dtypes.int16)
IntTensor = _typed_constructor("IntTensor", dtypes.int32)
LongTensor = _typed_constructor("LongTensor", dtypes.int64)
HalfTensor = _typed_constructor("HalfTensor", dtypes.float16)
BFloat16Tensor = _typed_constructor("BFloat16Tensor", dtypes.bfloat16)
FloatTensor = _typed_constructor("FloatTensor", dtypes.float32)
DoubleTensor = _typed_constructor("DoubleTensor", dtypes.float64)


def asarray(
    obj: TensorLike,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Like `to_tensor`, but a tensor that needs no change is returned itself."""
    if isinstance(obj, Tensor) and not copy and _dtype_or(dtype, obj.dtype) is obj.dtype:
        obj = obj if device is None else moved(obj, device)
        if requires_grad:
            obj.stop_gradient = False
        return obj
    if copy is False:
        raise ValueError("asarray: this data cannot become a tensor without a copy")
    return to_tensor(obj, dtype, device, not requires_grad)


def from_numpy(ndarray: Array) -> Tensor:
    """A tensor with a copy of an array."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, not {type(ndarray).__name__}")
    return to_tensor(ndarray)


def as_scalar(value: TensorLike, dtype: DType, what: str = "the value") -> Tensor:
    """A number, or a tensor of one element, as a 0-d tensor."""
    tensor = conversion.as_tensor(float(value) if isinstance(value, str) else value, dtype)
    if not tensor.ndim:
        return tensor
    expect_equal(tensor.ir_type.numel, 1, f"{what} must be one number, not a {tensor.ir_type}")
    return P.reshape(tensor, shape=())


def full(shape: ShapeLike, fill_value: Operand, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """A tensor whose elements all are `fill_value`."""
    category = number_category(fill_value)
    value = as_scalar(fill_value, _dtype_or(dtype, _FILL_DTYPES.get(category)), "fill_value")
    return P.broadcast(without_gradient(value) if category is None else value, shape=as_shape(shape))


@spread(0)
def zeros(shape: ShapeLike, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """A tensor of zeros."""
    return P.filled(as_shape(shape), 0, _dtype_or(dtype))


@spread(0)
def ones(shape: ShapeLike, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """A tensor of ones."""
    return P.filled(as_shape(shape), 1, _dtype_or(dtype))


@spread(0)
def empty(shape: ShapeLike, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """A tensor to be filled later. It holds zeros, which take no memory."""
    return zeros(truncated(shape), dtype)


def full_like(x: Tensor, fill_value: Operand, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """`full` with the shape, and by default the dtype, of `x`."""
    return full(x.shape, fill_value, _dtype_or(dtype, x.dtype))


def zeros_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """`zeros` with the shape, and by default the dtype, of `x`."""
    return P.filled(x.ir_type.shape, 0, _dtype_or(dtype, x.dtype))


def ones_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """`ones` with the shape, and by default the dtype, of `x`."""
    return P.filled(x.ir_type.shape, 1, _dtype_or(dtype, x.dtype))


def empty_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """`empty` with the shape, and by default the dtype, of `x`."""
    return zeros_like(x, dtype)


def eye(
    num_rows: IntLike, num_columns: IntLike | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    rows = as_size(truncated(num_rows))
    shape = (rows, rows if num_columns is None else as_size(truncated(num_columns)))
    return P.cast(P.positions(shape, 0) == P.positions(shape, 1), dtype=_dtype_or(dtype))


def _known_number(number: FloatLike) -> Any:
    """A tensor's one integer as a size, if it follows from shapes; NumPy's scalars as Python's."""
    if isinstance(number, np.generic | np.ndarray):
        return number.item()
    return known_size(number) if isinstance(number, Tensor) else number


def _progression(
    start: FloatLike, end: FloatLike | None, step: FloatLike, dtype: DType | None, *, closed: bool
) -> Tensor:
    bounds = [_known_number(number) for number in ((0, start, step) if end is None else (start, end, step))]
    start, end, step = bounds
    has_fractions = any(map(is_fractional, bounds))
    dtype = dtype or (settings.default_dtype if has_fractions else dtypes.int64)
    exact = dtypes.float64 if has_fractions else dtypes.int64
    first, stride = (without_gradient(as_scalar(number, exact, "a bound")) for number in (start, step))
    if type(step) in (int, float) and step == 0:
        raise ValueError("a range's step cannot be zero")
    if type(step) is int and {type(start), type(end)} <= {int, SymbolicInt}:
        span = end - start if step > 0 else start - end
        count = size_max((span + abs(step) - int(not closed)) // abs(step), 0)
    elif any(isinstance(number, Tensor) or type(number) in (Number, SymbolicInt) for number in bounds):
        span = without_gradient(as_scalar(end, exact, "a bound")) - first
        signed = span if closed else -span
        whole = P.floor(signed / stride) if has_fractions else P.floor_divide(signed, stride)
        length = P.relu(astype(whole + 1 if closed else -whole, dtypes.int64))
        if type(step) not in (int, float):
            length = P.require(length, stride != 0, error="ValueError", problem="a range's step cannot be zero")
        count = as_size(length)
    elif not math.isfinite(ratio := (end - start) / step):
        raise ValueError(f"the range from {start} to {end} in steps of {step} has no finite length")
    else:
        count = max(math.floor(ratio) + 1 if closed else math.ceil(ratio), 0)
    positions = P.iota(size=count)
    if (type(start), type(step)) == (int, int) and (start, step) == (0, 1):
        return astype(positions, dtype)
    return astype(astype(positions, exact) * stride + first, dtype)


def arange(
    start: FloatLike = 0,
    end: FloatLike | None = None,
    step: FloatLike = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Numbers `step` apart, from `start` up to but without `end`."""
    return _progression(start, end, step, None if dtype is None else as_dtype(dtype), closed=False)


def range(
    start: FloatLike = 0,
    end: FloatLike | None = None,
    step: FloatLike = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Numbers `step` apart, from `start` up to and with `end`."""
    return _progression(start, end, step, _dtype_or(dtype), closed=True)


def _check_grid_dtypes(function: str, dtype: DType, num: FloatLike, **bounds: FloatLike) -> None:
    if not in_static_program():
        return
    if isinstance(num, Tensor) and num.dtype not in _COUNT_DTYPES[function]:
        raise TypeError(f"{function}: num cannot be a {num.dtype.label} tensor in a static program")
    if isinstance(num, float) and not num.is_integer():
        raise TypeError(f"{function}: num must be a whole number in a static program, not {num}")
    if function == "logspace" and not dtype.is_inexact and dtype.itemsize < 4:
        raise TypeError(f"logspace: powers soon overflow {dtype.label}; use int32, int64 or a floating-point dtype")
    narrower = {dtypes.float64: (dtypes.float32, dtypes.int32), dtypes.int64: (dtypes.int32,)}
    for what, bound in bounds.items():
        if isinstance(bound, list | tuple):
            raise TypeError(f"{function}: {what} must be a number or a tensor in a static program, not {bound}")
        if isinstance(bound, Tensor) and dtype in narrower.get(bound.dtype, ()):
            raise ValueError(f"{function}: {what} is {bound.dtype.label}, which a result of {dtype.label} may not hold")


def _grid(start: FloatLike, stop: FloatLike, num: IntLike, dtype: DType) -> Tensor:
    """Evenly spaced float64 numbers between bounds that are first rounded to `dtype`."""
    first, last = (astype(without_gradient(as_scalar(n, dtype, "a bound")), dtypes.float64) for n in (start, stop))
    num = int(num) if isinstance(num, float) else num
    count = as_size(astype(num, dtypes.int64) if isinstance(num, Tensor) else num)
    expect_at_least(count, 0, "the number of points must not be negative")
    positions, gaps = astype(P.iota(size=count), dtypes.float64), P.scalar(size_max(count - 1, 1), dtypes.float64)
    step = (last - first) / gaps
    # Each half counts from its own end, so that both ends are exact.
    return P.where(positions * 2 < gaps, first + step * positions, last - step * (gaps - positions))


def linspace(
    start: FloatLike, stop: FloatLike, num: IntLike, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, both included."""
    found = _dtype_or(dtype)
    _check_grid_dtypes("linspace", found, num, start=start, stop=stop)
    return astype(_grid(start, stop, num, found), found)


def logspace(
    start: FloatLike,
    stop: FloatLike,
    num: IntLike,
    base: FloatLike = 10.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`base` to the power of each of `num` evenly spaced numbers from `start` to `stop`."""
    found = _dtype_or(dtype)
    _check_grid_dtypes("logspace", found, num, start=start, stop=stop, base=base)
    radix = astype(without_gradient(as_scalar(base, found, "base")), dtypes.float64)
    return astype(P.power(radix, _grid(start, stop, num, found)), found)


def meshgrid(*args: Any, indexing: str | None = None, name: str | None = None) -> list[Tensor]:
    """Each vector repeated along the axes of the others. `indexing="xy"` swaps the first two axes."""
    vectors = tensor_list(args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args, "meshgrid")
    if indexing not in (None, "ij", "xy"):
        raise ValueError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}")
    if any(vector.ndim > 1 for vector in vectors):
        raise ValueError(f"meshgrid takes vectors, not shapes {[vector.shape for vector in vectors]}")
    axes = list(builtins.range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = tuple(vectors[axis].ir_type.numel for axis in axes)
    lines = [tuple(size if position == axis else 1 for position, size in enumerate(shape)) for axis in axes]
    return [P.broadcast(P.reshape(vector, shape=line), shape=shape) for vector, line in zip(vectors, lines)]


def assign(x: TensorLike, output: Tensor | None = None) -> Tensor:
    """A copy of a tensor or of other data. If `output` is given, it becomes that copy."""
    if number_category(x) is not None:
        x = [x]
    is_plain_list = isinstance(x, list | tuple) and all(type(leaf) in (bool, int, float) for leaf in pytree.leaves(x))
    data = np.array(x) if is_plain_list else x  # so that Python's floats stay float64, as in Paddle
    value = clone(conversion.as_tensor(data))
    if output is None:
        return value
    if output.ir_type != value.ir_type:
        return mutation.rebind(output, value)
    if output.is_leaf and not output.stop_gradient:
        mutation.store(output, value)
        return output
    return mutation.write(output, value)


def clone(x: Tensor, name: str | None = None) -> Tensor:
    """A copy through which gradients flow."""
    return x.new_cell() if x.grad_edge is None else P.reshape(x, shape=x.ir_type.shape)  # an operation, so not a leaf


def complex(real: Tensor, imag: Tensor, name: str | None = None) -> Tensor:
    """Complex numbers from their real and imaginary parts."""
    return P.make_complex(real, imag)


def polar(abs: Tensor, angle: Tensor, name: str | None = None) -> Tensor:
    """Complex numbers from their magnitudes and angles."""
    return P.make_complex(abs * P.cos(angle), abs * P.sin(angle))


def fill_constant(
    shape: ShapeLike,
    dtype: DTypeLike,
    value: Operand,
    force_cpu: bool = False,
    out: Tensor | None = None,
    place: DeviceLike = None,
    name: str | None = None,
) -> Tensor:
    """The older spelling of `full`, which only `paddle.tensor` has."""
    filled = full(shape, value, dtype)
    if force_cpu or place is not None:
        filled = filled.to("cpu" if force_cpu else place)
    return filled if out is None else assign(filled, out)
