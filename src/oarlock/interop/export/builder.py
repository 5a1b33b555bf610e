"""Appends stored operations to a program, and computes constants and symbolic sizes with them."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.core.signatures import OpParameter, signature_of
from oarlock.core.tensor import Array
from oarlock.formats.program import (
    Float64,
    Int64,
    IntArray,
    StoredArray,
    StoredBlock,
    StoredList,
    StoredOp,
    StoredPlace,
    StoredProgram,
    StoredTensor,
    StoredType,
    Weight,
    positional,
)
from oarlock.ir import Dim, DType, Location, SequenceType, Size, TensorType, dtypes, sizes

_LARGEST_LITERAL = 64
"""A larger constant goes into the weights file."""
_SIZE = TensorType(dtypes.int64, (1,))
_ATTRIBUTE_TYPES: dict[str, Callable[[Any], object]] = {
    "bool": bool, "int": int, "int64": Int64, "float": float, "double": Float64, "scalar": Float64,
    "IntArray": IntArray,
}  # fmt: skip
_OPERAND_DTYPES = {"int": dtypes.int32, "int64": dtypes.int64, "float": dtypes.float32, "double": dtypes.float64}
MOST_KERNEL_DIMENSIONS = 6
"""Paddle's limit for slicing, padding and reductions."""
NEVER_SHARED = frozenset({"uniform", "gaussian", "randint", "assign", "assign_array", "create_array", "array_write_"})
"""Each of these makes a value of its own, even from the same operands."""


class StoredValue(NamedTuple):
    name: str
    type: Any
    splat: Any = None
    """The number in every element, if that is known."""
    source: StoredValue | None = None
    """What this is a broadcast of."""

    @property
    def dtype(self) -> DType:
        return self.type.dtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.type.shape  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.type.shape)


def is_literal(*items: Any) -> bool:
    """Whether sizes, or tuples of them, have no symbol."""
    return not sizes.symbols_of(items)


def wide_ints(numbers: Sequence[int]) -> list[Int64]:
    return [Int64(number) for number in numbers]


def stored_attribute(type_: str, value: Any) -> Any:
    """A value in the width that a signature asks for, since Paddle refuses any other."""
    if type_.startswith("list["):
        return [stored_attribute(type_[len("list[") : -1], item) for item in value]
    if type_ == "place":
        return value or StoredPlace()
    return _ATTRIBUTE_TYPES[type_](value) if type_ in _ATTRIBUTE_TYPES else value


def _stored(type_: Any) -> StoredType:
    if isinstance(type_, SequenceType):
        return StoredArray(_stored(type_.element or TensorType(type_.dtype, ())))  # type: ignore[arg-type]
    if isinstance(type_, TensorType):
        return StoredTensor(type_.dtype, tuple(size if type(size) is int else -1 for size in type_.shape))
    return StoredList(tuple(map(_stored, type_)))


