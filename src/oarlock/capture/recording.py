"""The recording of one call of a converted function."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.capture import purity
from oarlock.capture.aliases import Aliases
from oarlock.capture.guards import Guards
from oarlock.capture.hooks.slots import AttributeRebound
from oarlock.capture.hooks.tracer import Tracer
from oarlock.capture.lookout import Lookout
from oarlock.capture.overwrites import is_saved
from oarlock.capture.report import EventKind
from oarlock.capture.restarts import DIFFERS, NeedsEager, NeedsPython
from oarlock.capture.rewriting.conversion import is_converted
from oarlock.capture.runnable import Runnable
from oarlock.capture.segment import Segment, with_sizes
from oarlock.capture.sharing import PossibleSharing
from oarlock.core import primitives as P
from oarlock.core.autodiff.tape import Leaf, Node
from oarlock.core.builder import Frame
from oarlock.core.devices import on_host
from oarlock.core.dispatch import Op
from oarlock.core.errors import GraphBreak, Restart, warn
from oarlock.core.primitives.row_gradient import make_plain
from oarlock.core.state import captures, grad_mode, local, unrecorded
from oarlock.core.tensor import Tensor, wrap
from oarlock.core.views import root_of
from oarlock.ir import Location, Operation, Type, Value
from oarlock.ir.location import user_frame

if TYPE_CHECKING:
    from oarlock.capture.function import Converted

_FAILURES_BEFORE_GIVING_UP = 2
"""A loop may only need its first iteration run by Python."""
_MAY_BE_OVERWRITTEN = "a tensor condition decides whether backward needs a value that is changed in place"
_MAY_BE_WRITTEN = (
    "a tensor that this condition may leave unchanged, or put in a list, may later be written in place",
    "clone() it there, and keep effects out of the function",
)


class Capture(Runnable):
    """Decides what each effect, read and tensor condition means for the call: a guard, a retrace or a break."""

    def __init__(self, owner: Converted) -> None:
        super().__init__(owner.size_history, owner.compile)
        self.owner, self.may_break = owner, not owner.full_graph
        self.guards = Guards(self.forbid_replay)
        self.lookout = Lookout()
        self.guards.on_class = self.lookout.meet_class
        self.tracer = Tracer(self, self.guards)
        self.is_replayable = True
        self.walked = False
        self.repeated: list[tuple[Callable[[], None], bool]] = []
        """Each repeatable action, and whether it came after the graph read its cell."""
        self.possible_sharing = PossibleSharing()
        self.has_assumed = False
        self.aliases = Aliases()
        self._failures: dict[Any, int] = {}
        self._early_reads: list[weakref.ref[Node]] = []
        self._saved_outside: dict[int, bool] = {}
        """By the id of an input's version counter: whether an earlier tape watches it."""
        self._catching = self._muted = 0
        self._caller = user_frame()

    # What the library and the tracer report

    def holds_sequence(self, items: list[Any]) -> None:
        if items in self.guards:
            self.effect(f"changes {self.guards.paths[id(items)]}")
        super().holds_sequence(items)

    def listed(self, tensor: Tensor) -> None:
        if not self.trusts_sizes:
            value = root_of(tensor).raw_value
            is_older = type(value) is not Value or value not in self.frame.carries_gradient
            self.aliases.note_listed(tensor, self.aliases.last_region or self.where(), is_older=is_older)

    def passes_on(self, result: Tensor, condition: Tensor, outcome: bool, source: Tensor | None) -> None:
        if not self.is_speculative:
            self.possible_sharing.note(result, condition, outcome, source)

    def inherit_listing(self, heirs: Iterable[weakref.ref[Tensor]], sources: Iterable[weakref.ref[Tensor]]) -> None:
        self.aliases.inherit_listing(heirs, sources)

    def comes_from(self, result: Tensor, sources: Sequence[object]) -> None:
        self.possible_sharing.note_origins(result, sources)

    def check_unlisted(self, root: Tensor) -> None:
        if found := self.aliases.listed.get(id(weakref.ref(root))):
            self.ambiguous_write(found[1])

    def has_possible_aliases(self, *tensors: Tensor) -> None:
        self.aliases.note_aliased(tensors)

    def observe(self, owner: Any) -> None:
        guards = self.guards
        guards.watch_class(type(owner))
        guards.state_reads += self.tracer.is_outside(owner)
        if self.tracer.is_outside(owner) and guards.is_new("observe", id(owner)):
            variable = guards.variable(owner)
            guards.require(
                f"{variable}._fingerprint == {guards.constant(owner._fingerprint)}",
                f"the mode, members or hooks of {guards.paths[id(owner)]}",
            )
            for name in getattr(owner, "_called_attributes", ()):
                guards.watch_attribute(owner, name, getattr(owner, name))
            if getattr(owner, "_library_reads_attributes", False):
                guards.watch_fields_of(owner)

    def needs_python(self, reason: str, hint: str | None = None) -> None:
        """The call will not be one graph. An optional conversion declines it, and any other stops putting off."""
        tracer = self.tracer
        if self.can_restart and self.owner.is_optional:
            raise NeedsEager(reason, self.where(), hint)
        if self.can_restart and tracer.has_put_off:
            raise NeedsPython(None)
        if tracer.is_optimistic:
            tracer.is_optimistic = False
            tracer.settle_escaped()

    def assume(self, condition: Tensor, otherwise: str) -> bool:
        if not self._falls_back_on_failure():
            return False
        P.require(condition, condition, error="RuntimeError", problem=otherwise)
        return True

    def _falls_back_on_failure(self) -> bool:
        """Arrange that the call runs eagerly if its graph fails, or give False if that cannot be."""
        if not (self.tracer.is_optimistic and self.can_restart):
            return False
        self.tracer.has_put_off = self.has_assumed = True
        return True

    def differs_from_eager(self, reason: str) -> None:
        if self.outlives_python or self.trusts_sizes:
            return
        if self.can_restart:
            raise NeedsEager(reason, self.where())
        warn(f"{DIFFERS}: {reason}", RuntimeWarning)

    def forbid_replay(self, reason: str, hint: str | None = None) -> None:
        self.needs_python(reason, hint)
        self.is_replayable = False
        self.guards.unread.expose_all()  # what they hold is still to be known as outside the call
        self.lookout.stop()
        self.owner.report.note(EventKind.RETRACE, reason, self.where() or self.owner.location, hint)

    def effect(self, reason: str) -> None:
        if self._muted:
            return
        if self.is_speculative or self.is_trying:
            raise GraphBreak(f"{reason} under a tensor condition", "move it out of the branch or loop")
        self.forbid_replay(reason, "move it out of the function, or keep that state in a tensor")
        if self._may_fail and self.may_break:
            self.interrupt(
                GraphBreak(f"{reason} after an operation that can fail", "do that first, or outside the function")
            )
        self._commit()

    def _commit(self) -> None:
        """Something is about to happen that must not happen twice, so this is the last chance to restart."""
        self.check_custom_gradients()
        if self.can_restart and self.overwrites.passages:
            self._check_overwrites(self.living_tensors())
        if self.can_restart and self._fears_ambiguous_writes():
            origins = self.aliases.origins()
            if origins - self.owner.forced_breaks:
                self.owner.forced_breaks |= origins
                raise Restart(None)
        self.can_restart = False

    def _fears_ambiguous_writes(self) -> bool:
        return bool(self.may_break and self.tracer.has_seen_writes)

    @contextlib.contextmanager
    def reported(self) -> Iterator[None]:
        self._muted += 1
        try:
            yield
        finally:
            self._muted -= 1

    def repeatable(self, action: Callable[[], None], cell: Tensor) -> None:
        if self.is_speculative or self.is_trying or self.owner.is_optional:
            self.effect("steps a scheduler")
        if self.has_assumed:  # which a step could not be taken back for
            self.needs_python("steps a scheduler")
        self._commit()
        self.repeated.append((action, any(found.tensor is cell for found in self.frames[0].imports.values())))
        super().repeatable(action, cell)

    def initialize(self, cell: Tensor, make: Callable[[], Tensor], *, draws: bool) -> None:
        if draws:
            self.effect("creates a parameter")
            if any(type(proxy.raw_value) is Value for _, proxy in self.stand_ins.values()):
                self.interrupt_softly(
                    GraphBreak("creates a parameter after drawing random numbers", "create it in __init__")
                )
        super().initialize(cell, make, draws=draws)
        for shared, proxy in self.stand_ins.values() if draws else ():
            proxy.raw_value = shared.raw_value

    def stand_in(self, cell: Tensor) -> Tensor:
        if id(cell) not in self.stand_ins:
            self.stand_ins[id(cell)] = cell, wrap(cell.raw_value)
            self.guards.adopt(self.stand_ins[id(cell)][1], cell)
        return self.stand_ins[id(cell)][1]

    def started_gradient(self, tensor: Tensor) -> None:
        edge = tensor.grad_edge
        if type(tensor.raw_value) is Value and edge and isinstance(edge[0], Leaf) and not self.is_speculative:
            # A leaf made here may outlive the graph, so an input stands for it and receives its gradient.
            anchor = wrap(np.zeros((), tensor.dtype.numpy), edge)
            anchor._is_anchor = True  # type: ignore[attr-defined]
            with grad_mode(True):
                tensor.raw_value = P.redirect_gradient(P.detach(tensor), anchor).raw_value
        super().started_gradient(tensor)

    def gradient_is_read(self, tensor: Tensor) -> None:
        if type(tensor.raw_value) is not Value or id(tensor) in self.frames[0].undo:
            guards = self.guards
            if isinstance(tensor.grad_slot, Tensor) and not guards.was_read(tensor, "grad_slot"):
                make_plain(tensor.grad_slot)
                guards.define("t", f"{guards.constant(make_plain)}({guards.variable(tensor)}.grad_slot)", "a gradient")
            guards.watch_attribute(tensor, "grad_slot", tensor.grad_slot)

    @contextlib.contextmanager
    def custom_backward(self) -> Iterator[Callable[[Node], None]]:
        """One that reads Python's state is right only if it runs in this call. Otherwise it must stay Python."""

        def note(node: Node) -> None:
            if reads_state:
                self._early_reads.append(weakref.ref(node))

        before = self.guards.state_reads
        yield note
        reads_state = not self.outlives_python and self.guards.state_reads > before
        if reads_state and self.is_speculative and not self.may_break:
            self.differs_from_eager("has a custom backward under a tensor condition, which reads Python's state")
            reads_state = False
        if reads_state and (self.owner.keeps_gradients_in_python or not self.can_restart or self.is_speculative):
            raise GraphBreak("has a custom backward that reads Python's state", "keep that on ctx in forward")

    def check_custom_gradients(self) -> None:
        """Record again, if a backward that has read its state already is yet to run."""
        nodes = [reference() for reference in self._early_reads]
        if self.can_restart and any(node is not None and not node.released for node in nodes):
            self.owner.keeps_gradients_in_python = True
            raise Restart(None)

    def before_walk(self, tensors: Sequence[Tensor]) -> None:
        self._check_overwrites(tensors)

    def segment(self, tensors: Sequence[Tensor], *, learns_sizes: bool) -> Segment:
        segment = super().segment(tensors, learns_sizes=learns_sizes)
        self._check_overwrites(segment.tensors)
        return segment

    def _check_overwrites(self, tensors: Sequence[Tensor]) -> None:
        if self.overwrites.depend_on_a_condition([tensor.grad_edge for tensor in tensors], self.started):
            self.differs_from_eager(_MAY_BE_OVERWRITTEN)

    def wrote(self, tensor: Tensor) -> None:
        """A graph does not tell an earlier tape whether a region has run, so none may be watching what that writes."""
        super().wrote(tensor)
        root = root_of(tensor)
        if not self.is_speculative or self.depth_of(root) >= 0:
            return
        if self._was_saved_outside(root):
            self.differs_from_eager(_MAY_BE_OVERWRITTEN)
        elif self.guards.is_new("unsaved", id(root)):
            condition = f"not {self.guards.constant(is_saved)}({self.guards.variable(root)})"
            self.guards.require(condition, f"whether a backward needs {self.guards.name_of(root)}")

    def _was_saved_outside(self, tensor: Tensor) -> bool:
        """The first answer stays, since this recording's own tape may watch it from then on."""
        is_watched = is_saved(tensor)
        return self._saved_outside.setdefault(id(tensor.version_counter()), is_watched)

    def before_write(self, tensor: Tensor) -> None:
        if type(tensor.raw_value) is not Value:
            self._was_saved_outside(tensor)
        super().before_write(tensor)

    def walks(self, node: Node) -> None:
        self.walked = True
        if node.number < self.started:
            self.forbid_replay("differentiates through operations from outside the function", "detach() its inputs")

    def input_type(self, tensor: Tensor) -> Type:
        if type(tensor.raw_value) is Value:
            self._wait_for_holder(tensor)
        self._was_saved_outside(tensor)
        type_: Any = super().input_type(tensor)
        return self.inputs.general(tensor, type_, self.guards.paths.get(id(tensor)))

    def _wait_for_holder(self, tensor: Tensor) -> None:
        """Another thread's recording may have written the tensor. Once that has run, this one starts again."""
        for other, thread in list(captures.items()):
            is_holder = thread is not local.state and id(tensor) in other.frames[0].undo
            if is_holder and isinstance(other, Capture) and self.can_restart:
                with other.owner.lock:
                    raise Restart(None)

    # Operations that can fail

    def append(self, operation: Operation) -> Operation:
        if operation.definition.defines_sizes:
            self._leave_to_python()
        return super().append(operation)

    def _check_caller(self) -> None:
        """The library or Python may have called the user's code directly, as with an overridden helper or operator."""
        frame = user_frame()
        if frame is None or frame is self._caller or is_converted(frame.f_code):
            return
        if not purity.is_standard(frame.f_code, frame.f_globals):
            self.forbid_replay(f"runs {frame.f_code.co_qualname} unconverted", "call it from your own code")

    def check_unhooked_calls(self) -> None:
        """After the function has returned. These did no tensor operation, but may have read anything."""
        self.lookout.stop()
        if self.is_replayable and self.lookout.finding:
            self.forbid_replay(self.lookout.finding, "use a plain attribute, or call it from your own code")

    def apply(self, op: Op, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Any:
        if self.is_replayable and not self.trusts_sizes:
            self._check_caller()
        if not self._catching or self.trusts_sizes:
            return super().apply(op, operands, attrs)
        ops = self.frame.block.ops
        count, results = len(ops), super().apply(op, operands, attrs)
        if not any(added.can_fail for added in ops[count:]) or (self.may_break and self._falls_back_on_failure()):
            return results
        # The handler will need what came before, so that runs first, and then this operation on its own.
        del ops[count:], results
        self.interrupt(
            GraphBreak(f"{op.name} can fail inside a `try` or `with`", "check its input instead of catching the error")
        )
        with unrecorded():
            return op(*operands, **with_sizes([(op, attrs)], self.hints)[0][1])

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        if self._may_fail and self.may_break and not self.is_speculative and not self._falls_back_on_failure():
            self.interrupt(GraphBreak("enters a `try` or `with` after an operation that can fail"))
        self._catching += 1
        try:
            yield
        finally:
            self._catching -= 1

    # Breaks

    def _may_be_written(self, site: Location | None) -> bool:
        """Whether a region here could leave aliases that a later write would have to tell apart."""
        is_too_late = not self.is_speculative and not self.can_restart and self._fears_ambiguous_writes()
        return not self.trusts_sizes and (is_too_late or site in self.owner.forced_breaks)

    def _leave_to_python(self) -> None:
        """A tensor is about to decide a path or a size. After `item()`, that is better done with a break."""
        if self.tracer.python_decides and self.can_restart and not self.trusts_sizes:
            self.needs_python("has a tensor decide a path or a size, after item() or in not_to_static code")

    def optional_region(self) -> contextlib.AbstractContextManager[None]:
        site = self.where()
        if self._may_be_written(site):
            raise GraphBreak(*_MAY_BE_WRITTEN)
        if not self.is_speculative:
            self.aliases.last_region = site
        return super().optional_region()

    def attempt(self, region: Callable[[], None]) -> bool:
        self._leave_to_python()
        self.guards.unread.expose_all()  # a region joins the dicts in its variables entry by entry
        site = self.where()
        if self.is_speculative and self._may_be_written(site):
            raise GraphBreak(*_MAY_BE_WRITTEN)
        if not self.may_break or self.is_speculative or self.is_trying or self.trusts_sizes:
            return super().attempt(lambda: self._with_attributes(region))
        if self._may_be_written(site):
            cause = GraphBreak(*_MAY_BE_WRITTEN)
        elif self._failures.get(site, 0) >= _FAILURES_BEFORE_GIVING_UP:
            cause = GraphBreak("Python decides this tensor condition, as it had to before")
        else:
            before = self.aliases.last_region, dict(self.aliases.listed)
            try:
                self.aliases.last_region = site
                region()
            except GraphBreak as problem:
                self.aliases.last_region, self.aliases.listed = before
                self._failures[site] = self._failures.get(site, 0) + 1
                cause = problem.with_traceback(None)
                cause.error = None
            else:
                return True
        self.interrupt(cause)
        return False

    def _with_attributes(self, region: Callable[[], None]) -> None:
        """Record a region, again for each outside attribute that turns out to be one of its variables."""
        while True:
            try:
                return region()
            except AttributeRebound as rebound:
                if self.is_speculative or self.is_trying:
                    raise
                self.effect(rebound.effect)
                self.tracer.attribute_slots.append(rebound.slot)

    def ambiguous_write(self, origin: Location | None) -> None:
        if self.may_break and origin not in self.owner.forced_breaks:
            self.owner.forced_breaks.add(origin)
            if self.can_restart:
                raise Restart(origin)
        super().ambiguous_write(origin)

    def read(self, tensor: Tensor, reason: str) -> Any:
        if tensor.view_link is not None:
            tensor.view_link.refresh(tensor)
        if type(tensor.raw_value) is Value:
            return super().read(tensor, reason)
        if self.is_speculative or self.is_trying or not self.may_break:
            self.interrupt(GraphBreak(reason, "keep the value in a tensor"))
        self.forbid_replay(reason, "keep the value in a tensor")  # its data is at hand, so nothing needs to run
        return on_host(tensor.raw_value)

    def interrupt(self, cause: GraphBreak) -> None:
        if not self.may_break:
            super().interrupt(cause)
        self.interrupt_softly(cause)

    def interrupt_softly(self, cause: GraphBreak) -> None:
        if self.is_speculative or self.is_trying:
            raise cause
        self.needs_python(cause.reason, cause.hint)
        self._commit()
        self.is_replayable = False
        if self.frame.block.ops or self.frame.undo:
            self.owner.report.note(EventKind.BREAK, cause.reason, cause.location, cause.hint)
            self.run_all()
        else:
            self.forbid_replay(cause.reason, cause.hint)
            if self.recorded(reference() for reference in self._tensors):  # other names for its inputs
                self.run_all()

    # Ending

    def abandon(self) -> None:
        if self.can_restart:
            with unrecorded():
                self.tracer.writes.undo()
        super().abandon()

    def close(self) -> None:
        self.lookout.stop()
        self.aliases.forget()
        self.guards.unread.forget()
        self.tracer.retire()
        # The recording refers to itself, and would hold the call's tensors until a collection.
        self.__dict__ = {"frames": [Frame()]}  # which another thread may be about to look at
