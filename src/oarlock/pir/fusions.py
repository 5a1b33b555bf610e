"""Passes that make one operation of several. All keep gradients, and may change rounding."""

from __future__ import annotations

import itertools

from oarlock.core import primitives as P
from oarlock.core.dispatch import Op
from oarlock.core.tensor import Tensor
from oarlock.interop.calls import call_operation
from oarlock.nn import functional as F
from oarlock.pir.cleanups import permutation_of
from oarlock.pir.rewriting import constant_of, producer, replacing
from oarlock.static.forms import Form
from oarlock.static.operation_view import OperationView
from oarlock.static.values import checked_value

_CONVOLUTIONS = ("pd_op.conv2d", "pd_op.depthwise_conv2d")


def _matmul(x: Tensor, y: Tensor, like: OperationView, flips: tuple[bool, bool] = (False, False)) -> Tensor:
    flags = [like.attrs()[name] != flip for name, flip in zip(("transpose_x", "transpose_y"), flips)]
    product: Tensor = call_operation("matmul", x, y, *flags)
    return product


def _swaps_last_axes(op: OperationView | None) -> bool:
    perm = [] if op is None else permutation_of(op)
    return len(perm) > 1 and perm == [*range(len(perm) - 2), len(perm) - 1, len(perm) - 2]


@replacing("pd_op.matmul")
def transposed_operands(op: OperationView) -> Tensor | None:
    """`matmul(transpose(x), y)` is `matmul(x, y, transpose_x=True)`."""
    sources = [producer(operand, "pd_op.transpose", is_only_use=False) for operand in op.operands_source()]
    flip_x, flip_y = map(_swaps_last_axes, sources)
    if not (flip_x or flip_y):
        return None
    x, y = (
        source.operand_source(0) if source and flip else operand
        for operand, source, flip in zip(op.operands_source(), sources, (flip_x, flip_y))
    )
    return _matmul(x, y, op, (flip_x, flip_y))


@replacing("pd_op.transpose")
def transposed_product(op: OperationView) -> Tensor | None:
    """`transpose(x @ y)` is the product of the transposes, in the other order."""
    product = producer(op.operand_source(0), "pd_op.matmul")
    if product is None or not _swaps_last_axes(op) or any(x.ndim < 2 for x in product.operands_source()):
        return None
    (x, y), attrs = product.operands_source(), product.attrs()
    result: Tensor = call_operation("matmul", y, x, not attrs["transpose_y"], not attrs["transpose_x"])
    return result


@replacing("pd_op.scale", "pd_op.multiply")
def scaled_product(op: OperationView) -> Tensor | None:
    """`(x @ weight) * number` is `x @ (weight * number)`, whose second operand constant folding can finish."""
    product, attrs = producer(op.operand_source(0), "pd_op.matmul"), op.attrs()
    if product is None or not op.result(0).dtype.is_floating_point:
        return None
    x, weight = product.operands_source()
    if producer(weight, "builtin.parameter", is_only_use=False) is None or x.dtype is not weight.dtype:
        return None
    if op.num_operands() == 1:
        return _matmul(x, weight * attrs["scale"], product) if attrs["bias"] == 0 else None
    factor = constant_of(op.operand_source(1))
    if factor is None or factor.size != 1 or op.ir.results[0].type != product.ir.results[0].type:
        return None
    return _matmul(x, weight * factor.item(), product)


@replacing("pd_op.add")
def product_and_bias(op: OperationView) -> Tensor | None:
    """`x @ weight + bias` is `fc`."""
    product, bias = producer(op.operand_source(0), "pd_op.matmul"), op.operand_source(1)
    if product is None or product.attrs()["transpose_x"] or product.attrs()["transpose_y"]:
        return None
    x, weight = product.operands_source()
    if (
        weight.ndim != 2
        or bias.ir_type.shape != weight.ir_type.shape[1:]
        or len({x.dtype, weight.dtype, bias.dtype}) > 1
    ):
        return None
    return _fully_connected(op, x, weight, bias, "")


