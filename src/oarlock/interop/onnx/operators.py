"""The ONNX nodes for each stored operation that saving emits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from oarlock.formats.program import StoredTensor
from oarlock.interop.onnx.graph import OnnxBuilder, element_type, operator
from oarlock.ir import DType, dtypes

_CAPITALIZED = "abs acos acosh add asin asinh atanh cos cosh det erf exp floor log relu sigmoid sign sin sinh sqrt tanh"
_ONE_NODE = {name: name.capitalize() for name in _CAPITALIZED.split()} | {
    "assign": "Identity", "assign_array": "Identity", "bitwise_and": "BitwiseAnd", "bitwise_not": "BitwiseNot",
    "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor", "divide": "Div", "elementwise_pow": "Pow", "equal": "Equal",
    "hardswish": "HardSwish", "less_equal": "LessOrEqual", "less_than": "Less", "logical_and": "And",
    "logical_not": "Not", "logical_or": "Or", "logical_xor": "Xor", "matmul": "MatMul", "maximum": "Max",
    "minimum": "Min", "multiply": "Mul", "round": "Round", "shape64": "Shape", "subtract": "Sub",
    "where": "Where",
}  # fmt: skip


operator(" ".join(_ONE_NODE))(lambda g, *operands, **defaults: g(_ONE_NODE[g.op.name], *operands))
operator("builtin.combine")(lambda g, *items: list(items))
operator("cast")(lambda g, x, dtype: g("Cast", x, to=element_type(dtype)))
operator("log2")(lambda g, x: g("Div", g("Log", x), g.number(math.log(2))))
operator("log10")(lambda g, x: g("Div", g("Log", x), g.number(math.log(10))))
operator("relu6")(lambda g, x: g("Clip", x, g.number(0), g.number(6)))
operator("silu")(lambda g, x: g("Mul", x, g("Sigmoid", x)))
operator("softmax")(lambda g, x, axis: g("Softmax", x, axis=axis))
operator("leaky_relu")(lambda g, x, negative_slope: g("LeakyRelu", x, alpha=float(negative_slope)))
operator("hardsigmoid")(lambda g, x, slope, offset: g("HardSigmoid", x, alpha=slope, beta=offset))
operator("embedding")(lambda g, ids, table, **attrs: g("Gather", table, ids))
operator("transpose")(lambda g, x, perm: g("Transpose", x, perm=perm))
operator("expand")(lambda g, x, shape: g("Expand", x, g("Abs", shape)))  # here a 1 keeps a size, not a -1
operator("concat")(lambda g, parts, axis: g("Concat", *parts, axis=g.literals[axis].item()))
operator("gather")(lambda g, x, index, axis: g("Gather", x, index, axis=g.literals[axis].item()))
operator("scatter_nd_add")(lambda g, *operands: g("ScatterND", *operands, reduction="add"))
operator("nonzero")(lambda g, mask: g("Transpose", g("NonZero", mask)))
operator("arange")(lambda g, *bounds, **attrs: g("Range", *map(g.scalar, bounds)))
operator("cumsum")(lambda g, x, axis, **attrs: g("CumSum", x, g.scalar(axis)))
operator("full_int_array")(lambda g, value, **attrs: g.constant(value))
operator("assign_value")(lambda g, shape, dtype, values, place: g.constant(np.reshape(values, shape), dtype.numpy))
operator("full_with_tensor")(lambda g, value, shape, dtype: g("Expand", g.scalar(value), shape))
operator("copysign")(lambda g, x, y: g("Mul", g("Abs", x), g("Sign", g("Add", y, g("Reciprocal", y)))))


@operator("reshape")
def _reshape(g: OnnxBuilder, x: str, shape: str) -> str:
    """Only in a literal shape does a 0 copy the operand's size."""
    return g("Reshape", x, shape, allowzero=None if shape in g.literals else 1)


@operator("full")
def _full(g: OnnxBuilder, shape: list[int], value: float, dtype: DType, place: Any) -> str:
    if math.prod(shape) == 1:
        return g.constant(np.full(shape, value), dtype.numpy)
    return g("Expand", g.constant(value, dtype.numpy), g.constant(shape))


@operator("gelu")
def _gelu(g: OnnxBuilder, x: str, approximate: bool) -> str:
    """In the forms that runtimes recognize, as the operator came only with opset 20."""
    if approximate:
        inner = g("Add", x, g("Mul", g("Pow", x, g.number(3)), g.number(0.044715)))
        gate = g("Tanh", g("Mul", inner, g.number(math.sqrt(2 / math.pi))))
    else:
        gate = g("Erf", g("Div", x, g.number(math.sqrt(2))))
    return g("Mul", g("Mul", x, g.number(0.5)), g("Add", gate, g.number(1)))


@operator("expm1")
def _expm1(g: OnnxBuilder, x: str) -> str:
    near_zero = g("Mul", g("Tanh", g("Mul", x, g.number(0.5))), g("Add", g("Exp", x), g.number(1)))
    return g("Where", g("Less", g("Abs", x), g.number(1)), near_zero, g("Sub", g("Exp", x), g.number(1)))


