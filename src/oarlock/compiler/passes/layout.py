"""Turns a block into a schedule, choosing each value's layout in memory.

Views cost nothing: they only change strides. An elementwise result takes the layout of its largest operand,
and a convolution's result is channels-last, so a network stays channels-last from its first convolution on
although its shapes say NCHW.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.compiler.passes.contraction_axes import FEW_ROWS, classify_axes, depth_splits
from oarlock.compiler.passes.decompose import does_arithmetic
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Argument, Buffer, Constant, View, coalesce, dense_view
from oarlock.core import primitives as P
from oarlock.core.control.branch import if_else
from oarlock.core.control.loop import while_loop
from oarlock.core.dispatch import Kind
from oarlock.core.primitives.rules import replaced
from oarlock.ir import Block, Dim, DType, Location, Operation, SequenceType, Shape, TensorType, Value, dtypes, sizes
from oarlock.ir.types import bindings

Order = Sequence[int]
_BORDERS_FROM = 1 << 14
"""For fewer elements, filling a whole buffer is quicker than calling a kernel for each border."""
_HANDLE = TensorType(dtypes.int64, ())
"""How a sequence is held: as the address of the runtime's structure."""


def lay_out(block: Block, orders: Sequence[Order], overwrites: Mapping[int, int]) -> S.Schedule:
    """`orders` gives each input's axes, outermost in memory first."""
    inputs = [
        dense_view(value.type.dtype, value.type.shape, order, Argument(number))
        for number, (value, order) in enumerate(zip(block.arguments, orders, strict=True))
    ]
    lowering = _Lowering(set(sizes.symbols_of(tuple(value.type for value in block.arguments))))
    results, overwritten = lowering.block(block, inputs), {}
    for number, view in enumerate(results):
        if number in overwrites:
            target = inputs[overwrites[number]]
            if view != target:
                view = lowering.owned(view, target.order(), unless=[result.buffer for result in results[:number]])
                overwritten[view.buffer] = target.buffer
        elif not view.fills_buffer(view.order()) or any(view.buffer is inputs[n].buffer for n in overwrites.values()):
            view = lowering.copy(view, view.order())
        results[number] = view
    # A result that shares a buffer with one that overwrites an input would change with that input.
    results = [
        v if n in overwrites or v.buffer not in overwritten else lowering.copy(v, v.order())
        for n, v in enumerate(results)
    ]
    return S.Schedule(inputs, S.Body(lowering.steps), results, overwritten)


def _stored_type(type_: Any) -> TensorType:
    return _HANDLE if isinstance(type_, SequenceType) else type_


def _access(view: View, order: Order, lookup: S.Lookup | None = None) -> S.Access:
    return S.Access(view.buffer, view.offset, view.pattern(order), lookup)


def _load(view: View, order: Order, lookup: S.Lookup | None = None) -> S.Node:
    buffer = view.buffer
    if isinstance(buffer.place, Constant) and buffer.size == 1 and not buffer.dtype.is_complex:
        return S.Node(S.LITERAL, buffer.dtype, (), buffer.place.array.tobytes())
    if buffer.place is _COUNTING and lookup is None:
        return S.Node(S.INDEX, dtypes.int64, (), (view.offset, view.pattern(order)))
    return S.Node(S.LOAD, buffer.dtype, (), _access(view, order, lookup))


_COUNTING = object()
"""The place of a buffer that is never stored, in which each element is its own position."""


def _leading_order(views: Sequence[View]) -> tuple[int, ...]:
    return max(views, key=lambda view: view.spread if view.buffer.place is not _COUNTING else 0).order()


def _constant_view(array: Any) -> View:
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    data = np.ascontiguousarray(array.transpose(order))
    return dense_view(dtypes.BY_NUMPY[array.dtype], array.shape, order, Constant(data))


