"""Activations, convolutions, pooling, normalization and resampling."""

from __future__ import annotations

import functools
import math
from typing import Any

from oarlock import tensor as T
from oarlock.core import primitives as P
from oarlock.core.conversion import widened
from oarlock.core.shapes import as_size, size_max, sizes_equal
from oarlock.core.tensor import Tensor
from oarlock.incubate.nn.functional.norms import fused_rms_norm_ext
from oarlock.interop.translation.arguments import data_format, dtype_of, is_channels_last, number, numbers
from oarlock.interop.translation.table import rule
from oarlock.nn import functional as F
from oarlock.nn.functional.arguments import spatial_sizes
from oarlock.nn.functional.conv import convolve, convolve_transposed
from oarlock.nn.functional.rnn import recurrent_layers
from oarlock.nn.layer.norm import spectrally_normalized
from oarlock.text.viterbi import viterbi_decode

_LAYOUT = "layout=data_format/data_layout"
_GEOMETRY = f"strides paddings padding_algorithm dilations groups {_LAYOUT} bias=Bias"
CONVOLUTIONS = "conv2d depthwise_conv2d conv3d"
TRANSPOSED_CONVOLUTIONS = "conv2d_transpose depthwise_conv2d_transpose conv3d_transpose"

for _name in ("relu", "sigmoid", "silu"):
    rule(_name)(getattr(F, _name))
rule("relu6", "X | threshold")(lambda x, threshold=6.0: F.relu6(x) if threshold == 6 else F.hardtanh(x, 0.0, threshold))
rule("legacy:swish", "X | beta")(lambda x, beta=1.0: F.swish(x) if beta == 1 else x * F.sigmoid(x * beta))
rule("logsigmoid")(F.log_sigmoid)
rule("gelu", "X | approximate")(F.gelu)
rule("selu", "X | scale alpha")(F.selu)
rule("elu", "X | alpha")(F.elu)
rule("celu", "X | alpha")(F.celu)
rule("leaky_relu", "X | negative_slope=alpha")(F.leaky_relu)
rule("softplus", "X | beta threshold")(F.softplus)
rule("hardtanh brelu", "X | min=t_min max=t_max")(F.hardtanh)
rule("hardsigmoid hard_sigmoid", "X | slope offset")(F.hardsigmoid)
rule("hard_shrink", "X | threshold")(F.hardshrink)
rule("legacy:softshrink", "X | threshold=lambda")(F.softshrink)
rule("softmax", "X | axis")(F.softmax)
rule("log_softmax", "X | axis")(F.log_softmax)
rule("gumbel_softmax", "X | temperature hard axis")(F.gumbel_softmax)


