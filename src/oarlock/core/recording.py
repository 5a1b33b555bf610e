"""Recordings: operations append to a block instead of running."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oarlock.core.autodiff.tape import Edge, Leaf, Node
from oarlock.core.errors import CaptureError, GraphBreak
from oarlock.core.state import initialize, local, thread_setting, unrecorded
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir import Block, Location, Operation, Size, TensorType, Type, Value, dtypes, sizes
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
        self.block = Block()
        self.carries_gradient: dict[Value, bool] = {}
        """Has every value of the block. A use that must not pass a gradient on goes through `detach`."""
        self.imports: dict[Any, Import] = {}
        self.undo: dict[int, tuple[Tensor, dict[str, Any]]] = {}
        """Each outside cell that was changed here, with its fields as they were."""
        self.shared: dict[Any, Any] = {}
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


def restore(tensor: Tensor, fields: dict[str, Any]) -> None:
    version = tensor._version  # the tape may have begun to watch it since
    tensor.__dict__ = dict(fields)
    if version is not None:
        tensor._version = version


class Recording:
    """The blocks being built, innermost last.

    By itself it only records. Subclasses add what capture and static programs do about outside state.
    """

    merges_duplicates = False
    is_final = False
    """Nothing will differentiate the result, so composites and gradient markers need not be kept."""
    may_break = False
    """Whether Python may ask for a tensor's value."""
    is_trying = False
    interpreter: Any = None
    """Runs the user's code while a converted function is being recorded."""
    checks_writes = True
    """Whether eager's errors about leaves, aliases and changed saved values apply."""
    ends = True
    """False for a static program, whose tape stays usable however often it is walked."""
    shows_plain_sizes = False
    """Code of the user's is running that was not converted, and may hand a size to anything."""
    outlives_python = False
    """It is recorded once and then runs by itself, as a static program or a saved model does."""

    def __init__(self, outer: Recording | None = None) -> None:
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

    def active(self) -> contextlib.AbstractContextManager[None]:
        return thread_setting("recording", self)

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
        types = [tensor._type for tensor in operands]
        if op.broadcasts and sizes.symbols_of(tuple(types)):
            from oarlock.core.primitives import aligned

            operands = aligned(operands, keep_last=op.unbroadcast_axes)
            types = [tensor._type for tensor in operands]
        result_types, regions = op.signature(operands, types, attrs)
        operation, results = self.emit(op, operands, attrs, result_types, regions)
        if local.state.grad_enabled and any(tensor._edge for tensor in operands):
            node = op.attach_recorded(operation, operands, results)
            if node is not None:
                node.location = operation.location
                self.track(results)
        return results[0] if op.result_count == 1 else tuple(results)

    def emit(
        self,
        op: Op,
        operands: Sequence[Tensor],
        attrs: Mapping[str, Any],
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
        return self.location or user_location()

    def track(self, results: Sequence[Tensor]) -> None:
        for tensor in results:
            if tensor._edge is not None:
                self.frames[-1].carries_gradient[tensor._value] = True

    def operand(self, tensor: Tensor) -> Value:
        """A tensor's value, behind a `detach` if the tape would not send a gradient through this use."""
        if tensor._view is not None:
            tensor._view.refresh(tensor)
        value, frame = self.value_of(tensor), self.frames[-1]
        passes_gradient = tensor._edge and local.state.grad_enabled
        if passes_gradient or not frame.carries_gradient[value] or self.drops_gradient_markers:
            return value
        if value not in frame.shared:
            from oarlock.core.primitives import detach

            frame.shared[value] = self.append(Operation(detach, [value], {}, [value.type], (), self.where())).result
        return frame.shared[value]  # type: ignore[no-any-return]

    def value_of(self, tensor: Tensor, depth: int = -1) -> Value:
        """A tensor's value in a block, importing it through each enclosing block if it comes from outside."""
        frame, value = self.frames[depth], tensor._value
        is_recorded = type(value) is Value
        if is_recorded and value in frame.carries_gradient:
            return value  # type: ignore[no-any-return]
        is_outermost = frame is self.frames[0]
        if not is_outermost:  # by its name in the enclosing block, so that each value is imported once
            value, is_recorded = self.value_of(tensor, depth - 1), True
        key = (value if is_recorded else (id(tensor), tensor._stamp), tensor._edge)
        found = frame.imports.get(key)
        if found is None:
            type_ = self.input_type(tensor) if is_outermost else value.type
            found = frame.imports[key] = Import(
                frame.block.add_argument(type_), tensor, value, tensor._edge, tensor._stamp
            )
            frame.carries_gradient[found.argument] = tensor._edge is not None
        return found.argument

    def input_type(self, tensor: Tensor) -> Type:
        """The type with which something from outside the whole recording enters it."""
        value = tensor._value
        if type(value) is Value:
            raise CaptureError(
                f"a {value.type} is used outside the graph or the branch that made it",
                user_location(),
                "return it from the branch or loop body instead of storing it elsewhere",
            )
        return TensorType(dtypes.BY_NUMPY[value.dtype], value.shape)

    def before_write(self, tensor: Tensor) -> None:
        frame, value = self.frames[-1], tensor._value
        if id(tensor) not in frame.undo and (type(value) is not Value or value not in frame.carries_gradient):
            frame.undo[id(tensor)] = tensor, dict(vars(tensor))

    def started_gradient(self, tensor: Tensor) -> None:
        """A tensor has just been given `stop_gradient = False`."""
        if type(tensor._value) is Value and tensor._edge and type(tensor._edge[0]) is Leaf:
            tensor._value = self.value_of(tensor)
            self.track([tensor])

    def stand_in(self, cell: Tensor) -> Tensor:
        """The cell to write in place of one that all threads share."""
        return cell

    def gradient_is_read(self, tensor: Tensor) -> None:
        """What follows depends on a tensor's `grad`."""

    def read(self, tensor: Tensor, reason: str) -> Array:
        """The data of a tensor, which Python needs now."""
        from oarlock.core.known_values import known_array

        known = known_array(self, tensor)
        if known is not None:
            return known
        self.interrupt(GraphBreak(reason, "keep the value in a tensor"))
        with unrecorded():
            return tensor._array()

    def interrupt(self, cause: GraphBreak) -> None:
        """Give every recorded tensor its data, or say why that cannot be."""
        if self.is_speculative or self.is_trying:
            raise cause
        raise cause.as_error()

    def interrupt_softly(self, cause: GraphBreak) -> None:
        """Like `interrupt`, for Python that backward has to call. That is allowed even where breaks are not."""
        self.interrupt(cause)

    def custom_backward(self) -> contextlib.AbstractContextManager[Callable[[Node], None]]:
        """Around the recording of a backward that the user wrote. What it gives is then told of the tape's node."""
        return contextlib.nullcontext(lambda node: None)

    def walks(self, node: Node) -> None:
        """The reverse walk is about to go through a node."""

    def ambiguous_write(self, origin: Location | None) -> None:
        """A tensor is about to be written that a tensor condition at `origin` may have made an alias of another."""
        raise CaptureError(
            f"a tensor is changed in place, but whether it is also another tensor depends on the condition at {origin}",
            user_location(),
            "clone() it before the write, or in the branch that leaves it unchanged",
        )

    def attempt(self, region: Callable[[], None]) -> bool:
        """Record a region. False if Python should decide its condition instead, by a graph break."""
        try:
            region()
        except GraphBreak as cause:
            if self.is_speculative or self.is_trying:
                raise
            raise cause.as_error() from None
        return True

    def observe(self, owner: Any) -> None:
        """See `state.observe`."""

    def effect(self, reason: str) -> None:
        """See `state.effect`."""

    def changes(self, owner: object, reason: str) -> None:
        """See `state.changes`."""
        if self.interpreter is None or not self.interpreter.is_made_in(owner, self.frame):
            self.effect(reason)

    def reported(self) -> contextlib.AbstractContextManager[None]:
        """Around an effect that was announced already, which the library would announce again."""
        return contextlib.nullcontext()

    def catching(self) -> contextlib.AbstractContextManager[None]:
        """Around code whose exceptions the user handles."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def without_breaks(self) -> Iterator[None]:
        """Within it, whatever would be a graph break raises `GraphBreak`, for a caller that has another way."""
        before, self.is_trying = self.is_trying, True
        try:
            yield
        finally:
            self.is_trying = before

    def optional_region(self) -> contextlib.AbstractContextManager[None]:
        """`without_breaks`, around a loop of the user's that Python could also unroll."""
        return self.without_breaks()

    def made(self, tensor: Tensor) -> None:
        """A new cell holds a recorded value."""

    def repeatable(self, action: Callable[[], None], cell: Tensor) -> None:
        """See `state.repeatable`."""
        with unrecorded():
            action()

    def initialize(self, cell: Tensor, make: Callable[[], Tensor], *, draws: bool) -> None:
        """See `state.initialize`."""
        with unrecorded():
            initialize(cell, make)

    def load_now(self, cell: Tensor, value: Tensor) -> bool:
        """See `mutation.load`. False if the write should be recorded instead."""
        return False

    def create_once(self, make: Callable[[], Any]) -> Any:
        """See `state.create_once`."""
        return make()

    def unless_testing(self, training: Callable[..., Any], testing: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """See `state.unless_testing`."""
        return training(*operands)

    def persists(self, tensor: Tensor) -> None:
        """The user has marked a tensor as persistable."""

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """See `state.call_user`."""
        if self.interpreter is None:
            return function(*args, **kwargs)
        return self.interpreter.call(function, *args, **kwargs)

    def slots_of(self, *functions: Callable[..., Any]) -> list[Any]:
        """The Python state that these functions could change, which a region must undo and merge."""
        return [] if self.interpreter is None else self.interpreter.slots_of(*functions)

    def holds_sequence(self, items: list[Any]) -> None:
        """A list now holds a sequence in place of its items, until the graph runs."""

    def listed(self, tensor: Tensor) -> None:
        """A tensor is an item of a list that holds a sequence, which would not see a write to it."""

    def check_unlisted(self, root: Tensor) -> None:
        """A cell is about to be written in place."""

    def has_possible_aliases(self, *tensors: Tensor) -> None:
        """These tensors' `_possible_aliases` were set, and mean nothing after this recording."""

    def decide(self, size: Any, relation: str) -> bool | None:
        """Whether `size == 0` or `size >= 0`, going by the hints if need be. None if only a run can tell."""
        if type(size) is int:
            return size == 0 if relation == "==" else size >= 0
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


def attribute_key(attrs: Mapping[str, Any]) -> tuple[Any, ...]:
    """Hashable, and equal only for attributes that mean the same."""
    return tuple([(name, item if type(item) in (int, tuple) else _exact(item)) for name, item in attrs.items()])


def _exact(item: Any) -> Any:
    if type(item) is np.ndarray:
        return item.dtype, item.shape, item.tobytes() if item.size <= 64 else id(item)
    return (float, item.hex()) if type(item) is float else item  # tells -0.0 from 0.0


def trace(
    function: Callable[..., Sequence[Tensor]],
    types: Sequence[Type],
    tracked: Sequence[bool] | None = None,
    **options: Any,
) -> Block:
    """Record a function of tensors as a block. `tracked` says which arguments need gradients; by default all.

    `options` set attributes of the `Recording`.
    """
    recording = Recording(local.state.recording)
    vars(recording).update(options)
    tracked = [type_.dtype.is_inexact for type_ in types] if tracked is None else tracked
    with recording.active(), thread_setting("grad_enabled", True):
        arguments = [recording.frame.argument(type_, tracked=flag) for type_, flag in zip(types, tracked)]
        recording.frame.block.results = [recording.operand(result) for result in function(*arguments)]
    if recording.frame.imports or recording.frame.undo:
        recording.frame.roll_back()
        raise RuntimeError(f"{getattr(function, '__name__', 'a traced function')} uses a tensor that is not an operand")
    return recording.frame.block
