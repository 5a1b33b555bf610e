"""The steps of a schedule."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oarlock.compiler.schedule.memory import Buffer, BufferView, boundaries, loop_sizes, sequential
from oarlock.core import primitives as P
from oarlock.core.primitive import Primitive
from oarlock.ir import Dim, DType, Location, OpDef, Operation, Shape, dtypes, sizes
from oarlock.ir.patterns import Pattern


class Access(NamedTuple):
    """The element of a buffer that each iteration of a `Map` touches."""

    buffer: Buffer
    offset: Dim
    pattern: Pattern
    lookup: Lookup | None = None

    def is_sequential(self, count: Dim) -> bool:
        """Whether iteration `i` touches element `i` of a buffer that has exactly one for each."""
        is_whole = self.offset == 0 and self.lookup is None and self.buffer.size == count
        return is_whole and self.pattern == sequential(count)


class Lookup(NamedTuple):
    """Adds `stride` times an index that is read from memory, and clamped below `limit`, to an address."""

    source: Access
    stride: Dim
    limit: Dim


@dataclass(eq=False, slots=True)
class Term:
    """A value that a `Map` computes in each iteration: a primitive's name, or one of the four below."""

    op: str
    dtype: DType
    inputs: tuple[Term, ...] = ()
    detail: Any = None

    @property
    def is_costly(self) -> bool:
        """Whether its own operation is too slow to compute twice."""
        definition = OpDef.registry.get(self.op)
        return isinstance(definition, Primitive) and definition.is_costly

    def cast(self, dtype: DType) -> Term:
        return Term(P.cast.name, dtype, (self,))


LOAD = "load"
"""Its detail is an `Access`."""
LITERAL = "literal"
"""Its detail is the bytes of a scalar."""
INDEX = "index"
"""An affine function of the iteration: its detail is an offset and a pattern."""
PRODUCT = "product"
"""In a contraction's epilogue, the finished sum."""
ADD = P.add.name


class Store(NamedTuple):
    access: Access
    node: Term
    combine: str | None = None
    """The elementwise primitive that folds the node into what is there."""
    is_reduction: bool = False
    """The step itself starts the fold from the identity. Otherwise an earlier step has written the buffer."""
    is_piece: bool = False
    """It fills a part of a new buffer that no other store touches, so their order is free."""
    chunk_stride: Dim = 0
    """For partial sums: how far apart the chunks' results lie."""


def identity_of(combine: str, dtype: DType) -> bytes:
    """The literal from which a reduction by this primitive starts."""
    number = {"add": 0, "multiply": 1}.get(combine, dtypes.extreme(dtype, highest=combine == "minimum"))
    return np.array(number, dtype.numpy).tobytes()


class Step:
    location: Location | None = None
    is_barrier = False
    """It defines or checks sizes, so no later step may move above it."""
    can_fail = False

    def reads(self) -> Iterator[Buffer]:
        return iter(())

    def writes(self) -> Iterator[Buffer]:
        return iter(())

    def bodies(self) -> Sequence[Body]:
        return ()


