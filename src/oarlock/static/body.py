"""A program's operations: the one place where IR is edited.

Unlike the compiler's, these regions are open: they use the values around them directly, and end with a `yield`.
Every edit is checked before it changes anything, so that each value and size stays defined before its uses.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from oarlock.ir import Dim, OpenBlock, Operation, Rewriter, RuleSet, Type, Value
from oarlock.ir.location import located, user_location
from oarlock.ir.sizes import substitute, symbols_of
from oarlock.ir.types import bindings
from oarlock.static import boundary


class ProgramBlock(OpenBlock):
    """The outermost block of a program, or a region of its `owner`."""

    __slots__ = ("owner",)

    def __init__(self) -> None:
        super().__init__()
        self.owner: Operation | None = None

    @property
    def terminator(self) -> Operation | None:
        return self.ops[-1] if self.ops and self.ops[-1].definition is boundary.yield_ else None


class Use(NamedTuple):
    op: Operation
    position: int


class Point(NamedTuple):
    """A place between operations: before one, or else at the block's end."""

    block: ProgramBlock
    before: Operation | None = None


def open_regions(op: Operation) -> list[ProgramBlock]:
    """The arms of a branch or the body of a loop. A composite's expansion is closed, and no part of the program."""
    return [region for region in op.regions if isinstance(region, ProgramBlock)]


def nested(ops: Iterable[Operation]) -> Iterator[Operation]:
    """These operations, each followed by those in its regions."""
    for op in ops:
        yield op
        for region in open_regions(op):
            yield from nested(region.ops)


def values_defined_by(op: Operation) -> list[Value]:
    """Its results, and its regions' arguments."""
    return [*op.results, *[argument for region in open_regions(op) for argument in region.arguments]]


def outside_values(ops: Iterable[Operation]) -> list[Value]:
    """What these operations, and those in their regions, use without defining it."""
    inner = list(nested(ops))
    defined = {value for op in inner for value in values_defined_by(op)}
    return list(dict.fromkeys(value for op in inner for value in op.operands if value not in defined))


def refusal(problem: str) -> ValueError:
    return ValueError(located(problem, user_location()))


