"""Layers that round their input to a grid as wide as its largest magnitude, and pass the gradient straight through."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core.conversion import astype
from oarlock.core.mutation import store
from oarlock.core.notices import unless_testing
from oarlock.core.shapes import normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.framework.initializers import Constant
from oarlock.framework.param_attr import ParamAttr
from oarlock.ir import DTypeLike
from oarlock.nn.layer.layers import Layer
from oarlock.nn.quant.rounding import fake_quantized, largest_magnitude, largest_magnitudes


def statistic(layer: Layer, value: float, dtype: DTypeLike = "float32", shape: Sequence[int] = (1,)) -> Tensor:
    """A parameter that no optimizer trains."""
    parameter: Tensor = layer.create_parameter(shape, ParamAttr(initializer=Constant(value), trainable=False), dtype)
    return parameter


def _refuse_reduction(reduce_type: str | None) -> None:
    if reduce_type is not None:
        raise NotImplementedError("scales cannot be reduced across processes: reduce_type must be None")


class FakeQuantAbsMax(Layer):
    """The scale is that of each input. For a weight it is kept in `_scale`."""

    def __init__(
        self,
        name: str | None = None,
        quant_bits: int = 8,
        dtype: DTypeLike = "float32",
        quant_on_weight: bool = False,
        reduce_type: str | None = None,
    ) -> None:
        super().__init__()
        _refuse_reduction(reduce_type)
        self._quant_bits = quant_bits
        self._scale = statistic(self, 0.001, dtype) if quant_on_weight else None

    def forward(self, input: Tensor) -> Tensor:
        scale = largest_magnitude(input)
        if self._scale is not None:
            store(self._scale, astype(scale, self._scale.dtype).reshape([1]))
        return fake_quantized(input, scale, self._quant_bits)


class FakeQuantChannelWiseAbsMax(Layer):
    """For weights: each of the `channel_num` slices along `quant_axis` has a scale of its own."""

    def __init__(
        self,
        name: str | None = None,
        channel_num: int | None = None,
        quant_bits: int = 8,
        quant_axis: int = 0,
        dtype: DTypeLike = "float32",
        quant_on_weight: bool = False,
        reduce_type: str | None = None,
    ) -> None:
        super().__init__()
        _refuse_reduction(reduce_type)
        if not quant_on_weight or channel_num is None:
            raise ValueError("only weights are quantized by channel: give quant_on_weight=True and channel_num")
        self._quant_bits, self._quant_axis = quant_bits, quant_axis
        self._scale = statistic(self, 0, dtype, [channel_num])

    def forward(self, input: Tensor) -> Tensor:
        axis = normalize_axis(self._quant_axis, input.ndim)
        scales = largest_magnitudes(input, axis)
        store(self._scale, astype(scales, self._scale.dtype))
        return fake_quantized(input, scales, self._quant_bits, axis)


class _MovingScale(Layer):
    """`_scale` is `_accum / _state`: a weighted sum of the largest magnitudes in training, over that of the weights."""

    def __init__(self, moving_rate: float, dtype: DTypeLike, scale: float, sums: float) -> None:
        super().__init__()
        self._moving_rate = moving_rate
        self._scale, self._state, self._accum = (statistic(self, value, dtype) for value in (scale, sums, sums))

    def _observe(self, x: Tensor) -> None:
        cells = self._state, self._accum, self._scale

        def updated() -> tuple[Tensor, ...]:
            state = self._state * self._moving_rate + 1
            accum = self._accum * self._moving_rate + astype(largest_magnitude(x), self._accum.dtype)
            return state, accum, accum / state

        if self.training:
            for cell, value in zip(cells, unless_testing(updated, lambda: cells)):
                store(cell, value)


class FakeQuantMovingAverageAbsMax(_MovingScale):
    """The scale is a moving average, which only training changes."""

    def __init__(
        self,
        name: str | None = None,
        moving_rate: float = 0.9,
        quant_bits: int = 8,
        dtype: DTypeLike = "float32",
        reduce_type: str | None = None,
    ) -> None:
        super().__init__(moving_rate, dtype, scale=0.001, sums=1)
        _refuse_reduction(reduce_type)
        self._quant_bits = quant_bits

    def forward(self, input: Tensor) -> Tensor:
        self._observe(input)
        return fake_quantized(input, self._scale, self._quant_bits)


class MovingAverageAbsMaxScale(_MovingScale):
    """Keeps the moving average of the largest magnitude, and leaves its input as it is."""

    def __init__(
        self,
        name: str | None = None,
        moving_rate: float = 0.9,
        dtype: DTypeLike = "float32",
        reduce_type: str | None = None,
    ) -> None:
        super().__init__(moving_rate, dtype, scale=0, sums=0)
        _refuse_reduction(reduce_type)

    def forward(self, input: Tensor) -> Tensor:
        self._observe(input)
        return input