class _Lowering:
    def __init__(self, symbols: set[str]) -> None:
        self.symbols = symbols
        """Those that have a value by now."""
        self.steps: list[S.Step] = []
        self.temporaries: set[Buffer] = set()
        self.views: dict[Value, View] = {}
        self.last_use: dict[Value, int] = {}
        self.slices: dict[Buffer, list[Value]] = {}
        self.transposed_uses: Counter[View] = Counter()
        self.transposed: dict[View, View] = {}
        self.position = 0
        self.location: Location | None = None

    def block(self, block: Block, arguments: Sequence[View]) -> list[View]:
        self.views.update(zip(block.arguments, arguments, strict=True))
        self.last_use = {value: position for position, op in enumerate(block.ops) for value in op.operands}
        self.last_use.update(dict.fromkeys(block.results, len(block.ops)))
        for self.position, op in enumerate(block.ops):
            self.location = op.location
            operands = [self.views[value] for value in op.operands]
            results = self._rule(op)(self, op, *operands)
            for value, view in zip(op.results, [results] if isinstance(results, View) else results, strict=True):
                self.views[value] = view
                if op.definition.kind is Kind.VIEW and view.numel != view.buffer.size:
                    self.slices.setdefault(view.buffer, []).append(value)
        return [self.views[value] for value in block.results]

    def _rule(self, op: Operation) -> Callable[..., Any]:
        kind = op.definition.kind
        is_complex = any(value.type.dtype.is_complex for value in (*op.operands, *op.results))
        if kind is Kind.HOST or (is_complex and does_arithmetic(op)):
            return _Lowering.host
        if op.definition in _RULES:
            return _RULES[op.definition]
        if kind is Kind.ELEMENTWISE:
            return _Lowering.elementwise
        if kind is Kind.REDUCTION and op.definition.combines_with:
            return _Lowering.reduction
        raise NotImplementedError(f"{op.name} has no native code; give it a `lowering`, or the kind HOST")

    # Building blocks

    def new(self, dtype: DType, shape: Any, order: Order | None = None) -> View:
        view = dense_view(dtype, tuple(shape), order)
        self.temporaries.add(view.buffer)
        return view

    def store(
        self, out: View, order: Order, node: S.Node, *, lookup: Any = None, combine: str | None = None, **options: Any
    ) -> View:
        if out.numel != 0:
            store = S.Store(_access(out, order, lookup), node, combine)
            self.steps.append(S.Map(out.numel, [store], location=self.location, **options))
        return out

    def piece(self, place: View, order: Order, source: View) -> None:
        if place.numel != 0:
            store = S.Store(_access(place, order), _load(source, order), is_piece=True)
            self.steps.append(S.Map(place.numel, [store], location=self.location))

    def copy(self, view: View, order: Order | None = None, **options: Any) -> View:
        order = range(len(view.shape)) if order is None else order
        return self.store(self.new(view.buffer.dtype, view.shape, order), order, _load(view, order), **options)

    def in_memory(self, view: View) -> View:
        return self.copy(view, view.order()) if view.buffer.place is _COUNTING else view

    def contiguous(self, view: View) -> View:
        is_dense = view.pattern(range(len(view.shape))) == coalesce([(view.numel, 1)])
        return self.in_memory(view) if is_dense else self.copy(view)

    def owned(self, view: View, order: Order, unless: Sequence[Buffer] = ()) -> View:
        """The view as a whole buffer that this block made, with its axes in this order."""
        is_ready = view.buffer in self.temporaries and view.fills_buffer(order) and view.buffer not in unless
        return view if is_ready else self.copy(view, order)

    def updatable(self, base: View, like: View) -> View:
        """A copy of `base` to write into. The memory planner drops the copy if nothing reads `base` later."""
        if base.spread <= 1:
            return self.copy(base, like.order())
        for value in self.slices.pop(base.buffer, ()):  # small views that outlive the update get their own memory
            view = self.views[value]
            if self.last_use.get(value, -1) > self.position and 2 * view.spread <= base.spread:
                self.views[value] = self.copy(view, view.order())
        return self.copy(base, base.order(), replaces=base.buffer)

    def call(self, routine: str, *arguments: Any, **options: Any) -> None:
        self.steps.append(S.Call(routine, arguments, location=self.location, **options))

    def unbound(self, declared: Sequence[Any], actual: Sequence[Any]) -> dict[str, Dim]:
        """Values for the symbols in the declared types that have none yet."""
        pairs = [pair for type_, view in zip(declared, actual) for pair in bindings(type_, view)]
        return {name: size for name, size in reversed(pairs) if name not in self.symbols}

    # One rule for each kind of operation

    def elementwise(self, op: Operation, *operands: View) -> View:
        shape, dtype = op.result.type.shape, op.result.type.dtype
        views = [view.broadcast(shape) for view in operands]
        order = _leading_order(views)
        node = S.Node(op.name, dtype, tuple(_load(view, order) for view in views), op if op.can_fail else None)
        return self.store(self.new(dtype, shape, order), order, node, checks=[node] if op.can_fail else [])

    def reduction(self, op: Operation, x: View) -> View:
        return self.reduce(x, op.result.type.shape, op.definition.combines_with.name)

    def reduce(self, x: View, shape: Any, combine: str) -> View:
        order = x.order()
        out = self.new(x.buffer.dtype, shape, order)
        if x.numel == 0:
            return self.store(out, order, S.Node(S.LITERAL, x.buffer.dtype, (), S.identity_of(combine, x.buffer.dtype)))
        store = S.Store(_access(out.broadcast(x.shape), order), _load(x, order), combine, is_reduction=True)
        self.steps.append(S.Map(x.numel, [store], location=self.location))
        return out

    def reshape(self, op: Operation, x: View) -> View:
        shape = op.result.type.shape
        return x.reshaped(shape) or self._recast(self.contiguous(x), shape)

    def _recast(self, x: View, shape: Any) -> View:
        """A contiguous view under a shape that holds as many elements, although the symbols do not show it."""
        return dense_view(x.buffer.dtype, shape)._replace(buffer=x.buffer, offset=x.offset)

    def windows(self, op: Operation, x: View) -> View:
        return _windows_of(x, op.result.type.shape, op.attrs)

    def overlap_add(self, op: Operation, x: View) -> View:
        out = self.copy(_constant_view(np.zeros((), x.buffer.dtype.numpy)).broadcast(op.result.type.shape))
        self.store(_windows_of(out, x.shape, op.attrs), x.order(), _load(x, x.order()), combine=P.add.name)
        return out

    def concatenate(self, op: Operation, *parts: View) -> View:
        axis, order = op.attrs["axis"], _leading_order(parts)
        if all(part.shape[axis] == 1 for part in parts):  # stacking: keep each part in one piece if the shape does
            order = (
                tuple(range(len(order))) if list(order) == sorted(order) else (axis, *(a for a in order if a != axis))
            )
        out, start = self.new(op.result.type.dtype, op.result.type.shape, order), 0
        for part in parts:
            place = out.sliced(replaced((0,) * len(order), axis, start), part.shape, (1,) * len(order))
            self.piece(place, order, part)
            start += part.shape[axis]
        return out

    def update_slice(self, op: Operation, base: View, update: View) -> View:
        is_padding = base.spread <= 1 and set(op.attrs["steps"]) == {1} and not op.symbols()
        if is_padding and not sizes.symbols_of(update.shape) and update.spread >= _BORDERS_FROM:
            return self._padded(update, op.attrs["starts"], base)
        if update.buffer is base.buffer:
            update = self.copy(update, update.order())
        out = self.updatable(base, update)
        self.store(
            out.sliced(op.attrs["starts"], update.shape, op.attrs["steps"]), out.order(), _load(update, out.order())
        )
        return out

    def _padded(self, inside: View, starts: Shape, fill: View) -> View:
        """Fills only the borders, so that whatever computes the inside can write it straight into place."""
        order, ones = inside.order(), (1,) * len(starts)
        out = rest = self.new(fill.buffer.dtype, fill.shape, order)
        for axis in order:
            end = starts[axis] + inside.shape[axis]
            parts = [(0, starts[axis]), (end, out.shape[axis] - end), (starts[axis], inside.shape[axis])]
            *borders, rest = [
                rest.sliced(replaced([0] * len(ones), axis, at), replaced(rest.shape, axis, n), ones) for at, n in parts
            ]
            for border in borders:
                self.piece(border, order, fill._replace(shape=border.shape))
        self.piece(rest, order, inside)
        return out

    def _looked_up(self, table: View, index: View, axis: int, shape: Any, order: Order) -> tuple[View, S.Lookup]:
        along = self.in_memory(index)
        along = along._replace(shape=shape, strides=replaced((0,) * len(shape), axis, along.strides[0]))
        lookup = S.Lookup(_access(along, order), table.strides[axis], table.shape[axis])
        return table._replace(shape=shape, strides=replaced(table.strides, axis, 0)), lookup

    def gather(self, op: Operation, table: View, index: View) -> View:
        shape, order, table = op.result.type.shape, table.order(), self.in_memory(table)
        rest, lookup = self._looked_up(table, index, op.attrs["axis"], shape, order)
        return self.store(self.new(table.buffer.dtype, shape, order), order, _load(rest, order, lookup))

    def scatter(self, op: Operation, base: View, index: View, updates: View) -> View:
        if updates.buffer is base.buffer:
            updates = self.copy(updates, updates.order())
        out = self.updatable(base, updates)
        rest, lookup = self._looked_up(out, index, op.attrs["axis"], updates.shape, out.order())
        combine = P.add.name if op.attrs["accumulate"] else None
        self.store(rest, out.order(), _load(updates, out.order()), lookup=lookup, combine=combine)
        return out

    def cumulative_sum(self, op: Operation, x: View) -> View:
        axis, order, zeros, ones = op.attrs["axis"], x.order(), (0,) * len(x.shape), (1,) * len(x.shape)
        out, shape = self.updatable(x, x), replaced(x.shape, axis, sizes.maximum(x.shape[axis] - 1, 0))
        earlier, later = out.sliced(zeros, shape, ones), out.sliced(replaced(zeros, axis, 1), shape, ones)
        self.store(later, order, _load(earlier, order), combine=P.add.name, is_serial=True)
        return out

    def contraction(self, op: Operation, x: View, y: View) -> View:
        dtype, shape = op.result.type.dtype, op.result.type.shape
        left, right, batch, rows, column, depth = classify_axes(op, self.in_memory(x), self.in_memory(y))
        if column.right not in (0, 1) and sizes.is_nonnegative(FEW_ROWS - sizes.product(axis.size for axis in rows)):
            self.transposed_uses[y] += 1
            if op.definition is P.matrix_product and right == y and self.transposed_uses[y] > 1:  # as in a recurrence
                if y not in self.transposed:
                    self.transposed[y] = self.copy(y)
                left, right, batch, rows, column, depth = classify_axes(op, self.in_memory(x), self.transposed[y])
        splits = depth_splits(batch, rows, column, depth)
        if any(axis.size == 0 for axis in depth) or op.result.type.numel == 0:
            return _constant_view(np.zeros((), dtype.numpy)).broadcast(shape)
        out = self.new(dtype, (splits, *shape))
        epilogue = S.Map(out.numel, [S.Store(_access(out, range(len(out.shape))), S.Node(S.PRODUCT, dtype))])
        self.steps.append(S.Contraction(left, right, batch, rows, column, depth, epilogue, splits, self.location))
        return self._recast(out if splits == 1 else self.reduce(out, (1, *shape), P.add.name), shape)

    def transform(self, op: Operation, x: View) -> View:
        """One iteration loads a whole tile, multiplies it in registers, and stores it."""
        axes, out = op.attrs["axes"], self.new(*op.result.type)
        others = [axis for axis in range(len(x.shape)) if axis not in axes]

        def accesses(view: View) -> Any:
            found = np.empty([view.shape[axis] for axis in axes], object)  # type: ignore[arg-type]
            pattern = view.pattern(others)
            for index in np.ndindex(found.shape):
                offset = view.offset + sum(at * view.strides[axis] for at, axis in zip(index, axes))
                found[index] = S.Access(view.buffer, offset, pattern)
            return found

        nodes = np.frompyfunc(lambda access: S.Node(S.LOAD, x.buffer.dtype, (), access), 1, 1)(accesses(x))
        for axis, matrix in enumerate(op.attrs["matrices"]):
            nodes = np.apply_along_axis(functools.partial(_combinations, matrix), axis, nodes)
        stores = [S.Store(access, node, is_piece=True) for access, node in zip(accesses(out).flat, nodes.flat)]
        if out.numel != 0:
            self.steps.append(S.Map(sizes.product(x.shape[axis] for axis in others), stores, location=self.location))
        return out

    def host(self, op: Operation, *operands: View) -> list[View]:
        self.steps.append(
            S.HostCall(op, [self.contiguous(view) for view in operands], op.symbols() - self.symbols, self.location)
        )
        self.symbols |= op.symbols()
        results = [self.new(value.type.dtype, value.type.shape) for value in op.results]
        self.steps.append(S.HostResults(results))
        return results

    def define_size(self, op: Operation, count: View) -> View:
        for name in self.unbound([op.result.type], [op.result.type]):
            self.call("load_size", self.in_memory(count), S.Output(name), is_barrier=True)
            self.symbols.add(name)
        return self.new(dtypes.bool_, op.result.type.shape)

    def require_size(self, op: Operation) -> list[View]:
        self.call(
            "require_size", op.attrs["size"], int(op.attrs["relation"] == "=="), op, can_fail=True, is_barrier=True
        )
        return []

    def sequence_call(self, routine: str, *arguments: Any, **options: Any) -> View:
        out = self.new(*_HANDLE)
        self.call(
            routine, S.Output(out), *[self.contiguous(a) if isinstance(a, View) else a for a in arguments], **options
        )
        return out

    def sequence_write(self, op: Operation, items: View, index: View, item: View) -> View:
        nbytes = item.numel * item.buffer.dtype.itemsize
        return self.sequence_call(
            "sequence_write", items, index, item, nbytes, len(item.shape), *item.shape, can_fail=True
        )

    def sequence_read(self, op: Operation, items: View, index: View) -> View:
        type_ = _stored_type(op.result.type)
        item = self.sequence_call("sequence_find", items, index, int(op.can_fail), op, can_fail=op.can_fail)
        for axis, size in enumerate(type_.shape):
            if isinstance(size, sizes.Size) and size.is_symbol and size.text not in self.symbols:
                self.call("item_size", item, axis, S.Output(size.text), is_barrier=True)
                self.symbols.add(size.text)
        out = self.new(*type_)
        self.call("item_copy", item, S.Output(out), out.buffer.nbytes)
        return out

    def sequence_holds(self, op: Operation, items: View, index: View) -> View:
        out = self.new(dtypes.bool_, ())
        self.call("item_exists", self.sequence_call("sequence_find", items, index, 0, op), S.Output(out))
        return out

    def sequence_add(self, op: Operation, a: View, b: View) -> View:
        depth, element = 0, op.result.type.element
        while isinstance(element, SequenceType):
            depth, element = depth + 1, element.element
        return self.sequence_call(
            "sequence_add", a, b, depth, S.SUMMABLE.index(dtypes.real_part_of(op.result.type.dtype)), can_fail=True
        )

    def _body(self, region: Block, arguments: Sequence[View], symbols: set[str]) -> tuple[_Lowering, list[View]]:
        inner = _Lowering(self.symbols | symbols)
        return inner, inner.block(region, arguments)

    def branch(self, op: Operation, condition: View, *captured: View) -> list[View]:
        lowered = [self._body(region, captured, set()) for region in op.regions]
        types = [_stored_type(value.type) for value in op.results]
        targets = [self.new(*type_, view.order()) for type_, view in zip(types, lowered[0][1])]
        arms = []
        for inner, results in lowered:
            moves = [
                (inner.owned(view, target.order()).buffer, target.buffer) for view, target in zip(results, targets)
            ]
            arms.append(S.Body(inner.steps, moves, self.unbound(types, results)))
        self.symbols |= arms[0].sizes.keys()
        self.steps.append(S.Branch(self.in_memory(condition), arms, [target.buffer for target in targets]))
        return targets

    def loop(self, op: Operation, *operands: View) -> list[View]:
        (region,), count = op.regions, 1 + len(op.results)
        types = [TensorType(dtypes.bool_, ()), *[_stored_type(value.type) for value in region.arguments[: count - 1]]]
        before = self.unbound(types, operands)
        orders = [view.order() for view in operands[:count]]
        if before:
            self.steps.append(S.SetSizes(before))
        carries = [
            self.copy(view._replace(shape=type_.shape), order, replaces=view.buffer)
            for type_, view, order in zip(types, operands, orders)
        ]
        inner, results = self._body(region, [*carries[1:], *operands[count:]], set(before))
        moves = [
            (inner.owned(view, order).buffer, carry.buffer)
            for view, carry, order in zip(results, carries, orders)
            if view != carry
        ]
        finals = [_stored_type(value.type) for value in op.results]
        after = self.unbound(finals, carries[1:])
        body = S.Body(inner.steps, moves, self.unbound(types, results))
        self.steps.append(S.Loop(carries[0], body, [carry.buffer for carry in carries]))
        if after:
            self.steps.append(S.SetSizes(after))
            self.symbols |= after.keys()
        return carries[1:]


