"""What an operation of our IR is in Paddle's terms: its name, the names of its operands, and its attributes.

A declared function's operation has them already, and so has one whose definition gives a `paddle_name`. The others
are described here. `interop.calls.call_operation` goes the other way, from a name to our operations.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from oarlock.core.declaration import Declaration
from oarlock.core.signatures import Signature, has_signature, signature_of
from oarlock.ir import Operation, Shape, dtypes
from oarlock.nn.functional.rnn import rnn_operands

Attributes: TypeAlias = dict[str, Any]
Description: TypeAlias = tuple[str, Attributes]
"""An operation's bare name, and those attributes that do not have their defaults."""
Describer: TypeAlias = Callable[..., Description | None]
Steps: TypeAlias = tuple[Any, ...]
Padding: TypeAlias = tuple[tuple[Any, Any], ...]


class Identity(NamedTuple):
    name: str
    """Such as `pd_op.matmul`. An operation that Paddle lacks has ours, such as `oarlock.windows`."""
    operand_names: tuple[str, ...]
    """One for each operand. The items of a list, such as the parts of a `concat`, have the same."""
    attributes: Attributes
    """Numbers, sizes, strings, dtypes and lists. They include what Paddle passes as a constant operand."""
    result_names: tuple[str, ...]
    """One for each result."""


def identity(op: Operation) -> Identity:
    found = description_of(op)
    if found is None:
        return Identity(f"oarlock.{op.name}", _numbered("x", op.operands), dict(op.attrs), _numbered("out", op.results))
    name, attributes = found
    attributes = {key: list(item) if isinstance(item, tuple) else item for key, item in attributes.items()}
    if not has_signature(name):
        return Identity(f"pd_op.{name}", _numbered("x", op.operands), attributes, _numbered("out", op.results))
    signature = signature_of(name)
    operands = _stretched(_operand_names(op, signature), len(op.operands))
    results = _stretched(_result_names(op, signature), len(op.results))
    return Identity(f"pd_op.{name}", operands, signature.defaults | attributes, results)


def _operand_names(op: Operation, signature: Signature) -> Sequence[str]:
    names = [parameter.name for parameter in signature.tensors]
    if op.name in ("conv", "conv_transpose"):  # Paddle adds it afterwards
        return [*names, "bias"]
    if op.name == "rnn":
        groups = rnn_operands(op.operands[1:], op.attrs["mode"], op.attrs["num_layers"] * (1 + op.attrs["is_bidirec"]))
        return [names[0], *[name for name, group in zip(names[1:], groups) for _ in group]]
    return [name for name in names if name not in _LACKING.get(op.name, ())]


def _result_names(op: Operation, signature: Signature) -> Sequence[str]:
    if isinstance(op.definition, Declaration) and op.definition.gives:
        return op.definition.gives
    if op.name == "distribute_fpn_proposals":
        by_level, counts, restore = (result.name for result in signature.results)
        levels = len(op.results) // 2
        return [*[by_level] * levels, *[counts] * levels, restore]
    return [result.name for result in signature.results if result.name not in _LACKING.get(op.name, ())]


def description_of(op: Operation) -> Description | None:
    """None unless one of Paddle's operations computes the same."""
    definition = op.definition
    if isinstance(definition, Declaration):
        return definition.paddle_name, definition.paddle_attributes(op)
    if name := getattr(definition, "paddle_name", None) or _NAMES.get(op.name):
        return name, dict(op.attrs)
    return _DESCRIBERS[op.name](op, **op.attrs) if op.name in _DESCRIBERS else None


def _numbered(stem: str, values: Sequence[object]) -> tuple[str, ...]:
    return (stem,) if len(values) == 1 else tuple(f"{stem}{number}" for number in range(len(values)))


def _stretched(names: Sequence[str], count: int) -> tuple[str, ...]:
    """The last name serves for all that remain."""
    return tuple(names[min(number, len(names) - 1)] for number in range(count)) if names else ("x",) * count


_SAME_NAME = """acos acosh add asin asinh atan2 atanh cast cos cosh divide equal erf exp expm1 floor floor_divide imag
    less_equal log log10 log1p log2 matmul maximum minimum multiply real relu remainder reshape sigmoid sign sin sinh
    sqrt subtract tanh transpose where"""
_NAMES = {name: name for name in _SAME_NAME.split()} | {
    "absolute": "abs",
    "concatenate": "concat",
    "cumulative_sum": "cumsum",
    "determinant": "det",
    "gather": "gather",
    "general_eigen": "eig",
    "if_else": "if",
    "inverse_erf": "erfinv",
    "less": "less_than",
    "log_gamma": "lgamma",
    "lu_factors": "lu",
    "make_complex": "complex",
    "next_float": "nextafter",
    "power": "elementwise_pow",
    "round_even": "round",
    "sequence_length": "array_length",
    "sequence_read": "array_read",
    "shift_left": "bitwise_left_shift",
    "shift_right": "bitwise_right_shift",
    "while_loop": "while",
}
"""Paddle's names for primitives that have the operands and attributes of its operations."""
_LACKING = {"attention": ("fixed_seed_offset",), "batch_norm": ("mean", "variance"), "rnn": ("dropout_state_out",)}
"""Operands and results of Paddle's that come before others, and that our operation does not have."""
_DESCRIBERS: dict[str, Describer] = {}