@operator("log1p")
def _log1p(g: OnnxBuilder, x: str) -> str:
    rounded = g("Add", x, g.number(1))
    lost = g("Div", g("Sub", x, g("Sub", rounded, g.number(1))), rounded)
    return g("Add", g("Log", rounded), g("Where", g("IsNaN", lost), g.number(0), lost))


def _has_sign_bit(g: OnnxBuilder, x: str) -> str:
    return g("Less", g("Add", x, g("Reciprocal", x)), g.number(0))


@operator("atan2")
def _atan2(g: OnnxBuilder, y: str, x: str) -> str:
    """The angle in the first quadrant, mirrored by the two signs."""
    height, width = g("Abs", y), g("Abs", x)
    slope = g("Where", g("Equal", height, width), g("Sign", height), g("Div", height, width))  # not 0/0 or inf/inf
    acute = g("Atan", slope)
    angle = g("Where", _has_sign_bit(g, x), g("Sub", g.number(math.pi), acute), acute)
    return g("Mul", angle, g("Where", _has_sign_bit(g, y), g.number(-1), g.number(1)))


@operator("remainder")
def _remainder(g: OnnxBuilder, x: str, y: str) -> str:
    if g.type.dtype.is_integer:
        return g("Mod", x, y)
    rest = g("Mod", x, y, fmod=1)
    return g("Where", g("Less", g("Mul", g("Sign", rest), y), g.number(0)), g("Add", rest, y), rest)


@operator("floor_divide")
def _floor_divide(g: OnnxBuilder, x: str, y: str) -> str:
    quotient = g("Div", g("Sub", x, _remainder(g, x, y)), y)
    return quotient if g.type.dtype.is_integer else g("Round", quotient)


@operator("bitwise_left_shift bitwise_right_shift")
def _shift(g: OnnxBuilder, x: str, count: str, is_arithmetic: bool) -> str:
    """ONNX shifts only unsigned integers."""
    dtype, is_left = g.type.dtype, "left" in g.op.name
    unsigned = helper.np_dtype_to_tensor_dtype(np.dtype(f"u{dtype.itemsize}"))
    signs = g.number(0) if is_left else g("Where", g("Less", x, g.number(0)), g.number(-1), g.number(0))
    operands = [g("Cast", operand, to=unsigned) for operand in (g("BitwiseXor", x, signs), count)]
    shifted = g("Cast", g("BitShift", *operands, direction="LEFT" if is_left else "RIGHT"), to=element_type(dtype))
    fits = g("And", g("GreaterOrEqual", count, g.number(0)), g("Less", count, g.number(8 * dtype.itemsize)))
    return g("BitwiseXor", g("Where", fits, shifted, g.number(0)), signs)


@operator("sum prod max min")
def _reduce(g: OnnxBuilder, x: str, axes: str, **attrs: Any) -> str:
    return g(f"Reduce{g.op.name.capitalize()}", x, axes, keepdims=1)


@operator("all")
def _all(g: OnnxBuilder, x: str, **attrs: Any) -> str:
    least = g("ReduceMin", g("Cast", x, to=element_type(dtypes.int32)), keepdims=0)
    return g("Cast", least, to=element_type(dtypes.bool_))


@operator("unique")
def _unique(g: OnnxBuilder, x: str, axis: list[int], **attrs: Any) -> tuple[str, ...]:
    return g.node_results("Unique", [x], 4, sorted=1, **({"axis": axis[0]} if axis else {}))


@operator("put_along_axis")
def _fold(g: OnnxBuilder, *operands: str, axis: int, reduce: str, include_self: bool) -> str:
    return g("ScatterElements", *operands, axis=axis, reduction=reduce.removeprefix("a"))  # amax is max


@operator("uniform gaussian randint")
def _random(g: OnnxBuilder, shape: str, *bounds: str, dtype: DType, high: int = 1, **attrs: Any) -> str:
    like = g("ConstantOfShape", shape, value=numpy_helper.from_array(np.zeros(1, np.float32)))
    drawn = g("RandomNormalLike", like) if g.op.name == "gaussian" else g("RandomUniformLike", like, high=float(high))
    return g("Cast", drawn, to=element_type(dtype))


@operator("slice strided_slice")
def _slice(g: OnnxBuilder, x: str, starts: str, ends: str, *steps: str, axes: list[int], **attrs: Any) -> str:
    return g("Slice", x, starts, ends, g.constant(axes), *steps)


@operator("flip")
def _flip(g: OnnxBuilder, x: str, axis: list[int]) -> str:
    last, beyond = g.constant([-1] * len(axis)), g.constant([-(2**63)] * len(axis))
    return g("Slice", x, last, beyond, g.constant(axis), last)


@operator("pad")
def _pad(g: OnnxBuilder, x: str, fill: str, paddings: list[int]) -> str:
    return g("Pad", x, g.constant(paddings[::2] + paddings[1::2]), g.number(g.literals[fill].item()))


