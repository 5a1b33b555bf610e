"""Weight decay, which optimizers add to the gradient."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.support.missing import module_getattr

__all__ = ["L1Decay", "L2Decay"]

_reports_its_effects = True


class WeightDecayRegularizer:
    """A penalty on a parameter's size. A subclass gives the penalty's gradient."""

    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)

    def __call__(self, param: Tensor, grad: Tensor | None = None, block: object = None) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(param, grad, block)")

    def __repr__(self) -> str:
        return f"{type(self).__name__}, coeff={self._coeff:f}"


class L1Decay(WeightDecayRegularizer):
    """The penalty `coeff * sum(abs(w))`."""

    def __call__(self, param: Tensor, grad: Tensor | None = None, block: object = None) -> Tensor:
        return P.sign(param) * self._coeff


class L2Decay(WeightDecayRegularizer):
    """The penalty `coeff * sum(w ** 2) / 2`."""

    def __call__(self, param: Tensor, grad: Tensor | None = None, block: object = None) -> Tensor:
        return param * self._coeff


__getattr__ = module_getattr(__name__)