def _describes(names: str) -> Callable[[Describer], Describer]:
    def register(function: Describer) -> Describer:
        _DESCRIBERS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _operand_shape(op: Operation, position: int = 0) -> Shape:
    return op.operands[position].tensor_type.shape


@_describes("bitwise_and bitwise_or bitwise_xor bitwise_not")
def _bitwise(op: Operation) -> Description:
    return op.name.replace("bitwise", "logical") if op.result.type.dtype is dtypes.bool_ else op.name, {}


@_describes("negative")
def _negative(op: Operation) -> Description:
    return "scale", {"scale": -1.0}


@_describes("constant")
def _constant(op: Operation, *, value: Any) -> Description:
    common = {"shape": value.shape, "dtype": op.result.type.dtype}
    if value.size == 1:
        return "full", common | {"value": value.item()}
    return "assign_value", common | {"values": value.reshape(-1).tolist()}


@_describes("broadcast stretch")
def _broadcast(op: Operation, **attrs: object) -> Description:
    return "expand", {"shape": op.result.tensor_type.shape}


@_describes("reduce_sum reduce_prod reduce_max reduce_min")
def _reduction(op: Operation, *, axes: Steps) -> Description | None:
    extra = {"reduce_all": False} if op.name == "reduce_prod" else {}
    return (op.name.removeprefix("reduce_"), {"axis": axes, "keepdim": True, **extra}) if axes else None


@_describes("strided_slice")
def _slice(op: Operation, *, starts: Shape, shape: Shape, steps: Steps) -> Description:
    whole = _operand_shape(op)
    axes = [axis for axis, cut in enumerate(zip(starts, shape, steps)) if cut != (0, whole[axis], 1)]
    ends = [starts[axis] + shape[axis] * steps[axis] for axis in axes]
    ends = [-(2**31) if type(end) is int and end < 0 else end for end in ends]  # which would count from the back
    bounds = {"axes": axes, "starts": [starts[axis] for axis in axes], "ends": ends}
    if set(steps) <= {1}:
        return "slice", bounds | {"infer_flags": [1] * len(axes), "decrease_axis": []}
    return "strided_slice", bounds | {"strides": [steps[axis] for axis in axes]}


@_describes("singular_factors")
def _svd(op: Operation, *, complete: bool) -> Description:
    return "svd", {"full_matrices": complete}


@_describes("qr_factors")
def _qr(op: Operation, *, complete: bool) -> Description:
    return "qr", {"mode": "complete" if complete else "reduced"}


@_describes("hermitian_eigen")
def _eigh(op: Operation, *, triangle: str) -> Description:
    return "eigh", {"UPLO": triangle}


@_describes("linear")
def _linear(op: Operation) -> Description:
    return "linear_v2" if len(op.operands) == 3 else "matmul", {}


@_describes("embedding")
def _embedding(op: Operation, *, padding_idx: int | None) -> Description:
    return "embedding", {"padding_idx": -1 if padding_idx is None else padding_idx}


@_describes("dropout")
def _dropout(op: Operation, *, p: float, axes: Steps, upscale: bool) -> Description | None:
    mode = "upscale_in_train" if upscale else "downgrade_in_infer"
    return ("dropout", {"p": p, "mode": mode}) if len(axes) == len(_operand_shape(op)) else None


@_describes("cross_entropy soft_cross_entropy")
def _cross_entropy(op: Operation, *, axis: int) -> Description:
    return "cross_entropy_with_softmax", {"soft_label": op.name == "soft_cross_entropy", "axis": axis}


@_describes("attention")
def _attention(op: Operation, *, causal: bool, scale: float | None) -> Description | None:
    return ("flash_attn", {"causal": causal}) if scale is None else None


def _layout(rank: int, *, channels_last: bool = False) -> str:
    """Paddle has no 1-D windows, and treats a signal as an image of one row."""
    spatial = "DHW" if rank == 3 else "HW"
    return f"N{spatial}C" if channels_last else f"NC{spatial}"


def _two_axes(items: Steps, first: object) -> Steps:
    """A setting for a signal, as that for an image of one row."""
    return (first, *items) if len(items) == 1 else items


def _paddings(padding: Padding) -> list[Any]:
    padding = _two_axes(padding, (0, 0))
    is_even = all(before == after for before, after in padding)
    return [before for before, _ in padding] if is_even else list(itertools.chain(*padding))


