"""Layers that Paddle fuses by hand. Here the compiler does that, so they are the plain computation."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.nn import Layer
from oarlock.nn.functional import linear
from oarlock.utils.missing import module_getattr

__all__ = ["FusedLinear"]


class FusedLinear(Layer):
    """`Linear`, whose weight is [out, in] if `transpose_weight`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        transpose_weight: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape = [out_features, in_features] if transpose_weight else [in_features, out_features]
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)
        self.transpose_weight = transpose_weight

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight.t() if self.transpose_weight else self.weight, self.bias)


__getattr__ = module_getattr(__name__)
