"""Walks a block, giving each operation to its rule, and collects the steps that the rules ask for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Buffer, BufferView, ConstantMemory, Order, dense_view, sequential
from oarlock.core.primitive import primitive_of
from oarlock.core.tensor import Array
from oarlock.ir import (
    Block,
    Dim,
    DType,
    Kind,
    Location,
    OpDef,
    Operation,
    SequenceType,
    Shape,
    TensorType,
    Type,
    Value,
    dtypes,
)
from oarlock.ir.types import bindings

Rule = Callable[..., Any]
"""Takes the builder, an operation and its operands' views. Gives the result's view, or a list of views."""
HANDLE = TensorType(dtypes.int64, ())
"""How a sequence is held: as the address of the runtime's structure."""
COUNTING = object()
"""The place of a buffer that is never stored, in which each element is its own position."""

_RULES: dict[OpDef | Kind, Rule] = {}


def lowers(*subjects: OpDef | Kind) -> Callable[[Rule], Rule]:
    """Register the rule for some operations, or for those of a kind that have none of their own."""

    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(subjects, rule))
        return rule

    return register


def has_arithmetic(dtype: DType) -> bool:
    """Whether kernels compute with it. The others they only move around."""
    return not (dtype.is_complex or dtype.is_float8)


def _rule_for(op: Operation) -> Rule:
    kind = op.definition.kind
    computes = op.does_arithmetic and not op.definition.regroups_parts
    if computes and not all(has_arithmetic(value.type.dtype) for value in (*op.operands, *op.results)):
        return _RULES[Kind.HOST]
    if op.definition in _RULES:
        return _RULES[op.definition]
    if kind in _RULES and (kind is not Kind.REDUCTION or primitive_of(op).combines_with):
        return _RULES[kind]
    raise NotImplementedError(f"{op.name} has no native code; give it a `lowering`, or the kind HOST")


def stored_type(type_: Type) -> TensorType:
    return HANDLE if isinstance(type_, SequenceType) else type_


def access(view: BufferView, order: Order, lookup: S.Lookup | None = None) -> S.Access:
    return S.Access(view.buffer, view.offset, view.pattern(order), lookup)


def load(view: BufferView, order: Order, lookup: S.Lookup | None = None) -> S.Term:
    buffer = view.buffer
    if isinstance(buffer.place, ConstantMemory) and buffer.size == 1 and not buffer.dtype.is_complex:
        return S.Term(S.LITERAL, buffer.dtype, (), buffer.place.array.tobytes())
    if buffer.place is COUNTING and lookup is None:
        return S.Term(S.INDEX, dtypes.int64, (), (view.offset, view.pattern(order)))
    return S.Term(S.LOAD, buffer.dtype, (), access(view, order, lookup))


def constant_view(array: Array) -> BufferView:
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    data = np.ascontiguousarray(array.transpose(order))
    return dense_view(dtypes.BY_NUMPY[array.dtype], array.shape, order, ConstantMemory(data))


def counting_view(offset: Dim, shape: Shape) -> BufferView:
    return BufferView(Buffer(dtypes.int64, -1, COUNTING), offset, shape, (1,) * len(shape))


def recast(x: BufferView, shape: Shape) -> BufferView:
    """A contiguous view under a shape that holds as many elements, although the symbols do not show it."""
    return dense_view(x.buffer.dtype, shape)._replace(buffer=x.buffer, offset=x.offset)


