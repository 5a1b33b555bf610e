"""The recording behind a Program, which never ends.

A *variable* is a cell that outlives a run: a parameter, an optimizer's slot, the random state, or any eager
tensor that the program uses. One that `initialize` declared has no data of its own, as that is in a scope.
A program holds a variable only while it is being built: `release_variables` notes what was written and gives the cell
back as it was, so that no other program and no eager code meets this one's values.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.autodiff.gradients import gradients
from oarlock.core.builder import Frame
from oarlock.core.devices import on_host
from oarlock.core.errors import CaptureError, GraphBreak
from oarlock.core.state import grad_mode, local, unrecorded
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir import Location, Operation, TensorType, Type, Value, dtypes
from oarlock.ir.location import located, user_location
from oarlock.static import boundary
from oarlock.static.body import Point
from oarlock.static.editable import OpRole, foreign_value
from oarlock.static.for_test import in_both_modes
from oarlock.static.grouping import GroupingRecording
from oarlock.static.loop_parameters import LoopParameters
from oarlock.static.scope import Scope, global_scope, has_data
from oarlock.support import unique_name

if TYPE_CHECKING:
    from oarlock.optimizer import Optimizer
    from oarlock.static.operation_view import OperationView
    from oarlock.static.program import Program

Made = TypeVar("Made")

_HELD_FIELDS = ("raw_value", "write_stamp", "grad_edge")
_declared: weakref.WeakValueDictionary[Value, Tensor] = weakref.WeakValueDictionary()
"""Each variable without data, by the value that only gives its type."""


class _NoDataError(CaptureError, TypeError):
    """Paddle raises TypeError for the truth or the number of a program's value."""


class VariableWrite(NamedTuple):
    variable: Tensor
    value: Value


class InPlaceLoop(Frame):
    """A loop's body that is recorded once, and whose state is the outside tensors that it changes in place.

    So each outside tensor is an argument of its own, about whose contents nothing is known.
    """

    def __init__(self) -> None:
        super().__init__()
        self.reads: dict[int, tuple[Tensor, Value]] = {}


def with_bfloat16_bits(array: Array, type_: TensorType) -> Array:
    """Paddle gives and takes bfloat16 data as uint16 arrays."""
    return array.view(type_.dtype.numpy) if type_.dtype is dtypes.bfloat16 and array.dtype == np.uint16 else array


def is_variable(cell: Tensor) -> bool:
    return has_data(cell) or _declared.get(cell.raw_value) is cell


def _declare(cell: Tensor, type_: Type) -> Tensor:
    cell.raw_value = Value(type_)
    _declared[cell.raw_value] = cell
    return cell


