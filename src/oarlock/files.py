"""`paddle.save` and `paddle.load`: the checkpoints of `framework.io`, and what layers and programs add to them."""

from __future__ import annotations

import os
from typing import Any, BinaryIO

from oarlock.framework import io
from oarlock.nn.layer.layers import Layer
from oarlock.static.program import Program

__all__ = ["load", "save"]


def save(obj: object, path: str | os.PathLike[str] | BinaryIO, protocol: int = 4, **configs: object) -> None:
    """Write a state dict, a tensor or nested objects to a file, atomically, or to a binary stream."""
    if any(isinstance(item, Layer) for item in (obj.values() if isinstance(obj, dict) else [obj])):
        raise ValueError("a Layer cannot be saved; save its state_dict(), or use paddle.jit.save")
    if isinstance(obj, Program):
        raise NotImplementedError("a Program is saved with its inputs and outputs, by static.save_inference_model")
    io.save(obj, path, protocol, **configs)


def load(path: str | os.PathLike[str] | BinaryIO, **configs: object) -> Any:
    """Read what `save` wrote, or a model's weights or program. No code from the file runs unless `trusted=True`."""
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if name.endswith((".json", ".pdmodel")) and os.path.isfile(name):
        from oarlock.static.io import load_inference_model  # the importer takes a while to load

        return load_inference_model(name, None)[0]
    return io.load(path, **configs)
