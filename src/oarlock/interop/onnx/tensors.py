"""ONNX's operators for choosing, searching and sorting, and its lack of checks."""

from __future__ import annotations

from oarlock import tensor as T
from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.shapes import as_size
from oarlock.core.tensor import Tensor
from oarlock.interop.export.builder import StoredValue
from oarlock.interop.onnx.exporter import OnnxExporter, onnx_rule, written_with_tensors
from oarlock.ir import Dim, Shape, dtypes

_WIDE = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64)
"""The dtypes for which runtimes have most kernels."""


@onnx_rule("require")
def _require(out: OnnxExporter, x: StoredValue, holds: StoredValue, **message: object) -> StoredValue:
    return out.spread(x)[0]


@onnx_rule("require_size")
def _require_size(out: OnnxExporter, *, size: Dim, relation: str, **message: str) -> list[StoredValue]:
    if relation == ">=":
        out.note_positive(size + 1)
    return []


@onnx_rule("where")
def _where(out: OnnxExporter, *operands: StoredValue) -> StoredValue | None:
    return out.node("Where", operands, out.type) if out.type.dtype in _WIDE else None


def _comparable(out: OnnxExporter, x: StoredValue) -> StoredValue:
    return x if x.dtype in _WIDE else out.cast(x, dtypes.float32)


@onnx_rule("first_extreme")
def _first_extreme(out: OnnxExporter, x: StoredValue, *, axis: int, largest: bool) -> StoredValue:
    return out.node("ArgMax" if largest else "ArgMin", [_comparable(out, x)], out.type, axis=axis, keepdims=1)


@onnx_rule("sorted_positions")
def _sorted_positions(
    out: OnnxExporter, x: StoredValue, *, axis: int, count: Dim, descending: bool, stable: bool = True
) -> StoredValue:
    keys = _comparable(out, x)
    types = [out.type.with_dtype(keys.dtype), out.type]
    return out.node_results("TopK", [keys, out.size(count)], types, axis=axis, largest=descending)[1]


def count_of(mask: Tensor, axis: int) -> Tensor:
    return astype(mask, dtypes.int64).sum(axis)


@written_with_tensors("insertion_points")
def _insertion_points(rows: Tensor, values: Tensor, *, side: str) -> Tensor:
    """Every value is compared with its whole row."""
    edges, wanted = rows.unsqueeze(1), values.unsqueeze(2)
    is_beyond = edges > wanted if side == "right" else edges >= wanted
    return count_of(~is_beyond, 2)


def owners(counts: Tensor, total: Dim) -> Tensor:
    """For each of `total` items, which of the consecutive runs of these lengths it is in."""
    ends = astype(counts, dtypes.int64).cumsum(0)
    runs_ending = P.scatter(T.zeros([total + 1], ends.dtype), ends, T.ones_like(ends), axis=0, accumulate=True)
    return P.narrow(runs_ending.cumsum(0), 0, 0, total)


@written_with_tensors("repeated_positions")
def _repeated_positions(counts: Tensor) -> Tensor:
    return owners(counts, as_size(counts.sum()))


@onnx_rule("reshape")
def _product_of_stacked_rows(out: OnnxExporter, product: StoredValue, *, shape: Shape) -> StoredValue | None:
    """`x @ matrix` is recorded with the rows of `x` in one axis, which `MatMul` does not need."""
    matmul = out.op.operands[0].produced_by(P.matmul)
    merging = matmul and matmul.operands[0].produced_by(P.reshape)
    if matmul is None or merging is None or product.ndim != 2 or product.dtype is not dtypes.float32:
        return None
    x, matrix = out.values[merging.operands[0]], out.values[matmul.operands[1]]
    fits = x.ndim > 2 and x.shape == (*shape[:-1], matrix.shape[0]) and shape[-1] == matrix.shape[1]
    return out.node("MatMul", [x, matrix], out.type) if fits else None
