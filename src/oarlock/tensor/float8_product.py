"""The product of float8 matrices."""

from __future__ import annotations

import math

from oarlock.amp.policy import without_autocast
from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.tensor import Tensor
from oarlock.ir import DTypeLike, as_dtype, dtypes
from oarlock.tensor.products import matmul


@without_autocast
def fp8_fp8_half_gemm_fused(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    bias: Tensor | None = None,
    scale: float = 1.0,
    output_dtype: DTypeLike = "float16",
    act: str = "identity",
    name: str | None = None,
) -> Tensor:
    """`act(scale * x @ y + bias)` of float8 matrices, computed in float32 and rounded to half precision."""
    if not (x.dtype.is_float8 and y.dtype.is_float8):
        raise TypeError(f"expected two float8 tensors, not {x.dtype.label} and {y.dtype.label}")
    if as_dtype(output_dtype) not in (dtypes.float16, dtypes.bfloat16):
        raise ValueError(f"output_dtype must be float16 or bfloat16, not {output_dtype}")
    if act not in ("identity", "relu", "gelu"):
        raise ValueError(f"act must be 'identity', 'relu' or 'gelu', not {act!r}")
    result = matmul(astype(x, dtypes.float32), astype(y, dtypes.float32), transpose_x, transpose_y) * scale
    if bias is not None:
        result = result + astype(bias, dtypes.float32)
    if act == "relu":
        result = P.relu(result)
    elif act == "gelu":
        result = result * (1 + P.erf(result * math.sqrt(0.5))) / 2
    return astype(result, as_dtype(output_dtype))
