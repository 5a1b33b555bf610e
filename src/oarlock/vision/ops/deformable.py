"""Convolutions whose taps are moved by learnt offsets."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import astype, widened
from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Tensor
from oarlock.framework.param_attr import ParamAttr
from oarlock.nn.functional.arguments import expect_rank, expect_shape
from oarlock.nn.functional.rearranging import as_pair
from oarlock.nn.functional.sampling import sampled
from oarlock.nn.initializer import Normal
from oarlock.nn.layer.layers import Layer

Pair = tuple[int, ...]


@composite(fuses=when_large)
def _deformed_windows(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None = None,
    *,
    window: Pair,
    strides: Pair,
    paddings: Pair,
    dilations: Pair,
    groups: int,
) -> Tensor:
    """`[batch, rows, columns, channels, *window]`, where each of `groups` of channels has offsets of its own."""
    batch, channels, height, width = x.shape
    shape = (batch, groups, *window, *offset.shape[2:])
    shifts = P.reshape(widened(offset), shape=(*shape[:4], 2, *shape[4:]))
    coordinates = []
    for axis in range(2):
        regular = P.positions(shape, 4 + axis) * strides[axis] + P.positions(shape, 2 + axis) * dilations[axis]
        coordinates.append(astype(regular - paddings[axis], shifts.dtype) + shifts[:, :, :, :, axis])
    images = P.move_axis(P.reshape(x, shape=(batch * groups, channels // groups, height, width)), 1, 3)
    seen = sampled(images, P.positions(shape, 0) * groups + P.positions(shape, 1), coordinates)
    if mask is not None:
        seen = seen * P.reshape(mask, shape=(*shape, 1))
    return P.reshape(P.transpose(seen, perm=(0, 4, 5, 1, 6, 2, 3)), shape=(batch, *shape[4:], channels, *window))


@composite(paddle_name="deformable_conv")
def _deformable_conv(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None = None,
    *,
    deformable_groups: int,
    groups: int,
    **geometry: Pair,
) -> Tensor:
    batch, counts, (filters, each, *window) = x.shape[0], offset.shape[2:], weight.shape
    depth = each * math.prod(window)
    seen = _deformed_windows(x, offset, mask, window=tuple(window), groups=deformable_groups, **geometry)
    rows = P.move_axis(P.reshape(seen, shape=(batch * math.prod(counts), groups, depth)), 1, 0)
    product = rows @ P.swap_last(P.reshape(weight, shape=(groups, filters // groups, depth)))
    return P.move_axis(P.reshape(P.move_axis(product, 0, 1), shape=(batch, *counts, filters)), 3, 1)


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """A convolution whose taps are moved by `(y, x)` offsets, and scaled by `mask`."""
    expect_rank(x, 4, "the input")
    expect_rank(weight, 4, "the weight")
    (batch, channels, *spatial), (filters, each, *window) = x.shape, weight.shape
    expect_equal(
        channels, each * groups, f"a {weight.ir_type} weight in {groups} groups does not fit a {x.ir_type} input"
    )
    expect_equal(channels % deformable_groups + filters % groups, 0, "the channels do not divide into the groups")
    stride, padding, dilation = as_pair(stride, "stride"), as_pair(padding, "padding", 0), as_pair(dilation, "dilation")
    padded = [size + 2 * margin for size, margin in zip(spatial, padding)]
    counts, taps = list(map(P.window_count, padded, window, stride, dilation)), math.prod(window)
    expect_shape(offset, [batch, 2 * deformable_groups * taps, *counts], "the offset")
    if mask is not None:
        expect_shape(mask, [batch, deformable_groups * taps, *counts], "the mask")
    geometry = {"strides": stride, "paddings": padding, "dilations": dilation}
    out = _deformable_conv(x, offset, weight, mask, deformable_groups=deformable_groups, groups=groups, **geometry)
    return out if bias is None else out + P.reshape(bias, shape=(filters, 1, 1))


class DeformConv2D(Layer):
    """`deform_conv2d` with its weight and bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: ParamAttr | bool | None = None,
        bias_attr: ParamAttr | bool | None = None,
    ) -> None:
        super().__init__()
        if in_channels % groups:
            raise ValueError(f"{in_channels} channels do not divide into {groups} groups")
        self._stride, self._padding, self._dilation = stride, padding, dilation
        self._deformable_groups, self._groups = deformable_groups, groups
        window = as_pair(kernel_size, "kernel_size")
        initializer = Normal(0.0, math.sqrt(2 / (in_channels * math.prod(window))))
        self.weight = self.create_parameter(
            [out_channels, in_channels // groups, *window], weight_attr, default_initializer=initializer
        )
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        options = self._stride, self._padding, self._dilation, self._deformable_groups, self._groups
        return deform_conv2d(x, offset, self.weight, self.bias, *options, mask=mask)
