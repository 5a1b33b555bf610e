"""What all kernels share: their description as plain data, and how their code reads its arguments.

A description holds no buffers, offsets or particular symbols, so equal steps anywhere share one kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.compiler.backends.cpu.codegen import operations
from oarlock.compiler.backends.cpu.codegen.abi import SCRATCH_BYTES
from oarlock.compiler.backends.cpu.codegen.emitter import Function, Int, Type, Val, floor_divide
from oarlock.compiler.backends.cpu.codegen.target import CACHE_LINE_BYTES
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Buffer, Pattern
from oarlock.ir import Dim, DType, sizes


class Pointer(NamedTuple):
    """An argument that is the address of a buffer's element."""

    buffer: Buffer
    offset: Dim


class Address(NamedTuple):
    """An `Access`, with the number of the argument that holds its first address."""

    argument: int
    pattern: Pattern
    displacement: int = 0
    """In bytes from the argument. Neighbouring taps share one argument, and so one register."""
    index_place: Address | None = None
    index_stride: Dim = 0
    index_limit: Dim = 0


class Term(NamedTuple):
    """A `Term`, whose inputs are positions among the terms."""

    op: str
    dtype: DType
    inputs: tuple[int, ...]
    detail: Any


class Write(NamedTuple):
    place: Address
    term: int
    combine: str | None
    is_reduction: bool
    chunk_stride: Dim


class Expression(NamedTuple):
    terms: tuple[Term, ...]
    writes: tuple[Write, ...]


class KernelArguments(list[Any]):
    """Collects a kernel's arguments while it is described."""

    def __init__(self, first: Sequence[Any] = ()) -> None:
        super().__init__(first)
        self._numbers: dict[Any, int] = {}

    def add(self, argument: Any) -> int:
        self.append(argument)
        return len(self) - 1

    def place(self, access: S.Access) -> Address:
        start, lookup = Pointer(access.buffer, access.offset), access.lookup
        number = self._numbers.setdefault((access.buffer, access.pattern), len(self))
        distance = access.offset - self[number].offset if number < len(self) else None
        if not isinstance(distance, int):
            number, distance = self.add(start), 0
        place = Address(number, access.pattern, distance * access.buffer.dtype.itemsize)
        if lookup is None:
            return place
        return place._replace(
            index_place=self.place(lookup.source), index_stride=lookup.stride, index_limit=lookup.limit
        )

    def expression(self, step: S.Map) -> Expression:
        numbers = {node: number for number, node in enumerate(step.nodes())}
        terms = []
        for node in numbers:
            detail = node.detail
            if node.op == S.LOAD:
                detail = self.place(detail)
            elif node.op == S.INDEX:
                detail = Address(self.add(detail[0]), detail[1])
            elif node in step.checks:
                detail = self.add(detail)
            terms.append(Term(node.op, node.dtype, tuple([numbers[source] for source in node.inputs]), detail))
        writes = [
            Write(self.place(s.access), numbers[s.node], s.combine, s.is_reduction, s.chunk_stride) for s in step.stores
        ]
        return Expression(tuple(terms), tuple(writes))

    def with_symbols(self, description: Any) -> Any:
        """Pass the description's symbols as the last arguments, and name each by its argument's number."""
        names = sizes.canonical_names(sizes.symbols_of(description))
        if not names:
            return description
        return sizes.substitute(description, {name: sizes.symbol(f"a{self.add(sizes.symbol(name))}") for name in names})


