"""What all kernels share: their description as plain data, and how their code reads its arguments.

A description holds no buffers, offsets or symbols, and few sizes: most are arguments too. So steps of the same form
share one kernel, whatever layer, model or batch they come from.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from oarlock.compiler.backends.cpu.codegen import operations
from oarlock.compiler.backends.cpu.codegen.emitter import Function, Int, Type, Val
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Buffer
from oarlock.core import primitives as P
from oarlock.ir import Dim, DType, Shape, dtypes, sizes
from oarlock.ir.patterns import Pattern, strides_on


class Pointer(NamedTuple):
    """An argument that is the address of a buffer's element."""

    buffer: Buffer
    offset: Dim


class Given(NamedTuple):
    """A size that the kernel reads from one of its arguments."""

    argument: int


Extent: TypeAlias = int | Given
_LARGEST_BUILT_IN_COUNT = 4
_MANY_STORES = 8


class Address(NamedTuple):
    """An `Access`, with the number of the argument that holds its first address."""

    argument: int
    strides: tuple[Extent, ...]
    """Along each of the kernel's loops."""
    displacement: Extent = 0
    """In bytes from the argument. The taps of a window share one argument, and so one register."""
    index_place: Address | None = None
    index_stride: Extent = 0
    index_limit: Extent = 0
    may_have_no_rows: bool = False
    shift: int = 0
    """By how many iterations of the last loop but one it is ahead. See `sliding`."""

    @property
    def is_streamed(self) -> bool:
        """Whether each iteration has an element of its own, in rows."""
        return self.strides[-1] == 1 and 0 not in self.strides and not self.index_place


class KernelTerm(NamedTuple):
    """An `S.Term`, whose inputs are positions among the terms."""

    op: str
    dtype: DType
    inputs: tuple[int, ...]
    detail: Any


Leaf: TypeAlias = Callable[[KernelTerm, list[Val]], Val]


class Write(NamedTuple):
    place: Address
    term: int
    combine: str | None
    is_reduction: bool
    chunk_stride: Extent
    is_early: bool
    """It is done as soon as its value is there, which frees a register. Others wait, as they may overwrite a load."""


class Expression(NamedTuple):
    terms: tuple[KernelTerm, ...]
    writes: tuple[Write, ...]


_NO_EXPRESSION = Expression((), ())


def known_rest(size: Dim, divisor: int) -> int | None:
    """`size % divisor`, if that is the same whatever the symbols are."""
    rest = size % divisor
    return rest if isinstance(rest, int) else None


class KernelArguments(list[Any]):
    """Collects a kernel's arguments while it is described."""

    def __init__(self, loops: Shape, first: Sequence[Pointer] = (), *, is_exact: bool) -> None:
        """Addresses get a stride for each of the `loops`. If `is_exact`, every known size is built into the kernel."""
        super().__init__(first)
        self.loops, self.is_exact = loops, is_exact
        self._pointers: dict[tuple[Buffer, Pattern], int] = {}
        self._sizes: dict[Hashable, Given] = {}

    def add(self, argument: Any) -> int:
        self.append(argument)
        return len(self) - 1

    def size(self, size: Dim, *, built_in_up_to: int = 1, role: Hashable = None) -> Extent:
        """What stands for a size in the description. Equal sizes that have the same `role` share an argument."""
        if isinstance(size, int) and (self.is_exact or 0 <= size <= built_in_up_to):
            return size
        if role is None:
            return Given(self.add(size))
        if (role, size) not in self._sizes:
            self._sizes[role, size] = Given(self.add(size))
        return self._sizes[role, size]

    def length(self, size: Dim) -> Extent:
        """A loop's length. Short ones, such as a window's, are the same in most layers."""
        return self.size(size, built_in_up_to=_LARGEST_BUILT_IN_COUNT)

    def strides(self, pattern: Pattern) -> tuple[Extent, ...]:
        strides = strides_on(pattern, self.loops)
        assert strides is not None
        return tuple([self.size(stride, role=loop) for loop, stride in enumerate(strides)])

    def place(self, access: S.Access, shift: int = 0) -> Address:
        if shift:
            behind = access.offset - shift * (strides_on(access.pattern, self.loops) or ())[-2]
            return self.place(access._replace(offset=behind))._replace(shift=shift)
        key = access.buffer, access.pattern
        if key not in self._pointers:
            self._pointers[key] = self.add(Pointer(access.buffer, access.offset))
        number = self._pointers[key]
        distance = (access.offset - self[number].offset) * access.buffer.dtype.itemsize
        place = Address(
            number, self.strides(access.pattern), self.size(distance, built_in_up_to=0, role=("distance", number))
        )
        if (lookup := access.lookup) is None:
            return place
        return place._replace(
            index_place=self.place(lookup.source),
            index_stride=self.size(lookup.stride, role="index stride"),
            index_limit=self.size(lookup.limit, role="index limit"),
            may_have_no_rows=not sizes.is_nonnegative(lookup.limit - 1),
        )

    def expression(self, step: S.Map, shifts: Mapping[S.Access, int] | None = None) -> Expression:
        numbers = {node: number for number, node in enumerate(step.nodes())}
        divisors = {node.inputs[1] for node in numbers if node.op == P.divide.name}  # a mean's differs in each layer
        terms = []
        for node in numbers:
            detail = node.detail
            if node.op == S.LOAD:
                detail = self.place(detail, shifts.get(detail, 0) if shifts else 0)
            elif node.op == S.INDEX:
                detail = Address(self.add(detail[0]), self.strides(detail[1]))
            elif node in step.checks:
                detail = self.add(detail)
            elif node.op == S.LITERAL and node.dtype is dtypes.float32 and node in divisors and not self.is_exact:
                detail = Given(self.add(int.from_bytes(detail, sys.byteorder)))
            terms.append(KernelTerm(node.op, node.dtype, tuple([numbers[source] for source in node.inputs]), detail))
        early = _early_stores(step)
        writes = [self._write(store, numbers[store.node], is_early=store in early) for store in step.stores]
        return Expression(tuple(terms), tuple(writes))

    def _write(self, store: S.Store, term: int, *, is_early: bool) -> Write:
        chunk_stride = self.size(store.chunk_stride, role="chunk stride")
        return Write(self.place(store.access), term, store.combine, store.is_reduction, chunk_stride, is_early)