class ProgramBuilder:
    def __init__(self) -> None:
        self.program = StoredProgram()
        self.arrays: dict[str, Array] = {}
        """The data of each weight, by name."""
        self.block = self.program.body
        self.location: Location | None = None
        self.origins: dict[str, Location | None] = {}
        """The user's line that each variable comes from."""
        self._numbers = itertools.count()
        self._shared: ChainMap[Any, list[StoredValue]] = ChainMap()
        self._sizes: ChainMap[Size, StoredValue] = ChainMap()
        self._axes: ChainMap[Size, tuple[StoredValue, int]] = ChainMap()
        self._positive: set[Dim] = set()

    def variable(self, type_: Any) -> StoredValue:
        name = f"v{next(self._numbers)}"
        self.program.types[name], self.origins[name] = _stored(type_), self.location
        return StoredValue(name, type_)

    def weight(self, name: str, array: Array, *, trainable: bool = False) -> StoredValue:
        """A new weight. Its name gets a suffix if another has it."""
        names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
        name = next(candidate for candidate in names if candidate not in self.arrays)
        variable = self.variable(TensorType(dtypes.BY_NUMPY[array.dtype], array.shape))
        self.arrays[name] = array
        self.program.weights.append(Weight(name, variable.name, trainable))
        return variable

    def known_array(self, value: StoredValue) -> Array | None:
        """The contents of a weight, or of a fill whose sizes are known."""
        if value.splat is not None and is_literal(value.shape):
            return np.full(value.shape, value.splat, value.dtype.numpy)
        return next((self.arrays[each.name] for each in self.program.weights if each.variable == value.name), None)

    def emit_many(
        self,
        name: str,
        operands: Sequence[StoredValue | None],
        types: Sequence[Any],
        blocks: Sequence[StoredBlock] = (),
        /,
        **attrs: Any,
    ) -> list[StoredValue]:
        """Add an operation, unless the same one is in scope already. None is an absent operand."""
        names = [operand and operand.name for operand in operands]
        key = None if blocks or name in NEVER_SHARED else (name, *names, repr(attrs))
        if key in self._shared:
            return [StoredValue(old.name, type_) for old, type_ in zip(self._shared[key], types)]
        results = [self.variable(type_) for type_ in types]
        outputs = positional(*[result.name for result in results])
        self.block.ops.append(StoredOp(name, positional(*names), outputs, attrs, list(blocks)))
        if key is not None:
            self._shared[key] = results
        return results

    def emit(self, name: str, operands: Sequence[StoredValue | None], type_: Any, /, **attrs: Any) -> StoredValue:
        return self.emit_many(name, operands, [type_], **attrs)[0]

    def write_many(self, name: str, tensors: Sequence[Any], types: Sequence[Any], /, **attrs: Any) -> list[StoredValue]:
        """Add an operation in the form that its signature gives.

        A list of tensors is packed, and those left out are absent. Attributes are plain values, or take their defaults.
        """
        signature = signature_of(name.removesuffix("_"))
        values = signature.defaults | attrs | dict(zip([each.name for each in signature.tensors], tensors))
        operands = [self._operand(each, values.get(each.name)) for each in signature.operands]
        kept = [each for each in signature.attributes if not each.is_operand]
        stored = {each.name: stored_attribute(each.type, values[each.name]) for each in kept}
        return self.emit_many(name, operands, types, **stored)

    def write(self, name: str, tensors: Sequence[Any], type_: Any, /, **attrs: Any) -> StoredValue:
        return self.write_many(name, tensors, [type_], **attrs)[0]

    def _operand(self, parameter: OpParameter, value: Any) -> StoredValue | None:
        if parameter.is_tensor:
            return self.packed(value) if isinstance(value, list) else value
        if parameter.is_list:
            return self.size_vector(value)
        return self.size(value) if isinstance(value, Size) else self.full((1,), value, _OPERAND_DTYPES[parameter.type])

    @contextlib.contextmanager
    def region(self) -> Iterator[StoredBlock]:
        """Build a nested block, whose values are out of scope afterwards."""
        outer = self.block, self._shared, self._sizes, self._axes, self._positive
        self.block, self._shared, self._positive = StoredBlock(), self._shared.new_child(), self._positive.copy()
        self._sizes, self._axes = self._sizes.new_child(), self._axes.new_child()
        yield self.block
        self.block, self._shared, self._sizes, self._axes, self._positive = outer

    def packed(self, items: Sequence[StoredValue]) -> StoredValue:
        return self.emit("builtin.combine", items, [item.type for item in items])

    def full(self, shape: Sequence[Dim], number: Any, dtype: DType) -> StoredValue:
        """`number` must be real, and exact as a double."""
        type_ = TensorType(dtype, tuple(shape))
        if is_literal(type_):
            attrs = {"shape": IntArray(shape), "value": Float64(number), "dtype": dtype, "place": StoredPlace()}  # type: ignore[arg-type]
            filled = self.emit("full", [], type_, **attrs)
        else:
            operands = [self.full((1,), number, dtype), self.size_vector(shape)]
            filled = self.emit("full_with_tensor", operands, type_, dtype=dtype)
        return filled._replace(splat=number)

    def axis(self, axis: int) -> StoredValue:
        return self.full((1,), axis, dtypes.int32)

    def constant(self, array: Array) -> StoredValue:
        dtype = dtypes.BY_NUMPY[array.dtype]
        type_, flat = TensorType(dtype, array.shape), array.reshape(-1)
        if not array.size:
            return self.full(array.shape, 0, dtype)
        is_exact = not dtype.is_complex and not (dtype is dtypes.int64 and (abs(flat.astype(float)) >= 2**53).any())
        if is_exact and flat.tobytes() == flat[:1].tobytes() * array.size:
            return self.full(array.shape, flat[0].item(), dtype)
        if array.size <= _LARGEST_LITERAL and dtype is dtypes.int64:
            vector = self.size_vector(flat.tolist())
            return vector if array.ndim == 1 else self.emit("reshape", [vector, self.size_vector(array.shape)], type_)
        if array.size <= _LARGEST_LITERAL and dtype in (dtypes.float32, dtypes.int32, dtypes.bool_):
            values = [Float64(number) for number in flat.tolist()]
            return self.emit(
                "assign_value", [], type_, shape=list(array.shape), dtype=dtype, values=values, place=StoredPlace()
            )
        key = "constant", dtype, array.shape, array.tobytes() if array.size <= _LARGEST_LITERAL else id(array)
        everywhere = self._shared.maps[-1]
        if key not in everywhere:
            everywhere[key] = [self.weight("constant", np.asarray(array))]
        return everywhere[key][0]

    def note_sizes(self, variable: StoredValue) -> None:
        """From here on, the variable's symbolic sizes may be read from its shape."""
        if isinstance(variable.type, TensorType) and variable.source is None:  # a broadcast may yet go unused
            for axis, size in enumerate(variable.shape):
                if isinstance(size, Size):
                    self._axes.setdefault(size, (variable, axis))

    def note_positive(self, size: Dim) -> None:
        """From here on, the model is only meant for inputs that make this size at least 1."""
        self._positive.add(size)

    def may_be_zero(self, size: Dim) -> bool:
        return size == 0 if isinstance(size, int) else size not in self._positive

    def define_size(self, size: Size, count: StoredValue) -> None:
        self._sizes[size] = count

    def size(self, size: Dim | StoredValue) -> StoredValue:
        """A size as an int64 tensor of shape [1]."""
        if isinstance(size, StoredValue):
            return size
        if isinstance(size, int):
            return self.size_vector([size])
        if size in self._sizes:
            return self._sizes[size]
        if size in self._axes or size.is_symbol:
            source, axis = self._axes[size]
            shape = self.emit("shape64", [source], _SIZE.with_shape((source.ndim,)))
            return self.slice(shape, [0], [axis], [axis + 1], _SIZE)
        names = {"add": "add", "multiply": "multiply", "min": "minimum", "max": "maximum"}
        functions: dict[str, Any] = {key: functools.partial(self._of_sizes, name) for key, name in names.items()}
        functions |= {"floordiv": self._size_quotient, "broadcast": self._broadcast_size}
        return self.size(sizes.fold(size, lambda name: self.size(sizes.symbol(name)), functions))

    def _of_sizes(self, name: str, a: Any, b: Any) -> StoredValue:
        return self.emit(name, [self.size(a), self.size(b)], _SIZE)

    def _size_quotient(self, a: Any, b: Any) -> StoredValue:
        return self._of_sizes("floor_divide", a, b if isinstance(b, int) else self._of_sizes("maximum", b, 1))

    def _broadcast_size(self, a: Any, b: Any) -> StoredValue:
        is_one = self.emit("equal", [self.size(a), self.size(1)], _SIZE.with_dtype(dtypes.bool_))
        return self.emit("where", [is_one, self.size(b), self.size(a)], _SIZE)

    def size_vector(self, items: Sequence[Dim]) -> StoredValue:
        """Integers and sizes as an int64 vector, the form in which operations take shapes and bounds."""
        type_ = _SIZE.with_shape((len(items),))
        if is_literal(*items):
            value = wide_ints(items)  # type: ignore[arg-type]
            return self.emit("full_int_array", [], type_, value=value, dtype=dtypes.int64, place=StoredPlace())
        parts = [self.size(item) for item in items]
        return parts[0] if len(parts) == 1 else self.emit("concat", [self.packed(parts), self.axis(0)], type_)

    def slice(
        self, x: StoredValue, axes: list[int], starts: list[Dim], ends: list[Dim], type_: TensorType
    ) -> StoredValue:
        flags = [1 if is_literal(*starts, *ends) else -1] * len(axes)
        return self.write("slice", [x], type_, axes=axes, starts=starts, ends=ends, infer_flags=flags, decrease_axis=[])