def _windows_of(x: View, shape: Any, attrs: Mapping[str, Any]) -> View:
    first, *spatial, last = x.strides
    scaled = [stride * factor for name in ("strides", "dilations") for stride, factor in zip(spatial, attrs[name])]
    return View(x.buffer, x.offset, shape, (first, *scaled, last))


def _combinations(matrix: Sequence[Sequence[float]], nodes: Sequence[S.Node]) -> Any:
    """The product of a matrix and a vector of nodes, leaving out what zeros and ones would do."""
    dtype, sums = nodes[0].dtype, []
    for row in matrix:
        total = None
        for factor, node in sorted(zip(row, nodes), key=lambda term: term[0] != 1):
            if factor == 1 and total is None:
                total = node
            elif factor != 0:
                pair = _literal(factor, dtype), node
                total = (
                    S.Node(P.multiply_add.name, dtype, (*pair, total))
                    if total
                    else S.Node(P.multiply.name, dtype, pair)
                )
        sums.append(total)
    return np.array(sums, object)


@functools.lru_cache(maxsize=256)
def _literal(number: float, dtype: DType) -> S.Node:
    return S.Node(S.LITERAL, dtype, (), np.array(number, dtype.numpy).tobytes())


def _counting_view(offset: Dim, shape: Any) -> View:
    return View(Buffer(dtypes.int64, -1, _COUNTING), offset, shape, (1,) * len(shape))


