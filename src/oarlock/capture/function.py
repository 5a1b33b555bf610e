"""A converted function: each call takes the fastest tier that is certain to be right.

1. Replay, while the guards of an earlier call hold.
2. Retrace: Python runs and records, and the compiled graph is found by its structure.
3. Break: when Python needs a value, what is recorded so far runs, and recording goes on.
4. Eager: recording costs more than eager code, so a function that keeps needing it runs as it was written.
"""

from __future__ import annotations

import contextlib
import inspect
import types
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock.capture.budget import Budget
from oarlock.capture.graph_cache import GraphCache
from oarlock.capture.guards import Guards
from oarlock.capture.hooks.frames import users_traceback
from oarlock.capture.hooks.tracer import Tracer
from oarlock.capture.recording import Capture
from oarlock.capture.replay.result import Result
from oarlock.capture.replay.writer import Replay, write_replay
from oarlock.capture.report import EventKind, Report, recent_reports
from oarlock.capture.restarts import NeedsEager, NeedsPython, Unreplayable
from oarlock.capture.segment import Segment
from oarlock.core import pytree
from oarlock.core.control import arrays
from oarlock.core.errors import CaptureError, GraphBreak, Restart
from oarlock.core.graph import Graph
from oarlock.core.locks import Lock, in_forked_child
from oarlock.core.settings import settings
from oarlock.core.size_history import SizeHistory
from oarlock.core.state import ForwardRunner, captures, local, thread_setting, unrecorded
from oarlock.core.tensor import Tensor
from oarlock.ir import Location

_MOST_REPLAYS = 16
_LONGEST_IDLE = 256
"""The calls for which a function that runs eagerly goes on checking the guards of a replay that does not apply."""
_GRAPHS_BEFORE_WARNING = 12
_FEWEST_OPERATIONS = 3
"""Eager code runs fewer than these as quickly as a replay would."""
_DECLINED = object()

Declare = Callable[[Sequence[Any], dict[str, Any]], dict[int, Sequence[int]]]
"""Given a call's arguments, the axes that are declared unknown, by the id of each tensor."""