def _fully_connected(at: OperationView, x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    attributes = {"in_num_col_dims": x.ndim - 1, "activation_type": activation, "padding_weights": False}
    form = Form("fc", {"input": x, "w": weight, "bias": bias}, attributes)
    return at.recording.as_one(form, lambda: _activated(F.linear(x, weight, bias), activation))


def _activated(x: Tensor, activation: str) -> Tensor:
    return F.relu(x) if activation else x


@replacing("pd_op.relu")
def layer_and_activation(op: OperationView) -> Tensor | None:
    layer = producer(op.operand_source(0), "pd_op.fc")
    if layer is None or layer.attrs().get("activation_type"):
        return None
    x, weight, bias = layer.operands_source()
    return _fully_connected(op, x, weight, bias, "relu")


@replacing("pd_op.multiply")
def gated_by_sigmoid(op: OperationView) -> Tensor | None:
    """`x * sigmoid(x)` is `swish(x)`."""
    for x, other in itertools.permutations(op.operands_source()):
        gate = producer(other, "pd_op.sigmoid")
        if gate is not None and checked_value(x).is_same(gate.operand_source(0)):
            return F.swish(x)
    return None


@replacing("pd_op.multiply")
def root_mean_square(op: OperationView) -> Tensor | None:
    """`x * rsqrt(mean(x ** 2, -1, keepdim=True) + epsilon) * weight` is `rms_norm`."""
    for normalized, weight in itertools.permutations(op.operands_source()):
        product = producer(normalized, "pd_op.multiply")
        for x, factor in itertools.permutations(product.operands_source()) if product else ():
            epsilon = _epsilon_of_inverse_root(factor, x)
            if epsilon is not None and weight.ir_type == x.ir_type.with_shape(x.ir_type.shape[-1:]):
                return _rms_norm(x, weight, epsilon)
    return None


def _epsilon_of_inverse_root(factor: Tensor, x: Tensor) -> object:
    root = producer(factor, "pd_op.rsqrt")
    shifted = root and producer(root.operand_source(0), "pd_op.scale")
    mean = shifted and producer(shifted.operand_source(0), "pd_op.mean")
    square = mean and producer(mean.operand_source(0), "pd_op.pow", "pd_op.square")
    if not (shifted and mean and square and checked_value(x).is_same(square.operand_source(0))):
        return None
    is_last_axis = mean.attrs()["axis"] in ([-1], [x.ndim - 1]) and mean.attrs()["keepdim"]
    is_plain = shifted.attrs()["scale"] == 1 and shifted.num_operands() == 1 and square.attrs().get("y", 2) == 2
    return shifted.attrs()["bias"] if is_last_axis and is_plain else None


def _rms_norm(x: Tensor, weight: Tensor, epsilon: object) -> Tensor:
    result: Tensor = call_operation("rms_norm", x, weight, list(weight.shape), epsilon)[0]
    return result


def _convolved(conv: OperationView, weight: Tensor, bias: Tensor) -> Tensor:
    """The same convolution with other weights. Unlike Paddle's, ours takes its bias."""
    assert isinstance(conv.ir.definition, Op)
    result: Tensor = conv.ir.definition(conv.operand_source(0), weight, bias, **conv.ir.attrs)
    return result


def _convolution_before(tensor: Tensor) -> OperationView | None:
    conv = producer(tensor, *_CONVOLUTIONS)
    return None if conv is None or conv.ir.definition.is_group else conv


def _channel_axis(conv: OperationView) -> int:
    return conv.result(0).ndim - 1 if conv.attrs()["data_format"] == "NHWC" else 1


@replacing("pd_op.add")
def convolution_and_bias(op: OperationView) -> Tensor | None:
    """Adding one number for each channel is the convolution's bias."""
    conv, addend = _convolution_before(op.operand_source(0)), op.operand_source(1)
    if conv is None or conv.num_operands() != 2 or op.ir.results[0].type != conv.ir.results[0].type:
        return None
    shape, weight = conv.result(0).ir_type.shape, conv.operand_source(1)
    per_channel = tuple(size if axis == _channel_axis(conv) else 1 for axis, size in enumerate(shape))
    if (1,) * (len(shape) - addend.ndim) + addend.ir_type.shape != per_channel:
        return None
    return _convolved(conv, weight, P.reshape(addend, shape=weight.ir_type.shape[:1]))


@replacing("pd_op.relu")
def convolution_and_activation(op: OperationView) -> Tensor | None:
    conv = _convolution_before(op.operand_source(0))
    if conv is None or conv.num_operands() != 3:
        return None
    x, weight, bias = conv.operands_source()
    attributes = conv.identity.attributes | {"activation": "relu"}
    form = Form("fused_conv2d_add_act", {"input": x, "filter": weight, "bias": bias}, attributes)
    return op.recording.as_one(form, lambda: F.relu(_convolved(conv, weight, bias)))


@replacing("pd_op.batch_norm")
def convolution_and_norm(op: OperationView) -> Tensor | None:
    """A batch norm with fixed statistics scales and shifts each channel, which the weights before it can do."""
    conv, attrs = _convolution_before(op.operand_source(0)), op.attrs()
    if conv is None or not attrs["use_global_stats"] or attrs["data_format"] != conv.attrs()["data_format"]:
        return None
    (_, weight, *bias), (_, mean, variance, *affine) = conv.operands_source(), op.operands_source()
    if any(
        vector.ir_type != weight.ir_type.with_shape(weight.ir_type.shape[:1])
        for vector in (*bias, mean, variance, *affine)
    ):
        return None
    factor = (affine[0] if affine else 1) / P.sqrt(variance + attrs["epsilon"])
    shift = (bias[0] - mean if bias else -mean) * factor
    scaled = weight * P.reshape(factor, shape=(*factor.ir_type.shape, *[1] * (weight.ndim - 1)))
    return _convolved(conv, scaled, shift + affine[1] if len(affine) == 2 else shift)
