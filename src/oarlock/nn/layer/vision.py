"""Layers that move and resample pixels."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.nn.functional import vision as F
from oarlock.nn.layer.configured import Configured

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


class Upsample(Configured):
    """`interpolate` as a layer."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            align_mode=align_mode,
            data_format=data_format,
            recompute_scale_factor=recompute_scale_factor,
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(x, **self._options())


class UpsamplingNearest2D(Configured):
    """Resizes images by repeating pixels."""

    def __init__(
        self, size: Any = None, scale_factor: Any = None, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(size=size, scale_factor=scale_factor, data_format=data_format)

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(x, mode="nearest", **self._options())


class UpsamplingBilinear2D(Configured):
    """Resizes images bilinearly, keeping their corners in place."""

    def __init__(
        self, size: Any = None, scale_factor: Any = None, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(size=size, scale_factor=scale_factor, data_format=data_format)

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(x, mode="bilinear", align_corners=True, **self._options())


class PixelShuffle(Configured):
    """`pixel_shuffle` as a layer."""

    def __init__(self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(upscale_factor=upscale_factor, data_format=data_format)

    def forward(self, x: Tensor) -> Tensor:
        return F.pixel_shuffle(x, **self._options())


class PixelUnshuffle(Configured):
    """`pixel_unshuffle` as a layer."""

    def __init__(self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(downscale_factor=downscale_factor, data_format=data_format)

    def forward(self, x: Tensor) -> Tensor:
        return F.pixel_unshuffle(x, **self._options())


class ChannelShuffle(Configured):
    """`channel_shuffle` as a layer."""

    def __init__(self, groups: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(groups=groups, data_format=data_format)

    def forward(self, x: Tensor) -> Tensor:
        return F.channel_shuffle(x, **self._options())


class Unfold(Configured):
    """`unfold` as a layer."""

    def __init__(
        self, kernel_sizes: Any, dilations: Any = 1, paddings: Any = 0, strides: Any = 1, name: str | None = None
    ) -> None:
        super().__init__(kernel_sizes=kernel_sizes, dilations=dilations, paddings=paddings, strides=strides)

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, **self._options())


class Fold(Configured):
    """`fold` as a layer."""

    def __init__(
        self,
        output_sizes: Any,
        kernel_sizes: Any,
        dilations: Any = 1,
        paddings: Any = 0,
        strides: Any = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(
            output_sizes=output_sizes,
            kernel_sizes=kernel_sizes,
            dilations=dilations,
            paddings=paddings,
            strides=strides,
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(input, **self._options())
