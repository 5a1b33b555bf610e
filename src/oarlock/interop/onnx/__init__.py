"""Writes ONNX models. It needs the `onnx` extra.

A block is first exported as for Paddle, except where a rule of `OnnxExporter` knows one of ONNX's own operators.
`operators` then spells each of Paddle's operations. Importing a module of rules or operators adds them to its table.
"""

import importlib.util

if importlib.util.find_spec("onnx") is None:
    raise ModuleNotFoundError("writing ONNX needs onnx: pip install 'oarlock[onnx]'", name="onnx")

from oarlock.interop.onnx import detection, networks, operators, quantization, recurrent, tensors  # noqa: F401
from oarlock.interop.onnx.exporter import OnnxExporter
from oarlock.interop.onnx.graph import to_onnx, write_onnx

__all__ = ["OnnxExporter", "to_onnx", "write_onnx"]
