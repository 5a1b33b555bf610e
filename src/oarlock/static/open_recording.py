"""The recording behind a Program, which never ends.

A *variable* is a cell that outlives a run: a parameter, an optimizer's slot, the random state, or any eager
tensor that the program uses. One that `initialize` declared has no data of its own, as that is in a scope.
A program holds a variable only while it is being built: `release_variables` notes what was written and gives the cell
back as it was, so that no other program and no eager code meets this one's values.
"""

from __future__ import annotations

import contextlib
import copy
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.autodiff.gradients import gradients
from oarlock.core.autodiff.tape import Edge
from oarlock.core.builder import Frame
from oarlock.core.devices import on_host
from oarlock.core.errors import CaptureError, GraphBreak
from oarlock.core.recording import Recording
from oarlock.core.state import grad_mode, local, unrecorded
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir import Location, OpenBlock, TensorType, Type, Value, dtypes
from oarlock.ir.location import located, user_location
from oarlock.static.for_test import in_both_modes
from oarlock.static.loop_parameters import LoopParameters
from oarlock.static.scope import Scope, global_scope, has_data
from oarlock.support import unique_name

_HELD_FIELDS = ("raw_value", "write_stamp", "grad_edge")
_declared: weakref.WeakValueDictionary[Value, Tensor] = weakref.WeakValueDictionary()
"""Each variable without data, by the value that only gives its type."""


class Feed(NamedTuple):
    cell: Tensor
    argument: Value
    location: Location | None


class VariableWrite(NamedTuple):
    variable: Tensor
    value: Value


class Training(NamedTuple):
    """Where a program's forward part ends."""

    backward_spans: tuple[range, ...]
    forward_writes: dict[int, VariableWrite]


def with_bfloat16_bits(array: Array, type_: TensorType) -> Array:
    """Paddle gives and takes bfloat16 data as uint16 arrays."""
    return array.view(type_.dtype.numpy) if type_.dtype is dtypes.bfloat16 and array.dtype == np.uint16 else array


def is_variable(cell: Tensor) -> bool:
    return has_data(cell) or _declared.get(cell.raw_value) is cell


def _declare(cell: Tensor, type_: Type) -> Tensor:
    cell.raw_value = Value(type_)
    _declared[cell.raw_value] = cell
    return cell