@dataclass(eq=False)
class Map(Step):
    """Loops that compute an expression of loaded elements, and store or reduce it."""

    count: Dim
    stores: list[Store]
    checks: list[Term] = field(default_factory=list)
    """The `require` nodes, which run even if nothing uses them. Their detail is their `Operation`."""
    location: Location | None = None
    is_serial: bool = False
    """Iterations read what earlier ones wrote."""
    replaces: Buffer | None = None
    """The buffer that this step copies so that the next can update the copy. Ideally it is never copied."""
    parallel_loops: int = 0
    """How many of the outer loops are divided among the chunks."""
    chunks: Dim = 1
    shares_targets: bool = False
    """A scatter's chunks each do the iterations that write their own rows, in order. So any number of them will do."""
    _nodes: list[Term] | None = field(default=None, init=False, repr=False)

    @property
    def can_fail(self) -> bool:  # type: ignore[override]
        return bool(self.checks)

    def nodes(self) -> list[Term]:
        """Every node, inputs first."""
        if self._nodes is None:
            self._nodes = self._ordered_nodes()
        return self._nodes

    def keep_stores(self, stores: list[Store]) -> None:
        if len(stores) < len(self.stores):
            self.stores, self._nodes = stores, None

    def with_details(self, detail_of: Callable[[Term], object]) -> Map:
        """A copy in which each term has the detail that `detail_of` gives it."""
        copies: dict[Term, Term] = {}
        for term in self.nodes():
            copies[term] = Term(term.op, term.dtype, tuple([copies[part] for part in term.inputs]), detail_of(term))
        stores = [store._replace(node=copies[store.node]) for store in self.stores]
        return replace(self, stores=stores, checks=[copies[term] for term in self.checks])

    def _ordered_nodes(self) -> list[Term]:
        ordered: dict[Term, None] = {}

        def visit(node: Term) -> None:
            if node not in ordered:
                for source in node.inputs:
                    if source.inputs:
                        visit(source)
                for source in node.inputs:  # loads last, so that each comes just before its use
                    ordered[source] = None
                ordered[node] = None

        for root in (*self.checks, *[store.node for store in self.stores]):
            visit(root)
        return list(ordered)

    def loads(self) -> list[Access]:
        return [node.detail for node in self.nodes() if node.op == LOAD]

    def reads(self) -> Iterator[Buffer]:
        for access in self.loads():
            yield access.buffer
            if access.lookup:
                yield access.lookup.source.buffer
        yield from (store.access.lookup.source.buffer for store in self.stores if store.access.lookup)

    def writes(self) -> Iterator[Buffer]:
        return (store.access.buffer for store in self.stores)

    def boundaries(self) -> set[Dim]:
        accesses = [*self.loads(), *[store.access for store in self.stores]]
        patterns = {access.pattern for access in accesses}
        patterns.update([access.lookup.source.pattern for access in accesses if access.lookup])
        patterns.update([node.detail[1] for node in self.nodes() if node.op == INDEX])
        return set().union(*map(boundaries, patterns))

    def loops(self) -> Shape:
        found = loop_sizes(self.boundaries(), self.count)
        assert found is not None, f"loops of {self.count} cannot be cut at {self.boundaries()}"
        return found

    def ordered_writes(self) -> list[Buffer]:
        """The buffers that it must write after whatever else has."""
        return [store.access.buffer for store in self.stores if not store.is_piece]

    def is_plain(self, store: Store) -> bool:
        """Whether a store just fills a new buffer in order."""
        return store.combine is None and store.access.is_sequential(self.count)

    def copied_buffer(self) -> Buffer | None:
        """The source, if all that the step does is copy one whole buffer to another."""
        if len(self.stores) != 1 or self.checks or not self.is_plain(self.stores[0]):
            return None
        node = self.stores[0].node
        return node.detail.buffer if node.op == LOAD and node.detail.is_sequential(self.count) else None


class Axis(NamedTuple):
    """One loop of a contraction, with its stride in each operand and in the result."""

    size: Dim
    left: Dim
    right: Dim
    out: Dim


@dataclass(eq=False)
class Contraction(Step):
    """`out[batch, row, column] = epilogue(sum over depth of left[batch, row, depth] * right[batch, depth, column])`."""

    left: BufferView
    right: BufferView
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    column: Axis
    depth: tuple[Axis, ...]
    epilogue: Map
    """Iterates over the result in memory order, in which the column is innermost."""
    splits: int = 1
    """Into how many parts the depth is cut, each giving a partial result of its own."""
    location: Location | None = None
    packing: int = 1
    """How many numbers each element of the operands holds, as in `packed_contract`."""

    def reads(self) -> Iterator[Buffer]:
        yield from (self.left.buffer, self.right.buffer, *self.epilogue.reads())

    def writes(self) -> Iterator[Buffer]:
        return self.epilogue.writes()

    def only_stores_product(self) -> bool:
        stores = self.epilogue.stores
        return len(stores) == 1 and stores[0].node.op == PRODUCT and self.epilogue.is_plain(stores[0])


Kernel: TypeAlias = Map | Contraction


def loops_of(step: Kernel) -> Map:
    """What a kernel does for each element."""
    return step if isinstance(step, Map) else step.epilogue


class Output(NamedTuple):
    """A routine's argument that it writes: a dense view, or a size symbol by name."""

    target: BufferView | str


@dataclass(eq=False)
class Call(Step):
    """A routine of the runtime. Each argument is a size, a dense view, an `Output`, or the operation to blame."""

    routine: str
    arguments: Sequence[Any]
    can_fail: bool = False
    is_barrier: bool = False
    location: Location | None = None

    def reads(self) -> Iterator[Buffer]:
        return (argument.buffer for argument in self.arguments if isinstance(argument, BufferView))

    def writes(self) -> Iterator[Buffer]:
        return (a.target.buffer for a in self.arguments if isinstance(a, Output) and isinstance(a.target, BufferView))


class Sorting(NamedTuple):
    """Its further arguments are a line's length, and how many positions to give."""

    dtype: DType
    descending: bool
    stable: bool


class Fourier(NamedTuple):
    """Its further argument is a table of the roots of unity."""

    dtype: DType
    """Of a number's real part."""
    radices: tuple[int, ...]
    """The factors of the length."""
    inverse: bool
    takes_real: bool
    gives_real: bool


