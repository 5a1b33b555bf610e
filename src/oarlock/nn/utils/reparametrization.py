"""Weights that a hook computes from other parameters before each forward."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.mutation import store
from oarlock.core.notices import call_user, initialize, unless_testing
from oarlock.core.shapes import normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.framework.initializers import Constant, Normal
from oarlock.framework.parameter import Parameter
from oarlock.nn.functional.norm import normalize
from oarlock.nn.layer.common import Linear
from oarlock.nn.layer.conv import Conv1DTranspose, Conv2DTranspose, Conv3DTranspose
from oarlock.nn.layer.layers import Layer
from oarlock.nn.layer.norm import spectrally_normalized

AnyLayer = TypeVar("AnyLayer", bound=Layer)


class _Reparametrization:
    def __init__(self, layer: Layer, name: str) -> None:
        if self.find(layer, name) is not None:
            raise RuntimeError(f"{name} of this {type(layer).__name__} already has a {type(self).__name__}")
        if layer._parameters.get(name) is None:
            raise ValueError(f"{type(layer).__name__} has no parameter {name!r}")
        self.name = name

    @classmethod
    def find(cls, layer: Layer, name: str) -> int | None:
        """The key of the hook of this kind for `name`, or None."""
        hooks = {key: getattr(hook, "function", hook) for key, hook in layer._forward_pre_hooks.items()}
        return next((key for key, hook in hooks.items() if isinstance(hook, cls) and hook.name == name), None)

    def compute(self, layer: Layer) -> Tensor:
        raise NotImplementedError

    def __call__(self, layer: Layer, inputs: object) -> None:
        call_user(setattr, layer, self.name, self.compute(layer))  # so that a loop on tensors can carry it


def _parameter_from(layer: Layer, source: Tensor, shape: list[int], make: Callable[[], Tensor]) -> Parameter:
    parameter: Parameter = layer.create_parameter(shape, dtype=source.dtype, default_initializer=Constant())
    initialize(parameter, make)
    return parameter


class WeightNorm(_Reparametrization):
    def __init__(self, layer: Layer, name: str, dim: int | None) -> None:
        super().__init__(layer, name)
        weight = layer._parameters.pop(name)
        kept = None if dim is None or dim == -1 else normalize_axis(dim, weight.ndim)
        self.axes = tuple(axis for axis in range(weight.ndim) if axis != kept)
        shape = [] if kept is None else [weight.shape[kept]]
        direction = _parameter_from(layer, weight, weight.shape, weight.new_cell)
        length = _parameter_from(layer, weight, shape, lambda: P.reshape(self.lengths(weight), shape=tuple(shape)))
        layer.add_parameter(f"{name}_v", direction)
        layer.add_parameter(f"{name}_g", length)

    def lengths(self, weight: Tensor) -> Tensor:
        return P.sqrt(P.reduce_sum(weight * weight, axes=self.axes) + 1e-12)

    def compute(self, layer: Layer) -> Tensor:
        direction, length = getattr(layer, f"{self.name}_v"), getattr(layer, f"{self.name}_g")
        lengths = self.lengths(direction)
        weight: Tensor = direction * (P.reshape(length, shape=tuple(lengths.shape)) / lengths)
        return weight


class SpectralNorm(_Reparametrization):
    def __init__(self, layer: Layer, name: str, iterations: int, eps: float, dim: int) -> None:
        super().__init__(layer, name)
        if iterations < 1:
            raise ValueError(f"n_power_iterations must be positive, not {iterations}")
        self.iterations, self.eps, self.dim = iterations, eps, normalize_axis(dim, layer._parameters[name].ndim)
        weight = layer.add_parameter(f"{name}_orig", layer._parameters.pop(name))
        rows = weight.shape[self.dim]
        for suffix, size in (("u", rows), ("v", weight.size // rows)):
            vector = astype(Normal().sample((size,), weight.dtype), weight.dtype)
            layer.register_buffer(f"{name}_{suffix}", normalize(vector, axis=0, epsilon=eps))
        setattr(layer, name, weight.new_cell())

    def compute(self, layer: Layer) -> Tensor:
        weight, u, v = (getattr(layer, f"{self.name}_{suffix}") for suffix in ("orig", "u", "v"))

        def after(iterations: int) -> Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]:
            return lambda weight: spectrally_normalized(weight, u, v, self.dim, iterations, self.eps)

        if not layer.training:
            return after(0)(weight)[0]
        result, new_u, new_v = unless_testing(after(self.iterations), after(0), weight)
        store(u, new_u)
        store(v, new_v)
        return result


def weight_norm(layer: AnyLayer, name: str = "weight", dim: int | None = 0) -> AnyLayer:
    """Train a weight as a direction `name_v` and a length `name_g` for each slice along `dim`, or one for None."""
    hook = WeightNorm(layer, name, dim)
    hook(layer, ())
    layer.register_forward_pre_hook(hook)
    return layer


def remove_weight_norm(layer: AnyLayer, name: str = "weight") -> AnyLayer:
    """Undo `weight_norm`, keeping the weight's value."""
    key = WeightNorm.find(layer, name)
    if key is None:
        raise ValueError(f"{name} of this {type(layer).__name__} has no weight norm")
    weight = layer._forward_pre_hooks.pop(key).function.compute(layer)
    for suffix in ("", "_v", "_g"):
        delattr(layer, name + suffix)
    layer.add_parameter(name, _parameter_from(layer, weight, weight.shape, weight.new_cell))
    return layer


def spectral_norm(
    layer: AnyLayer, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> AnyLayer:
    """Divide a weight by its largest singular value, estimated further in each training forward. `dim` is outputs'."""
    if dim is None:
        dim = int(isinstance(layer, Linear | Conv1DTranspose | Conv2DTranspose | Conv3DTranspose))
    layer.register_forward_pre_hook(SpectralNorm(layer, name, n_power_iterations, eps, dim))
    return layer