class OpenRecording(Recording):
    ends = False
    outlives_python = True
    checks_writes = False
    is_test = False
    """Layers such as dropout act as in eval mode."""

    def __init__(self) -> None:
        super().__init__()
        self.startup = self
        """Where initializers go. Whoever installs the recording sets it."""
        self.feeds: dict[str, Feed] = {}
        self.writes: dict[int, VariableWrite] = {}
        """The last value of each variable that was written, as of the last `release_variables`."""
        self.declared_at: dict[int, tuple[Tensor, Location | None]] = {}
        self.named: dict[str, Tensor] = {}
        self.marked_persistable: dict[int, Tensor] = {}
        self.shared_cells: dict[int, Tensor] = {}
        """What each stand-in stands for, by its id."""
        self.optimizers: dict[str, Any] = {}
        """Those that update variables here, by the name that Paddle gives to their learning rate."""
        self.training: Training | None = None
        self.write_count = 0
        self._loop_parameters: LoopParameters | None = None
        self._stand_ins: dict[int, Tensor] = {}
        self._held: dict[int, tuple[Tensor, list[Any], Any]] = {}
        self._first_edges: dict[int, tuple[Tensor, Edge]] = {}

    @property
    def block(self) -> OpenBlock:
        return self.frames[0].block

    def copy(self) -> OpenRecording:
        """A recording with the same operations and values, which goes on separately."""
        self.release_variables()
        twin, frame = copy.copy(self), Frame()
        vars(twin).update({name: dict(field) for name, field in vars(self).items() if type(field) is dict})
        vars(frame).update({name: copy.copy(field) for name, field in vars(self.frames[0]).items()})
        frame.block = OpenBlock(self.block.arguments, self.block.ops)
        twin.frames, twin.startup = [frame], twin
        return twin

    def add_feed(self, name: str, type_: TensorType) -> Tensor:
        cell = self.frames[0].argument(type_)
        cell.name = name
        self.feeds[name] = Feed(cell, cell.raw_value, user_location())
        return cell

    def add_optimizer(self, optimizer: Any) -> None:
        if not any(known is optimizer for known in self.optimizers.values()):
            self.optimizers[unique_name.generator("learning_rate")] = optimizer

    def variables(self) -> list[Tensor]:
        """The variables that were declared, read or written here."""
        self.release_variables()
        found = [cell for cell, _ in (*self.declared_at.values(), *self.writes.values())]
        found += [entry.tensor for entry in self.frames[0].imports.values()]
        return list({id(cell): cell for cell in found if id(cell) not in self.shared_cells}.values())

    def value_of(self, tensor: Tensor, depth: int = -1) -> Value:
        key = id(tensor)
        if key in self.writes and self.frames[depth] is self.frames[0] and is_variable(tensor):
            return self.writes[key].value
        return super().value_of(tensor, depth)

    def input_type(self, tensor: Tensor) -> Type:
        if not is_variable(tensor):
            raise CaptureError(
                f"a {tensor.raw_value.type} is used outside the program or the branch that made it",
                user_location(),
                "build under the right program_guard, and return what a branch or loop body computes",
            )
        return super().input_type(tensor) if has_data(tensor) else tensor.raw_value.type

    def before_write(self, tensor: Tensor) -> None:
        if self.is_speculative:
            super().before_write(tensor)
            return
        key = id(tensor)
        if tensor.grad_edge is not None:
            self._first_edges.setdefault(key, (tensor, tensor.grad_edge))
        if is_variable(tensor):
            grad = self._held[key][2] if key in self._held else tensor.grad_slot
            self._held[key] = tensor, [getattr(tensor, name) for name in _HELD_FIELDS], grad

    def release_variables(self) -> None:
        """Give back the variables that were written, keeping their last values in `writes`."""
        if self.is_speculative:
            return
        while self._held:
            cell, fields, grad = self._held.pop(next(iter(self._held)))
            cell.grad_slot = grad
            if cell.raw_value is not fields[0] and not has_data(cell):
                self.writes[id(cell)] = VariableWrite(cell, cell.raw_value)
                self.write_count += 1
                vars(cell).update(zip(_HELD_FIELDS, fields))

    def started_gradient(self, tensor: Tensor) -> None:
        if not is_variable(tensor):
            super().started_gradient(tensor)

    def stand_in(self, cell: Tensor) -> Tensor:
        if id(cell) not in self._stand_ins:
            stand_in = self._stand_ins[id(cell)] = _declare(wrap(None), super().input_type(cell))
            self.shared_cells[id(stand_in)] = cell
        return self._stand_ins[id(cell)]

    def initialize(self, cell: Tensor, make: Callable[[], Tensor], *, draws: bool) -> None:
        self.release_variables()
        startup = self.startup
        with startup.active(), grad_mode(False):
            first = startup.operand(make())
        old = getattr(cell, "raw_value", None)
        if type(old) is not Value or old not in _declared or old.type != first.type:
            _declare(cell, first.type)
        cell.persistable = True
        startup.writes[id(cell)] = VariableWrite(cell, first)
        startup.write_count += 1
        startup.release_variables()
        self.declared_at[id(cell)] = cell, user_location()

    def create_once(self, make: Callable[[], Any]) -> Any:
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

    def unless_testing(self, training: Callable[..., Any], testing: Callable[..., Any], operands: Sequence[Any]) -> Any:
        return in_both_modes(training, testing, operands)

    def persists(self, tensor: Tensor) -> None:
        if not self.is_speculative:
            self.marked_persistable[id(tensor)] = tensor

    def persistable_values(self) -> list[Tensor]:
        """The variables, inputs and intermediate results that are persistable."""
        inputs = [feed.cell for feed in self.feeds.values()]
        return [cell for cell in (*self.variables(), *inputs, *self.marked_persistable.values()) if cell.persistable]

    def repeatable(self, action: Callable[[], None], cell: Tensor) -> None:
        self.release_variables()
        super().repeatable(action, cell)

    def identity_of(self, cell: Tensor) -> Any:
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
        super().interrupt(cause)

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

        def first_edge(cell: Tensor) -> Any:
            if cell.parked_edge or any(cell is other for other in blocked):
                return None
            return self._first_edges[id(cell)][1] if id(cell) in self._first_edges else cell

        edges = [first_edge(cell) for cell in inputs]
        found = gradients(targets, edges, seeds, create_graph=create_graph, blocked=blocked)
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
        variables = self.variables()
        if parameters is None:
            parameters = [cell for cell in variables if cell.persistable and cell.grad_edge is not None]
        cells = [self.cell_named(item) if isinstance(item, str) else item for item in parameters]
        start, shared = len(self.block.ops), dict(self.frame.shared)
        cells = list({id(cell): cell for cell in cells}.values())
        grads = self.gradients([loss], cells, None, no_grad_set, create_graph=False)
        totals: dict[Any, tuple[Tensor, Tensor]] = {}
        for cell, grad in zip(cells, grads):
            if grad is not None:
                first, earlier = totals.get(key := self.identity_of(cell), (cell, None))
                totals[key] = first, grad if earlier is None else earlier + grad
        pairs = list(totals.values())
        self.frame.shared = shared  # so that nothing later leans on an operation of the backward part
        spans, writes = self.training or ((), dict(self.writes))
        self.training = Training((*spans, range(start, len(self.block.ops))), writes)
        for cell, grad in pairs:
            grad.name = f"{cell.name}@GRAD"
            self.named[grad.name] = grad
        return pairs

    def cell_named(self, name: str) -> Tensor:
        if name in self.feeds:
            return self.feeds[name].cell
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


def release_active_variables() -> None:
    if isinstance(recording := local.state.recording, OpenRecording):
        recording.release_variables()
