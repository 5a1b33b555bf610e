"""Weight normalization for the layer functions of `static.nn`."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.notices import initialize
from oarlock.core.shapes import normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.framework.initializers import Constant, Initializer
from oarlock.framework.param_attr import InitializerLike, ParamAttr
from oarlock.framework.parameter import parameter_in_scope
from oarlock.ir import DTypeLike
from oarlock.regularizer import WeightDecayRegularizer
from oarlock.support import unique_name

__all__ = ["WeightNormParamAttr"]


class WeightNormParamAttr:
    """Makes a weight of `static.nn` from a direction `NAME_v` and a length `NAME_g` for each slice along `dim`.

    It is no `ParamAttr`, so that a `Layer`, which needs `nn.utils.weight_norm` instead, refuses it.
    """

    def __init__(
        self,
        dim: int | None = None,
        name: str | None = None,
        initializer: InitializerLike | None = None,
        learning_rate: float = 1.0,
        regularizer: WeightDecayRegularizer | None = None,
        trainable: bool = True,
        do_model_average: bool = False,
        need_clip: bool = True,
    ) -> None:
        self.dim = dim
        self._attr = ParamAttr(name, initializer, learning_rate, regularizer, trainable, do_model_average, need_clip)

    def _weight(self, scope: str, shape: Sequence[int], dtype: DTypeLike, default: Initializer | None) -> Tensor:
        name = self._attr.name or unique_name.generate(f"{scope}.w")
        kept = None if self.dim is None else normalize_axis(self.dim, len(shape))
        axes = tuple(axis for axis in range(len(shape)) if axis != kept)

        def part(suffix: str, sizes: Sequence[int], initializer: InitializerLike | None) -> Tensor:
            attr = copy.copy(self._attr)
            attr.name, attr.initializer = f"{name}_{suffix}", initializer
            parameter: Tensor = parameter_in_scope(scope, sizes, attr, dtype, False, default)
            return parameter

        def norms(x: Tensor) -> Tensor:
            return P.sqrt(P.reduce_sum(x * x, axes=axes))

        direction = part("v", shape, self._attr.initializer)
        length = part("g", [size if axis == kept else 1 for axis, size in enumerate(shape)], Constant())
        initialize(length, lambda: norms(direction))
        return direction * (length / norms(direction))
