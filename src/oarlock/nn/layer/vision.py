"""Layers that move and resample pixels."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core.argument_types import FloatLike, Ints, ShapeLike
from oarlock.nn.functional import vision as F
from oarlock.nn.functional.rearranging import FOLD_KEYWORDS
from oarlock.nn.keywords import also_named
from oarlock.nn.layer.function_layer import FunctionLayer, InputFunctionLayer, synonym

__all__ = [
    "ChannelShuffle",
    "Fold",
    "PixelShuffle",
    "PixelUnshuffle",
    "Unfold",
    "Upsample",
    "UpsamplingBilinear2D",
    "UpsamplingNearest2D",
]


class Upsample(FunctionLayer, function=F.interpolate):
    """`interpolate` as a layer."""

    def __init__(
        self,
        size: ShapeLike | None = None,
        scale_factor: FloatLike | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        self._configure(
            name,
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            align_mode=align_mode,
            data_format=data_format,
            recompute_scale_factor=recompute_scale_factor,
        )


class UpsamplingNearest2D(FunctionLayer, function=F.interpolate):
    """Resizes images by repeating pixels."""

    def __init__(
        self,
        size: ShapeLike | None = None,
        scale_factor: FloatLike | Sequence[float] | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        self._configure(
            name,
            size=size,
            scale_factor=scale_factor,
            mode="nearest",
            align_corners=False,
            align_mode=0,
            data_format=data_format,
        )


class UpsamplingBilinear2D(FunctionLayer, function=F.interpolate):
    """Resizes images bilinearly, keeping their corners in place."""

    def __init__(
        self,
        size: ShapeLike | None = None,
        scale_factor: FloatLike | Sequence[float] | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        self._configure(
            name,
            size=size,
            scale_factor=scale_factor,
            mode="bilinear",
            align_corners=True,
            align_mode=0,
            data_format=data_format,
        )


class PixelShuffle(FunctionLayer, function=F.pixel_shuffle):
    """`pixel_shuffle` as a layer."""

    upscale_factor, data_format = synonym("_upscale_factor"), synonym("_data_format")

    def __init__(self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> None:
        self._configure(name, _upscale_factor=upscale_factor, _data_format=data_format)


class PixelUnshuffle(FunctionLayer, function=F.pixel_unshuffle):
    """`pixel_unshuffle` as a layer."""

    downscale_factor, data_format = synonym("_downscale_factor"), synonym("_data_format")

    def __init__(self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> None:
        self._configure(name, _downscale_factor=downscale_factor, _data_format=data_format)


class ChannelShuffle(FunctionLayer, function=F.channel_shuffle):
    """`channel_shuffle` as a layer."""

    groups, data_format = synonym("_groups"), synonym("_data_format")

    def __init__(self, groups: int, data_format: str = "NCHW", name: str | None = None) -> None:
        self._configure(name, _groups=groups, _data_format=data_format)


class Unfold(InputFunctionLayer, function=F.unfold):
    """`unfold` as a layer."""

    def __init__(
        self, kernel_sizes: Ints, dilations: Ints = 1, paddings: Ints = 0, strides: Ints = 1, name: str | None = None
    ) -> None:
        self._configure(name, kernel_sizes=kernel_sizes, strides=strides, paddings=paddings, dilations=dilations)


class Fold(InputFunctionLayer, function=F.fold):
    """`fold` as a layer."""

    output_size = synonym("output_sizes")
    kernel_size = synonym("kernel_sizes")
    dilation = synonym("dilations")
    padding = synonym("paddings")
    stride = synonym("strides")

    @also_named(**FOLD_KEYWORDS)
    def __init__(
        self,
        output_sizes: ShapeLike,
        kernel_sizes: Ints,
        dilations: Ints = 1,
        paddings: Ints = 0,
        strides: Ints = 1,
        name: str | None = None,
    ) -> None:
        self._configure(
            name,
            output_sizes=output_sizes,
            kernel_sizes=kernel_sizes,
            strides=strides,
            paddings=paddings,
            dilations=dilations,
        )
