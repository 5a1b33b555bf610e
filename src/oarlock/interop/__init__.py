"""Paddle's and ONNX's operations, in and out. `formats` reads and writes their bytes."""
