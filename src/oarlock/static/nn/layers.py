"""Layers as functions: each call creates parameters, sized for its input, and applies them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock import nn
from oarlock.core.shapes import as_shape, normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.framework.initializers import Constant, Normal
from oarlock.framework.param_attr import ParamAttr
from oarlock.framework.parameter import parameter_in_scope
from oarlock.nn import functional as F
from oarlock.nn.functional.arguments import expect_rank
from oarlock.static.weight_norm import WeightNormParamAttr
from oarlock.support import unique_name

__all__ = [
    "batch_norm",
    "bilinear_tensor_product",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "deform_conv2d",
    "embedding",
    "fc",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "prelu",
    "row_conv",
    "spectral_norm",
]


class _Call:
    """One call of a layer function, whose parameters share a prefix and a dtype."""

    def __init__(self, kind: str, name: str | None, dtype: Any) -> None:
        self.kind, self.prefix, self.dtype = kind, name or unique_name.generate(kind), dtype

    def known(self, sizes: Sequence[Any]) -> list[Any]:
        if not all(type(size) is int for size in sizes):
            raise ValueError(f"{self.kind} needs known sizes to create its parameters, but is given {list(sizes)}")
        return list(sizes)

    def weight(self, shape: Sequence[Any], attr: Any, initializer: Any = None) -> Any:
        if isinstance(attr, WeightNormParamAttr):
            return attr._weight(self.prefix, self.known(shape), self.dtype, initializer)
        return parameter_in_scope(self.prefix, self.known(shape), attr, self.dtype, False, initializer)

    def bias(self, shape: Sequence[Any], attr: Any) -> Any:
        return parameter_in_scope(self.prefix, self.known(shape), attr, self.dtype, True, None)

    def scale_and_shift(self, size: Any, weight_attr: Any, bias_attr: Any) -> tuple[Any, Any]:
        return self.weight([size], weight_attr, Constant(1.0)), self.bias([size], bias_attr)


def _activated(x: Tensor, activation: str | None) -> Tensor:
    if activation is not None and not hasattr(F, activation):
        raise ValueError(f"{activation!r} is not an activation function of nn.functional")
    return x if activation is None else getattr(F, activation)(x)


def _channels(x: Tensor, data_format: str) -> Any:
    return x.shape[-1 if data_format.endswith("C") else 1]


def fc(
    x: Tensor | Sequence[Tensor],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    activation: str | None = None,
    name: str | None = None,
) -> Tensor:
    """A dense layer over all axes from `num_flatten_dims` on. Several inputs each get a weight, and are summed."""
    inputs: list[Any] = list(x) if isinstance(x, list | tuple) else [x]
    attrs = weight_attr if isinstance(weight_attr, list | tuple) else [weight_attr] * len(inputs)
    call, products = _Call("fc", name, inputs[0].dtype), []
    for tensor, attr in zip(inputs, attrs, strict=True):
        first = normalize_axis(num_flatten_dims, tensor.ndim)
        width = math.prod(call.known(tensor.shape[first:]))
        products.append(tensor.flatten(first) @ call.weight([width, size], attr))
    total, bias = sum(products[1:], products[0]), call.bias([size], bias_attr)
    return _activated(total if bias is None else total + bias, activation)


def embedding(
    input: Tensor,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Tensor:
    """The rows of a new table of shape `size` that `input` names."""
    if is_distributed:
        raise NotImplementedError("distributed embeddings are not supported")
    weight = _Call("embedding", None, dtype).weight(size, param_attr)
    return F.embedding(input, weight, padding_idx, sparse=is_sparse)


def bilinear_tensor_product(
    x: Tensor,
    y: Tensor,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
) -> Tensor:
    """`size` bilinear forms of the rows of `x` and `y`."""
    call = _Call("bilinear_tensor_product", name, x.dtype)
    weight = call.weight([size, x.shape[1], y.shape[1]], param_attr)
    return _activated(F.bilinear(x, y, weight, call.bias([1, size], bias_attr)), act)


def _per_axis(sizes: Any, rank: int) -> list[int]:
    listed = list(as_shape(sizes))
    return listed * rank if len(listed) == 1 else listed


def _kaiming(channels: int, window: Sequence[int]) -> Normal:
    return Normal(0.0, math.sqrt(2 / (math.prod(window) * channels)))


def _convolution(rank: int, default_format: str) -> Any:
    def conv(
        input: Tensor,
        num_filters: int,
        filter_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        name: str | None = None,
        data_format: str = default_format,
    ) -> Tensor:
        """A convolution with `num_filters` new filters."""
        call, groups, window = _Call(conv.__name__, name, input.dtype), groups or 1, _per_axis(filter_size, rank)
        (channels,) = call.known([_channels(input, data_format)])
        weight = call.weight([num_filters, channels // groups, *window], param_attr, _kaiming(channels, window))
        bias, function = call.bias([num_filters], bias_attr), getattr(F, conv.__name__)
        return _activated(function(input, weight, bias, stride, padding, dilation, groups, data_format), act)

    conv.__name__ = conv.__qualname__ = f"conv{rank}d"
    return conv


def _transposed_convolution(rank: int, default_format: str) -> Any:
    def conv(
        input: Tensor,
        num_filters: int,
        output_size: Any = None,
        filter_size: Any = None,
        padding: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        name: str | None = None,
        data_format: str = default_format,
    ) -> Tensor:
        """A transposed convolution with new filters, whose size follows from `output_size` if it is not given."""
        call, groups = _Call(conv.__name__, name, input.dtype), groups or 1
        if filter_size is None:
            if output_size is None or isinstance(padding, str):
                raise ValueError(f"{conv.__name__} needs filter_size, or else output_size and a padding in numbers")
            extents = input.shape[1:-1] if data_format.endswith("C") else input.shape[2:]
            axes = zip(extents, *[_per_axis(n, rank) for n in (output_size, stride, padding, dilation)], strict=True)
            filter_size = [(out - (n - 1) * step + 2 * pad - 1) // gap + 1 for n, out, step, pad, gap in axes]
        shape = [_channels(input, data_format), num_filters // groups, *_per_axis(filter_size, rank)]
        weight, bias = call.weight(shape, param_attr), call.bias([num_filters], bias_attr)
        options = {"dilation": dilation, "groups": groups, "output_size": output_size, "data_format": data_format}
        return _activated(getattr(F, conv.__name__)(input, weight, bias, stride, padding, **options), act)

    conv.__name__ = conv.__qualname__ = f"conv{rank}d_transpose"
    return conv


conv2d, conv3d = _convolution(2, "NCHW"), _convolution(3, "NCDHW")
conv2d_transpose, conv3d_transpose = _transposed_convolution(2, "NCHW"), _transposed_convolution(3, "NCDHW")


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    num_filters: int,
    filter_size: int | Sequence[int],
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int | None = 1,
    deformable_groups: int = 1,
    im2col_step: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> Tensor:
    """`vision.ops.deform_conv2d` with `num_filters` new filters."""
    from oarlock.vision import ops  # it is slow to import

    call, groups, window = _Call("deformable_conv", name, x.dtype), groups or 1, _per_axis(filter_size, 2)
    (channels,) = call.known([x.shape[1]])
    weight = call.weight([num_filters, channels // groups, *window], weight_attr, _kaiming(channels, window))
    bias = call.bias([num_filters], bias_attr)
    return ops.deform_conv2d(x, offset, weight, bias, stride, padding, dilation, deformable_groups, groups, mask)


def row_conv(input: Tensor, future_context_size: int, param_attr: Any = None, act: str | None = None) -> Tensor:
    """Each feature of `[batch, time, features]` as a weighted sum over this and `future_context_size` more steps."""
    expect_rank(input, 3, "the input of row_conv")
    width = input.shape[2]
    weight = _Call("row_conv", None, input.dtype).weight([future_context_size + 1, width], param_attr)
    filters, padding = weight.t().unsqueeze(1), [0, future_context_size]
    return _activated(F.conv1d(input, filters, padding=padding, groups=width, data_format="NLC"), act)


def batch_norm(
    input: Tensor,
    act: str | None = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Tensor:
    """Batch normalization with new parameters and running statistics. The compiler decides what is `in_place`."""
    call = _Call("batch_norm", name, "float32" if input.dtype.is_half else input.dtype)
    channels = _channels(input, data_layout)
    weight, bias = call.scale_and_shift(channels, param_attr, bias_attr)
    mean, variance = (
        call.weight(
            [channels],
            ParamAttr(label, Constant(first), trainable=False, do_model_average=do_model_average_for_mean_and_var),
        )
        for label, first in ((moving_mean_name, 0.0), (moving_variance_name, 1.0))
    )
    training = not (is_test or use_global_stats)
    return _activated(F.batch_norm(input, mean, variance, weight, bias, training, momentum, epsilon, data_layout), act)


def instance_norm(
    input: Tensor, epsilon: float = 1e-5, param_attr: Any = None, bias_attr: Any = None, name: str | None = None
) -> Tensor:
    """Instance normalization with a new scale and shift."""
    weight, bias = _Call("instance_norm", name, input.dtype).scale_and_shift(input.shape[1], param_attr, bias_attr)
    return F.instance_norm(input, weight=weight, bias=bias, eps=epsilon)


def group_norm(
    input: Tensor,
    groups: int,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Group normalization with a new scale and shift."""
    affine = _Call("group_norm", name, input.dtype).scale_and_shift(
        _channels(input, data_layout), param_attr, bias_attr
    )
    return _activated(F.group_norm(input, groups, epsilon, *affine, data_layout), act)


