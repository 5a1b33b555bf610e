"""ONNX's operators for resampling, pooling and normalizing."""

from __future__ import annotations

import math

import numpy as np

from oarlock.interop.export.builder import StoredValue
from oarlock.interop.onnx.exporter import OnnxExporter, onnx_rule
from oarlock.ir import Dim, Shape, dtypes

_RESIZE_MODES = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}


def _factor(old: Dim, new: Dim, scale: float | None) -> float | None:
    """The factor that was asked for, or else a whole one that the sizes show."""
    if scale is None and type(old) is type(new) is int and new % old == 0:
        return new // old
    return scale


def _is_exact(factor: float | None) -> bool:
    """Whether every runtime finds the same nearest source, however it rounds."""
    return factor is not None and (factor == int(factor) or math.log2(factor).is_integer())


def _coordinates(mode: str, align_corners: bool, align_mode: int) -> str:
    if align_corners:
        return "align_corners"
    return "asymmetric" if mode == "nearest" or (align_mode == 1 and mode != "bicubic") else "half_pixel"


@onnx_rule("interpolate")
def _resize(
    out: OnnxExporter,
    x: StoredValue,
    *,
    first_axis: int,
    sizes: Shape,
    scales: tuple[float | None, ...],
    mode: str,
    align_corners: bool,
    align_mode: int,
    antialias: bool,
) -> StoredValue | None:
    factors = list(map(_factor, x.shape[first_axis:], sizes, scales))
    if antialias or x.dtype is not dtypes.float32 or (mode == "nearest" and not all(map(_is_exact, factors))):
        return None
    if first_axis == 1 and mode not in ("nearest", "bilinear"):  # ONNX Runtime has these only with channels first
        return None
    if None in factors or (align_corners and not all(factor == int(factor or 0) for factor in factors)):
        target = [None, out.size_vector(out.type.shape)]
    else:
        every_axis = [1] * first_axis + factors + [1] * (2 - first_axis)
        target = [out.weight("scales", np.array(every_axis, np.float32))]
    coordinates = _coordinates(mode, align_corners, align_mode)
    options = {"mode": _RESIZE_MODES[mode], "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
    return out.node("Resize", [x, None, *target], out.type, **options)


@onnx_rule("grid_sample")
def _grid_sample(
    out: OnnxExporter, x: StoredValue, grid: StoredValue, *, mode: str, padding_mode: str, align_corners: bool
) -> StoredValue | None:
    if mode != "bilinear" or x.ndim != 4 or not x.dtype is grid.dtype is dtypes.float32:
        return None
    return out.node("GridSample", [x, grid], out.type, padding_mode=padding_mode, align_corners=align_corners)


@onnx_rule("adaptive_avg_pool")
def _global_pool(out: OnnxExporter, x: StoredValue, *, output_size: Shape, channels_last: bool) -> StoredValue | None:
    if channels_last or x.dtype is not dtypes.float32 or set(output_size) != {1}:
        return None
    return out.node("GlobalAveragePool", [x], out.type)


@onnx_rule("log_softmax")
def _log_softmax(out: OnnxExporter, x: StoredValue, *, axis: int) -> StoredValue | None:
    return out.node("LogSoftmax", [x], out.type, axis=axis) if x.ndim and x.dtype is dtypes.float32 else None