def convolution_description(
    weight: Shape,
    *,
    strides: Steps,
    padding: Padding,
    dilations: Steps,
    groups: int,
    channels_last: bool = False,
    output_padding: Steps | None = None,
) -> Description:
    """That of a transposed convolution if `output_padding` is given."""
    rank = max(len(strides), 2)
    attributes: Attributes = {
        "strides": _two_axes(strides, 1),
        "paddings": _paddings(padding),
        "dilations": _two_axes(dilations, 1),
        "groups": groups,
        "data_format": _layout(rank, channels_last=channels_last),
    }
    if output_padding is not None:
        extra = _two_axes(output_padding, 0) if any(size != 0 for size in output_padding) else ()
        return f"conv{rank}d_transpose", attributes | {"output_padding": extra}
    return "depthwise_conv2d" if rank == 2 and groups > 1 and weight[1] == 1 else f"conv{rank}d", attributes


def output_padding_of(op: Operation) -> Steps:
    """By how much the result of a transposed convolution exceeds the least that it could be."""
    attrs, shape = op.attrs, _operand_shape(op)
    given = shape[1:-1] if attrs["channels_last"] else shape[2:]
    axes = zip(
        attrs["spatial"], given, _operand_shape(op, 1)[2:], attrs["strides"], attrs["dilations"], attrs["padding"]
    )
    return tuple(
        size - ((count - 1) * stride + dilation * (window - 1) + 1 - sum(pair))
        for size, count, window, stride, dilation, pair in axes
    )


@_describes("conv conv_transpose")
def _convolution(op: Operation, *, spatial: Shape | None = None, **geometry: Any) -> Description:
    extra = None if spatial is None else output_padding_of(op)
    return convolution_description(_operand_shape(op, 1), output_padding=extra, **geometry)


def pooling_description(
    kind: str,
    window: Steps,
    *,
    strides: Steps | None = None,
    padding: Padding | None = None,
    ceil_mode: bool = False,
    exclusive: bool = True,
    adaptive: bool = False,
    channels_last: bool = False,
) -> Description:
    rank = max(len(window), 2)
    return f"pool{rank}d", {
        "kernel_size": _two_axes(window, 1),
        "strides": _two_axes(strides or (1,) * rank, 1),
        "paddings": _paddings(padding or ((0, 0),) * rank),
        "ceil_mode": ceil_mode,
        "exclusive": exclusive,
        "data_format": _layout(rank, channels_last=channels_last),
        "pooling_type": kind,
        "global_pooling": False,
        "adaptive": adaptive,
        "padding_algorithm": "EXPLICIT",
    }


@_describes("max_pool avg_pool")
def _pool(op: Operation, *, window: Steps, **options: Any) -> Description:
    return pooling_description(op.name.removesuffix("_pool"), window, **options)


@_describes("adaptive_avg_pool")
def _adaptive_pool(op: Operation, *, output_size: Steps, channels_last: bool) -> Description:
    return pooling_description("avg", output_size, adaptive=True, channels_last=channels_last)


@_describes("interpolate")
def _interpolate(
    op: Operation, *, first_axis: int, sizes: Shape, scales: Steps, mode: str, antialias: bool, **alignment: Any
) -> Description:
    by_factor = None not in scales
    extents = dict(zip(("out_w", "out_h", "out_d"), () if by_factor else reversed(sizes)))
    attributes = dict.fromkeys(("out_d", "out_h", "out_w"), -1) | extents | alignment
    attributes["data_format"] = "NHWC" if first_axis == 1 else "NCHW"  # whatever the rank
    attributes |= {"scale": scales if by_factor else (), "interp_method": mode}
    return "interp_antialias" if antialias else f"{mode}_interp", attributes


def _channel_layout(axis: int) -> Mapping[str, str]:
    return {"data_format": "NCHW" if axis == 1 else "NHWC"}


@_describes("batch_norm batch_norm_inference")
def _batch_norm(op: Operation, *, axis: int, epsilon: float) -> Description:
    is_test = op.name == "batch_norm_inference"
    mode = {"is_test": is_test, "use_global_stats": is_test, "trainable_statistics": False}
    return "batch_norm", {"epsilon": epsilon, "momentum": 0.9, **mode, **_channel_layout(axis)}


@_describes("layer_norm")
def _layer_norm(op: Operation, *, begin_axis: int, epsilon: float) -> Description:
    return "layer_norm", {"epsilon": epsilon, "begin_norm_axis": begin_axis}


@_describes("rms_norm")
def _rms_norm(op: Operation, *, begin_axis: int, epsilon: float) -> Description:
    return "rms_norm", {"epsilon": epsilon, "normalized_shape": _operand_shape(op)[begin_axis:]}


@_describes("group_norm")
def _group_norm(op: Operation, *, groups: int, axis: int, epsilon: float) -> Description:
    return "group_norm", {"epsilon": epsilon, "groups": groups, **_channel_layout(axis)}


@_describes("instance_norm")
def _instance_norm(op: Operation, *, axis: int, epsilon: float) -> Description | None:
    return ("instance_norm", {"epsilon": epsilon}) if axis == 1 else None
