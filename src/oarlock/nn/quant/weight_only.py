"""Linear layers whose weights are stored in 8 or 4 bits. The product itself is computed in floating point."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.conversion import astype, widened
from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import DTypeLike, as_dtype, dtypes
from oarlock.nn.functional.arguments import expect_rank, expect_shape
from oarlock.nn.functional.common import linear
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


def _unpacked(weight: Tensor, bits: int) -> Tensor:
    """The inverse of `_packed`."""
    outputs, inputs, ways = weight.shape[0] * 8 // bits, weight.shape[1], 16 // bits
    expect_equal(inputs % _TILE + outputs % ways, 0, f"weight_quantize gives no weight of shape {weight.shape}")
    codes = astype(weight, dtypes.int32) % 256
    if bits == 4:
        codes = stack([codes % 16, codes // 16], -1)
    tiles = codes.reshape([outputs // ways, inputs // _TILE, ways, 8 // ways, 8, ways])
    return tiles.transpose([0, 2, 1, 3, 5, 4]).reshape([outputs, inputs]).t() - (1 << (bits - 1))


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


def _restored(weight: Tensor, scale: Tensor | None, algo: str, group_size: int, arch: int | None = None) -> Tensor:
    bits = _checked_bits(algo, group_size, arch)
    expect_rank(weight, 2, "the weight")
    if weight.dtype is not dtypes.int8:
        raise TypeError(f"a quantized weight is int8, not {weight.dtype.label}")
    if scale is None:
        raise ValueError("a quantized weight needs its weight_scale")
    levels = weight.t() if algo == "llm.int8" else _unpacked(weight, bits)
    groups, steps = in_groups(levels, group_size), widened(scale)
    count, _, outputs = groups.shape
    expect_shape(scale, [outputs] if group_size == -1 else [count, outputs], "the weight's scale")
    return (astype(groups, steps.dtype) * steps.reshape([count, 1, outputs])).reshape(levels.shape)


def weight_dequantize(
    x: Tensor, scale: Tensor, algo: str = "weight_only_int8", out_dtype: DTypeLike = "float16", group_size: int = -1
) -> Tensor:
    """The weight that `weight_quantize`'s results stand for."""
    return astype(_restored(x, scale, algo, group_size), as_dtype(out_dtype))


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
    restored = _restored(weight, weight_scale, f"weight_only_{weight_dtype}", group_size, arch)
    return linear(x, astype(restored, x.dtype), bias)


def llm_int8_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, weight_scale: Tensor | None = None, threshold: float = 6.0
) -> Tensor:
    """LLM.int8 (Dettmers et al., 2022): each row of `x` is rounded to 8 bits too, but for its outlying features.

    A feature is outlying if it exceeds `threshold` in any row.
    """
    rows = widened(without_gradient(x)).reshape([-1, x.shape[-1]])
    is_usual = (rows.abs() <= threshold).all(0)
    usual = kept(is_usual, rows)
    step = usual.abs().max(1, keepdim=True) / highest_level(8)
    rounded = P.where(is_usual, round_half_away(divided(usual, step)) * step, rows).reshape(x.shape)
    return linear(straight_through(rounded, x), astype(_restored(weight, weight_scale, "llm.int8", -1), x.dtype), bias)
