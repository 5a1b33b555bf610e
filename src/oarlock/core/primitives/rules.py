"""Pieces of type rules and traits that several primitives share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from oarlock.ir import Attributes, Dim, DType, Shape, TensorType, dtypes
from oarlock.ir.dtypes import Category

Allowed = frozenset[Category]
ANY: Allowed = frozenset(Category)
NUMERIC: Allowed = ANY - {Category.BOOL}
ORDERED: Allowed = ANY - {Category.COMPLEX}
REAL: Allowed = NUMERIC & ORDERED
FLOAT: Allowed = frozenset({Category.FLOAT})
INEXACT: Allowed = frozenset({Category.FLOAT, Category.COMPLEX})
INTEGER: Allowed = frozenset({Category.INTEGER})
BITS: Allowed = frozenset({Category.BOOL, Category.INTEGER})


def shared_dtype(operands: Sequence[TensorType], allowed: Allowed = ANY) -> DType:
    dtype = operands[0].dtype
    if any(operand.dtype is not dtype for operand in operands):
        raise TypeError("the operands must have one dtype")
    if dtype.category not in allowed:
        raise TypeError(f"{dtype.label} is not supported")
    return dtype


def broadcast_shape(*shapes: Shape) -> Shape:
    """NumPy's rule, where only a literal 1 stretches. Recording has already dealt with symbols that may be 1."""
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1 or (type(size) is int and size != 1 and type(result[axis]) is not int):
                result[axis] = size
            elif type(size) is int and size not in (1, result[axis]):
                raise ValueError(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
    return tuple(result)


def elementwise_type(allowed: Allowed, result: DType | None = None) -> Callable[..., TensorType]:
    """The rule of a function of equally typed elements, giving that type or `result`."""

    def infer(*operands: TensorType, **attrs: object) -> TensorType:
        dtype = shared_dtype(operands, allowed)
        return TensorType(result or dtype, broadcast_shape(*[operand.shape for operand in operands]))

    return infer


def same_type(x: TensorType, *others: TensorType, **attrs: object) -> TensorType:
    return x


def real_type(x: TensorType) -> TensorType:
    return x.with_dtype(dtypes.real_part_of(x.dtype))


def of_one_rank(rank: int, varying: Mapping[int, int], attrs: Attributes) -> bool:
    """`keeps_rows` for what broadcasts, and so lines up axes from the back."""
    return set(varying.values()) == {rank}


def from_first_row(rank: int, varying: Mapping[int, int], attrs: Attributes) -> bool:
    """`keeps_rows` for a strided slice."""
    return bool(attrs["starts"][0] == 0 and attrs["steps"][0] == 1)


def replaced(shape: Sequence[Dim], axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
