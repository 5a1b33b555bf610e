"""Linear layers whose weights are stored in 8 or 4 bits. The product itself is computed in floating point."""

from __future__ import annotations

import functools
import math

from oarlock.core import primitives as P
from oarlock.core.composite import composite, when_large
from oarlock.core.conversion import astype, widened
from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import DTypeLike, as_dtype, dtypes
from oarlock.nn.functional.arguments import expect_float, expect_rank, expect_shape
from oarlock.nn.functional.shorthands import kept
from oarlock.nn.quant.rounding import divided, highest_level, round_half_away, straight_through
from oarlock.tensor.manipulation import stack

_BITS = {"weight_only_int8": 8, "weight_only_int4": 4, "llm.int8": 8}
_TILE = 64
"""Weight-only matrices are stored as Paddle's GPU kernels read them, in tiles of this many inputs."""


def _checked_bits(algo: str, group_size: int, arch: int | None = None) -> int:
    if algo not in _BITS:
        raise NotImplementedError(f"the algorithm must be one of {', '.join(_BITS)}, not {algo!r}")
    if group_size not in (-1, 64, 128):
        raise ValueError(f"group_size must be -1, 64 or 128, not {group_size}")
    if arch == 70:
        raise NotImplementedError("weights are stored as for arch 75 and later, not as for arch 70")
    return _BITS[algo]


