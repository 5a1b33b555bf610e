"""Compares the Python state that two paths leave behind, to find what a region must return or carry."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from oarlock.core import primitives as P
from oarlock.core import pytree
from oarlock.core.conversion import number_category
from oarlock.core.errors import GraphBreak
from oarlock.core.state import local
from oarlock.core.symbolic import PYTHON_DTYPES, Number, SymbolicInt, is_placeholder
from oarlock.core.tensor import Tensor
from oarlock.core.tensor_shape import ElementCount
from oarlock.ir import SequenceType, TensorType, Type, Value, sizes
from oarlock.ir.types import without_symbols


class Absence(enum.Enum):
    UNDEFINED = enum.auto()
    """A variable without a value."""
    IRRELEVANT = enum.auto()
    """Nothing will read it on this path, so any value will do."""


class Slot:
    """A piece of Python state that a region may change: a variable, or the contents of a container."""

    name: str
    container: Any = None

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError


class Box(Slot):
    def __init__(self, name: str, value: Any = Absence.IRRELEVANT) -> None:
        self.name, self.value = name, value

    def get(self) -> Any:
        return self.value

    def set(self, value: Any) -> None:
        self.value = value


class Unjoinable(GraphBreak):
    """The two paths leave something that no tensor can stand for."""

    first_is_unset = False


class PairKind(enum.Enum):
    TENSOR = enum.auto()
    NUMBER = enum.auto()
    LIST = enum.auto()


class Pair(NamedTuple):
    """Two values that become one result or carry of the region."""

    name: str
    kind: PairKind
    sides: tuple[Any, Any]

    def dressed(self, tensor: Tensor) -> Any:
        if self.kind is not PairKind.LIST:
            return Number(tensor) if self.kind is PairKind.NUMBER else tensor
        return holding(tensor)


Builder: TypeAlias = Callable[[Sequence[Tensor]], Any]
"""Makes the joined value, given a tensor for each pair."""


def sequence_in(items: Any) -> Tensor | None:
    """The sequence that a list holds in place of its items, if it does."""
    if isinstance(items, list) and len(items) == 1 and isinstance(items[0], Tensor):
        value = items[0].raw_value
        return items[0] if type(value) is Value and isinstance(value.type, SequenceType) else None
    return None


def holding(sequence: Tensor) -> list[Tensor]:
    """A new list that holds a sequence in place of its items."""
    assert local.state.recording is not None
    items = [sequence]
    local.state.recording.holds_sequence(items)
    return items


def tensor_in(item: Any) -> Any:
    """The tensor behind a `Number` or a list's sequence; anything else is itself."""
    found = item.tensor if type(item) is Number else sequence_in(item)
    return item if found is None else found


def _has_attributes(item: Any) -> bool:
    is_computed = type(item) is Tensor and type(item.raw_value) is Value
    return is_computed and bool(item.user_attributes().keys() - {"name", "persistable"})


def _is_number(item: Any) -> bool:
    return type(item) in (*PYTHON_DTYPES, ElementCount) or is_placeholder(item)


