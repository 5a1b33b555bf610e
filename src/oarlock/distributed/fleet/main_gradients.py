"""Adding up the gradients of half-precision weights in float32, in each parameter's `main_grad`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from oarlock.amp import GradScaler
from oarlock.core.autodiff.gradients import backward_watchers, gradient_of, set_gradient
from oarlock.core.conversion import widened
from oarlock.core.notices import effect
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.distributed.environment import get_world_size, refuse_several_ranks
from oarlock.distributed.optimizers import OptimizerWrapper
from oarlock.distributed.parallel import LayerWrapper
from oarlock.nn import Layer
from oarlock.optimizer import Optimizer

__all__ = ["MixPrecisionLayer", "MixPrecisionOptimizer", "MixPrecisionScaler"]


class _Collector:
    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = parameters

    def gradient_is_complete(self, leaf: Tensor) -> None:
        effect("adds to main_grad")
        if (grad := gradient_of(leaf)) is not None:
            total = vars(leaf)["main_grad"]
            with grad_mode(False):
                vars(leaf)["main_grad"] = widened(grad) if total is None else total + widened(grad)
            set_gradient(leaf, None)

    def backward_has_ended(self) -> None:
        """Each gradient has moved already."""


class MixPrecisionLayer(LayerWrapper):
    """After each backward, moves the layer's gradients to `main_grad`. That goes on without this wrapper."""

    def __init__(self, layers: Layer, dtype: str = "float16") -> None:
        if dtype not in ("float16", "bfloat16"):
            raise ValueError(f"dtype must be 'float16' or 'bfloat16', not {dtype!r}")
        refuse_several_ranks("MixPrecisionLayer", get_world_size())
        super().__init__(layers, "mix_precision")
        collector = vars(layers)["_gradient_collector"] = _Collector(layers.parameters())  # the layer keeps it alive
        for parameter in collector.parameters:
            vars(parameter)["main_grad"] = None
            backward_watchers[id(parameter)] = collector


def _adopt_main_gradients(optimizer: Optimizer | OptimizerWrapper) -> None:
    effect("reads main_grad")
    for parameter in optimizer._all_parameters():
        if (total := getattr(parameter, "main_grad", None)) is not None and gradient_of(parameter) is None:
            set_gradient(parameter, total)


class MixPrecisionOptimizer(OptimizerWrapper):
    """Steps by each parameter's `main_grad`."""

    def step(self) -> None:
        _adopt_main_gradients(self)
        super().step()

    def clear_grad(self, set_to_zero: bool = True) -> None:
        effect("clears main_grad")
        for parameter in self._all_parameters():
            set_gradient(parameter, None)
            if (grad := getattr(parameter, "main_grad", None)) is not None:
                parameter.main_grad = grad.new_zeros(grad.shape) if set_to_zero else None


def _unscale_main_gradients(unscale: Callable[[Optimizer], None], optimizer: Optimizer) -> None:
    _adopt_main_gradients(optimizer)
    unscale(optimizer)


def MixPrecisionScaler(scaler: GradScaler) -> GradScaler:
    """Make a scaler unscale and check each parameter's `main_grad`."""
    vars(scaler)["_unscale"] = functools.partial(_unscale_main_gradients, scaler._unscale)
    return scaler