def layer_norm(
    input: Tensor,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Normalization over the axes from `begin_norm_axis` on, with a new scale and shift."""
    call, shape = _Call("layer_norm", name, input.dtype), input.shape[begin_norm_axis:]
    affine = call.scale_and_shift(math.prod(call.known(shape)), scale and param_attr, shift and bias_attr)
    return _activated(F.layer_norm(input, shape, *affine, epsilon), act)


def prelu(x: Tensor, mode: str, param_attr: Any = None, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """A ReLU with a learned slope below zero: one for "all", for each "channel" or for each "element"."""
    call = _Call("prelu", name, x.dtype)
    if mode == "element":
        activated: Tensor = (x > 0).where(x, x * call.weight([1, *x.shape[1:]], param_attr, Constant(0.25)))
        return activated
    if mode not in ("all", "channel"):
        raise ValueError(f"mode must be 'all', 'channel' or 'element', not {mode!r}")
    count = 1 if mode == "all" else _channels(x, data_format)
    return F.prelu(x, call.weight([count], param_attr, Constant(0.25)), data_format)


def spectral_norm(
    weight: Tensor, dim: int = 0, power_iters: int = 1, eps: float = 1e-12, name: str | None = None
) -> Tensor:
    """`weight` divided by an estimate of its largest singular value."""
    normalized: Tensor = nn.SpectralNorm(weight.shape, dim, power_iters, eps, weight.dtype)(weight)
    return normalized