@operator("scatter")
def _scatter(g: OnnxBuilder, x: str, index: str, updates: str, overwrite: bool) -> str:
    return g("ScatterND", x, g("Unsqueeze", index, g.constant([1])), updates)


def _window(strides: Sequence[int], paddings: list[int]) -> dict[str, Any]:
    pads = paddings * 2 if len(paddings) == len(strides) else paddings[::2] + paddings[1::2]
    return {"strides": list(map(int, strides)), "pads": list(map(int, pads))}


@operator("conv2d depthwise_conv2d conv3d conv2d_transpose conv3d_transpose")
def _convolution(g: OnnxBuilder, x: str, weight: str, *size: str, strides: Any, paddings: Any, **attrs: Any) -> str:
    geometry = _window(strides, paddings) | {"dilations": attrs["dilations"], "group": attrs["groups"]}
    if not g.op.name.endswith("transpose"):
        return g("Conv", x, weight, **geometry)
    return g("ConvTranspose", x, weight, output_padding=attrs["output_padding"] or None, **geometry)


@operator("pool2d pool3d")
def _pool(g: OnnxBuilder, x: str, *window: str, strides: Any, paddings: Any, pooling_type: str, **attrs: Any) -> str:
    kernel = g.literals[window[0]] if window else attrs["kernel_size"]
    geometry = _window(strides, paddings) | {"kernel_shape": list(map(int, kernel)), "ceil_mode": attrs["ceil_mode"]}
    if pooling_type == "max":
        return g("MaxPool", x, **geometry)
    return g("AveragePool", x, count_include_pad=not attrs["exclusive"], **geometry)


@operator("batch_norm_")
def _batch_norm(g: OnnxBuilder, x: str, mean: str, variance: str, weight: str, bias: str, **attrs: Any) -> str:
    return g("BatchNormalization", x, weight, bias, mean, variance, epsilon=attrs["epsilon"])


@operator("layer_norm")
def _layer_norm(g: OnnxBuilder, x: str, weight: str, bias: str, epsilon: float, begin_norm_axis: int) -> str:
    shape = g("Shape", x, start=begin_norm_axis)
    affine = [vector for vector in (weight or g("Expand", g.number(1), shape), bias) if vector]
    if begin_norm_axis < len(g.type.shape) - 1:
        affine = [g("Reshape", vector, shape) for vector in affine]
    return g("LayerNormalization", x, *affine, axis=begin_norm_axis, epsilon=epsilon)


@operator("roi_align")
def _roi_align(g: OnnxBuilder, x: str, boxes: str, counts: str, aligned: bool, sampling_ratio: int, **grid: Any) -> str:
    ends = g("CumSum", g("Cast", counts, to=element_type(dtypes.int64)), g.constant(0))
    positions = g("Range", g.constant(0), g.scalar(g("Shape", boxes, end=1)), g.constant(1))
    is_past = g("GreaterOrEqual", positions, g("Unsqueeze", ends, g.constant([1])))
    image = g("ReduceSum", g("Cast", is_past, to=element_type(dtypes.int64)), g.constant([0]), keepdims=0)
    options = {
        "coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel",
        "output_height": grid["pooled_height"],
        "output_width": grid["pooled_width"],
        "sampling_ratio": max(sampling_ratio, 0),
        "spatial_scale": grid["spatial_scale"],
    }
    return g("RoiAlign", x, boxes, image, **options)


@operator("if")
def _if(g: OnnxBuilder, condition: str) -> tuple[str, ...]:
    if not g.op.outputs:  # it holds only checks
        return ()
    on_true, on_false = map(g.subgraph, g.op.blocks)
    return g.node_results("If", [condition], len(g.op.outputs), then_branch=on_true, else_branch=on_false)


@operator("while")
def _while(g: OnnxBuilder, *operands: str) -> tuple[str, ...]:
    if not g.op.outputs:
        return ()
    body = g.subgraph(g.op.blocks[0], [StoredTensor(dtypes.int64, ()), StoredTensor(dtypes.bool_, ())])
    return g.node_results("Loop", ["", *operands], len(g.op.outputs), body=body)


operator("create_array")(lambda g, dtype: g("SequenceEmpty", dtype=element_type(dtype)))
operator("array_length")(lambda g, items: g("Reshape", g("SequenceLength", items), g.constant([1])))
operator("array_read")(lambda g, items, index: g("SequenceAt", items, g.scalar(index)))


@operator("array_write_")
def _array_write(g: OnnxBuilder, items: str, item: str, index: str) -> str:
    type_, index = g.program.types[g.op.outputs[0][0]], g.scalar(index)

    def branch(kind: str, *inputs: str) -> Any:
        with g.nested() as nodes:
            result = g(kind, *inputs)
        return helper.make_graph(nodes, g.fresh_name(), [], [g.described(result, type_)])

    replaces = g("Less", index, g("SequenceLength", items))
    rest = g("If", replaces, then_branch=branch("SequenceErase", items, index), else_branch=branch("Identity", items))
    return g("SequenceInsert", rest, item, index)
