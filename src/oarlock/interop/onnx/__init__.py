"""Turns an exported program into an ONNX model. It needs the `onnx` extra."""
