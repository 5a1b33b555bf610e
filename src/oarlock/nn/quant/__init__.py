"""Layers and functions for quantized models."""

from oarlock.nn.quant.stub import Stub
from oarlock.nn.quant.weight_only import llm_int8_linear, weight_dequantize, weight_only_linear, weight_quantize
from oarlock.support.missing import module_getattr

__all__ = ["Stub", "llm_int8_linear", "weight_dequantize", "weight_only_linear", "weight_quantize"]

__getattr__ = module_getattr(__name__)
