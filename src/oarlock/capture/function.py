"""A converted function: each call takes the fastest tier that is certain to be right.

1. Replay, while the guards of an earlier call hold.
2. Retrace: Python runs and records, and the compiled graph is found by its structure.
3. Break: when Python needs a value, what is recorded so far runs, and recording goes on.
"""

from __future__ import annotations

import contextlib
import inspect
import types
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock.capture.graph_cache import GraphCache
from oarlock.capture.guards import Guards
from oarlock.capture.hooks.frames import users_traceback
from oarlock.capture.hooks.tracer import Tracer
from oarlock.capture.recording import Capture
from oarlock.capture.replay import Replay, Result, Unreplayable, Writer
from oarlock.capture.report import EventKind, Report, recent_reports
from oarlock.capture.segment import Segment
from oarlock.core.control import arrays
from oarlock.core.errors import CaptureError, GraphBreak, Restart
from oarlock.core.graph import Graph
from oarlock.core.locks import Lock, in_forked_child
from oarlock.core.settings import settings
from oarlock.core.size_history import SizeHistory
from oarlock.core.state import captures, local, unrecorded
from oarlock.ir import Location

_MOST_REPLAYS = 16
_RECORDINGS_WITHOUT_A_REPLAY = 32
"""After this many in a row, writing guards is a waste, and is only tried now and then."""
_GRAPHS_BEFORE_WARNING = 12

Declare = Callable[[Sequence[Any], dict[str, Any]], dict[int, Sequence[int]]]
"""Given a call's arguments, the axes that are declared unknown, by the id of each tensor."""


class Converted:
    def __init__(
        self, function: Callable[..., Any], name: str, *, full_graph: bool, declare: Declare | None = None
    ) -> None:
        self.function, self.full_graph, self.declare = function, full_graph, declare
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
        self._misses = self._recompilations = 0
        self._why_recorded = ""
        recent_reports.append(self.report)

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        state, stats = local.state, self.report.stats
        if state.recording is not None:
            return self._call_in_recording(state.recording, args, kwargs)
        stats.calls += 1
        try:
            if not self._writes:
                found = self._find_replay(args, kwargs)
                if found is not None:
                    return found[0](*found[1])
            with self.lock:  # a recording holds its values in the cells that it writes
                found = self._find_replay(args, kwargs)
                return self._record(args, kwargs) if found is None else found[0](*found[1])
        except Exception as error:
            raise error.with_traceback(users_traceback(error.__traceback__))  # noqa: B904

    def _find_replay(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Callable[..., Any], Any] | None:
        for replay in self.replays:
            try:
                outcome = replay.guards(args, kwargs)
            except Exception:  # something on a guard's path is gone
                self._why_recorded = "something that it reads is gone"
                continue
            if type(outcome) is not int:
                self.report.stats.replays += 1
                self._misses = 0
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

    def _record(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        while True:
            with contextlib.suppress(Restart), self._capture(args, kwargs) as capture:
                state = local.state
                modes = state.grad_enabled, state.autocast
                try:
                    result = capture.call(self.function, *args, **kwargs)
                except Exception as error:
                    if not (isinstance(error, CaptureError) and capture.can_restart):
                        capture.run_all()  # what came before the error has happened, as in eager
                        capture.tracer.settle_escaped()
                    raise
                if modes != (state.grad_enabled, state.autocast):
                    capture.forbid_replay("leaves the gradient or precision mode changed")
                return self._finish(capture, result)

    @contextlib.contextmanager
    def _capture(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Capture]:
        capture, state = Capture(self), local.state
        guards = capture.guards
        try:
            capture.unknown_axes = self.declare(args, kwargs) if self.declare else {}
            guards.define("t", f"{guards.constant(local)}.state", "")
            guards.require(f"t.grad_enabled is {state.grad_enabled}", "the gradient mode")
            guards.require(f"t.autocast == {guards.constant(state.autocast)}", "the precision mode")
            guards.require(f"{guards.constant(settings)}.version == {settings.version}", "a global setting")
            guards.require(
                f"len(args) == {len(args)} and " + (f"list(kwargs) == {list(kwargs)}" if kwargs else "not kwargs"),
                "the list of arguments",
            )
            for number, argument in enumerate(args):
                guards.watch(
                    argument,
                    f"args[{number}]",
                    self.parameters[number] if number < len(self.parameters) else f"args[{number}]",
                )
            for name, argument in kwargs.items():
                guards.watch(argument, f"kwargs[{name!r}]", name)
            guards.watch(self.function, f"{guards.constant(weakref.ref(self))}().function", "self")
            captures[capture] = state
            with capture.active():
                yield capture
        except BaseException:
            capture.abandon()
            raise
        finally:
            captures.pop(capture, None)
            capture.close()

    def _finish(self, capture: Capture, returned: Any) -> Any:
        capture.check_custom_gradients()
        result, replay = Result(capture, returned), None
        self._misses += 1
        if capture.is_replayable and result.is_transparent:
            tensors = capture.recorded(result.tensors.values())
            views = [tensor for tensor in tensors if tensor.view_link is not None]
            segment = capture.segment(tensors, learns_sizes=any(view.view_link for view in views))
            if segment.block.results or segment.block.ops:
                self.compile(segment)
            try:
                if self._misses <= _RECORDINGS_WITHOUT_A_REPLAY or self._misses % _RECORDINGS_WITHOUT_A_REPLAY == 0:
                    replay = Writer(capture, segment, result).replay(returned)
            except Unreplayable as reason:
                capture.forbid_replay(str(reason))
            if self._misses > _MOST_REPLAYS:
                self.report.note(
                    EventKind.RETRACE, f"{self._why_recorded} from call to call", self.location, "pass it as a tensor"
                )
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
            capture.tracer.settle_escaped()
            return capture.tracer.concrete(returned)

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
        self.replays = [*self.replays[-_MOST_REPLAYS + 1 :], replay]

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
            self._recompilations += 1
            if self._recompilations == _GRAPHS_BEFORE_WARNING:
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