class Converted:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        forward_runner: ForwardRunner | None = None,
        *,
        full_graph: bool = False,
        is_optional: bool = False,
        declare: Declare | None = None,
    ) -> None:
        """
        `forward_runner` runs the layers that the function calls, when it runs eagerly itself.
        With `is_optional`, nobody asked for the conversion, so a call is either one graph that can replay or eager.
        """
        self.function, self.forward_runner, self.declare = function, forward_runner, declare
        self.full_graph, self.is_optional = full_graph, is_optional
        code = getattr(inspect.unwrap(getattr(function, "__func__", function)), "__code__", None)
        self.location = code and Location(code.co_filename, code.co_firstlineno, code.co_name)
        self.parameters = code.co_varnames[isinstance(function, types.MethodType) : code.co_argcount] if code else ()
        self.report = Report(name)
        self.cache = GraphCache(name, self.report.count_compilation)
        self.size_history = SizeHistory()
        self.replays: list[Replay] = []
        self.forced_breaks: set[Location | None] = set()
        self.keeps_gradients_in_python = False
        """A custom backward reads Python's state, and runs after the call, by when that may have changed."""
        self.last_graph: Graph | None = None
        self.lock = Lock()
        self._writes = False
        self._budget = Budget(self.report, is_optional=is_optional)
        self._why_recorded = ""

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        state, stats = local.state, self.report.stats
        if state.recording is not None:
            return self._call_in_recording(state.recording, args, kwargs)
        stats.calls += 1
        try:
            result = self._call_compiled(args, kwargs)
            if result is not _DECLINED:
                return result
            self.report.eager_calls += 1
            with thread_setting("forward_runner", self.forward_runner):
                return self.function(*args, **kwargs)
        except Exception as error:
            raise error.with_traceback(users_traceback(error.__traceback__))  # noqa: B904

    def _call_compiled(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            if not self._writes:
                found = self._find_replay(args, kwargs)
                if found is not None:
                    return found[0](*found[1])
            with self.lock:  # a recording holds its values in the cells that it writes
                found = self._find_replay(args, kwargs)
                if found is not None:
                    return found[0](*found[1])
                if not self._may_record():
                    return _DECLINED
                with contextlib.suppress(NeedsPython):
                    return self._record(args, kwargs, is_optimistic=True)
                return self._record(args, kwargs, is_optimistic=False)
        except NeedsEager as cause:
            self.report.note(EventKind.EAGER, cause.reason, cause.site or self.location, cause.hint)
        self.report.stats.replays -= found is not None
        self._budget.declined += 1
        if self._budget.declines_too_often:
            self.replays = []
        return _DECLINED

    def _may_record(self) -> bool:
        if not self._budget.recordings:
            recent_reports.append(self.report)
        if self._budget.spend():
            return True
        if self._budget.refusals == 1 and not self._budget.has_declined_enough:  # which gave its own reasons
            cause = f", last because {self._why_recorded}" if self._why_recorded else ""
            reason = f"it is recorded too often to gain from compiling{cause}"
            self.report.note(EventKind.EAGER, reason, self.location, "the layers that it calls are converted instead")
        oldest = max(0, self.report.stats.calls - _LONGEST_IDLE)
        self.replays = [replay for replay in self.replays if replay.last_used > oldest]
        return False

    def _find_replay(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Callable[..., Any], Any] | None:
        for replay in self.replays:
            try:
                outcome = replay.guards(args, kwargs)
            except Exception:  # something on a guard's path is gone
                self._why_recorded = "something that it reads is gone"
                continue
            if type(outcome) is not int:
                self.report.stats.replays += 1
                replay.last_used = self.report.stats.calls
                return replay.run, outcome
            self._why_recorded = f"{replay.subjects[outcome]} changed"
        return None

    def _call_in_recording(self, recording: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if recording.tracer is not None:
            return recording.call(self.function, *args, **kwargs)
        recording.tracer = Tracer(recording, Guards(lambda reason: None))  # a program has no second call
        try:
            return recording.call(self.function, *args, **kwargs)
        except GraphBreak as cause:
            if recording.is_speculative:
                raise
            raise cause.as_error() from None
        finally:
            recording.tracer = None

    # Recording

    def _record(self, args: Sequence[Any], kwargs: dict[str, Any], *, is_optimistic: bool) -> Any:
        while True:
            capture = Capture(self)
            try:
                try:
                    return self._run_captured(capture, args, kwargs, is_optimistic=is_optimistic)
                except BaseException:
                    capture.abandon()
                    raise
            except (NeedsPython, NeedsEager):
                raise
            except Restart:
                pass
            except KeyboardInterrupt:  # it may have struck while a restart was being cleaned up
                capture.abandon()
                capture.tracer.writes.undo_unfinished()
                raise
            finally:
                captures.pop(capture, None)
                capture.close()

    def _run_captured(
        self, capture: Capture, args: Sequence[Any], kwargs: dict[str, Any], *, is_optimistic: bool
    ) -> Any:
        capture.tracer.is_optimistic = is_optimistic
        capture.inputs.unknown_axes = self.declare(args, kwargs) if self.declare else {}
        capture.lookout.meet_modules()
        self._guard_call(capture.guards, args, kwargs)
        captures[capture] = local.state
        with capture.active():
            return self._run(capture, args, kwargs)

    def _run(self, capture: Capture, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        state, has_returned = local.state, False
        modes = state.grad_enabled, state.autocast
        try:
            try:
                returned, has_returned = capture.call(self.function, *args, **kwargs), True
                capture.check_unhooked_calls()
                if modes != (state.grad_enabled, state.autocast):
                    capture.forbid_replay("leaves the gradient or precision mode changed")
                return self._finish(capture, returned)
            except Exception as error:
                if capture.can_restart and has_returned and capture.tracer.has_put_off:
                    raise NeedsEager.after(error) from None
                if capture.can_restart:
                    capture.needs_python(f"raises {type(error).__name__}")
                if not (has_returned or (isinstance(error, CaptureError) and capture.can_restart)):
                    capture.run_all()  # what came before the error has happened, as in eager
                    capture.tracer.settle_escaped()
                raise
        except Restart:
            capture.tracer.close_generators()
            state.grad_enabled, state.autocast = modes
            raise

    def _named(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[tuple[Any, str, str]]:
        """Each argument, how the guards reach it, and what the user calls it."""
        for number, argument in enumerate(args):
            expression = f"args[{number}]"
            yield argument, expression, self.parameters[number] if number < len(self.parameters) else expression
        for name, argument in kwargs.items():
            yield argument, f"kwargs[{name!r}]", name

    def note_sizes(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Remember the sizes of a call that is not recorded, so that those of the next may be symbolic at once."""
        guards = Guards(lambda reason: None)
        for named in self._named(args, kwargs):
            guards.watch(*named)
        for leaf in pytree.leaves([tuple(args), kwargs]):
            if type(leaf) is Tensor and leaf in guards:
                self.size_history.note(guards.name_of(leaf), leaf.ir_type)

    def _guard_call(self, guards: Guards, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        state = local.state
        guards.define("t", f"{guards.constant(local)}.state", "")
        guards.require(f"t.grad_enabled is {state.grad_enabled}", "the gradient mode")
        guards.require(f"t.autocast == {guards.constant(state.autocast)}", "the precision mode")
        guards.require(f"{guards.constant(settings)}.version == {settings.version}", "a global setting")
        guards.watch_class(Tensor)
        guards.require(
            f"len(args) == {len(args)} and " + (f"list(kwargs) == {list(kwargs)}" if kwargs else "not kwargs"),
            "the list of arguments",
        )
        for named in self._named(args, kwargs):
            guards.watch_argument(*named)
        guards.watch(self.function, f"{guards.constant(weakref.ref(self))}().function", "self")

    def _finish(self, capture: Capture, returned: Any) -> Any:
        capture.check_custom_gradients()
        result, replay = Result(capture, returned), None
        capture.tracer.is_optimistic = False  # no Python is left that could need a number before the graph has run
        if capture.is_replayable and result.is_transparent:
            tensors = capture.recorded(result.tensors.values())
            views = [tensor for tensor in tensors if tensor.view_link is not None]
            segment = capture.segment(tensors, learns_sizes=any(view.view_link for view in views))
            replay = self._replay_of(capture, segment, result, returned)
            capture.run(segment, views)
            with unrecorded():
                for items, flat in result.lists.values():
                    items[:] = arrays.unflattened(*flat)
        else:
            if capture.is_replayable:
                capture.forbid_replay(
                    "returns an object that may hold anything", "return tensors in tuples, lists or dicts"
                )
            capture.run_all()
        self.report.stats.retraces += replay is None
        if replay is not None:
            self._keep(replay)
        with unrecorded():
            result.settle()
            capture.tracer.settle_escaped()
            return capture.tracer.concrete(returned)

    def _replay_of(self, capture: Capture, segment: Segment, result: Result, returned: Any) -> Replay | None:
        if self.is_optional and segment.operation_count < _FEWEST_OPERATIONS:
            capture.needs_python("has too few operations to gain from compiling")
        if segment.block.results or segment.block.ops:
            self.compile(segment)
        try:
            return write_replay(capture, segment, result, returned)
        except Unreplayable as reason:
            capture.forbid_replay(str(reason))
            return None

    def _keep(self, replay: Replay) -> None:
        owner = weakref.ref(self)

        def forget(_: Any) -> None:
            if (converted := owner()) is not None:
                converted.replays = [
                    kept for kept in converted.replays if all(reference() is not None for reference in kept.pinned)
                ]

        replay.pinned[:] = [
            weakref.ref(item, forget) for reference in replay.pinned if (item := reference()) is not None
        ]
        self._writes |= replay.writes
        kept = list(self.replays)
        if len(kept) == _MOST_REPLAYS:
            kept.remove(min(reversed(kept), key=lambda old: old.last_used))
        # The newest is the likeliest to apply, but one for all sizes must not hide those for one.
        self.replays = [*kept, replay] if replay.is_general else [replay, *kept]

    def compile(self, segment: Segment) -> None:
        if segment.graph is not None:
            return
        if segment.compile(self.cache) and self.report.stats.calls > 1:
            reason = self._why_recorded or "Python recorded different operations"
            self.report.note(
                EventKind.RECOMPILATION,
                reason,
                self.location,
                "pass what varies as a tensor, or declare its size with InputSpec",
            )
            self._budget.recompilations += 1
            if self._budget.recompilations == _GRAPHS_BEFORE_WARNING and not self.is_optional:
                message = (
                    f"{self.report.name} keeps being compiled again, last because {reason}; see oarlock.jit.explain"
                )
                file, line, _ = self.location or ("", 0, "")
                warnings.warn_explicit(message, RuntimeWarning, file, line)
        self.last_graph = segment.graph


@in_forked_child
def _abandon_vanished_captures() -> None:
    for capture, thread in list(captures.items()):
        if isinstance(capture, Capture) and thread is not local.state:
            del captures[capture]
            capture.abandon()