SORTED_PAIR_BYTES = 16
FOURIER_VECTOR_BYTES = 32
"""The sizes of what the two methods keep in their working memory."""


@dataclass(eq=False, kw_only=True)
class LineCall(Call):
    """A kernel that turns each line of a dense tensor into a line of another. The chunks share out the lines.

    Its arguments start with the source, the target, the working memory, how many bytes of that each chunk has, the
    number of lines, the distance between a line's elements, and the number of chunks.
    """

    method: Sorting | Fourier
    chunks: Dim


@dataclass(eq=False)
class HostCall(Step):
    """Returns to Python for an operation's reference, which also gives new symbols their values."""

    op: Operation
    operands: Sequence[BufferView]
    defines: frozenset[str]
    location: Location | None
    can_fail = is_barrier = True

    def reads(self) -> Iterator[Buffer]:
        return (view.buffer for view in self.operands)


@dataclass(eq=False)
class HostResults(Step):
    """Returns to Python for the results of the last `HostCall`, now that they have a place."""

    results: Sequence[BufferView]
    is_barrier = True

    def writes(self) -> Iterator[Buffer]:
        return (view.buffer for view in self.results)


@dataclass(eq=False)
class SetSizes(Step):
    sizes: dict[str, Dim]
    is_barrier = True


@dataclass(eq=False)
class Reserve(Step):
    """Makes a slot large enough, without keeping its contents."""

    slot: int
    nbytes: Dim


@dataclass(eq=False)
class Body:
    steps: list[Step]
    moves: list[tuple[Buffer, Buffer]] = field(default_factory=list)
    """(source, target): what the body leaves in its owner's buffers. The memory planner removes these."""
    sizes: dict[str, Dim] = field(default_factory=dict)
    """The values that symbols take when it ends."""

    def expand_maps(self, expand: Callable[[Map], Sequence[Map]]) -> None:
        """Put the steps that `expand` gives in the place of each `Map`, in inner bodies too."""
        steps: list[Step] = []
        for step in self.steps:
            for inner in step.bodies():
                inner.expand_maps(expand)
            steps += expand(step) if isinstance(step, Map) else [step]
        self.steps = steps

    def outer_reads(self) -> set[Buffer]:
        used = {buffer for step in self.steps for buffer in step.reads()} | {source for source, _ in self.moves}
        return used - {buffer for step in self.steps for buffer in step.writes()}


TILE = sizes.symbol("tile")
"""In the body of a `Tiled` step, the tile's number."""


class TiledOperand(NamedTuple):
    buffer: Buffer
    stride: int
    """The elements from one tile's start to the next one's."""
    is_written: bool


@dataclass(eq=False)
class Tiled(Step):
    """Runs a body once for each tile, on any thread.

    The body is closed, and its memory is planned: its arguments are the operands, and its arena is the thread's own.
    """

    count: int
    operands: Sequence[TiledOperand]
    body: Body
    location: Location | None = None

    def reads(self) -> Iterator[Buffer]:
        return (operand.buffer for operand in self.operands if not operand.is_written)

    def writes(self) -> Iterator[Buffer]:
        return (operand.buffer for operand in self.operands if operand.is_written)


class Compound(Step):
    is_barrier = True
    condition: BufferView
    targets: Sequence[Buffer]

    def reads(self) -> Iterator[Buffer]:
        yield self.condition.buffer
        for body in self.bodies():
            yield from body.outer_reads()

    def writes(self) -> Iterator[Buffer]:
        return iter(self.targets)


@dataclass(eq=False)
class Branch(Compound):
    condition: BufferView
    arms: Sequence[Body]
    targets: Sequence[Buffer]

    @property
    def can_fail(self) -> bool:  # type: ignore[override]
        return any(step.can_fail or isinstance(step, Reserve) for arm in self.arms for step in arm.steps)

    def bodies(self) -> Sequence[Body]:
        return self.arms


@dataclass(eq=False)
class Loop(Compound):
    """Earlier steps have filled the targets, the condition among them, and each iteration replaces them."""

    condition: BufferView
    body: Body
    targets: Sequence[Buffer]
    can_fail = True  # by Ctrl-C

    def bodies(self) -> Sequence[Body]:
        return (self.body,)


@dataclass(eq=False)
class Schedule:
    inputs: list[BufferView]
    body: Body
    results: list[BufferView]
    """Each fills its buffer."""
    overwritten: dict[Buffer, Buffer]
    """For each result that may take an input's memory, that input."""
    allocated: list[Buffer] = field(default_factory=list)
    """The outputs that the caller allocates, and passes after the inputs."""
    arena_bytes: int = 0
    slot_count: int = 0

    def __str__(self) -> str:
        from oarlock.compiler.schedule.printer import to_text

        return to_text(self)
