"""The older schemes, which PaddleSlim drives. They put the layers of `nn.quant.quant_layers` into a model."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence

from oarlock import jit, nn
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.formats.models import PathLike
from oarlock.nn import Layer
from oarlock.nn.quant import functional_layers, quant_layers
from oarlock.nn.quant.quant_layers import Maker
from oarlock.quantization.quantizers import (
    SUPPORT_ACT_QUANTIZERS,
    SUPPORT_WT_QUANTIZERS,
    BaseQuantizer,
    KLQuantizer,
    PerChannelAbsmaxQuantizer,
)
from oarlock.quantization.schemes import replace_children
from oarlock.static import InputSpec

_QUANTIZED: dict[str, Callable[..., Layer]] = {
    "Conv2D": quant_layers.QuantizedConv2D,
    "Linear": quant_layers.QuantizedLinear,
    "Conv2DTranspose": quant_layers.QuantizedConv2DTranspose,
    "ColumnParallelLinear": quant_layers.QuantizedColumnParallelLinear,
    "RowParallelLinear": quant_layers.QuantizedRowParallelLinear,
}
_ARITHMETIC = tuple(getattr(functional_layers, name) for name in ("add", "subtract", "multiply", "divide", "matmul"))


def _quantized_type(layer: Layer, names: Sequence[str]) -> Callable[..., Layer] | None:
    if getattr(layer, "skip_quant", False):
        return None
    return next((_QUANTIZED[kind.__name__] for kind in type(layer).__mro__ if kind.__name__ in names), None)


def _replace_within(model: Layer, replacement: Callable[[Layer], Layer | None]) -> None:
    """Replace the outermost sublayers for which there is a replacement."""

    def replaced(layer: Layer) -> Layer:
        if (new := replacement(layer)) is not None:
            return new
        replace_children(layer, replaced)
        return layer

    replace_children(model, replaced)


class ImperativeQuantAware:
    """Quantization-aware training. The layers are wrapped as Paddle wraps them, so checkpoints have the same keys."""

    def __init__(
        self,
        quantizable_layer_type: Sequence[str | type[Layer]] = tuple(_QUANTIZED),
        weight_quantize_type: str = "abs_max",
        activation_quantize_type: str = "moving_average_abs_max",
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        fuse_conv_bn: bool = False,
        weight_preprocess_layer: Maker = None,
        act_preprocess_layer: Maker = None,
        weight_quantize_layer: Maker = None,
        act_quantize_layer: Maker = None,
        onnx_format: bool = False,
    ) -> None:
        if fuse_conv_bn:
            raise NotImplementedError("fuse_conv_bn is not supported; the predictor fuses them when it loads the model")
        self._names = [kind if isinstance(kind, str) else kind.__name__ for kind in quantizable_layer_type]
        if unknown := [name for name in self._names if name not in _QUANTIZED]:
            raise ValueError(f"the layers that can be quantized are {', '.join(_QUANTIZED)}, not {unknown[0]}")
        self._moving_rate, self._watches_every_layer = moving_rate, not onnx_format
        self._options = {
            "weight_bits": weight_bits,
            "activation_bits": activation_bits,
            "moving_rate": moving_rate,
            "weight_quantize_type": weight_quantize_type,
            "activation_quantize_type": activation_quantize_type,
            "weight_pre_layer": weight_preprocess_layer,
            "act_pre_layer": act_preprocess_layer,
            "weight_quant_layer": weight_quantize_layer,
            "act_quant_layer": act_quantize_layer,
        }

    def _wrapped(self, layer: Layer) -> Layer | None:
        if quantized := _quantized_type(layer, self._names):
            return quant_layers.MAOutputScaleLayer(quantized(layer, **self._options), self._moving_rate)
        if not self._watches_every_layer or layer.sublayers():
            return None
        if isinstance(layer, _ARITHMETIC):
            return quant_layers.FakeQuantMAOutputScaleLayer(layer, moving_rate=self._moving_rate)
        return quant_layers.MAOutputScaleLayer(layer, self._moving_rate)

    def quantize(self, model: Layer) -> Layer:
        """Give the model its quanters, in place. A layer whose `skip_quant` is true gets none."""
        _replace_within(model, self._wrapped)
        return model

    def save_quantized_model(
        self, layer: Layer, path: PathLike, input_spec: Sequence[InputSpec | Tensor] | None = None, **config: object
    ) -> None:
        """`jit.save`, which keeps the quanters with the scales that they have."""
        jit.save(layer, path, input_spec, **config)


class PTQConfig:
    """How `ImperativePTQ` chooses the thresholds of a layer's input and weight."""

    def __init__(self, activation_quantizer: BaseQuantizer, weight_quantizer: BaseQuantizer) -> None:
        for given, kinds in ((activation_quantizer, SUPPORT_ACT_QUANTIZERS), (weight_quantizer, SUPPORT_WT_QUANTIZERS)):
            if not isinstance(given, tuple(kinds)):
                raise TypeError(f"expected one of {', '.join(kind.__name__ for kind in kinds)}, not {given!r}")
        if isinstance(activation_quantizer, PerChannelAbsmaxQuantizer):
            raise TypeError("only weights are quantized by channel")
        self.in_act_quantizer, self.wt_quantizer = copy.deepcopy(activation_quantizer), copy.deepcopy(weight_quantizer)