def _is_same_constant(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if type(a) is SymbolicInt:
        return bool(a.size == b.size)
    return (
        repr(a) == repr(b)
        if number_category(a) is not None and not is_placeholder(a)
        else type(a) in (str, bytes, range) and a == b
    )


class Join:
    def __init__(
        self,
        contents: Sequence[Mapping[int, Any]],
        *,
        paths: tuple[str, str],
        carried: Collection[int] = (),
        widens_numbers: bool = True,
    ) -> None:
        """
        `contents` has, for each side, what the containers that existed before the region held at its end.
        `carried` has the ids of tensors that form a pair even with themselves.
        """
        self.contents, self.paths, self.carried, self.widens_numbers = contents, paths, carried, widens_numbers
        self.pairs: list[Pair] = []
        self._numbers: dict[tuple[int, int], int] = {}

    def join(self, name: str, a: Any, b: Any) -> Builder:
        is_carried = id(tensor_in(a)) in self.carried
        if not is_carried and (a is b or _is_same_constant(a, b)) and not (self.carried and self._holds_carried(a)):
            return lambda tensors: a
        if a is Absence.IRRELEVANT or b is Absence.IRRELEVANT:
            return self._one_sided(name, a, b)
        if all(id(side) in held for side, held in zip((a, b), self.contents)):
            raise self._refusal(name, a, b, "two different containers")
        a, b = (held.get(id(side), side) for side, held in zip((a, b), self.contents))
        if isinstance(a, list) and isinstance(b, list):
            first, second = sequence_in(a), sequence_in(b)
            if first is not None and first is second and not is_carried:
                return lambda tensors: [first]
            if len(a) != len(b) or first is not None or second is not None:
                if not all(isinstance(item, Tensor) for item in (*a, *b)):
                    raise self._refusal(name, a, b, "lists of different lengths that hold more than tensors")
                return self._pair(name, PairKind.LIST, a, b)
        if _is_number(a) and _is_number(b):
            if number_category(a) is not number_category(b) and not self.widens_numbers:
                raise self._refusal(name, a, b)
            return self._pair(name, PairKind.NUMBER, a, b)
        if all(isinstance(side, Tensor) or (_is_number(side) and self.widens_numbers) for side in (a, b)):
            return self._pair(name, PairKind.TENSOR, a, b)
        left, right = pytree.children(a), pytree.children(b)
        if left is None or right is None or not pytree.correspond(a, b):
            raise self._refusal(name, a, b)
        return self._container(a, [self.join(name, x, y) for x, y in zip(left, right)])

    def _holds_carried(self, item: Any) -> bool:
        return id(item) not in self.contents[0] and any(
            id(tensor_in(leaf)) in self.carried for leaf in pytree.leaves(item)
        )

    def _one_sided(self, name: str, a: Any, b: Any) -> Builder:
        side = int(a is Absence.IRRELEVANT)
        value = (a, b)[side]
        if isinstance(value, Tensor):
            return self._pair(name, PairKind.TENSOR, a, b)
        if is_placeholder(value):
            return self._pair(name, PairKind.NUMBER, a, b)
        if sequence_in(value) is not None:
            return self._pair(name, PairKind.LIST, a, b)
        parts = None if id(value) in self.contents[side] else pytree.children(value)
        if parts is not None:
            nothing = Absence.IRRELEVANT
            return self._container(value, [self.join(name, *((nothing, p) if side else (p, nothing))) for p in parts])
        if id(value) not in self.contents[side] and any(
            isinstance(field, Tensor) and type(field.raw_value) is Value
            for field in getattr(value, "__dict__", {}).values()
        ):
            raise self._refusal(name, a, b, "an object that holds tensors of one path only")
        return lambda tensors: value

    def _container(self, example: Any, parts: list[Builder]) -> Builder:
        outline = pytree.outline(example)
        return lambda tensors: pytree.rebuild(outline, [part(tensors) for part in parts])

    def _pair(self, name: str, kind: PairKind, a: Any, b: Any) -> Builder:
        number = len(self.pairs)
        if any(_has_attributes(side) for side in (a, b)) and (recording := local.state.recording) is not None:
            refusal = self._refusal(name, a, b, "a tensor with attributes, which the joined one would lack")
            if recording.may_break:
                raise refusal
            recording.differs_from_eager(refusal.reason)
        if isinstance(a, Tensor) and isinstance(b, Tensor):  # two names for one tensor stay so
            number = self._numbers.setdefault((id(a), id(b)), number)
        if number == len(self.pairs):
            self.pairs.append(Pair(name, kind, (a, b)))
        pair = self.pairs[number]
        return lambda tensors: pair.dressed(tensors[number])

    def _refusal(self, name: str, a: Any, b: Any, what: str = "") -> Unjoinable:
        problem = f"{name} is {describe(a)} {self.paths[0]} but {describe(b)} {self.paths[1]}"
        refusal = Unjoinable(f"{problem}: {what}" if what else problem, "give it the same kind of value on both paths")
        refusal.first_is_unset = a is None or a is Absence.UNDEFINED
        return refusal


def describe(item: Any) -> str:
    if item is Absence.UNDEFINED or item is None:
        return "undefined" if item else "None"
    if isinstance(item, Tensor):
        return f"a {item.ir_type} tensor"
    length = f" of {len(item)}" if pytree.children(item) is not None else ""
    return f"a {item.__class__.__name__}{length}"


def as_sequence(items: list[Any], like: Any = None) -> Tensor | None:
    """A list of tensors as a sequence. An empty one needs the type of a sequence `like` it."""
    found = sequence_in(items)
    if found is not None:
        return found.new_cell()
    if not items and like is None:
        return None
    sequence = P.sequence_empty(type=SequenceType(items[0].dtype, None) if items else like)
    assert local.state.recording is not None
    for position, item in enumerate(items):
        local.state.recording.listed(item)
        try:
            sequence = P.sequence_write(sequence, P.size_value(size=position), item)
        except TypeError as error:
            raise Unjoinable(str(error), "keep one dtype and rank in a list that a tensor condition extends") from None
    return sequence


def own_tensor(pair: Pair, side: int) -> Tensor | None:
    """One side as a tensor, if it has a type of its own."""
    value = pair.sides[side]
    if value is Absence.IRRELEVANT:
        return None
    if pair.kind is PairKind.NUMBER:
        categories = [number_category(number) for number in pair.sides if number is not Absence.IRRELEVANT]
        return P.scalar(value, list(PYTHON_DTYPES.values())[max(category or 0 for category in categories)])
    if pair.kind is PairKind.LIST:
        return as_sequence(value)
    return value.new_cell() if isinstance(value, Tensor) else None


def in_dtype_of(tensor: Tensor, like: Type) -> Tensor:
    """One side of a pair in the dtype of both, which is wider only under `auto_cast`."""
    return tensor if tensor.ir_type.dtype is like.dtype else P.cast(tensor, dtype=like.dtype)


def adapted_tensor(name: str, value: Any, like: Any, is_hidden: Callable[[Any], bool]) -> Tensor:
    """A value as a tensor of another's type. `is_hidden` tells the sizes that cannot be named on this path."""
    if isinstance(value, Tensor):
        return in_dtype_of(value.new_cell(), like)
    if isinstance(like, SequenceType):
        hidden = frozenset(name for name in sizes.symbols_of(like) if is_hidden(sizes.symbol(name)))
        sequence = as_sequence([] if value is Absence.IRRELEVANT else value, without_symbols(like, hidden))
        assert sequence is not None
        return sequence
    assert isinstance(like, TensorType)
    if value is Absence.IRRELEVANT:
        return P.zeros_of(like.with_shape(0 if is_hidden(size) else size for size in like.shape))
    if (number_category(value) or 0) > like.dtype.category:
        raise Unjoinable(f"{name} is {describe(value)} on one path and a {like} on the other", "make it a tensor")
    return P.filled(tuple(1 if is_hidden(size) else size for size in like.shape), value, like.dtype)
