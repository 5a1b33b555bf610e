"""`paddle.save` and `paddle.load`: the checkpoints of `framework.io`, and what layers and programs add to them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, BinaryIO

from oarlock.framework import io
from oarlock.nn.layer.layers import Layer
from oarlock.static.program import Program

__all__ = ["load", "save"]


def _program_file(path: object) -> Path | None:
    if isinstance(path, str | os.PathLike) and os.fspath(path).endswith((".json", ".pdmodel")):
        return Path(path)
    return None


def save(obj: object, path: str | os.PathLike[str] | BinaryIO, protocol: int = 4, **configs: object) -> None:
    """Write a state dict, a tensor or nested objects to a file, atomically, or to a binary stream.

    A static program goes to a `.json` or `.pdmodel` file, without its weights.
    """
    if any(isinstance(item, Layer) for item in (obj.values() if isinstance(obj, dict) else [obj])):
        raise ValueError("a Layer cannot be saved; save its state_dict(), or use paddle.jit.save")
    if not isinstance(obj, Program):
        io.save(obj, path, protocol, **configs)
    elif configs:
        raise ValueError(f"saving a Program has no option {min(configs)!r}")
    elif file := _program_file(path):
        from oarlock.static.program_files import save_program  # the exporter takes a while to load

        save_program(obj, file)
    else:
        raise NotImplementedError("a Program is saved only to a path that ends in .json or .pdmodel")


def load(path: str | os.PathLike[str] | BinaryIO, **configs: object) -> Any:
    """Read what `save` wrote, or a model's weights or program. No code from the file runs unless `trusted=True`."""
    if (file := _program_file(path)) and file.is_file():
        from oarlock.static.program_files import load_program  # the importer takes a while to load

        return load_program(file)
    return io.load(path, **configs)
