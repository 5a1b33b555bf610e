"""Values, operations and blocks.

A block is a function: it sees only its own arguments, and a region's captured values are operands of the
operation that owns it. Only size symbols are scoped lexically. A block cannot be edited; a pass makes a
new one, so regions can be shared and every stage of a compilation can be kept. An `OpenBlock` is one in the making.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar

from oarlock.ir.location import Location
from oarlock.ir.sizes import symbols_of
from oarlock.ir.types import TensorType, Type

Attributes: TypeAlias = Mapping[str, Any]
"""An operation's keyword arguments. Each is hashable or an array, of a type that only the definition knows."""
Data = TypeVar("Data")
"""Whatever an interpreter holds for a value."""
RegionRunner: TypeAlias = Callable[["Block", Sequence[Data]], list[Data]]
"""Takes a region and its arguments, and gives its results."""


class Kind(enum.Enum):
    """How an operation reads its operands. Passes and back ends go by this, not by names."""

    CREATION = enum.auto()
    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()
    VIEW = enum.auto()
    MOVEMENT = enum.auto()
    CONTRACTION = enum.auto()
    SEQUENCE = enum.auto()
    CONTROL = enum.auto()
    COMPOSITE = enum.auto()
    HOST = enum.auto()
    """Compiled programs call its reference, unless the back end has a kernel just for it."""


class OpDef:
    """What all operations of one name have in common. Subclasses add the rules of higher layers."""

    registry: ClassVar[dict[str, OpDef]] = {}

    kind: Kind
    result_count: int | None = 1
    """None if it varies."""
    can_fail = False
    """Running it may raise, so it is never dropped."""
    communicates = False
    """Other processes take part in each run of it, so two that look alike are never merged."""
    defines_sizes = False
    """Its result types may introduce symbols, whose values only running it reveals."""
    stacks_for_backward = False
    """A loop whose backward repeats it on the same operands, for values that the forward program should save."""
    is_group = False
    """It only stands for the operations in its region, whose arguments are its operands."""
    regions_are_implied = False
    """Its regions follow from its operand types and attributes, so the text form leaves them out."""
    is_linear = False
    """Arithmetic for which `f(a + b, c + d)` is `f(a, c) + f(b, d)`, in its inexact operands."""
    distributes_over_sums = False
    """In each operand, given the others: `f(a + b, c)` is `f(a, c) + f(b, c)`."""
    scales = False
    """It multiplies its first operand by a factor that its second one gives."""
    shifts = False
    """It adds its two operands, each with a fixed sign."""
    is_involution = False
    """It undoes itself."""
    only_retypes = False
    """It does nothing where its result has its operand's type."""
    regroups_parts = False
    """It takes complex numbers apart or puts them together, without looking at the parts."""
    accumulates = False
    """A movement that always adds up the elements that it moves."""
    repeats_elements = False
    """A view that may show an element many times, and so is cheaper than an array of its result."""
    marks_gradient = False
    """It passes its leading operands on, and matters only to autodiff."""

    def __init__(self, name: str) -> None:
        if name in self.registry:
            raise ValueError(f"an operation named {name!r} is already defined")
        self.name = name
        self.registry[name] = self

    def __repr__(self) -> str:
        return self.name

    @property
    def is_built_in(self) -> bool:
        return True

    def result_types(self, operands: Sequence[Type], attrs: Attributes, regions: Sequence[Block]) -> list[Type]:
        """The type rule. Raises ValueError, TypeError or IndexError for operands that do not fit."""
        raise NotImplementedError

    def forget_eager_calls(self) -> None:
        """Drop what was worked out for running it outside a graph."""

    def implied_regions(self, operands: Sequence[Type], attrs: Attributes) -> tuple[Block, ...]:
        return ()

    def interpret(self, op: Operation, operands: Sequence[Data], run: RegionRunner[Data]) -> list[Data]:
        """The results of an operation with regions."""
        raise NotImplementedError


class Value:
    """A block's argument or an operation's result."""

    __slots__ = ("op", "type")

    def __init__(self, type_: Type, op: Operation | None = None) -> None:
        self.type = type_
        self.op = op

    @property
    def tensor_type(self) -> TensorType:
        """`type`, for a value that cannot be a sequence."""
        assert isinstance(self.type, TensorType), self
        return self.type

    def produced_by(self, definition: OpDef) -> Operation | None:
        return self.op if self.op is not None and self.op.definition is definition else None

    def __repr__(self) -> str:
        return f"<{self.type} from {self.op.definition if self.op else 'an argument'}>"


