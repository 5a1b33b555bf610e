"""Initializers: each turns a shape and a dtype into a parameter's first value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from oarlock.core import primitives as P
from oarlock.core import random
from oarlock.core.argument_types import TensorLike
from oarlock.core.conversion import as_tensor, astype, widened_dtype
from oarlock.core.mutation import reinitialize
from oarlock.core.notices import as_api_call, effect
from oarlock.core.primitive import primitive
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import DType, Kind, dtypes

__all__ = [
    "Assign",
    "Bilinear",
    "Constant",
    "Dirac",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
    "set_global_initializer",
]

Shape = tuple[int, ...]
_UNIT_GAIN = ("sigmoid", "linear", *(f"conv{n}d{kind}" for n in "123" for kind in ("", "_transpose")))
_GAINS = dict.fromkeys(_UNIT_GAIN, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}

global_initializers: dict[str, Initializer | None] = {"weight": None, "bias": None}


def set_global_initializer(weight_init: Initializer | None, bias_init: Initializer | None = None) -> None:
    """Override every layer's default initializers, though not those in a ParamAttr. None undoes it."""
    if not all(item is None or isinstance(item, Initializer) for item in (weight_init, bias_init)):
        raise TypeError("a global initializer must be an Initializer or None")
    effect("sets the global initializer")
    global_initializers.update(weight=weight_init, bias=bias_init)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for what a nonlinearity does to the variance. `param` is leaky_relu's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"no gain is known for {nonlinearity!r}; use leaky_relu or one of {', '.join(_GAINS)}")
    return _GAINS[nonlinearity]


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    """Inputs and outputs per unit: a matrix is [in, out], and a kernel is [out, in, *window]."""
    if len(shape) <= 2:
        return (shape[0], shape[-1]) if shape else (1, 1)
    window = math.prod(shape[2:])
    return shape[1] * window, shape[0] * window


def _drawing_dtype(dtype: DType) -> DType:
    if not dtype.is_floating_point:
        raise TypeError(f"a random initializer needs a floating-point tensor, not a {dtype.label} one")
    return widened_dtype(dtype)


class Initializer:
    """Call one on a tensor to fill it. A subclass defines `sample`, or `forward` to write the tensor itself."""

    def sample(self, shape: Shape, dtype: DType) -> Tensor:
        """A value of this shape. The caller converts it to the dtype."""
        raise NotImplementedError(f"{type(self).__name__} must define sample() or forward()")

    def forward(self, var: Tensor, block: object = None) -> None:
        shape, dtype = tuple(var.shape), var.dtype
        reinitialize(var, lambda: astype(self.sample(shape, dtype), dtype))

    def __call__(self, param: Tensor, block: object = None) -> None:
        if not isinstance(param, Tensor):
            raise TypeError(f"an initializer fills a Tensor, not {type(param).__name__}")
        self.forward(param, block)

    def _compute_fans(self, var: Tensor) -> tuple[int, int]:
        return _fans(var.shape)


def only_samples(initializer: object) -> TypeGuard[Initializer]:
    """Whether `sample` is all that calling it does, so that it needs no tensor to write to."""
    kind = type(initializer)
    if not issubclass(kind, Initializer):
        return False
    return kind.__call__ is Initializer.__call__ and kind.forward is Initializer.forward


class Constant(Initializer):
    """One value everywhere."""

    def __init__(self, value: float = 0.0) -> None:
        if value is None:
            raise ValueError("Constant needs a value")
        self._value = value

    @as_api_call
    def sample(self, shape: Shape, dtype: DType) -> Tensor:
        return P.broadcast_to(as_tensor(self._value, dtype), shape)


class Assign(Initializer):
    """The elements of an array, a list or a tensor."""

    def __init__(self, value: TensorLike, name: str | None = None) -> None:
        if not isinstance(value, np.ndarray | list | tuple | Tensor):
            raise TypeError(f"Assign takes an array, a list or a tensor, not {type(value).__name__}")
        self._value = np.array(value.host_array() if isinstance(value, Tensor) else value)

    def sample(self, shape: Shape, dtype: DType) -> Tensor:
        if self._value.size != math.prod(shape):
            raise ValueError(f"a value of shape {list(self._value.shape)} cannot fill shape {list(shape)}")
        return as_tensor(self._value.reshape(shape), dtype)


class Uniform(Initializer):
    """Uniform between `low` and `high`."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        if high < low:
            raise ValueError(f"high ({high}) must not be less than low ({low})")
        self._low, self._high = low, high

    @as_api_call
    def sample(self, shape: Shape, dtype: DType) -> Tensor:
        unit = random.uniform(random.key_for(), shape=shape, dtype=_drawing_dtype(dtype))
        return unit * float(self._high - self._low) + float(self._low)


class Normal(Initializer):
    """Normally distributed."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self._mean, self._std_dev = mean, std

    @as_api_call
    def sample(self, shape: Shape, dtype: DType) -> Tensor:
        if dtype.is_complex:
            parts = [Normal(0, math.sqrt(0.5)).sample(shape, dtypes.real_part_of(dtype)) for _ in range(2)]
            return P.make_complex(*parts) * self._std_dev + self._mean
        unit = random.normal(random.key_for(), shape=shape, dtype=_drawing_dtype(dtype))
        return unit * float(self._std_dev) + float(self._mean)


def _normal_quantile(p: Tensor) -> Tensor:
    """Abramowitz and Stegun's 26.2.23, whose error of 4.5e-4 is far below what a sample of weights can show."""
    t = P.sqrt(-2 * P.log(P.maximum(P.minimum(p, 1 - p), P.scalar(1e-30, p.dtype))))
    tail = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    return P.where(p < 0.5, -tail, tail)


