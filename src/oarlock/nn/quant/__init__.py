"""Layers and functions for quantized models."""

from oarlock.nn.quant import qat  # noqa: F401
from oarlock.nn.quant.functional_layers import (  # noqa: F401
    FloatFunctionalLayer,
    add,
    concat,
    divide,
    flatten,
    matmul,
    multiply,
    reshape,
    subtract,
    transpose,
)
from oarlock.nn.quant.quant_layers import QuantStub  # noqa: F401
from oarlock.nn.quant.stub import Stub
from oarlock.nn.quant.weight_only import (
    apply_per_channel_scale,  # noqa: F401
    llm_int8_linear,
    weight_dequantize,
    weight_only_linear,
    weight_quantize,
)
from oarlock.support.missing import module_getattr

__all__ = ["Stub", "llm_int8_linear", "weight_dequantize", "weight_only_linear", "weight_quantize"]

__getattr__ = module_getattr(__name__)
