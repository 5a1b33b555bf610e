"""A recording whose operations go into a `ProgramBody`, where they can be found again and edited."""

from __future__ import annotations

import contextlib
import enum
import weakref
from collections.abc import Iterator, Sequence
from typing import ClassVar

from oarlock.core import primitives as P
from oarlock.core.autodiff.tape import Edge, Leaf
from oarlock.core.errors import CaptureError
from oarlock.core.recording import Recording
from oarlock.core.state import grad_mode, thread_setting
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Operation, Value
from oarlock.ir.location import user_location
from oarlock.ir.sizes import symbols_of
from oarlock.static import boundary
from oarlock.static.body import Point, ProgramBody, nested, open_regions, outside_values, values_defined_by
from oarlock.static.closing import open_copy
from oarlock.static.retaping import tape_of


class OpRole(enum.IntEnum):
    """Which part of a training step an operation belongs to. The numbers are Paddle's."""

    FORWARD = 0
    BACKWARD = 1
    OPTIMIZE = 2


def foreign_value(value: Value) -> CaptureError:
    return CaptureError(
        f"a {value.type} is used outside the program or the branch that made it",
        user_location(),
        "build under the right program_guard, and return what a branch or loop body computes",
    )


class EditableRecording(Recording):
    living: ClassVar[weakref.WeakValueDictionary[int, EditableRecording]] = weakref.WeakValueDictionary()
    """Oldest first."""

    def __init__(self) -> None:
        super().__init__()
        self.body = ProgramBody()
        self.frames[0].block = self.body.root
        self.roles: dict[Operation, OpRole] = {}
        self.role = OpRole.FORWARD
        """That of new operations."""
        self.chunk_id = -1
        """That of new operations, which only labels them."""
        self.notes: dict[Operation, dict[str, object]] = {}
        """Attributes that the user has set on operations, and that do not bear on what they compute."""
        self.aliases: dict[Value, Value] = {}
        """What stands for a value that a pass has replaced, or for one of the program that this was cloned from."""
        self.dormant: dict[Operation, None] = {}
        """Operations that join the program once something uses them: reads of variables, and what passes removed."""
        self.edges: dict[Value, Edge] = {}
        self.cells: dict[Value, Tensor] = {}
        """The first tensor that held each value, which is the one that the user has."""
        self.living[id(self)] = self
        self._placed: list[Operation] | None = None
        self.last_placed: Operation

    def resolved(self, value: Value) -> Value:
        while value in self.aliases:
            value = self.aliases[value]
        return value

    def knows(self, value: Value) -> bool:
        return value in self.frames[0].carries_gradient

    def cell_of(self, value: Value) -> Tensor:
        """A tensor that holds the value: the same one each time, unless that was changed in place."""
        cell = earlier = self.cells.get(value)
        if cell is None or cell.raw_value is not value or cell.view_link is not None:
            cell = self.cells[value] = wrap(value)
            if earlier is not None and earlier.raw_value is value:  # a view, which would follow its parent's changes
                vars(cell).update(earlier.user_attributes(), parked_edge=earlier.parked_edge)
        if cell.grad_edge is None and cell.parked_edge is None and self.frames[0].carries_gradient[value]:
            # A value in a region has no edge of its own, but its uses must pass gradients on.
            cell.grad_edge = self.edges.get(value) or (Leaf(), 0)
        return cell

    def is_leaf(self, value: Value) -> bool:
        """Whether gradients start at a computed value, because the user gave it `stop_gradient = False`."""
        is_computed = value.op is not None and value.op.definition not in boundary.INPUTS
        return is_computed and value in self.edges and isinstance(self.edges[value][0], Leaf)

    def made(self, tensor: Tensor) -> None:
        if not self.is_speculative:
            self.cells.setdefault(tensor.raw_value, tensor)

    def operand(self, tensor: Tensor) -> Value:
        if not self.is_speculative and not self.knows(value := tensor.current_value()):
            raise foreign_value(value)
        return super().operand(tensor)

    def append(self, operation: Operation) -> Operation:
        if self.is_speculative:
            return super().append(operation)
        own = operation
        if operation.regions:  # the tape keeps the original, which is closed and never edited
            own = open_copy(operation, {})
            own.results = operation.results
            for value in own.results:
                value.op = own
        self.place(own)
        self.frames[0].carries_gradient.update(dict.fromkeys(own.results, False))
        return operation

    def place(self, op: Operation, point: Point | None = None) -> Operation:
        """Put an open operation in the program, by default at the insertion point."""
        point = point or self.body.point
        if self.dormant:
            for value in outside_values([op]):
                self.wake(value, point)
        self.body.insert(op, point)
        self.body.is_edited |= point.block is not self.body.root
        for inner in nested([op]):
            self.adopt(inner)
        if self._placed is not None:
            self._placed.append(op)
        self.last_placed = op
        return op

    def take_back(self, ops: Sequence[Operation]) -> None:
        """Undo the placing of operations that nothing else uses yet."""
        for op in reversed(ops):
            self.body.take_back(op)
            del self.roles[op]

    def adopt(self, op: Operation) -> None:
        """Take note of an operation that has just been placed."""
        if self.chunk_id != -1 and op not in self.roles:
            self.notes[op] = {"chunk_id": self.chunk_id}
        self.roles.setdefault(op, self.role)
        carries = self.frames[0].carries_gradient
        passes_on = op.definition is not P.detach and any(carries[value] for value in op.operands)
        for value in values_defined_by(op):
            carries.setdefault(value, value.type.dtype.is_inexact and (passes_on or bool(open_regions(op))))

    def wake(self, value: Value, user: Point) -> None:
        """Bring back the operation that defines a value, if it is dormant, so that it can be used at a point."""
        op, body = value.op, self.body
        if op is None or op not in self.dormant:
            return
        del self.dormant[op]
        while user.block.owner is not None:
            user = body.before(user.block.owner)
        for inner in nested([op]):
            inner.operands = tuple(map(self.resolved, inner.operands))
        if mentioned := op.symbols():
            definers = [other for other in self.dormant if other.definition.defines_sizes]
            for result in [result for other in definers for result in other.results]:
                if mentioned & symbols_of(result.type) and not body.reveals(symbols_of(result.type), user):
                    self.wake(result, user)
        self.place(op, body.at(body.root, 0) if op.definition is boundary.read_variable else user)

    def retire(self, op: Operation) -> None:
        """Remove an operation for a pass. Its results can still be fetched or used, which brings it back."""
        is_outermost = self.body.block_of(op) is self.body.root
        self.body.erase(op)
        if is_outermost:
            self.dormant[op] = None

    def set_point(self, point: Point) -> None:
        self.body.point = point
        self.frames[0].shared.clear()  # a `detach` that was recorded may not reach the new point

    @contextlib.contextmanager
    def inserting(self, point: Point) -> Iterator[list[Operation]]:
        """Record at a point, whichever program is being built. Gives the new operations, which an error takes back.

        They get the role of the operation that follows them.
        """
        earlier, role, outer = self.body.point, self.role, self._placed
        self.set_point(point)
        self.role = role if point.before is None else self.roles[point.before]
        placed = self._placed = []
        try:
            with self.active(), grad_mode(True), thread_setting("autocast", None):
                yield placed
        except Exception:
            for op in reversed(placed):
                if op in self.body and self.body.is_unused(op):
                    self.retire(op)
            raise
        finally:
            self.role, self._placed = role, outer
            self.set_point(earlier)

    def track(self, results: Sequence[Tensor]) -> None:
        super().track(results)
        if not self.is_speculative:
            self.edges.update((tensor.raw_value, tensor.grad_edge) for tensor in results if tensor.grad_edge)

    def started_gradient(self, tensor: Tensor) -> None:
        edge, value = tensor.grad_edge, self.resolved(tensor.raw_value)
        if self.is_speculative:
            super().started_gradient(tensor)
        elif not self.knows(value):
            for owner in [other for other in list(self.living.values()) if other.knows(value)]:
                owner.started_gradient(tensor)
        elif edge is not None and type(edge[0]) is Leaf:
            if self.edges.get(value, edge) != edge:  # two leaves must be two values
                marker = Operation(P.detach, [value], {}, [value.type], (), self.where())
                value = tensor.raw_value = self.place(marker).result
            elif value.op is not None and value.op.definition is P.detach:
                self.frames[0].shared.pop(value.op.operands[0], None)
            self.edges[value], self.frames[0].carries_gradient[value] = edge, True

    def retape(self) -> None:
        """Make the tape follow the operations as they stand."""
        with self.active():
            self.edges = tape_of(self.body, self.edges)
        self.frames[0].carries_gradient.update(dict.fromkeys(self.edges, True))

    def refresh_edge(self, tensor: Tensor) -> None:
        """Give a computed tensor its edge on the present tape, unless the user has stopped its gradient."""
        if tensor.view_link is not None:
            tensor.view_link.refresh(tensor)
        if type(tensor.raw_value) is Value and tensor.parked_edge is None:
            value = self.resolved(tensor.raw_value)
            if self.knows(value):
                tensor.grad_edge = self.edges.get(value)

    def before_walk(self, tensors: Sequence[Tensor]) -> None:
        if not self.body.is_edited:
            return
        values = [self.resolved(tensor.raw_value) for tensor in tensors if type(tensor.raw_value) is Value]
        if self.is_speculative and len(values) == len(tensors) and not any(map(self.knows, values)):
            return  # the walk stays inside the region that is being recorded
        if self.is_speculative or self.body.point.block is not self.body.root:
            raise NotImplementedError("in an edited program, gradients can only be added to the global block")
        for value in values:
            self.wake(value, self.body.point)
        self.retape()
        for tensor in tensors:
            self.refresh_edge(tensor)

    def copy_of(self, source: EditableRecording, op: Operation, copies: dict[Value, Value]) -> Operation:
        """A copy, yet to be placed, of an operation of this or another program, with all that is known about it."""
        copy = open_copy(op, copies)
        for old, new in zip(nested([op]), nested([copy]), strict=True):
            self.roles[new] = source.roles[old]
            if old in source.notes:
                self.notes[new] = dict(source.notes[old])
            for value, twin in zip(values_defined_by(old), values_defined_by(new)):
                self.frames[0].carries_gradient[twin] = source.frames[0].carries_gradient[value]
                if value in source.edges:
                    self.edges[twin] = source.edges[value]
        return copy
