"""Export to ONNX. It needs the `onnx` extra."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oarlock.formats.models import PathLike, checked_prefix
from oarlock.jit.saving import exported

__all__ = ["export"]


def export(
    layer: Any, path: PathLike, input_spec: Sequence[Any] | None = None, opset_version: int = 9, **configs: Any
) -> None:
    """Write a layer or a function to `path.onnx`, as `jit.save` would see it. An opset before 18 is raised to that."""
    from oarlock.interop.onnx import OnnxExporter, write_onnx

    target, exporter = Path(f"{checked_prefix(path)}.onnx"), OnnxExporter()
    write_onnx(target, exported(layer, input_spec, configs, exporter), exporter.origins, opset_version)
