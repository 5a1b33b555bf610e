"""Appends operations to blocks, importing what they use from outside."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oarlock.core import intrinsics
from oarlock.core.autodiff.tape import Edge, Leaf
from oarlock.core.errors import CaptureError
from oarlock.core.state import local
from oarlock.core.tensor import Tensor, wrap
from oarlock.core.weak_link import fields_were_replaced
from oarlock.ir import (
    Attributes,
    Block,
    Location,
    OpenBlock,
    Operation,
    Size,
    TensorType,
    Type,
    Value,
    dtypes,
    sizes,
)
from oarlock.ir.location import user_location

if TYPE_CHECKING:
    from oarlock.core.dispatch import Op


class Import(NamedTuple):
    """Something from outside a block, which it takes as an argument."""

    argument: Value
    tensor: Tensor
    value: Any
    edge: Edge | None
    stamp: int


class Frame:
    """A block under construction."""

    def __init__(self) -> None:
        self.block = OpenBlock()
        self.carries_gradient: dict[Value, bool] = {}
        """Has every value of the block. A use that must not pass a gradient on goes through `detach`."""
        self.imports: dict[Hashable, Import] = {}
        self.undo: dict[int, tuple[Tensor, dict[str, object]]] = {}
        """Each outside cell that was changed here, with its fields as they were."""
        self.shared: dict[Hashable, Any] = {}
        """Results that need not be recorded twice."""
        self.bumps: list[list[int]] = []
        """The version counters that in-place operations advanced here."""

    def argument(self, type_: Type, *, tracked: bool = False) -> Tensor:
        value = self.block.add_argument(type_)
        self.carries_gradient[value] = tracked
        return wrap(value, (Leaf(), 0) if tracked else None)

    def roll_back(self) -> None:
        for tensor, fields in self.undo.values():
            restore(tensor, fields)
        while self.bumps:
            self.bumps.pop()[0] -= 1


def restore(tensor: Tensor, fields: dict[str, object]) -> None:
    """Give a cell these fields. It keeps its value if they have none, as when a graph may be overwriting that."""
    version = tensor._version  # the tape may have begun to watch it since
    tensor.__dict__ = dict(fields) if "raw_value" in fields else fields | {"raw_value": tensor.raw_value}
    if version is not None:
        tensor._version = version
    fields_were_replaced(tensor)


class BlockBuilder:
    """The blocks being built, innermost last."""

    merges_duplicates = False
    is_final = False
    """Nothing will differentiate the result, so composites and gradient markers need not be kept."""
    keeps_locations = True

    def __init__(self, outer: BlockBuilder | None = None) -> None:
        self.frames = [Frame()]
        self.hints: dict[str, int] = outer.hints if outer else {}
        """This call's value of each symbol that has one."""
        self.decisions: dict[tuple[Size, str], bool] = outer.decisions if outer else {}
        """What the recording assumed from the hints: (size, "==" or ">=") compared with zero."""
        self.trusts_sizes: bool = outer.trusts_sizes if outer else False
        """Sizes were checked when these operations were first recorded."""
        self.location: Location | None = None
        """Stands in for the user's line while the library derives operations from earlier ones."""

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def is_speculative(self) -> bool:
        """Inside a region, which may not run at all."""
        return len(self.frames) > 1

    @property
    def drops_gradient_markers(self) -> bool:
        """A region keeps them even in a final recording, because its gradient is derived from its block."""
        return self.is_final and not self.is_speculative

    @contextlib.contextmanager
    def deriving(self, location: Location | None) -> Iterator[None]:
        """Record operations that follow from one already checked, as coming from its line."""
        before = self.location, self.trusts_sizes
        self.location, self.trusts_sizes = location or self.location, True
        try:
            yield
        finally:
            self.location, self.trusts_sizes = before

    def apply(self, op: Op, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Any:
        """The dispatcher's other half."""
        for operand in operands:
            if not isinstance(operand, Tensor):
                raise op.bad_operands(operands)
        attrs = {key: item if type(item) is int else unwrap_size(item) for key, item in attrs.items()}
        if (known := op.before_recording(operands, attrs)) is not None:
            return known
        types = [tensor.ir_type for tensor in operands]
        if op.broadcasts and sizes.symbols_of(tuple(types)):
            operands = intrinsics.primitives.aligned(operands, keep_last=op.unbroadcast_axes)
            types = [tensor.ir_type for tensor in operands]
        result_types, regions = op.signature(operands, types, attrs)
        operation, results = self.emit(op, operands, attrs, result_types, regions)
        if local.state.grad_enabled and any(tensor.grad_edge for tensor in operands):
            node = op.attach_recorded(operation, operands, results)
            if node is not None:
                node.location = operation.location
                self.track(results)
                if node.versions:
                    self.saves(operation, [*operands, *results])
        return results[0] if op.result_count == 1 else tuple(results)

    def saves(self, operation: Operation, operands_and_results: Sequence[Tensor]) -> None:
        """The tape has saved some of these tensors for an operation's gradient."""

    def emit(
        self,
        op: Op,
        operands: Sequence[Tensor],
        attrs: Attributes,
        result_types: Sequence[Type],
        regions: Sequence[Block] = (),
    ) -> tuple[Operation, list[Tensor]]:
        """Append an operation as it is, with nothing on the tape."""
        values = [self.operand(tensor) for tensor in operands]
        frame, key = self.frames[-1], None
        if self.merges_duplicates and not (op.defines_sizes or op.communicates):
            key = (op, *values, attribute_key(attrs), *regions)
        operation = frame.shared.get(key)
        if operation is None:
            operation = self.append(Operation(op, values, attrs, result_types, regions, self.where()))
            if key is not None:
                frame.shared[key] = operation
        return operation, [wrap(value) for value in operation.results]

    def append(self, operation: Operation) -> Operation:
        frame = self.frames[-1]
        frame.block.ops.append(operation)
        for value in operation.results:
            frame.carries_gradient[value] = False
        return operation

    def where(self) -> Location | None:
        return (self.location or user_location()) if self.keeps_locations else None

    def track(self, results: Sequence[Tensor]) -> None:
        for tensor in results:
            if tensor.grad_edge is not None:
                self.frames[-1].carries_gradient[tensor.raw_value] = True

    def operand(self, tensor: Tensor) -> Value:
        """A tensor's value, behind a `detach` if the tape would not send a gradient through this use."""
        if tensor.view_link is not None:
            tensor.view_link.refresh(tensor)
        value, frame = self.value_of(tensor), self.frames[-1]
        passes_gradient = tensor.grad_edge and local.state.grad_enabled
        if passes_gradient or not frame.carries_gradient[value] or self.drops_gradient_markers:
            return value
        if value not in frame.shared:
            marker = Operation(intrinsics.primitives.detach, [value], {}, [value.type], (), self.where())
            frame.shared[value] = self.append(marker).result
        return frame.shared[value]  # type: ignore[no-any-return]

    def value_of(self, tensor: Tensor, depth: int = -1) -> Value:
        """A tensor's value in a block, importing it through each enclosing block if it comes from outside."""
        frame, value = self.frames[depth], tensor.raw_value
        is_recorded = type(value) is Value
        if is_recorded and value in frame.carries_gradient:
            return value  # type: ignore[no-any-return]
        is_outermost = frame is self.frames[0]
        if not is_outermost:  # by its name in the enclosing block, so that each value is imported once
            value, is_recorded = self.value_of(tensor, depth - 1), True
        key = (value if is_recorded else (id(tensor), tensor.write_stamp), tensor.grad_edge)
        found = frame.imports.get(key)
        if found is None:
            type_ = self.input_type(tensor) if is_outermost else value.type
            found = frame.imports[key] = Import(
                frame.block.add_argument(type_), tensor, value, tensor.grad_edge, tensor.write_stamp
            )
            frame.carries_gradient[found.argument] = tensor.grad_edge is not None
        return found.argument

    def can_use(self, tensor: Tensor) -> bool:
        """False for one that was made in a block which is closed by now."""
        value = tensor.raw_value
        return type(value) is not Value or any(value in frame.carries_gradient for frame in self.frames)

    def input_type(self, tensor: Tensor) -> Type:
        """The type with which something from outside the whole recording enters it."""
        value = tensor.raw_value
        if type(value) is Value:
            raise CaptureError(
                f"a {value.type} is used outside the graph or the branch that made it",
                user_location(),
                "return it from the branch or loop body instead of storing it elsewhere",
            )
        return TensorType(dtypes.BY_NUMPY[value.dtype], value.shape)

    def before_write(self, tensor: Tensor) -> None:
        frame, value = self.frames[-1], tensor.raw_value
        if id(tensor) not in frame.undo and (type(value) is not Value or value not in frame.carries_gradient):
            frame.undo[id(tensor)] = tensor, dict(vars(tensor))

    def started_gradient(self, tensor: Tensor) -> None:
        """A tensor has just been given `stop_gradient = False`."""
        if type(tensor.raw_value) is Value and tensor.grad_edge and type(tensor.grad_edge[0]) is Leaf:
            tensor.raw_value = self.value_of(tensor)
            self.track([tensor])

    def decide(self, size: Any, relation: str) -> bool | None:
        """Whether `size == 0` or `size >= 0`, going by the hints if need be. None if only a run can tell."""
        if type(size) is int:
            return sizes.holds(size, relation)
        if sizes.is_nonnegative(-size - 1):
            return False
        if sizes.is_nonnegative(size - 1 if relation == "==" else size):
            return relation == ">="
        if not size.symbols <= self.hints.keys():
            return None
        outcome = self.decisions[size, relation] = bool(self.decide(sizes.substitute(size, self.hints), relation))
        return outcome


def unwrap_size(item: Any) -> Any:
    """An attribute as the IR keeps it: user-facing sizes become `ir.Size`s."""
    if type(item) is tuple:
        return tuple([part if type(part) is int else unwrap_size(part) for part in item])
    if isinstance(item, np.generic):
        return item.item()
    return item.as_size() if hasattr(type(item), "as_size") else item


def attribute_key(attrs: Attributes) -> tuple[Hashable, ...]:
    """Hashable, and equal only for attributes that mean the same."""
    return tuple([(name, item if type(item) in (int, tuple) else _exact(item)) for name, item in attrs.items()])


def _exact(item: object) -> Hashable:
    if type(item) is np.ndarray:
        return item.dtype, item.shape, item.tobytes() if item.size <= 64 else id(item)
    return (float, item.hex()) if type(item) is float else item  # tells -0.0 from 0.0
