"""The older layers for quantization-aware training, which choose their quanters by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.core.tensor import Tensor
from oarlock.ir import DTypeLike
from oarlock.nn.functional.common import linear
from oarlock.nn.layer.layers import Layer
from oarlock.nn.quant.base import applied
from oarlock.nn.quant.convolution import Convolution
from oarlock.nn.quant.fake_quanters import (
    FakeQuantAbsMax,
    FakeQuantChannelWiseAbsMax,
    FakeQuantMovingAverageAbsMax,
    MovingAverageAbsMaxScale,
)
from oarlock.tensor.linalg import matmul

__all__ = [
    "FakeQuantAbsMax",
    "FakeQuantChannelWiseAbsMax",
    "FakeQuantMAOutputScaleLayer",
    "FakeQuantMovingAverageAbsMax",
    "MAOutputScaleLayer",
    "MovingAverageAbsMaxScale",
    "QuantStub",
    "QuantizedColumnParallelLinear",
    "QuantizedConv2D",
    "QuantizedConv2DTranspose",
    "QuantizedLinear",
    "QuantizedMatmul",
    "QuantizedRowParallelLinear",
]

Maker = Callable[[], Layer] | None
QuantStub = MovingAverageAbsMaxScale


def _made(maker: Maker) -> Layer | None:
    return None if maker is None else maker()


def _quanter_named(kind: str, bits: int, moving_rate: float, channels: int | None = None, axis: int = 0) -> Layer:
    """Only a weight has `channels`."""
    is_weight = channels is not None
    match kind:
        case "abs_max":
            return FakeQuantAbsMax(quant_bits=bits, quant_on_weight=is_weight)
        case "moving_average_abs_max":
            return FakeQuantMovingAverageAbsMax(moving_rate=moving_rate, quant_bits=bits)
        case "channel_wise_abs_max":
            return FakeQuantChannelWiseAbsMax(None, channels, bits, axis, quant_on_weight=is_weight)
    raise NotImplementedError(
        f"the quanters are abs_max, moving_average_abs_max and channel_wise_abs_max, not {kind!r}"
    )


class _Quantized(Layer):
    """Each `*_layer` argument makes a layer: one that comes before a quanter (`pre`), or that replaces it (`quant`)."""

    _output_axis = 1

    def __init__(
        self,
        layer: Layer,
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        weight_quantize_type: str = "abs_max",
        activation_quantize_type: str = "abs_max",
        weight_pre_layer: Maker = None,
        act_pre_layer: Maker = None,
        weight_quant_layer: Maker = None,
        act_quant_layer: Maker = None,
    ) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self._adopt_options(layer)
        self._fake_quant_weight, self._fake_quant_input = _made(weight_quant_layer), _made(act_quant_layer)
        if weight_quant_layer is None:
            channels = self.weight.shape[self._output_axis], self._output_axis
            self._fake_quant_weight = _quanter_named(weight_quantize_type, weight_bits, moving_rate, *channels)
        if act_quant_layer is None:
            self._fake_quant_input = _quanter_named(activation_quantize_type, activation_bits, moving_rate)
        self._act_preprocess, self._weight_preprocess = _made(act_pre_layer), _made(weight_pre_layer)

    def _adopt_options(self, layer: Layer) -> None:
        """Take over what the original has besides its parameters."""

    def _operands(self, input: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        x = applied(self._fake_quant_input, applied(self._act_preprocess, input))
        return x, applied(self._fake_quant_weight, applied(self._weight_preprocess, self.weight)), self.bias


class QuantizedLinear(_Quantized):
    """A `Linear` whose input and weight are rounded."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(*self._operands(input))


class QuantizedColumnParallelLinear(QuantizedLinear):
    """`QuantizedLinear` for a `ColumnParallelLinear` on one process."""

    def _adopt_options(self, layer: Layer) -> None:
        if layer.is_mp:
            raise NotImplementedError("a layer that is split across processes cannot be quantized")


class QuantizedRowParallelLinear(QuantizedColumnParallelLinear):
    """`QuantizedLinear` for a `RowParallelLinear` on one process."""


class _QuantizedConv(_Quantized):
    def _adopt_options(self, layer: Layer) -> None:
        self._convolution = Convolution.of(layer)


class QuantizedConv2D(_QuantizedConv):
    """A `Conv2D` whose input and weight are rounded."""

    _output_axis = 0

    def forward(self, input: Tensor) -> Tensor:
        return self._convolution.forward(*self._operands(input))


class QuantizedConv2DTranspose(_QuantizedConv):
    """A `Conv2DTranspose` whose input and weight are rounded."""

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return self._convolution.transposed(*self._operands(input), output_size)


class QuantizedMatmul(Layer):
    """`matmul` of two rounded activations. It has no weight for the other arguments to apply to."""

    def __init__(
        self,
        layer: Layer | None = None,
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        weight_quantize_type: str = "abs_max",
        activation_quantize_type: str = "abs_max",
        weight_pre_layer: Maker = None,
        act_pre_layer: Maker = None,
        weight_quant_layer: Maker = None,
        act_quant_layer: Maker = None,
    ) -> None:
        super().__init__()
        quanter = act_quant_layer or (lambda: _quanter_named(activation_quantize_type, activation_bits, moving_rate))
        self._fake_quant_x, self._fake_quant_y = quanter(), quanter()
        self._act_preprocess_x, self._act_preprocess_y = _made(act_pre_layer), _made(act_pre_layer)

    def forward(
        self, x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, name: str | None = None
    ) -> Tensor:
        x = self._fake_quant_x(applied(self._act_preprocess_x, x))
        return matmul(x, self._fake_quant_y(applied(self._act_preprocess_y, y)), transpose_x, transpose_y)


class MAOutputScaleLayer(Layer):
    """Keeps the moving scale of a layer's result, if that is one tensor."""

    def __init__(
        self,
        layer: Layer,
        moving_rate: float = 0.9,
        name: str | None = None,
        dtype: DTypeLike = "float32",
        reduce_type: str | None = None,
    ) -> None:
        super().__init__()
        self._layer, self._ma_output_scale = layer, MovingAverageAbsMaxScale(name, moving_rate, dtype, reduce_type)

    def forward(self, *inputs: object, **kwargs: object) -> object:
        out = self._layer(*inputs, **kwargs)
        return self._ma_output_scale(out) if isinstance(out, Tensor) else out


class FakeQuantMAOutputScaleLayer(Layer):
    """Rounds a layer's result, if that is one tensor. It takes the other layers' arguments, of which it needs few."""

    def __init__(
        self,
        layer: Layer,
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        name: str | None = None,
        reduce_type: str | None = None,
        *args: object,
        **kwargs: object,
    ) -> None:
        super().__init__()
        self._layer = layer
        self._fake_quant_output = FakeQuantMovingAverageAbsMax(
            name, moving_rate, activation_bits, reduce_type=reduce_type
        )

    def forward(self, *inputs: object, **kwargs: object) -> object:
        out = self._layer(*inputs, **kwargs)
        return self._fake_quant_output(out) if isinstance(out, Tensor) else out