def _early_stores(step: S.Map) -> set[S.Store]:
    if len(step.stores) < _MANY_STORES or step.checks:
        return set()
    read = set(step.reads())
    return {s for s in step.stores if s.is_piece and not step.is_plain(s) and s.access.buffer not in read}


def _given_in(description: object) -> Iterator[Given]:
    if type(description) is Given:
        yield description
    elif isinstance(description, tuple):
        for part in description:
            yield from _given_in(part)


class KernelBuilder:
    """A kernel's function under construction."""

    def __init__(self, f: Function, description: object, expression: Expression = _NO_EXPRESSION) -> None:
        self.f, (self.terms, self.writes) = f, expression
        self._arguments, self.chunk, self.frame, self.scratch = f.parameters
        self._given = {given: self.argument(given.argument) for given in sorted(set(_given_in(description)))}

    def argument(self, number: int) -> Val:
        return self.f.word(self._arguments, number)

    def start_of(self, place: Address) -> Val:
        return self.argument(place.argument) + self.size(place.displacement)  # type: ignore[no-any-return]

    def displacement_of(self, place: Address) -> Int:
        """Read anew at each use. If LLVM could see it stay the same, it would give every tap a counter on the stack."""
        distance = place.displacement
        return distance if isinstance(distance, int) else self.f.reload(self._arguments + 8 * distance.argument)

    def size(self, size: Extent) -> Any:
        return size if isinstance(size, int) else self._given[size]

    def sizes(self, several: Sequence[Extent]) -> list[Int]:
        return [self.size(size) for size in several]

    def evaluate(self, lanes: int, leaf: Leaf) -> list[Val]:
        """Every term's vector. `leaf` gives those that depend on the kernel: loads, indices, products, checks."""
        values: list[Val] = []
        for term in self.terms:
            values.append(self.value_of(term, values, lanes, leaf))
        return values

    def value_of(self, term: KernelTerm, earlier: Sequence[Val], lanes: int, leaf: Leaf) -> Val:
        if term.op == S.LITERAL and isinstance(term.detail, Given):
            bits: Val = self.size(term.detail).convert("trunc", "i32")
            return bits.convert("bitcast", "float").splat(lanes)
        if term.op == S.LITERAL:
            return operations.literal(self.f, term.detail, term.dtype, lanes)
        operands = [earlier[number] for number in term.inputs]
        if operands and term.detail is None:
            return operations.apply(term.op, self.terms[term.inputs[-1]].dtype, term.dtype, *operands)
        return leaf(term, operands)

    def over_lanes(
        self, start: Int, stop: Int, lanes: int, body: Callable[[Int, Val | None], None], last_rest: int | None
    ) -> None:
        """Call `body` for each whole vector of a range, then with a mask for the rest, if there can be any.

        The range is a part of a loop that is cut only between vectors, whose last part leaves `last_rest`, if known.
        """
        f, length = self.f, stop - start
        rest = 0 if last_rest == 0 else length % lanes
        if not isinstance(length, int) or length >= lanes:
            with f.count(start, stop - rest, lanes) as index:
                body(index, None)
        if not isinstance(rest, int) or rest:
            with f.when(rest > 0):
                body(stop - rest, f.first_lanes(last_rest or rest, lanes))


def read(f: Function, address: Int, stride: Int, dtype: DType, lanes: int, mask: Val | None) -> Val:
    """Elements that lie `stride` elements apart."""
    vector = Type(operations.stored_element(dtype), lanes)
    if isinstance(address, Val) and address.type.lanes:
        loaded = f.gather(address, vector, mask)
    elif isinstance(stride, int) and (stride == 0 or (lanes == 1 and mask is None)):
        loaded = f.load(address, Type(vector.element)).splat(lanes)
    elif isinstance(stride, int) and stride == 1:
        loaded = f.load(address, vector, mask)
    else:
        loaded = f.gather(spread(f, address, stride * dtype.itemsize, lanes), vector, mask)
    return operations.from_memory(loaded, dtype)


def write_to(f: Function, address: Int, stride: Int, value: Val, dtype: DType, mask: Val | None) -> None:
    stored = operations.to_memory(value, dtype)
    if value.type.lanes == 1 or (isinstance(stride, int) and stride == 1):
        f.store(address, stored, mask)
    else:
        f.scatter(spread(f, address, stride * dtype.itemsize, value.type.lanes), stored, mask)


def spread(f: Function, first: Int, step: Int, lanes: int) -> Val:
    """The vector of `first`, `first + step`, ..."""
    return f.integer(first).splat(lanes) + f.lane_numbers(lanes) * f.integer(step).splat(lanes)  # type: ignore[no-any-return]