class ProgramBody:
    """A tree of blocks, with the use list of each value and the place of each operation."""

    def __init__(self) -> None:
        self.root = ProgramBlock()
        self.point = Point(self.root)
        """Where new operations go."""
        self.version = 0
        """Counts changes."""
        self.is_edited = False
        """Something else was done than appending to the outermost block."""
        self._homes: dict[Operation | Value, ProgramBlock] = {}
        """The block of each operation, and of each region's argument."""
        self._ranks: dict[Operation, float] = {}
        """Increases along each block, so that comparing two places needs no search."""
        self._uses: dict[Value, dict[Use, None]] = defaultdict(dict)
        self._definers: dict[str, list[Value]] = defaultdict(list)
        """For each symbol, the values whose shapes reveal it."""

    def __contains__(self, item: Operation | Value) -> bool:
        return ((item.op or item) if isinstance(item, Value) else item) in self._homes

    def walk(self) -> list[Operation]:
        return list(nested(self.root.ops))

    def uses(self, value: Value) -> list[Use]:
        return list(self._uses.get(value, ()))

    def is_unused(self, op: Operation) -> bool:
        """Whether nothing needs its results, or a size that only they reveal."""
        return not any(self._uses.get(value) for value in op.results) and not self._size_users(op)

    def block_of(self, item: Operation | Value) -> ProgramBlock:
        if item not in self:
            raise refusal("this operation or value was removed, or belongs to another program")
        return self._homes[(item.op or item) if isinstance(item, Value) else item]

    def index_of(self, op: Operation) -> int:
        return bisect.bisect_left(self.block_of(op).ops, self._ranks[op], key=self._ranks.__getitem__)

    def before(self, op: Operation) -> Point:
        return Point(self.block_of(op), op)

    def after(self, op: Operation) -> Point:
        return self.at(self.block_of(op), self.index_of(op) + 1)

    def at(self, block: ProgramBlock, index: int) -> Point:
        return Point(block, block.ops[index] if index < len(block.ops) else None)

    def dominates(self, item: Operation | Value, point: Point) -> bool:
        """Whether an operation has run, or a value exists, whenever a point is reached."""
        source = (item.op or item) if isinstance(item, Value) else item
        home, (block, before) = self._homes.get(source), point
        while block is not home:
            if block.owner not in self._homes:
                return False
            block, before = self._homes[block.owner], block.owner
        return isinstance(source, Value) or before is None or self._ranks[source] < self._ranks[before]

    def reveals(self, symbols: Iterable[str], point: Point) -> bool:
        """Whether these sizes are all known by the time that a point is reached."""
        return all(any(self.dominates(value, point) for value in self._definers[name]) for name in symbols)

    def insert(self, op: Operation, point: Point) -> None:
        """Add an operation, with whatever its regions hold."""
        if point.block.owner is not None:
            self.block_of(point.block.owner)
        is_appended = point == (self.root, None)
        self._check_defined(op, point, checks_sizes=not is_appended or self.is_edited)
        self._link(op, point)
        self._register(op)
        self.version += 1

    def erase(self, op: Operation) -> None:
        """Remove an operation that nothing uses."""
        self.block_of(op)
        if not self.is_unused(op):
            user = next((use.op for value in op.results for use in self.uses(value)), None) or self._size_users(op)[0]
            raise refusal(f"{op.name} cannot be removed, because {user.name} still uses its result")
        following = self.after(op)
        self._unlink(op)
        for inner in nested([op]):
            self._set_operands(inner, inner.operands, is_used=False)
            del self._homes[inner]
            for value in values_defined_by(inner):
                self._homes.pop(value, None)
        if self.point.block.owner is not None and self.point.block.owner not in self:
            self.point = following
        self.note_edit()

    def take_back(self, op: Operation) -> None:
        """Undo the insertion of an operation, whose results another is about to define."""
        self._unlink(op)
        self._set_operands(op, op.operands, is_used=False)
        del self._homes[op], self._ranks[op]

    def move(self, op: Operation, point: Point) -> None:
        if point.before is op:
            return
        if op.definition in boundary.ALL and point.block is not self.block_of(op):
            raise refusal(f"{op.name} cannot leave its block")
        if op.definition is boundary.yield_ and point.before is not None:
            raise refusal("a yield must stay at the end of its block")
        if any(point.block.owner is inner for inner in nested([op])):
            raise refusal(f"{op.name} cannot be moved into its own region")
        users = [*[use.op for value in op.results for use in self.uses(value)], *self._size_users(op)]
        origin, insertion = self.after(op), self.point
        self._unlink(op)
        self._link(op, point)
        try:
            for checked in (op, *users):
                self._check_defined(checked, self.before(checked))
        except ValueError:
            self._unlink(op)
            self._link(op, origin)
            self.point = insertion
            raise
        self.note_edit()

    def set_operands(self, op: Operation, operands: Sequence[Value]) -> None:
        """The caller answers for the types."""
        for value in operands:
            self.check_reaches(value, op)
        self._set_operands(op, op.operands, is_used=False)
        self._set_operands(op, operands, is_used=True)
        self.note_edit()

    def set_operand(self, use: Use, value: Value) -> None:
        operands = list(use.op.operands)
        operands[use.position] = value
        self.set_operands(use.op, operands)

    def check_reaches(self, value: Value, user: Operation) -> None:
        if not self.dominates(value, self.before(user)):
            raise self._undefined(value, user)

    def add_values(self, op: Operation, results: Sequence[Value], arguments: Sequence[Value] = ()) -> None:
        """Give a branch or a loop further results, and its regions further arguments."""
        op.results = (*op.results, *results)
        for region in open_regions(op):
            region.arguments += arguments
        self._register_values(op)
        self.note_edit()

    def rename_sizes(self, old: Value, new: Value) -> Type:
        """Put the sizes of `new` in place of those that only `old` reveals, if it can. Gives `old`'s type then."""
        source = list(nested([old.op])) if old.op else []
        shared = _sizes_of(value for op in source[:1] for value in op.results if value is not old)
        own = {name: size for name, size in bindings(old.type, new.type) if self._definers[name][:1] == [old]}
        sizes = {name: size for name, size in own.items() if name not in shared}
        mentioning = [op for op in self.walk() if op not in source and not op.symbols().isdisjoint(sizes)]
        if not source or not all(self.dominates(new, self.before(op)) for op in mentioning):
            return old.type
        for op in mentioning:
            resize(op, sizes)
            self._register_values(op)
        self._definers.update({name: [old] for name in sizes})
        renamed: Type = substitute(old.type, sizes)
        return renamed

    def note_edit(self) -> None:
        self.version += 1
        self.is_edited = True

    def _check_defined(self, op: Operation, point: Point, *, checks_sizes: bool = True) -> None:
        for value in outside_values([op]) if op.regions else op.operands:
            if not self.dominates(value, point):
                raise self._undefined(value, op)
        if checks_sizes and not self.reveals(op.symbols() - sizes_defined_in(op), point):
            raise refusal(f"{op.name} would use an unknown size before the operation that reveals it")

    def _undefined(self, value: Value, user: Operation) -> ValueError:
        source = f"the {value.type} from {value.op.name if value.op else 'a loop'}"
        if value not in self:
            return refusal(f"{user.name} would use {source}, which was removed or belongs to another program")
        return refusal(f"{user.name} would use {source} before it is defined, or outside the block that defines it")

    def _size_users(self, op: Operation) -> list[Operation]:
        """The operations that mention a size which only this one reveals."""
        point = self.before(op)
        revealed = _sizes_of(op.results) if op.definition.defines_sizes else ()
        own = {name for name in revealed if not self.reveals([name], point)}
        return [other for other in point.block.ops if other is not op and own & other.symbols()] if own else []

    def _link(self, op: Operation, point: Point) -> None:
        block, before = point.block, point.before or point.block.terminator
        index = len(block.ops) if before is None else self.index_of(before)
        lower = self._ranks[block.ops[index - 1]] if index else self._ranks[before] - 2 if before else 0
        upper = lower + 2 if before is None else self._ranks[before]
        block.ops.insert(index, op)
        self._homes[op], self._ranks[op] = block, (lower + upper) / 2
        if not lower < self._ranks[op] < upper:
            self._number(block)

    def _unlink(self, op: Operation) -> None:
        if self.point.before is op:
            self.point = self.after(op)
        del self.block_of(op).ops[self.index_of(op)]

    def _number(self, block: ProgramBlock) -> None:
        for rank, op in enumerate(block.ops):
            self._homes[op], self._ranks[op] = block, rank

    def _register(self, outermost: Operation) -> None:
        for op in nested([outermost]):
            self._set_operands(op, op.operands, is_used=True)
            self._register_values(op)
            for region in open_regions(op):
                region.owner = op
                self._number(region)

    def _register_values(self, op: Operation) -> None:
        for region in open_regions(op):
            self._homes.update(dict.fromkeys(region.arguments, region))
        for value in values_defined_by(op) if op.definition.defines_sizes else ():
            for name in _sizes_of([value]):
                self._definers[name].append(value)

    def _set_operands(self, op: Operation, operands: Sequence[Value], *, is_used: bool) -> None:
        op.operands = tuple(operands)
        for position, value in enumerate(operands):
            if is_used:
                self._uses[value][Use(op, position)] = None
            else:
                del self._uses[value][Use(op, position)]


def _sizes_of(values: Iterable[Value]) -> frozenset[str]:
    """The symbols that stand alone in these values' shapes."""
    return frozenset(name for value in values for name, _ in bindings(value.type, value.type))


def sizes_defined_in(outermost: Operation) -> frozenset[str]:
    """The symbols that an operation, or one in its regions, may be the first to reveal."""
    inner = [outermost, *[op for region in outermost.regions for op in region.walk()]]
    values = [value for op in inner if op.definition.defines_sizes for value in values_defined_by(op)]
    return symbols_of(tuple(value.type for value in values))


def resize(op: Operation, sizes: Mapping[str, Dim]) -> None:
    """Replace symbols in an operation. Those in its open regions are left to the caller."""
    op.attrs = {key: substitute(item, sizes) for key, item in op.attrs.items()}
    for value in values_defined_by(op):
        value.type = substitute(value.type, sizes)
    if not open_regions(op):
        op.regions = tuple(Rewriter(RuleSet(), sizes).run(region) for region in op.regions)