class KernelBuilder:
    """A kernel's function under construction."""

    def __init__(self, f: Function, description: Any) -> None:
        self.f = f
        self._arguments, self.chunk, self.frame, self._scratch = f.parameters
        self._scratch_used = 0
        self._symbols = {name: self.argument(int(name[1:])) for name in sorted(sizes.symbols_of(description))}

    def argument(self, number: int) -> Val:
        return self.f.word(self._arguments, number)

    def scratch(self, nbytes: int) -> Val:
        """The address of whole cache lines that are this thread's until the chunk ends."""
        start = self._scratch_used
        self._scratch_used += nbytes + -nbytes % CACHE_LINE_BYTES
        if self._scratch_used > SCRATCH_BYTES:
            raise MemoryError(f"a kernel needs {self._scratch_used:,} bytes of scratch memory")
        # If LLVM sees that two buffers share a base, it gives each address in a loop a counter of its own.
        return self.f.opaque(self._scratch + start)

    def start_of(self, place: Address) -> Val:
        return self.argument(place.argument) + place.displacement

    def size(self, size: Dim) -> Any:
        f = self.f
        functions = {
            "floordiv": lambda a, b: floor_divide(f, a, b),
            "min": f.minimum,
            "max": f.maximum,
            "broadcast": lambda a, b: f.integer(a).equals(1).select(b, a),
        }
        return sizes.fold(size, self._symbols.__getitem__, functions)

    def sizes(self, several: Sequence[Dim]) -> list[Int]:
        return [self.size(size) for size in several]

    def evaluate(self, terms: Sequence[Term], lanes: int, leaf: Callable[[Term, list[Val]], Val]) -> list[Val]:
        """Every term's vector. `leaf` gives those that depend on the kernel: loads, indices, products, checks."""
        values: list[Val] = []
        for term in terms:
            operands = [values[number] for number in term.inputs]
            if term.op == S.LITERAL:
                values.append(operations.literal(self.f, term.detail, term.dtype, lanes))
            elif operands and term.detail is None:
                values.append(operations.apply(term.op, terms[term.inputs[-1]].dtype, term.dtype, *operands))
            else:
                values.append(leaf(term, operands))
        return values

    def read(self, address: Int, stride: Int, dtype: DType, lanes: int, mask: Val | None) -> Val:
        """Elements that lie `stride` elements apart."""
        f, vector = self.f, Type(operations.stored_element(dtype), lanes)
        if isinstance(address, Val) and address.type.lanes:
            loaded = f.gather(address, vector, mask)
        elif isinstance(stride, int) and (stride == 0 or (lanes == 1 and mask is None)):
            loaded = f.load(address, Type(vector.element)).splat(lanes)
        elif isinstance(stride, int) and stride == 1:
            loaded = f.load(address, vector, mask)
        else:
            loaded = f.gather(self.spread(address, stride * dtype.itemsize, lanes), vector, mask)
        return operations.from_memory(loaded, dtype)

    def write(self, address: Int, stride: Int, value: Val, dtype: DType, mask: Val | None) -> None:
        stored = operations.to_memory(value, dtype)
        if value.type.lanes == 1 or (isinstance(stride, int) and stride == 1):
            self.f.store(address, stored, mask)
        else:
            self.f.scatter(self.spread(address, stride * dtype.itemsize, value.type.lanes), stored, mask)

    def spread(self, first: Int, step: Int, lanes: int) -> Val:
        """The vector of `first`, `first + step`, ..."""
        f = self.f
        return f.integer(first).splat(lanes) + f.lane_numbers(lanes) * f.integer(step).splat(lanes)  # type: ignore[no-any-return]

    def over_lanes(
        self, start: Int, stop: Int, lanes: int, body: Callable[[Int, Val | None], None], whole: Int
    ) -> None:
        """Call `body` for each whole vector of a range, then with a mask for the rest, if there can be any.

        The range is one part of `whole` elements, which are cut only between vectors.
        """
        f, length = self.f, stop - start
        known_rest = whole % lanes if isinstance(whole, int) else None
        rest = 0 if known_rest == 0 else length % lanes
        if not isinstance(length, int) or length >= lanes:
            with f.count(start, stop - rest, lanes) as index:
                body(index, None)
        if not isinstance(rest, int) or rest:
            with f.when(rest > 0):
                body(stop - rest, f.first_lanes(known_rest or rest, lanes))
