"""Many small products whose result is wanted with the batch innermost, as in `einsum("bix,iox->box")`.

A register tile would need the batch outermost, and transposing costs more than such products do. So they become a
`contract` in the wanted order, which has one product in each lane of a vector.
"""

from __future__ import annotations

import string

from oarlock.core import primitives as P
from oarlock.ir import Operation, Rewriter, Value
from oarlock.ir.sizes import estimate, product

_FEWEST_PRODUCTS = 16
_MOST_USES = 32
"""How often each element of the largest matrix is used. Beyond that, a tile gains more than transposing loses."""


def keep_batch_in_lanes(op: Operation, rewriter: Rewriter) -> Value | None:
    if op.definition is not P.transpose:
        return None
    (result,), perm = op.operands, op.attrs["perm"]
    reshape = result.produced_by(P.reshape)
    matmul = (reshape.operands[0] if reshape else result).produced_by(P.matmul)
    if matmul is None or not rewriter.has_one_use(result) or not rewriter.has_one_use(matmul.result):
        return None
    if result.tensor_type.numel != matmul.result.tensor_type.numel:
        return None
    x, y = (value.tensor_type.shape for value in matmul.operands)
    batch, count = x[:-2], len(x) - 2
    is_last = perm[len(perm) - count :] == tuple(range(count)) and len(perm) > count
    if not (is_last and y[:-2] == batch == result.tensor_type.shape[:count]):
        return None
    uses = min(map(estimate, (*x[-2:], y[-1])))
    if batch[-1:] == (1,) or estimate(product(batch)) < _FEWEST_PRODUCTS or uses > _MOST_USES:
        return None
    labels = string.ascii_uppercase[:count]
    stored = rewriter.emit(
        P.contract, *matmul.operands, x_axes=labels + "mk", y_axes=labels + "kn", out_axes="mn" + labels
    )
    unmerged = rewriter.emit(P.reshape, stored, shape=(*result.tensor_type.shape[count:], *batch))
    leading = len(perm) - count
    order = (*[axis - count for axis in perm[:leading]], *range(leading, len(perm)))
    return rewriter.emit(P.transpose, unmerged, perm=order)
