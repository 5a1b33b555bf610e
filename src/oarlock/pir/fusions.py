"""Passes that make one operation of several. All keep gradients, and may change rounding."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.interop.calls import call_operation
from oarlock.nn import functional as F
from oarlock.pir.cleanups import permutation_of
from oarlock.pir.rewriting import constant_of, producer, replacing
from oarlock.static.operation_view import OperationView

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
    if factor is None or factor.size != 1 or op.ir.result.type != product.ir.result.type:
        return None
    return _matmul(x, weight * factor.item(), product)


@replacing("pd_op.add")
def product_and_bias(op: OperationView) -> Tensor | None:
    """`x @ weight + bias` is `linear(x, weight, bias)`."""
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
    return F.linear(x, weight, bias)


def _convolved(conv: OperationView, weight: Tensor, bias: Tensor) -> Tensor:
    """The same convolution with other weights. Unlike Paddle's, ours takes its bias."""
    result: Tensor = conv.ir.definition(conv.operand_source(0), weight, bias, **conv.ir.attrs)  # type: ignore[operator]
    return result


def _channel_axis(conv: OperationView) -> int:
    return conv.result(0).ndim - 1 if conv.attrs()["data_format"] == "NHWC" else 1


@replacing("pd_op.add")
def convolution_and_bias(op: OperationView) -> Tensor | None:
    """Adding one number for each channel is the convolution's bias."""
    conv, addend = producer(op.operand_source(0), *_CONVOLUTIONS), op.operand_source(1)
    if conv is None or conv.num_operands() != 2 or op.ir.result.type != conv.ir.result.type:
        return None
    shape, weight = conv.result(0).ir_type.shape, conv.operand_source(1)
    per_channel = tuple(size if axis == _channel_axis(conv) else 1 for axis, size in enumerate(shape))
    if (1,) * (len(shape) - addend.ndim) + addend.ir_type.shape != per_channel:
        return None
    return _convolved(conv, weight, P.reshape(addend, shape=weight.ir_type.shape[:1]))


@replacing("pd_op.batch_norm")
def convolution_and_norm(op: OperationView) -> Tensor | None:
    """A batch norm with fixed statistics scales and shifts each channel, which the weights before it can do."""
    conv, attrs = producer(op.operand_source(0), *_CONVOLUTIONS), op.attrs()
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