default_ptq_config = PTQConfig(KLQuantizer(), PerChannelAbsmaxQuantizer())


def _fuse(model: Layer, first_name: str, norm_name: str) -> None:
    """Move a batch norm into the convolution or linear layer before it."""
    layers = dict(model.named_sublayers())
    first, norm = layers[first_name], layers[norm_name]
    is_linear = isinstance(first, nn.Linear) and isinstance(norm, nn.BatchNorm1D)
    if not is_linear and not (isinstance(first, nn.Conv2D) and isinstance(norm, nn.BatchNorm2D)):
        raise ValueError(f"a {type(first).__name__} and a {type(norm).__name__} cannot be fused")
    if first.bias is None:
        first.bias = first.create_parameter(norm._mean.shape, dtype=first.weight.dtype, is_bias=True)
    with grad_mode(False):
        factor = (1 if norm.weight is None else norm.weight) / (norm._variance + norm._epsilon).sqrt()
        first.weight.set_value(first.weight * (factor if is_linear else factor.reshape([-1, 1, 1, 1])))
        first.bias.set_value((first.bias - norm._mean) * factor + (0 if norm.bias is None else norm.bias))
    _replace_within(model, lambda layer: nn.Identity() if layer is norm else None)


def _sample_input(layer: Layer, inputs: Sequence[Tensor]) -> None:
    layer._quant_config.in_act_quantizer.sample_data(layer, inputs[:1])


class ImperativePTQ:
    """Post-training quantization of `Conv2D` and `Linear` layers."""

    _NAMES = ("Conv2D", "Linear")

    def __init__(self, quant_config: PTQConfig = default_ptq_config) -> None:
        self._quant_config = quant_config

    def quantize(
        self, model: Layer, inplace: bool = False, fuse: bool = False, fuse_list: Sequence[Sequence[str]] | None = None
    ) -> Layer:
        """The model with hooks that sample what it is run on. `fuse_list` names pairs of a layer and its batch norm."""
        model = model if inplace else copy.deepcopy(model)
        if fuse:
            if fuse_list is None:
                raise ValueError("fuse needs the names of the layers in fuse_list")
            model.eval()
            for pair in fuse_list:
                _fuse(model, *pair)
        for layer in model.sublayers():
            if _quantized_type(layer, self._NAMES):
                layer._quant_config = copy.deepcopy(self._quant_config)
                layer._quant_hook = layer.register_forward_pre_hook(_sample_input)
        return model

    def _calibrated(self, layer: Layer) -> Layer | None:
        quantized = _quantized_type(layer, self._NAMES)
        if quantized is None or not hasattr(layer, "_quant_hook"):
            return None
        layer._quant_hook.remove()
        of_input, of_weight = layer._quant_config.in_act_quantizer, layer._quant_config.wt_quantizer
        of_input.cal_thresholds()
        if not of_input.thresholds:  # calibration never reached it
            return None
        kind = "channel_wise_abs_max" if isinstance(of_weight, PerChannelAbsmaxQuantizer) else "abs_max"
        kinds = {"weight_quantize_type": kind, "activation_quantize_type": "moving_average_abs_max"}
        new = quantized(layer, of_weight.quant_bits, of_input.quant_bits, **kinds)
        new._fake_quant_input._scale.fill_(of_input.thresholds[0])
        return new.eval()

    def save_quantized_model(
        self, model: Layer, path: PathLike, input_spec: Sequence[InputSpec | Tensor] | None = None, **config: object
    ) -> None:
        """Give the calibrated model its quanters, in place, and save it."""
        _replace_within(model, self._calibrated)
        jit.save(model, path, input_spec, **config)