@rule("hardswish hard_swish", "X | threshold scale offset")
def _hardswish(x: Tensor, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Tensor:
    if (threshold, scale, offset) == (6, 6, 3):
        return F.hardswish(x)
    return x * F.hardtanh(x + offset, 0.0, threshold) / scale


@rule("prelu", f"X Alpha | mode {_LAYOUT}")
def _prelu(x: Tensor, slope: Tensor, mode: str = "all", layout: str = "NCHW") -> Tensor:
    if mode == "element":
        activated: Tensor = T.where(x > 0, x, x * T.reshape(slope, x.shape[1:]))
        return activated
    return F.prelu(x, T.flatten(slope), "NHWC" if is_channels_last(layout) else "NCHW")


@rule("dropout", "X Seed p/dropout_prob | mode=dropout_implementation training")
def _dropout(x: Tensor, seed: Any, p: Any, training: bool, mode: str = "downgrade_in_infer") -> Tensor:
    return F.dropout(x, number(p), training=training, mode=mode.replace("downgrade", "downscale"))


@rule("embedding lookup_table_v2", "Ids W | padding_idx")
def _embedding(ids: Tensor, table: Tensor, padding_idx: int = -1) -> Tensor:
    return F.embedding(ids, table, None if padding_idx == -1 else padding_idx)


rule("lookup_table", "Ids W | padding_idx")(lambda ids, table, **options: _embedding(ids[..., 0], table, **options))
rule("one_hot_v2", "X depth_tensor/depth")(lambda x, depth: F.one_hot(x, number(depth)))
rule("legacy:one_hot", "X depth_tensor/depth")(lambda x, depth: F.one_hot(x[..., 0], number(depth)))


@rule("sequence_mask", "X MaxLenTensor/maxlen | out_dtype", "Y")
def _sequence_mask(lengths: Tensor, longest: Any, out_dtype: Any) -> Tensor:
    longest = number(longest, -1)
    return F.sequence_mask(lengths, None if type(longest) is int and longest < 0 else longest, dtype_of(out_dtype))


def _window(x: Tensor, attrs: dict[str, Any]) -> tuple[Any, Any, str]:
    """The strides, the padding and the data format."""
    algorithm = attrs.get("padding_algorithm", "EXPLICIT")
    padding = attrs.get("paddings", 0) if algorithm == "EXPLICIT" else algorithm
    return attrs.get("strides", 1), padding, data_format(attrs.get("layout", "NCHW"), x)


@rule(CONVOLUTIONS, f"Input Filter | {_GEOMETRY}", "Output")
def _convolution(
    x: Tensor, weight: Tensor, bias: Any = None, dilations: Any = 1, groups: int = 1, **attrs: Any
) -> Tensor:
    strides, padding, layout = _window(x, attrs)
    return convolve(weight.ndim - 2, x, weight, bias, strides, padding, dilations, groups, layout)


@rule(TRANSPOSED_CONVOLUTIONS, f"Input Filter output_size | output_padding {_GEOMETRY}", "Output")
def _transposed(
    x: Tensor, weight: Tensor, size: Any, bias: Any = None, dilations: Any = 1, groups: int = 1, **attrs: Any
) -> Tensor:
    strides, padding, layout = _window(x, attrs)
    size = numbers(size) or None
    extra = 0 if size else attrs.get("output_padding") or 0
    return convolve_transposed(
        weight.ndim - 2, x, weight, bias, extra, size, strides, padding, dilations, groups, layout
    )


_POOLING = f"strides paddings padding_algorithm {_LAYOUT} ceil_mode global_pooling adaptive"


@rule("pool2d pool3d", f"X ksize/kernel_size | pooling_type exclusive {_POOLING}")
def _pool(x: Tensor, window: Any, pooling_type: str, exclusive: bool = True, **attrs: Any) -> Any:
    strides, padding, layout = _window(x, attrs)
    if pooling_type not in ("max", "avg") or x.ndim not in (4, 5):
        raise ValueError(f"a {x.ir_type} cannot be pooled in this way")
    options = {"exclusive": exclusive} if pooling_type == "avg" else {"return_mask": attrs.get("with_index", False)}
    if not attrs.get("global_pooling") and not attrs.get("adaptive"):
        pool = getattr(F, f"{pooling_type}_pool{x.ndim - 2}d")
        ceil_mode = attrs.get("ceil_mode", False)
        return pool(x, numbers(window), strides, padding, ceil_mode=ceil_mode, data_format=layout, **options)
    pool = getattr(F, f"adaptive_{pooling_type}_pool{x.ndim - 2}d")
    size = 1 if attrs.get("global_pooling") else numbers(window)
    if pooling_type == "avg":
        return pool(x, size, layout)
    if is_channels_last(layout):
        return P.move_axis(pool(P.move_axis(x, -1, 1), size), 1, -1)
    return pool(x, size, **options)


rule("max_pool2d_with_index max_pool3d_with_index", f"X ksize/kernel_size | {_POOLING}", "Out Mask")(
    functools.partial(_pool, pooling_type="max", with_index=True)
)


@rule("lp_pool2d", f"X kernel_size | norm_type {_POOLING}")
def _norm_pool(x: Tensor, window: Any, norm_type: float, ceil_mode: bool = False, **attrs: Any) -> Tensor:
    if attrs.get("global_pooling") or attrs.get("adaptive"):
        raise NotImplementedError("global and adaptive pooling by a norm are not supported")
    strides, padding, layout = _window(x, attrs)
    return F.lp_pool2d(x, norm_type, numbers(window), strides, padding, ceil_mode, layout)


@rule("fractional_max_pool2d fractional_max_pool3d", "X | output_size kernel_size random_u", "Out Mask")
def _fractional_pool(x: Tensor, output_size: list[int], kernel_size: list[int], random_u: float) -> Any:
    """Zeros stand for a window and an offset that were not given."""
    pool = getattr(F, f"fractional_max_pool{x.ndim - 2}d")
    return pool(x, output_size, kernel_size if any(kernel_size) else None, random_u or None, return_mask=True)


@rule("unpool unpool3d", f"X Indices output_size | ksize strides paddings=padding {_LAYOUT}")
def _unpool(x: Tensor, indices: Tensor, size: Any, ksize: list[int], **attrs: Any) -> Tensor:
    unpool = getattr(F, f"max_unpool{x.ndim - 2}d")
    unpooled: Tensor = unpool(x, indices, ksize, *_window(x, attrs), numbers(size) or None)
    return unpooled


@rule(
    "batch_norm sync_batch_norm",
    f"X Mean Variance Scale Bias | momentum epsilon {_LAYOUT} use_global_stats trainable_statistics training",
    "Y MeanOut VarianceOut",
)
def _batch_norm(
    x: Tensor,
    *vectors: Any,
    training: bool,
    layout: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    **options: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    options["use_global_stats"] = use_global_stats if use_global_stats or trainable_statistics else None
    mean, variance, weight, bias = vectors
    y = F.batch_norm(x, mean, variance, weight, bias, training, data_format=data_format(layout, x), **options)
    return y, mean, variance


@rule("affine_channel", f"X Scale Bias | {_LAYOUT}")
def _affine_channel(x: Tensor, weight: Tensor, bias: Tensor, layout: str = "NCHW") -> Tensor:
    shape = [-1] if is_channels_last(layout) else [-1, *[1] * (x.ndim - 2)]
    return x * T.reshape(weight, shape) + T.reshape(bias, shape)


@rule("layer_norm", "X Scale Bias | epsilon begin_norm_axis", "Y")
def _layer_norm(x: Tensor, weight: Any, bias: Any, epsilon: float = 1e-5, begin_norm_axis: int = 1) -> Tensor:
    return F.layer_norm(x, x.shape[begin_norm_axis:], weight, bias, epsilon)


@rule("group_norm", f"X Scale Bias | epsilon groups {_LAYOUT}", "Y")
def _group_norm(x: Tensor, weight: Any, bias: Any, groups: int, epsilon: float = 1e-5, layout: str = "NCHW") -> Tensor:
    return F.group_norm(x, groups, epsilon, weight, bias, data_format(layout, x))


@rule("instance_norm", "X Scale Bias | epsilon", "Y")
def _instance_norm(x: Tensor, weight: Any, bias: Any, epsilon: float = 1e-5) -> Tensor:
    return F.instance_norm(x, weight=weight, bias=bias, eps=epsilon, data_format=data_format("NCHW", x))


@rule("rms_norm", "X Scale | normalized_shape epsilon", "Y InvVar")
def _rms_norm(x: Tensor, weight: Tensor | None, normalized_shape: Any = (), epsilon: float = 1e-5) -> Any:
    shape = normalized_shape or x.shape[-1:]
    mean_square = T.mean(T.square(widened(x)), list(range(-len(shape), 0)))
    return F.rms_norm(x, shape, weight, epsilon), T.rsqrt(mean_square + epsilon)


rule("fused_rms_norm_ext", "X Scale | epsilon", "Y InvVar")(fused_rms_norm_ext)


@rule("flash_attn", "Q K V FixedSeedOffset AttnMask | dropout causal return_softmax training")
def _attention(q: Tensor, k: Tensor, v: Tensor, seed: Any, mask: Any, training: bool, **options: Any) -> Tensor:
    if options.get("return_softmax") or (seed is not None and training):
        raise NotImplementedError("return_softmax and fixed_seed_offset are not supported")
    rate, is_causal = options.get("dropout", 0.0), options.get("causal", False)
    if not is_causal or sizes_equal(q.shape[1], k.shape[1]):
        return F.scaled_dot_product_attention(q, k, v, mask, rate, is_causal, training)
    grid = (q.shape[1], k.shape[1])  # this kernel lines the last query up with the last key
    sees = P.positions(grid, 1) <= P.positions(grid, 0) + (k.shape[1] - q.shape[1])
    mask = sees if mask is None else T.where(sees, mask, -math.inf)
    return F.scaled_dot_product_attention(q, k, v, mask, rate, False, training)


@rule("spectral_norm", "Weight U V | dim power_iters eps")
def _spectral_norm(weight: Tensor, u: Tensor, v: Tensor, dim: int, power_iters: int, eps: float) -> Tensor:
    return spectrally_normalized(weight, u, v, dim, power_iters, eps)[0]


@rule("norm", "X | axis epsilon")
def _l2_normalize(x: Tensor, axis: int, epsilon: float = 1e-10) -> Tensor:
    return x / T.sqrt(T.sum(x * x, axis, keepdim=True) + epsilon)


def _nearest_with_corners(x: Tensor, sizes: list[Any], first_axis: int) -> Tensor:
    """What old models default to, and today's API refuses."""
    for axis, size in enumerate(map(as_size, sizes), first_axis):
        gaps = size_max(size - 1, 1)
        x = P.gather(x, (P.iota(size=size) * (2 * (x.shape[axis] - 1)) + gaps) // (2 * gaps), axis=axis)
    return x


def _interpolate(mode: str, x: Tensor, size: Any, sizes: Any, scale: Any, layout: str = "NCHW", **attrs: Any) -> Tensor:
    rank, last = x.ndim - 2, is_channels_last(layout)
    size = numbers(sizes or size)
    factors = [factor for factor in numbers(scale) if isinstance(factor, Tensor) or factor > 0]
    factors = factors * rank if len(factors) == 1 else factors
    if not size and not factors:
        size = [attrs[name] for name in ("out_d", "out_h", "out_w")[-rank:]]
    corners = attrs.get("align_corners", True)
    if not size and (type(scale) is float or (corners and mode == "nearest")):  # the factor only decides the size
        size = [
            n * int(factor) if factor == int(factor) else math.floor(n * factor)
            for n, factor in zip(spatial_sizes(x, last), factors)
        ]
    if corners and mode == "nearest":
        return _nearest_with_corners(x, size, 1 if last else 2)
    target = {"size": size} if size else {"scale_factor": factors}
    options = {
        "align_corners": corners,
        "align_mode": attrs.get("align_mode", 1),
        "data_format": data_format(layout, x).replace("L", "W"),
        "antialias": attrs.get("antialias", False),
    }
    return F.interpolate(x, mode=mode, **target, **options)


_RESIZING = f"X OutSize SizeTensor* Scale/scale | {_LAYOUT} out_d out_h out_w align_corners align_mode"
for _name in ("nearest", "linear", "bilinear", "bicubic", "trilinear"):
    rule(f"{_name}_interp {_name}_interp_v2", _RESIZING)(functools.partial(_interpolate, _name))


@rule("interp_antialias", f"{_RESIZING} interp_method")
def _antialiased(*operands: Any, interp_method: str = "bilinear", **attrs: Any) -> Tensor:
    return _interpolate(interp_method, *operands, antialias=True, **attrs)


@rule("pad", "X pad_value | paddings")
def _pad(x: Tensor, value: Any, paddings: list[int]) -> Tensor:
    return F.pad(x, paddings, value=number(value, 0.0))


@rule("pad3d", f"X Paddings/paddings | mode value=pad_value {_LAYOUT}")
def _pad_spatially(x: Tensor, widths: Any, layout: str = "NCDHW", **options: Any) -> Tensor:
    return F.pad(x, numbers(widths), data_format=data_format(layout, x), **options)


@rule("pad2d", f"X Paddings/paddings | mode value=pad_value {_LAYOUT}")
def _pad_image(x: Tensor, widths: Any, mode: str = "constant", **options: Any) -> Tensor:
    top, bottom, left, right = numbers(widths)
    return _pad_spatially(x, [left, right, top, bottom], mode=mode.replace("edge", "replicate"), **options)


@rule("affine_grid", "Theta OutputShape/output_shape | align_corners", "Output")
def _affine_grid(theta: Tensor, shape: Any, align_corners: bool = True) -> Tensor:
    return F.affine_grid(theta, numbers(shape), align_corners)


rule("grid_sample grid_sampler", "X Grid | mode padding_mode align_corners", "Output")(F.grid_sample)
rule("shuffle_channel", "X | groups=group")(F.channel_shuffle)
rule("unfold", "X | kernel_sizes strides paddings dilations", "Y")(F.unfold)
rule("fold", "X | output_sizes kernel_sizes strides paddings dilations", "Y")(F.fold)
rule("rrelu", "X | lower upper training")(F.rrelu)
rule("bilinear_tensor_product", "X Y Weight Bias")(F.bilinear)


@rule(
    "rnn",
    "Input PreState* WeightList* SequenceLength | mode is_bidirec dropout_prob training",
    "Out DropoutState State*",
)
def _rnn(*operands: Any, mode: str, training: bool, is_bidirec: bool = False, dropout_prob: float = 0.0) -> Any:
    options = {"mode": mode, "is_bidirec": is_bidirec, "dropout_prob": dropout_prob if training else 0}
    outputs, states = recurrent_layers(*operands, **options)  # type: ignore[arg-type]
    return outputs, None, states


rule("viterbi_decode", "Input Transition Length | include_bos_eos_tag", "Scores Path")(viterbi_decode)