class Operation:
    __slots__ = ("attrs", "definition", "location", "operands", "regions", "results")

    def __init__(
        self,
        definition: OpDef,
        operands: Sequence[Value],
        attrs: Attributes,
        result_types: Sequence[Type],
        regions: Sequence[Block] = (),
        location: Location | None = None,
    ) -> None:
        self.definition = definition
        self.operands = tuple(operands)
        self.attrs = attrs
        self.regions = tuple(regions)
        self.location = location
        self.results = tuple([Value(type_, self) for type_ in result_types])

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @property
    def can_fail(self) -> bool:
        if not self.regions:
            return self.definition.can_fail
        return self.definition.can_fail or any(op.can_fail for region in self.regions for op in region.ops)

    @property
    def does_arithmetic(self) -> bool:
        """Whether it looks at its elements' values, rather than only moving them."""
        kind = self.definition.kind
        if kind is Kind.MOVEMENT:
            return self.definition.accumulates or bool(self.attrs.get("accumulate"))
        return kind in (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.CONTRACTION)

    def symbols(self) -> frozenset[str]:
        """Every symbol that it mentions, in its regions too."""
        found = symbols_of((*self.attrs.values(), *[value.type for value in self.results]))
        return found.union(*[region.symbols() for region in self.regions])

    def __repr__(self) -> str:
        return f"<{self.name} at {self.location}>"


class Block:
    __slots__ = ("__weakref__", "arguments", "ops", "results")

    arguments: Sequence[Value]
    ops: Sequence[Operation]
    results: Sequence[Value]

    def __init__(
        self, arguments: Sequence[Value] = (), ops: Sequence[Operation] = (), results: Sequence[Value] = ()
    ) -> None:
        for name, items in (("arguments", arguments), ("ops", ops), ("results", results)):
            object.__setattr__(self, name, tuple(items))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a block's {name} cannot be changed; make a new block")

    def __reduce__(self) -> tuple[type[Block], tuple[object, ...]]:
        return type(self), (self.arguments, self.ops, self.results)

    def walk(self) -> Iterator[Operation]:
        """Every operation, those in regions included."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()

    def uses(self) -> dict[Value, list[Operation | None]]:
        """The use list of each value. None stands for a use as one of the block's results."""
        uses: dict[Value, list[Operation | None]] = {value: [] for value in self.arguments}
        for op in self.ops:
            for operand in op.operands:
                uses[operand].append(op)
            for result in op.results:
                uses[result] = []
        for result in self.results:
            uses[result].append(None)
        return uses

    def symbols(self) -> frozenset[str]:
        return symbols_of(tuple(value.type for value in self.arguments)).union(*[op.symbols() for op in self.ops])

    def symbol_sources(self) -> dict[str, Value]:
        """For each symbol in the type of one of this block's values, the first such value."""
        sources: dict[str, Value] = {}
        for value in [*self.arguments, *[result for op in self.ops for result in op.results]]:
            for name in symbols_of(value.type):
                sources.setdefault(name, value)
        return sources

    def __str__(self) -> str:
        from oarlock.ir.printer import to_text

        return to_text(self)


class OpenBlock(Block):
    """A block that its maker may still edit."""

    __slots__ = ()

    arguments: list[Value]
    ops: list[Operation]

    def __init__(
        self, arguments: Sequence[Value] = (), ops: Sequence[Operation] = (), results: Sequence[Value] = ()
    ) -> None:
        self.arguments, self.ops, self.results = list(arguments), list(ops), list(results)

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def add_argument(self, type_: Type) -> Value:
        self.arguments.append(Value(type_))
        return self.arguments[-1]

    def add_copy(self, op: Operation, copies: dict[Value, Value]) -> Operation:
        """Append an operation of another block. `copies` has what stands for its operands, and gains its results."""
        operands, types = [copies[value] for value in op.operands], [value.type for value in op.results]
        copy = Operation(op.definition, operands, op.attrs, types, op.regions, op.location)
        self.ops.append(copy)
        copies.update(zip(op.results, copy.results))
        return copy

    def closed(self, results: Iterable[Value]) -> Block:
        return Block(self.arguments, self.ops, tuple(results))