class ScheduleBuilder:
    """Collects the steps of one block."""

    def __init__(self, symbols: set[str]) -> None:
        self.symbols = symbols
        """Those that have a value by now."""
        self.steps: list[S.Step] = []
        self.temporaries: set[Buffer] = set()
        self.views: dict[Value, BufferView] = {}
        self.last_use: dict[Value, int] = {}
        self.use_counts: Counter[Value] = Counter()
        self.slices: dict[Buffer, list[Value]] = {}
        """The values that view a part of each buffer."""
        self.transposed_uses: Counter[BufferView] = Counter()
        self._copies: dict[BufferView, BufferView] = {}
        self.position = 0
        self.location: Location | None = None

    def block(self, block: Block, arguments: Sequence[BufferView]) -> list[BufferView]:
        self.views.update(zip(block.arguments, arguments, strict=True))
        self.last_use = {value: position for position, op in enumerate(block.ops) for value in op.operands}
        self.last_use.update(dict.fromkeys(block.results, len(block.ops)))
        self.use_counts = Counter([*[value for op in block.ops for value in op.operands], *block.results])
        for self.position, op in enumerate(block.ops):
            self.location = op.location
            operands = [self.views[value] for value in op.operands]
            results = _rule_for(op)(self, op, *operands)
            for value, view in zip(op.results, [results] if isinstance(results, BufferView) else results, strict=True):
                self.views[value] = view
                if op.definition.kind is Kind.VIEW and view.numel != view.buffer.size:
                    self.slices.setdefault(view.buffer, []).append(value)
        return [self.views[value] for value in block.results]

    # Building blocks

    def new(self, dtype: DType, shape: Shape, order: Order | None = None) -> BufferView:
        view = dense_view(dtype, tuple(shape), order)
        self.temporaries.add(view.buffer)
        return view

    def store(
        self,
        out: BufferView,
        order: Order,
        node: S.Term,
        *,
        lookup: S.Lookup | None = None,
        combine: str | None = None,
        **options: Any,
    ) -> BufferView:
        if out.numel != 0:
            store = S.Store(access(out, order, lookup), node, combine)
            self.steps.append(S.Map(out.numel, [store], location=self.location, **options))
        return out

    def piece(self, place: BufferView, order: Order, source: BufferView) -> None:
        if place.numel != 0:
            store = S.Store(access(place, order), load(source, order), is_piece=True)
            self.steps.append(S.Map(place.numel, [store], location=self.location))

    def copy(self, view: BufferView, order: Order | None = None, **options: Any) -> BufferView:
        order = range(len(view.shape)) if order is None else order
        return self.store(self.new(view.buffer.dtype, view.shape, order), order, load(view, order), **options)

    def shared_copy(self, view: BufferView) -> BufferView:
        """A contiguous copy that is made once for all who ask."""
        if view not in self._copies:
            self._copies[view] = self.copy(view)
        return self._copies[view]

    def in_memory(self, view: BufferView) -> BufferView:
        return self.copy(view, view.order()) if view.buffer.place is COUNTING else view

    def contiguous(self, view: BufferView) -> BufferView:
        is_dense = view.pattern(range(len(view.shape))) == sequential(view.numel)
        return self.in_memory(view) if is_dense else self.copy(view)

    def owned(self, view: BufferView, order: Order, unless: Sequence[Buffer] = ()) -> BufferView:
        """The view as a whole buffer that this block made, with its axes in this order."""
        is_ready = view.buffer in self.temporaries and view.fills_buffer(order) and view.buffer not in unless
        return view if is_ready else self.copy(view, order)

    def updatable(self, base: BufferView, like: BufferView) -> BufferView:
        """A copy of `base` to write into. The memory planner drops the copy if nothing reads `base` later."""
        if base.spread <= 1:
            return self.copy(base, like.order())
        for value in self.slices.pop(base.buffer, ()):  # small views that outlive the update get their own memory
            view = self.views[value]
            if self.last_use.get(value, -1) > self.position and 2 * view.spread <= base.spread:
                self.views[value] = self.copy(view, view.order())
        return self.copy(base, base.order(), replaces=base.buffer)

    def reduce(self, x: BufferView, shape: Shape, combine: str) -> BufferView:
        order = x.order()
        out = self.new(x.buffer.dtype, shape, order)
        if x.numel == 0:
            return self.store(out, order, S.Term(S.LITERAL, x.buffer.dtype, (), S.identity_of(combine, x.buffer.dtype)))
        self.fold_into(out.broadcast(x.shape), order, load(x, order), combine)
        return out

    def fold_into(self, total: BufferView, order: Order, term: S.Term, combine: str) -> None:
        """A reduction. `total` has the loops' shape, with a stride of 0 along those that it folds."""
        store = S.Store(access(total, order), term, combine, is_reduction=True)
        self.steps.append(S.Map(total.numel, [store], location=self.location))

    def call(self, routine: str, *arguments: Any, **options: Any) -> None:
        self.steps.append(S.Call(routine, arguments, location=self.location, **options))

    def unbound(self, declared: Sequence[Type], actual: Sequence[Any]) -> dict[str, Dim]:
        """Values for the symbols in the declared types that have none yet."""
        pairs = [pair for type_, view in zip(declared, actual) for pair in bindings(type_, view)]
        return {name: size for name, size in reversed(pairs) if name not in self.symbols}
