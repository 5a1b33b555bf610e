"""Products and sums with what follows them: a bias, an activation or dropout."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.settings import settings
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.nn import functional as F
from oarlock.nn.quant.rounding import round_half_away
from oarlock.tensor.linalg import matmul

_COMPUTE_DTYPES = {"fp16": dtypes.float16, "bf16": dtypes.bfloat16, "fp32": dtypes.float32}


def activated(x: Tensor, activation: str) -> Tensor:
    """The activation of that name. A gated one halves the last axis."""
    match activation:
        case "none" | "identity":
            return x
        case "relu":
            return F.relu(x)
        case "gelu":
            return F.gelu(x)
        case "swiglu":
            return F.swiglu(x)
        case "geglu":
            gate, value = x.chunk(2, -1)
            return F.gelu(gate) * value
    raise ValueError(f"the activation must be relu, gelu, geglu, swiglu or none, not {activation!r}")


def plus(x: Tensor, bias: Tensor | None) -> Tensor:
    """`x + bias`, if there is one."""
    return x if bias is None else x + bias


def quantized_output(x: Tensor, scale: float, round_type: int, highest: float, lowest: float) -> Tensor:
    """`x * scale * highest` as int8, or `x` itself unless `scale` is positive."""
    if scale <= 0:
        return x
    rounded = P.round_even if round_type == 0 else round_half_away
    return astype(rounded(astype(x, dtypes.float32) * (scale * highest)).clip(lowest, highest), dtypes.int8)


def fused_matmul_bias(
    x: Tensor,
    y: Tensor,
    bias: Tensor | None = None,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Tensor:
    """`x @ y + bias`."""
    product = matmul(x, y, transpose_x, transpose_y)
    return product if bias is None else product + astype(bias, product.dtype)  # auto_cast may have narrowed it


def fused_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, transpose_weight: bool = False, name: str | None = None
) -> Tensor:
    """`linear`, whose weight is `[out, in]` if `transpose_weight`."""
    return F.linear(x, weight.t() if transpose_weight else weight, bias)


def fused_linear_activation(
    x: Tensor, y: Tensor, bias: Tensor, trans_x: bool = False, trans_y: bool = False, activation: str | None = None
) -> Tensor:
    """`activation(x @ y + bias)`."""
    return activated(fused_matmul_bias(x, y, bias, trans_x, trans_y), activation or "none")


def fused_dropout_add(
    x: Tensor, y: Tensor, p: float = 0.5, training: bool = True, mode: str = "upscale_in_train", name: str | None = None
) -> Tensor:
    """`dropout(x) + y`."""
    return F.dropout(x, p, training=training, mode=mode) + y


def fused_bias_act(
    x: Tensor,
    bias: Tensor | None = None,
    dequant_scales: Tensor | None = None,
    shift: Tensor | None = None,
    smooth: Tensor | None = None,
    act_method: str = "gelu",
    compute_dtype: str = "default",
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Tensor:
    """`(activation(x * dequant_scales + bias) + shift) * smooth`, as int8 if `quant_scale` is positive."""
    if compute_dtype not in ("default", *_COMPUTE_DTYPES):
        raise ValueError(f"compute_dtype must be default, fp16, bf16 or fp32, not {compute_dtype!r}")
    dtype = x.dtype if x.dtype.is_inexact else _COMPUTE_DTYPES.get(compute_dtype, settings.default_dtype)
    if dequant_scales is not None:
        x = astype(x, dequant_scales.dtype) * dequant_scales
    out = plus(activated(plus(astype(x, dtype), bias), act_method), shift)
    if smooth is not None:
        out = out * smooth
    return quantized_output(out, quant_scale, quant_round_type, quant_max_bound, quant_min_bound)
