"""Writes the operations that are Paddle's already, unless Paddle's CPU kernels would refuse their operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.declaration import Declaration
from oarlock.core.signatures import oldest_signature_of, signature_of
from oarlock.interop.export.builder import MOST_KERNEL_DIMENSIONS, StoredValue
from oarlock.interop.export.exporter import Exporter, declared_rule
from oarlock.ir import DType, dtypes

_FLOATS = (dtypes.float32, dtypes.float64)
_INDICES = (dtypes.int32, dtypes.int64)
_INDEX_NAMES = ("index", "indices", "label")
_TAKE_INTEGERS = """argmax argmin argsort flip gather gather_nd greater_equal greater_than index_select max min mode
    not_equal one_hot repeat_interleave roll stack take_along_axis tile topk tril triu"""
_EXPANDED = {
    "Paddle's kernel takes fewer shapes": "allclose gammaincc isclose nll_loss",
    "Paddle's kernel mishandles an infinity": "logsumexp searchsorted",
    "Paddle's kernel misreads a negative axis": "renorm trace",
}
"""Why some are written as what they do instead."""
_ALWAYS = {"argsort": {"stable": True}, "topk": {"sorted": True}}
"""What oarlock does whatever it is asked."""


def _allowed_dtypes(declaration: Declaration) -> tuple[DType, ...]:
    if declaration.paddle_name in ("all", "any"):
        return (dtypes.bool_,)
    if declaration.reshapes:
        return (*_FLOATS, *_INDICES, dtypes.bool_)
    return (*_FLOATS, *_INDICES) if declaration.paddle_name in _TAKE_INTEGERS.split() else _FLOATS


def _has_kernel(out: Exporter, declaration: Declaration, operands: tuple[StoredValue, ...]) -> bool:
    if any(declaration.paddle_name in names.split() for names in _EXPANDED.values()):
        return False
    if oldest_signature_of(declaration.paddle_name) is None:  # so that Paddle 3.0 reads the file
        return False
    dtype, tensors = operands[0].dtype, declaration.paddle_signature.tensors
    indices = [x for x, each in zip(operands, tensors) if each.name in _INDEX_NAMES and x.dtype in _INDICES]
    if dtype not in _allowed_dtypes(declaration) or any(x.dtype is not dtype and x not in indices for x in operands):
        return False
    shapes = [value.shape for value in (*operands, *out.types)]
    return bool(operands[0].ndim) and all(len(shape) <= MOST_KERNEL_DIMENSIONS and 0 not in shape for shape in shapes)


def keeps_precision(name: str, dtype: DType, attrs: dict[str, Any]) -> bool:
    """An attribute of type `float` has single precision."""
    numbers = [attrs.get(each.name, 0) for each in signature_of(name).attributes if each.type == "float"]
    return dtype is not dtypes.float64 or all(float(np.float32(number)) == number for number in numbers)


@declared_rule
def _whole(out: Exporter, *operands: StoredValue, **attrs: Any) -> list[StoredValue] | None:
    declaration = out.op.definition
    assert isinstance(declaration, Declaration)
    name, signature = declaration.paddle_name, declaration.paddle_signature
    if not _has_kernel(out, declaration, operands) or not keeps_precision(name, operands[0].dtype, attrs):
        return None
    if attrs.get("dtype") not in (None, *_FLOATS, *_INDICES):
        return None
    names = [result.name for result in signature.results]
    own = dict(zip(declaration.gives or names, out.types))
    types = [own.get(result, operands[0].type if declaration.gives else out.type) for result in names]
    tensors = [list(operands)] if signature.tensors[0].is_list else operands
    results = out.write_many(name, tensors, types, **declaration.paddle_attributes(out.op) | _ALWAYS.get(name, {}))
    return [result for result, key in zip(results, names) if key in own]