class OpenRecording(GroupingRecording):
    ends = False
    outlives_python = True
    checks_writes = False
    is_test = False
    """Layers such as dropout act as in eval mode."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        self.startup = self
        """Where initializers go. Whoever installs the recording sets it."""
        self.declared_at: dict[int, tuple[Tensor, Location | None]] = {}
        self.named: dict[str, Tensor] = {}
        self.marked_persistable: dict[int, Tensor] = {}
        self.shared_cells: dict[int, Tensor] = {}
        """What each stand-in stands for, by its id."""
        self.optimizers: dict[str, Optimizer] = {}
        """Those that update variables here, by the name that Paddle gives to their learning rate."""
        self.trains = False
        """A backward part has been added, so further writes are an optimizer's."""
        self._feeds: dict[str, Operation] = {}
        self._fetches: dict[Operation, None] = {}
        self._reads: dict[tuple[int, Type], Operation] = {}
        self._writes: dict[int, list[Operation]] = {}
        self._loop_parameters: LoopParameters | None = None
        self._stand_ins: dict[int, Tensor] = {}
        self._held: dict[int, tuple[Tensor, list[object], object]] = {}
        self._first_values: dict[int, tuple[Tensor, Tensor]] = {}
        """Each tensor that needed a gradient and was changed in place, with another that holds its first value."""

    def copy_to(self, twin: OpenRecording) -> dict[Value, Value]:
        """Fill a new recording with copies of the operations, which it gives by value. It takes this one's tensors."""
        self.release_variables()
        for name in ("declared_at", "named", "marked_persistable", "shared_cells", "optimizers"):
            setattr(twin, name, dict(getattr(self, name)))
        twin._stand_ins, twin._first_values = dict(self._stand_ins), dict(self._first_values)
        twin.is_test, twin.trains = self.is_test, self.trains
        copies: dict[Value, Value] = {}
        for op in self.body.root.ops:
            twin.place(twin.copy_of(self, op, copies))
        for op in reversed(self.dormant):  # users were removed before what they use
            if op.definition is boundary.read_variable:
                copies[op.result] = twin.first_value_of(op.attrs["variable"])
            else:
                twin.dormant[twin.copy_of(self, op, copies)] = None
        twin.aliases, twin.body.is_edited = self.aliases | copies, self.body.is_edited
        for value, cell in list(self.cells.items()):
            if value in copies and cell.raw_value is value and cell.user_attributes():
                vars(twin.cell_of(copies[value])).update(cell.user_attributes())
        return copies

    def adopt(self, op: Operation) -> None:
        super().adopt(op)
        if op.definition is boundary.feed:
            self._feeds[op.attrs["name"]] = op
        elif op.definition is boundary.fetch:
            self._fetches[op] = None
        elif op.definition is boundary.read_variable:
            self._reads[id(op.attrs["variable"]), op.result.type] = op
        elif op.definition is boundary.write_variable:
            self._writes.setdefault(id(op.attrs["variable"]), []).append(op)

    def cell_of(self, value: Value) -> Tensor:
        read = value.produced_by(boundary.read_variable)
        variable: Tensor | None = read.attrs["variable"] if read else None
        if variable is not None and reader_of(variable) is self and self.value_of(variable, 0) is value:
            return variable
        cell = super().cell_of(value)
        if variable is not None:
            cell.name, cell.persistable = self.name_of(variable), variable.persistable
        elif named := value.produced_by(boundary.feed) or value.produced_by(boundary.fetch):
            vars(cell).setdefault("name", named.attrs["name"])
        return cell

    @property
    def feeds(self) -> dict[str, Operation]:
        """The inputs by name. Of two with one name, the later counts."""
        return {name: op for name, op in self._feeds.items() if op in self.body}

    def add_feed(self, name: str, type_: Type, *, is_keyword: bool = False) -> Tensor:
        body, attrs = self.body, {"name": name, "is_keyword": is_keyword}
        op = Operation(boundary.feed, [], attrs, [type_], (), user_location())
        is_at_point = body.point.block is body.root and not is_keyword
        return self.cell_of(self.place(op, body.point if is_at_point else body.at(body.root, 0)).result)

    def add_fetch(self, name: str, tensor: Tensor, *, is_shadow: bool = False) -> Tensor:
        """The tensor as a named output, which passes keep and edits redirect."""
        with self.inserting(Point(self.body.root)):
            value = self.operand(tensor)
            attrs = {"name": name, "is_shadow": is_shadow}
            op = self.place(Operation(boundary.fetch, [value], attrs, [value.type], (), user_location()))
            output = self.cell_of(op.result)
            output.grad_edge = tensor.grad_edge
            self.track([output])
        self.named[name] = output
        return output

    def outputs(self, *, is_shadow: bool) -> list[Operation]:
        return [op for op in self._fetches if op in self.body and op.attrs["is_shadow"] == is_shadow]

    def add_optimizer(self, optimizer: Optimizer) -> None:
        if not any(known is optimizer for known in self.optimizers.values()):
            self.optimizers[unique_name.generator("learning_rate")] = optimizer

    def variables(self) -> list[Tensor]:
        """The variables that were declared, read or written here."""
        found = [cell for cell, _ in self.declared_at.values()] + [write.variable for write in self.writes()]
        found += [op.attrs["variable"] for op in self._reads.values() if op in self.body]
        return list({id(cell): cell for cell in found if id(cell) not in self.shared_cells}.values())

    def writes(self, *, trains: bool = True) -> list[VariableWrite]:
        """The last value of each variable that is written. Unless it `trains`, the optimizer's are left out."""
        self.release_variables()
        found = [self._last_write(key, Point(self.body.root), trains=trains) for key in self._writes]
        return [VariableWrite(op.attrs["variable"], op.operands[0]) for op in found if op is not None]

    def updates_of(self, variables: Iterable[Tensor]) -> list[OperationView]:
        """The operation that computes the last value of each of these."""
        self.release_variables()
        found = [self._last_write(id(variable), Point(self.body.root)) for variable in variables]
        sources = [op.operands[0].op or op for op in found if op is not None]
        sources = [(op.operands[0].op or op) if op.definition is P.redirect_gradient else op for op in sources]
        return list(map(self.program.view_of, sources))

    def _last_write(self, key: int, point: Point, *, trains: bool = True) -> Operation | None:
        done = [op for op in self._writes.get(key, ()) if self.body.dominates(op, point)]
        kept = [op for op in done if trains or self.roles[op] is OpRole.FORWARD]
        return max(kept, key=self.body.index_of, default=None)

    def add_write(self, variable: Tensor, value: Value) -> Operation:
        """It goes as early as it can: after the value's definition, and after the variable's earlier writes."""
        body, end = self.body, Point(self.body.root)
        self.wake(value, end)
        earlier = [op for op in (value.op, self._last_write(id(variable), end)) if op is not None and op in body]
        op = Operation(boundary.write_variable, [value], {"variable": variable}, [], (), user_location())
        self.roles[op] = OpRole.OPTIMIZE if self.trains else OpRole.FORWARD
        return self.place(op, body.at(body.root, max(map(body.index_of, earlier), default=len(body.root.ops)) + 1))

    def value_of(self, tensor: Tensor, depth: int = -1) -> Value:
        frame, value = self.frames[depth], tensor.raw_value
        if isinstance(frame, InPlaceLoop) and not (type(value) is Value and value in frame.carries_gradient):
            if id(tensor) not in frame.reads:
                type_ = self.value_of(tensor, depth - 1).type
                frame.reads[id(tensor)] = tensor, frame.argument(type_, tracked=tensor.grad_edge is not None).raw_value
            return frame.reads[id(tensor)][1]
        if frame is not self.frames[0]:
            return super().value_of(tensor, depth)
        if is_variable(tensor):
            write = self._last_write(id(tensor), self.body.point)
            return self.first_value_of(tensor) if write is None else write.operands[0]
        own = self.resolved(value)
        if self.is_speculative and not self.knows(own):  # otherwise it may only be looked at, until `operand`
            raise foreign_value(own)
        return own

    def first_value_of(self, variable: Tensor) -> Value:
        """What a variable holds when a run starts."""
        type_ = self._type_of(variable)
        op = self._reads.get((id(variable), type_))
        if op is None:
            op = Operation(boundary.read_variable, [], {"variable": variable}, [type_])
            self.adopt(op)
        if op not in self.body:
            self.dormant[op] = None
        if variable.grad_edge is not None:
            self.edges[op.result], self.frames[0].carries_gradient[op.result] = variable.grad_edge, True
        return op.result

    def has_read(self, variable: Tensor) -> bool:
        op = self._reads.get((id(variable), self._type_of(variable)))
        return op is not None and op in self.body

    def _type_of(self, variable: Tensor) -> Type:
        return self.input_type(variable) if has_data(variable) else variable.raw_value.type

    def before_write(self, tensor: Tensor) -> None:
        if self.is_speculative:
            super().before_write(tensor)
            return
        key = id(tensor)
        if tensor.grad_edge is not None and key not in self._first_values and not is_variable(tensor):
            self._first_values[key] = tensor, wrap(tensor.raw_value, tensor.grad_edge)
        if is_variable(tensor):
            grad = self._held[key][2] if key in self._held else tensor.grad_slot
            self._held[key] = tensor, [getattr(tensor, name) for name in _HELD_FIELDS], grad

    def set_point(self, point: Point) -> None:
        self.release_variables()
        super().set_point(point)

    def release_variables(self) -> None:
        """Give back the variables that were written, with an operation that writes each one's last value."""
        if self.is_speculative:
            return
        while self._held:
            self._release(next(iter(self._held)))

    def _release(self, key: int) -> None:
        cell, fields, grad = self._held.pop(key)
        cell.grad_slot = grad
        if cell.raw_value is fields[0] or has_data(cell):
            return
        value, point = self.resolved(cell.raw_value), self.body.point
        vars(cell).update(zip(_HELD_FIELDS, fields))
        if point.block is not self.body.root:
            raise NotImplementedError(f"{self.name_of(cell)} was changed, which can only be done in the global block")
        if point.before is None:
            self.add_write(cell, value)
        elif key in self.shared_cells:
            self._insert_draw(cell, value)
        else:
            raise NotImplementedError(f"{self.name_of(cell)} was changed, which can only be done at the program's end")

    def _insert_draw(self, state: Tensor, value: Value) -> None:
        """Make the draws after the insertion point go on from one that was made there."""
        body, earlier = self.body, self.value_of(state)
        for use in body.uses(earlier):
            if not body.dominates(use.op, body.point) and body.dominates(value, body.before(use.op)):
                body.set_operand(use, value)
        self.place(Operation(boundary.write_variable, [value], {"variable": state}, [], (), user_location()))

    def is_shown(self, op: Operation) -> bool:
        """Keyword arguments, the generator's state and checks of unknown sizes are no operations in Paddle."""
        if op.definition in (boundary.read_variable, boundary.write_variable):
            return id(op.attrs["variable"]) not in self.shared_cells
        return op.definition is not P.require_size and not (op.definition is boundary.feed and op.attrs["is_keyword"])

    def name_of(self, variable: Tensor) -> str:
        return "random_state" if id(variable) in self.shared_cells else variable.name

    def started_gradient(self, tensor: Tensor) -> None:
        if not is_variable(tensor):
            super().started_gradient(tensor)

    def stand_in(self, cell: Tensor) -> Tensor:
        if id(cell) not in self._stand_ins:
            stand_in = self._stand_ins[id(cell)] = _declare(wrap(None), super().input_type(cell))
            self.shared_cells[id(stand_in)] = cell
        stand_in = self._stand_ins[id(cell)]
        if id(stand_in) in self._held and not (self.is_speculative or self.is_gathering):
            self._release(id(stand_in))  # so that each draw is followed by its write, and others can go between
        return stand_in

    def initialize(self, cell: Tensor, make: Callable[[], Tensor], *, draws: bool) -> None:
        self.release_variables()
        startup = self.startup
        with startup.active(), grad_mode(False):
            first = startup.operand(make())
        old = getattr(cell, "raw_value", None)
        if type(old) is not Value or old not in _declared or old.type != first.type:
            _declare(cell, first.type)
        cell.persistable = True
        startup.release_variables()
        startup.add_write(cell, first)
        self.declared_at[id(cell)] = cell, user_location()
        if startup is not self and hasattr(cell, "trainable"):  # a parameter is listed even before it is used
            self.wake(self.first_value_of(cell), self.body.point)

    def create_once(self, make: Callable[[], Made]) -> Made:
        return make() if self._loop_parameters is None else self._loop_parameters.get(make)

    @contextlib.contextmanager
    def sharing_parameters(self, iteration: Callable[[], None]) -> Iterator[Callable[[], None]]:
        """Gives a loop's `iteration` in a form that creates the same parameters each time it is called."""
        outer = self._loop_parameters
        parameters = self._loop_parameters = outer or LoopParameters()
        counts = parameters.counts.copy()

        def same_iteration() -> None:
            parameters.counts = counts.copy()
            iteration()

        try:
            yield same_iteration
        finally:
            self._loop_parameters = outer

    def unless_testing(
        self, training: Callable[..., Made], testing: Callable[..., Made], operands: Sequence[object]
    ) -> Made:
        chosen: Made = in_both_modes(training, testing, operands)
        return chosen

    def persists(self, tensor: Tensor) -> None:
        if not self.is_speculative:
            self.marked_persistable[id(tensor)] = tensor

    def persistable_values(self) -> list[Tensor]:
        """The variables, inputs and intermediate results that are persistable."""
        inputs = [self.cell_of(op.result) for op in self.feeds.values()]
        return [cell for cell in (*self.variables(), *inputs, *self.marked_persistable.values()) if cell.persistable]

    def repeatable(self, action: Callable[[], None], cell: Tensor) -> None:
        self.release_variables()
        super().repeatable(action, cell)

    def identity_of(self, cell: Tensor) -> Hashable:
        """Equal for cells that share their data, as declared variables of one name do."""
        is_named = is_variable(cell) and not has_data(cell) and id(cell) not in self.shared_cells
        return cell.name if is_named else id(cell)

    def data_of(self, variable: Tensor, scope: Scope) -> Tensor:
        """The cell with a variable's data, which must have some of the right type."""
        home = scope.home_of(self.shared_cells.get(id(variable), variable))
        data = home.raw_value
        if data is None:
            _, location = self.declared_at.get(id(variable), (None, user_location()))
            problem = f"{variable.name} has no value yet: run the startup program, or load the parameters, first"
            raise RuntimeError(located(problem, location))
        if not has_data(variable):
            type_ = variable.raw_value.type
            if (data.shape, data.dtype) != (type_.shape, type_.dtype.numpy):
                raise ValueError(f"{variable.name} is a {type_}, but the scope holds a {data.dtype}{list(data.shape)}")
        return home

    def _data_at_hand(self, tensor: Tensor) -> Array | None:
        self.release_variables()
        if tensor.view_link is not None and not tensor.view_link.steps and tensor.view_link.parent is not None:
            return self._data_at_hand(tensor.view_link.parent)
        if is_variable(tensor):
            return on_host(self.data_of(tensor, global_scope()).raw_value)
        op = tensor.raw_value.op
        while op is not None and op.definition.is_group and not op.regions[0].ops:  # a copy
            op = op.operands[0].op
        return op.attrs["value"] if op is not None and op.definition is P.constant else None

    def read(self, tensor: Tensor, reason: str) -> Array:
        data = self._data_at_hand(tensor)
        return super().read(tensor, reason) if data is None else data

    def load_now(self, cell: Tensor, value: Tensor) -> bool:
        self.release_variables()
        data = self._data_at_hand(value) if is_variable(cell) else None
        if data is not None:
            home = global_scope().home_of(cell)
            with unrecorded():
                home.hold_value(np.array(data), home.grad_edge)
        return data is not None

    def interrupt(self, cause: GraphBreak) -> None:
        cause.reason = f"a static program has no data while it is built, but this line {cause.reason}"
        cause.hint = "use static.nn.cond or static.nn.while_loop to decide, and Executor.run to get values"
        if cause.error is None:
            cause.error = _NoDataError(cause.reason, cause.location, cause.hint)
        super().interrupt(cause)

    def before_walk(self, tensors: Sequence[Tensor]) -> None:
        self.release_variables()
        super().before_walk(tensors)

    def gradients(
        self,
        targets: Sequence[Tensor],
        inputs: Sequence[Tensor],
        seeds: Sequence[Tensor | None] | None,
        no_grad_set: Iterable[Tensor | str] | None,
        *,
        create_graph: bool,
    ) -> list[Tensor | None]:
        """The gradient for the first value of each input. Where a condition cuts it off, it is zeros."""
        blocked = [self.cell_named(item) if isinstance(item, str) else item for item in no_grad_set or ()]

        def first_value(cell: Tensor) -> Tensor | None:
            if cell.parked_edge or any(cell is other for other in blocked):
                return None
            return self._first_values[id(cell)][1] if id(cell) in self._first_values else cell

        firsts = [first_value(cell) for cell in inputs]
        found = gradients(targets, firsts, seeds, create_graph=create_graph, blocked=blocked)
        return [None if grad is None else grad.new_cell() for grad in found]

    def append_backward(
        self,
        loss: Tensor,
        parameters: Iterable[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> list[tuple[Tensor, Tensor]]:
        """Each parameter that `loss` depends on, with its gradient. By default all trainable ones are tried."""
        if not isinstance(loss, Tensor):
            raise TypeError(f"the loss must be a Tensor, not {type(loss).__name__}")
        if isinstance(parameters, Tensor):
            raise TypeError("the parameters must be a list of tensors or names, not one tensor")
        variables = self.variables()
        if parameters is None:
            parameters = [cell for cell in variables if cell.persistable and cell.grad_edge is not None]
        cells = [self.cell_named(item) if isinstance(item, str) else item for item in parameters]
        cells = list({id(cell): cell for cell in cells}.values())
        shared, role = dict(self.frame.shared), self.role
        totals: dict[Hashable, tuple[Tensor, Tensor]] = {}
        self.role = OpRole.BACKWARD
        try:
            for cell, grad in zip(cells, self.gradients([loss], cells, None, no_grad_set, create_graph=False)):
                if grad is not None:
                    first, earlier = totals.get(key := self.identity_of(cell), (cell, None))
                    totals[key] = first, grad if earlier is None else earlier + grad
        finally:
            self.role = role
        pairs = list(totals.values())
        self.frame.shared = shared  # so that nothing later leans on an operation of the backward part
        self.trains = True
        for cell, grad in pairs:
            grad.name = f"{cell.name}@GRAD"
            self.named[grad.name] = grad
        return pairs

    def cell_named(self, name: str) -> Tensor:
        if name in self.feeds:
            return self.cell_of(self.feeds[name].result)
        found = self.named.get(name)
        if found is None:
            found = next((cell for cell in self.variables() if cell.name == name), None)
        if found is None:
            raise ValueError(f"the program has no variable named {name!r}; pass the tensor itself")
        return found


def open_recording(function: str) -> OpenRecording:
    """The static program that is being built, for a function that needs one."""
    recording = local.state.recording
    if not isinstance(recording, OpenRecording):
        raise RuntimeError(f"{function} builds a static program; call enable_static() first")
    return recording


def reader_of(variable: Tensor) -> OpenRecording | None:
    """The program that a variable stands for a value of: the one being built if that uses it, else the oldest."""
    candidates = (local.state.recording, *OpenRecording.living.values())
    return next((each for each in candidates if isinstance(each, OpenRecording) and each.has_read(variable)), None)


def release_active_variables() -> None:
    if isinstance(recording := local.state.recording, OpenRecording):
        recording.release_variables()
