"""Sums of products of small integers, of which each int32 holds several. That is how CPUs multiply them quickly."""

from __future__ import annotations

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.primitive import primitive
from oarlock.core.primitives.contractions import contract
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Kind, TensorType, Type, dtypes

WORD_BITS = 32


def packed(x: Tensor, axis: int, packing: int) -> Tensor:
    """Words with `packing` whole numbers each: one from every part of an axis, so that vectors need no shuffles."""
    length, bits = x.ir_type.shape[axis] // packing, WORD_BITS // packing
    *lower, words = (P.cast(P.narrow(x, axis, n * length, length), dtype=dtypes.int32) for n in range(packing))
    for part in reversed(lower):
        raised = P.shift_left(words, P.scalar(bits, dtypes.int32))
        words = P.bitwise_or(raised, P.bitwise_and(part, P.scalar((1 << bits) - 1, dtypes.int32)))
    return words


def _packed_type(x: TensorType, y: TensorType, *, packing: int, **labels: str) -> Type:
    if x.dtype is not dtypes.int32 or packing not in (2, 4):
        raise TypeError(f"the operands must be int32 words of 2 or 4 numbers, not {x.dtype} ones of {packing}")
    return contract.result_types([x, y], labels, ())[0]


@primitive(Kind.CONTRACTION, _packed_type)
def packed_contract(x: Array, y: Array, *, x_axes: str, y_axes: str, out_axes: str, packing: int) -> Array:
    """`contract`, where the product of two words is the dot product of the signed numbers in them."""
    numbers = [np.ascontiguousarray(words)[..., None].view(f"i{4 // packing}").astype(np.float64) for words in (x, y)]
    sums = np.einsum(f"{x_axes}z,{y_axes}z->{out_axes}", *numbers, optimize=True)
    return np.asarray(sums).astype(np.int64).astype(np.int32)
