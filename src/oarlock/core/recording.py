"""Recordings: operations append to a block instead of running."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from oarlock.core import intrinsics
from oarlock.core.autodiff.tape import Edge, Node
from oarlock.core.builder import BlockBuilder
from oarlock.core.errors import CaptureError, GraphBreak
from oarlock.core.notices import initialize
from oarlock.core.state import local, thread_setting, unrecorded
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Block, Location, Operation, Type
from oarlock.ir.location import user_location

Result = TypeVar("Result")


class RegionOutput(NamedTuple):
    """A result of a branch or a loop."""

    result: Tensor
    sources: Sequence[object]
    """What it is in eager code: after each arm of a branch, or before a loop and after an iteration."""
    are_local: list[bool]
    """For each source, whether a region made it."""
    edges: list[Edge | None]
    """Where its gradient goes inside the regions."""
    carry: Tensor | None = None
    """What a loop's body knows it as."""


class Recording(BlockBuilder):
    """A builder, and its policy on all that is not an operation: Python's state, tensors' data and effects.

    This one allows none of those. Capture and static programs each have their own.
    """

    may_break = False
    """Whether Python may ask for a tensor's value."""
    can_restart = False
    """Whether it may be abandoned and made again, since nothing has happened yet that must not happen twice."""
    is_trying = False
    tracer: Any = None
    """Runs the user's code while a converted function is being recorded."""
    checks_writes = True
    """Whether eager's errors about leaves, aliases and changed saved values apply."""
    ends = True
    """False for a static program, whose tape stays usable however often it is walked."""
    shows_plain_sizes = False
    """Code of the user's is running that was not converted, and may hand a size to anything."""
    outlives_python = False
    """It is recorded once and then runs by itself, as a static program or a saved model does."""

    def active(self) -> contextlib.AbstractContextManager[None]:
        return thread_setting("recording", self)

    def stand_in(self, cell: Tensor) -> Tensor:
        """The cell to write in place of one that all threads share."""
        return cell

    def gradient_is_read(self, tensor: Tensor) -> None:
        """What follows depends on a tensor's `grad`."""

    def read(self, tensor: Tensor, reason: str) -> Array:
        """The data of a tensor, which Python needs now."""
        known = intrinsics.primitives.known_array(self, tensor)
        if known is not None:
            return known
        self.interrupt(GraphBreak(reason, "keep the value in a tensor"))
        with unrecorded():
            return tensor.host_array()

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

    def before_walk(self, tensors: Sequence[Tensor]) -> None:
        """A reverse walk is about to start from, or to look for, these tensors' edges."""

    def walks(self, node: Node) -> None:
        """The reverse walk is about to go through a node."""

    def wrote(self, tensor: Tensor) -> None:
        """An in-place operation has advanced a tensor's version counter."""
        if self.is_speculative:
            self.frame.bumps.append(tensor.version_counter())

    def joined(self, op: Operation, node: Node, outputs: Sequence[RegionOutput], started: int | None = None) -> None:
        """A branch is on the tape, or a loop, which tells the node number at which it `started`."""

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

    def observe(self, owner: object) -> None:
        """See `state.observe`."""

    def effect(self, reason: str) -> None:
        """See `state.effect`."""

    def changes(self, owner: object, reason: str) -> None:
        """See `state.changes`."""
        if self.tracer is None or not self.tracer.is_made_in(owner, self.frame):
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

    def create_once(self, make: Callable[[], Result]) -> Result:
        """See `state.create_once`."""
        return make()

    def unless_testing(
        self, training: Callable[..., Result], testing: Callable[..., Result], operands: Sequence[object]
    ) -> Result:
        """See `state.unless_testing`."""
        return training(*operands)

    def api_call(
        self, key: object, run: Callable[..., Result], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Result:
        """Make a call of the API function `key`, which a static program may hold as one operation."""
        return run(*args, **kwargs)

    def persists(self, tensor: Tensor) -> None:
        """The user has marked a tensor as persistable."""

    def call(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        """See `state.call_user`."""
        if self.tracer is None:
            return function(*args, **kwargs)
        return self.tracer.call(function, *args, **kwargs)

    def slots_of(self, *functions: Callable[..., object]) -> list[Any]:
        """The Python state that these functions could change, which a region must undo and merge."""
        return [] if self.tracer is None else self.tracer.slots_of(*functions)

    def holds_sequence(self, items: list[Any]) -> None:
        """A list now holds a sequence in place of its items, until the graph runs."""

    def listed(self, tensor: Tensor) -> None:
        """A tensor is an item of a list that holds a sequence, which would not see a write to it."""

    def inherit_listing(self, heirs: Iterable[weakref.ref[Tensor]], sources: Iterable[weakref.ref[Tensor]]) -> None:
        """A region may have made each heir the same tensor as a source. If a source is `listed`, so are the heirs."""

    def check_unlisted(self, root: Tensor) -> None:
        """A cell is about to be written in place."""

    def passes_on(self, result: Tensor, condition: Tensor, outcome: bool, source: Tensor | None) -> None:
        """If a region's condition has this outcome, its result is `source`. With None, it may share another's data."""

    def comes_from(self, result: Tensor, sources: Sequence[object]) -> None:
        """A region's result may be any of these values."""

    def assume(self, condition: Tensor, otherwise: str) -> bool:
        """Arrange that the call runs eagerly if a condition does not hold, or give False if that cannot be."""
        return False

    def differs_from_eager(self, reason: str) -> None:
        """What is about to be recorded would not act quite as eager code does."""

    def has_possible_aliases(self, *tensors: Tensor) -> None:
        """These tensors' `possible_aliases` were set, and mean nothing after this recording."""


def trace(
    function: Callable[..., Sequence[Tensor]],
    types: Sequence[Type],
    tracked: Sequence[bool] | None = None,
    **options: object,
) -> Block:
    """Record a function of tensors as a block. `tracked` says which arguments need gradients; by default all.

    `options` set attributes of the `Recording`.
    """
    recording = Recording(local.state.recording)
    vars(recording).update(options)
    tracked = [type_.dtype.is_inexact for type_ in types] if tracked is None else tracked
    with recording.active(), thread_setting("grad_enabled", True):
        arguments = [recording.frame.argument(type_, tracked=flag) for type_, flag in zip(types, tracked)]
        results = [recording.operand(result) for result in function(*arguments)]
    if recording.frame.imports or recording.frame.undo:
        recording.frame.roll_back()
        raise RuntimeError(f"{getattr(function, '__name__', 'a traced function')} uses a tensor that is not an operand")
    return recording.frame.block.closed(results)