_RULES: dict[Any, Callable[..., Any]] = {
    P.constant: lambda _, op: _constant_view(op.attrs["value"]),
    P.iota: lambda _, op: _counting_view(0, op.result.type.shape),
    P.size_value: lambda _, op: _counting_view(op.attrs["size"], ()),
    P.broadcast: lambda _, op, x: x.broadcast(op.result.type.shape),
    P.transpose: lambda _, op, x: x.transposed(op.attrs["perm"]),
    P.strided_slice: lambda _, op, x: x.sliced(**op.attrs),
    P.reshape: _Lowering.reshape,
    P.windows: _Lowering.windows,
    P.overlap_add: _Lowering.overlap_add,
    P.concatenate: _Lowering.concatenate,
    P.update_slice: _Lowering.update_slice,
    P.gather: _Lowering.gather,
    P.scatter: _Lowering.scatter,
    P.cumulative_sum: _Lowering.cumulative_sum,
    P.matrix_product: _Lowering.contraction,
    P.contract: _Lowering.contraction,
    P.transform: _Lowering.transform,
    P.define_size: _Lowering.define_size,
    P.require_size: _Lowering.require_size,
    P.sequence_empty: lambda _, op: _constant_view(np.zeros((), np.int64)),
    P.sequence_length: lambda self, op, items: self.sequence_call("sequence_length", items),
    P.sequence_holds: _Lowering.sequence_holds,
    P.sequence_write: _Lowering.sequence_write,
    P.sequence_read: _Lowering.sequence_read,
    P.sequence_read_gradient: _Lowering.sequence_read,
    P.sequence_add: _Lowering.sequence_add,
    if_else: _Lowering.branch,
    while_loop: _Lowering.loop,
}