class TruncatedNormal(Initializer):
    """Normally distributed, but only between the values `a` and `b`."""

    def __init__(
        self, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, name: str | None = None
    ) -> None:
        if b < a:
            raise ValueError(f"b ({b}) must not be less than a ({a})")
        self._mean, self._std_dev, self._a, self._b = mean, std, a, b

    def sample(self, shape: Shape, dtype: DType) -> Tensor:
        mean, std = float(self._mean), float(self._std_dev)
        if std == 0:
            return P.filled(shape, mean, dtype)
        if self._a > mean:  # floats resolve the lower tail far better, so mirror the upper one
            std = -std
        masses = sorted(math.erfc((mean - bound) / std / math.sqrt(2)) / 2 for bound in (self._a, self._b))
        values = _normal_quantile(Uniform(masses[0], masses[1]).sample(shape, dtype)) * std + mean
        return P.minimum(P.maximum(values, P.scalar(self._a, values.dtype)), P.scalar(self._b, values.dtype))


class _VarianceScaling(Initializer):
    _uniform: bool

    def _std(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def sample(self, shape: Shape, dtype: DType) -> Tensor:
        std = self._std(*_fans(shape)) if math.prod(shape) else 0.0
        limit = math.sqrt(3) * abs(std)
        return (Uniform(-limit, limit) if self._uniform else Normal(0.0, std)).sample(shape, dtype)


class _Xavier(_VarianceScaling):
    def __init__(
        self, fan_in: float | None = None, fan_out: float | None = None, gain: float = 1.0, name: str | None = None
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _std(self, fan_in: int, fan_out: int) -> float:
        return self._gain * math.sqrt(2 / ((self._fan_in or fan_in) + (self._fan_out or fan_out)))


class XavierNormal(_Xavier):
    """Normal, with variance `2 / (fan_in + fan_out)` (Glorot and Bengio, 2010)."""

    _uniform = False


class XavierUniform(_Xavier):
    """Uniform, with variance `2 / (fan_in + fan_out)`. The default for weights."""

    _uniform = True


class _Kaiming(_VarianceScaling):
    def __init__(
        self, fan_in: float | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu", mode: str = "fan_in"
    ) -> None:
        if mode not in ("fan_in", "fan_out"):
            raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
        if mode == "fan_out" and fan_in is not None:
            raise ValueError("fan_in cannot be given with mode='fan_out'")
        self._fan_in, self._negative_slope, self._nonlinearity, self._mode = fan_in, negative_slope, nonlinearity, mode

    def _std(self, fan_in: int, fan_out: int) -> float:
        fan = self._fan_in or (fan_in if self._mode == "fan_in" else fan_out)
        return calculate_gain(self._nonlinearity, self._negative_slope) / math.sqrt(fan)


class KaimingNormal(_Kaiming):
    """Normal, with variance `gain ** 2 / fan` (He et al., 2015)."""

    _uniform = False


class KaimingUniform(_Kaiming):
    """Uniform, with variance `gain ** 2 / fan`."""

    _uniform = True


@primitive(Kind.HOST, lambda x: x)
def orthonormal_columns(x: Array) -> Array:
    """The Q of a tall matrix's QR, with the signs that make it uniform over orthogonal matrices."""
    q, r = np.linalg.qr(x)
    columns: Array = q * np.where(np.diagonal(r) < 0, -1, 1).astype(x.dtype)
    return columns


class Orthogonal(Initializer):
    """Orthonormal rows or columns, whichever are fewer, with all axes after the first taken as one."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def sample(self, shape: Shape, dtype: DType) -> Tensor:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal needs at least 2 dimensions, not shape {list(shape)}")
        rows, columns = shape[0], math.prod(shape[1:])
        tall = orthonormal_columns(Normal().sample((max(rows, columns), min(rows, columns)), dtype))
        return P.reshape(P.transpose(tall, perm=(1, 0)) if rows < columns else tall, shape=shape) * self._gain


class Dirac(Initializer):
    """A convolution kernel that passes on as many input channels as it can."""

    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        if groups < 1:
            raise ValueError(f"groups must be positive, not {groups}")
        self._groups = groups

    def sample(self, shape: Shape, dtype: DType) -> Tensor:
        if len(shape) not in (3, 4, 5) or shape[0] % self._groups:
            raise ValueError(f"Dirac needs a kernel whose filters divide into {self._groups} groups, not {list(shape)}")
        kernel, per_group = np.zeros(shape), shape[0] // self._groups
        channels = np.arange(min(per_group, shape[1]))
        center: Any = [size // 2 for size in shape[2:]]
        for group in range(self._groups):
            kernel[(group * per_group + channels, channels, *center)] = 1
        return as_tensor(kernel, dtype)


class Bilinear(Initializer):
    """A kernel with which a transposed convolution upsamples bilinearly."""

    def sample(self, shape: Shape, dtype: DType) -> Tensor:
        if len(shape) != 4 or shape[2] != shape[3]:
            raise ValueError(f"Bilinear needs a square 2-D kernel, not shape {list(shape)}")
        factor = math.ceil(shape[3] / 2)
        center = (2 * factor - 1 - factor % 2) / (2 * factor)
        ramp = 1 - np.abs(np.arange(shape[3]) / factor - center)
        return as_tensor(np.broadcast_to(np.outer(ramp, ramp), shape), dtype)