def _packed(levels: Tensor, bits: int) -> Tensor:
    """Integers `[inputs, outputs]` as bytes: made unsigned, with neighbouring outputs interleaved tile by tile."""
    (inputs, outputs), ways = levels.shape, 16 // bits
    problem = f"a weight needs a multiple of {_TILE} inputs and of {ways} outputs, but its shape is {levels.shape}"
    expect_equal(inputs % _TILE + outputs % ways, 0, problem)
    tiles = levels.t().reshape([outputs // ways, ways, inputs // _TILE, 8 // ways, ways, 8])
    codes = tiles.transpose([0, 2, 1, 3, 5, 4]).flatten() + 2 ** (bits - 1)
    if bits == 4:
        codes = codes[::2] + codes[1::2] * 16
    return astype(P.where(codes > 127, codes - 256, codes), dtypes.int8).reshape([outputs * bits // 8, inputs])


def _planes(weight: Tensor, bits: int) -> list[Tensor]:
    """The signed levels of `_packed`'s bytes, still int8 and in their order. With 4 bits, the even and the odd ones."""
    outputs, inputs, ways = weight.shape[0] * 8 // bits, weight.shape[1], 16 // bits
    expect_equal(inputs % _TILE + outputs % ways, 0, f"weight_quantize gives no weight of shape {weight.shape}")
    tiles = weight.reshape([outputs // ways, inputs // _TILE, ways, _TILE * bits // 8])
    if bits == 8:
        return [tiles ^ -128]
    return [(tiles & 15) - 8, (P.shift_right(tiles, P.scalar(4, dtypes.int8)) & 15) - 8]


def _unpacked(weight: Tensor, bits: int) -> Tensor:
    """The inverse of `_packed`."""
    outputs, inputs, ways = weight.shape[0] * 8 // bits, weight.shape[1], 16 // bits
    tiles = stack(_planes(weight, bits), -1).reshape([outputs // ways, inputs // _TILE, ways, 8 // ways, 8, ways])
    return tiles.transpose([0, 2, 1, 3, 5, 4]).reshape([outputs, inputs]).t()


def _products_by_group(rows: Tensor, weight: Tensor, bits: int, groups: int) -> Tensor:
    """`rows` times the levels of each group, as `[rows, groups, outputs]`.

    The rows are shuffled into the weight's order, so that the weight is read where it lies.
    """
    planes, (count, inputs), ways = _planes(weight, bits), rows.shape, 16 // bits
    tiles = inputs // _TILE // groups
    shuffled = rows.reshape([count, groups, tiles, 8 // ways, ways, 8]).transpose([0, 1, 2, 3, 5, 4])
    shuffled = shuffled.reshape([count, groups, tiles, _TILE // len(planes), len(planes)])
    products = []
    for number, plane in enumerate(planes):
        levels = astype(plane.reshape([plane.shape[0], groups, tiles, *plane.shape[2:]]), rows.dtype)
        products.append(P.contract(shuffled[..., number], levels, x_axes="mgtk", y_axes="ogtwk", out_axes="mgow"))
    return functools.reduce(P.add, products).flatten(2)


def in_groups(weight: Tensor, group_size: int) -> Tensor:
    """`[inputs, outputs]` as `[groups, group_size, outputs]`. A size of -1 makes one group."""
    expect_rank(weight, 2, "the weight")
    if group_size == -1:
        return weight[None]
    expect_equal(weight.shape[0] % group_size, 0, f"a weight of shape {weight.shape} has no groups of {group_size}")
    return weight.reshape([weight.shape[0] // group_size, group_size, weight.shape[1]])


def weight_quantize(
    x: Tensor, algo: str = "weight_only_int8", arch: int | None = None, group_size: int = -1
) -> tuple[Tensor, Tensor]:
    """A weight `[inputs, outputs]` as bytes, and the size of a step for each output, or each group of its inputs."""
    bits = _checked_bits(algo, group_size, arch)
    groups = in_groups(widened(without_gradient(x)), group_size)
    scale = groups.abs().max(1, keepdim=True) / highest_level(bits)
    if algo != "llm.int8":
        scale = astype(scale, x.dtype)
    levels = astype(round_half_away(divided(groups, widened(scale))), dtypes.int32).reshape(x.shape)
    levels = levels.clip(-highest_level(bits), highest_level(bits))
    weight = astype(levels.t(), dtypes.int8) if algo == "llm.int8" else _packed(levels, bits)
    return weight, scale.flatten() if group_size == -1 else scale.squeeze(1)


def _steps(weight: Tensor, scale: Tensor | None, bits: int, group_size: int) -> Tensor:
    """The scale of a quantized weight as `[groups, outputs]`, once both are checked."""
    expect_rank(weight, 2, "the weight")
    if weight.dtype is not dtypes.int8:
        raise TypeError(f"a quantized weight is int8, not {weight.dtype.label}")
    if scale is None:
        raise ValueError("a quantized weight needs its weight_scale")
    outputs, inputs = weight.shape[0] * 8 // bits, weight.shape[1]
    if group_size == -1:
        expect_shape(scale, [outputs], "the weight's scale")
        return widened(scale)[None]
    expect_equal(inputs % group_size, 0, f"a weight of shape {weight.shape} has no groups of {group_size}")
    expect_shape(scale, [inputs // group_size, outputs], "the weight's scale")
    return widened(scale)


def _restored(levels: Tensor, steps: Tensor, group_size: int) -> Tensor:
    return (astype(in_groups(levels, group_size), steps.dtype) * steps.unsqueeze(1)).reshape(levels.shape)


def _rows(x: Tensor, weight: Tensor) -> Tensor:
    """The input of a linear layer as a matrix of at least single precision."""
    expect_shape(expect_float(x, "a quantized linear layer"), [*x.shape[:-1], weight.shape[1]], "x")
    return widened(x).reshape([math.prod(x.shape[:-1]), x.shape[-1]])


def _linear_result(product: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    total = product if bias is None else product + astype(bias, product.dtype)
    return astype(total.reshape([*x.shape[:-1], product.shape[1]]), x.dtype)


def weight_dequantize(
    x: Tensor, scale: Tensor, algo: str = "weight_only_int8", out_dtype: DTypeLike = "float16", group_size: int = -1
) -> Tensor:
    """The weight that `weight_quantize`'s results stand for."""
    bits = _checked_bits(algo, group_size)
    steps = _steps(x, scale, bits, group_size)
    levels = x.t() if algo == "llm.int8" else _unpacked(x, bits)
    return astype(_restored(levels, steps, group_size), as_dtype(out_dtype))


@composite(fuses=when_large, weights=(1, 2, 3))
def _weight_only_linear(
    x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None = None, *, bits: int, group_size: int
) -> Tensor:
    rows = _rows(x, weight)
    steps, count = astype(scale, rows.dtype), rows.shape[0]
    if group_size == -1:
        product = _products_by_group(rows, weight, bits, 1)[:, 0] * steps
    elif type(count) is int and count <= group_size:  # with more, the groups' products would outgrow the weight
        product = (_products_by_group(rows, weight, bits, steps.shape[0]) * steps).sum(1)
    else:
        product = rows @ _restored(_unpacked(weight, bits), steps, group_size)
    return _linear_result(product, bias, x)


def weight_only_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    weight_scale: Tensor | None = None,
    weight_dtype: str = "int8",
    arch: int | None = None,
    group_size: int = -1,
) -> Tensor:
    """`linear`, with a weight and a scale from `weight_quantize`."""
    bits = _checked_bits(f"weight_only_{weight_dtype}", group_size, arch)
    steps = _steps(weight, weight_scale, bits, group_size)
    return _weight_only_linear(x, weight, steps, bias, bits=bits, group_size=group_size)


def llm_int8_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, weight_scale: Tensor | None = None, threshold: float = 6.0
) -> Tensor:
    """LLM.int8 (Dettmers et al., 2022): each row of `x` is rounded to 8 bits too, but for its outlying features.

    A feature is outlying if it exceeds `threshold` in any row.
    """
    steps, given = _steps(weight, weight_scale, 8, -1), _rows(x, weight)
    rows = without_gradient(given)
    is_usual = (rows.abs() <= threshold).all(0)
    usual = kept(is_usual, rows)
    step = usual.abs().max(1, keepdim=True) / highest_level(8)
    rounded = P.where(is_usual, round_half_away(divided(usual, step)) * step, rows)
    product = P.matmul(straight_through(rounded, given), astype(weight.t(), rows.dtype))
    return _linear_result(product * astype(steps, rows.dtype), bias, x)


def apply_per_channel_scale(x: Tensor, scales: Tensor) -> Tensor:
    """`x` times a factor for each of its last axis's features, as smoothing asks before quantization."""
    expect_shape(scales, x.shape[-1:], "scales")
    return x * scales
