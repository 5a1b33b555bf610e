"""Export to ONNX. It needs the `onnx` extra."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oarlock.formats.atomic import write_files
from oarlock.formats.models import PathLike, checked_prefix
from oarlock.interop.export import Exporter
from oarlock.jit.saving import exported

__all__ = ["export"]

_OLDEST_OPSET, _NEWEST_OPSET = 18, 22


def export(
    layer: Any, path: PathLike, input_spec: Sequence[Any] | None = None, opset_version: int = 9, **configs: Any
) -> None:
    """Write a layer or a function to `path.onnx`, as `jit.save` would see it. An opset before 18 is raised to that."""
    try:
        from oarlock.interop.onnx.graph import to_onnx
        from oarlock.interop.onnx.operators import is_expanded
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"exporting to ONNX needs {error.name}: pip install 'oarlock[onnx]'") from None
    if opset_version > _NEWEST_OPSET:
        raise ValueError(f"opset_version must be at most {_NEWEST_OPSET}, not {opset_version}")
    target, exporter = Path(f"{checked_prefix(path)}.onnx"), Exporter(is_expanded)
    model = to_onnx(exported(layer, input_spec, configs, exporter), exporter.origins, max(opset_version, _OLDEST_OPSET))
    write_files({target: lambda stream: stream.write(model.SerializeToString())})
