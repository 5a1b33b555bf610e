"""Gathers timed events from native calls, eager operations and the user's ranges."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import json
import os
import threading
import time
from pathlib import Path
from typing import NamedTuple

from oarlock.compiler.backends.cpu import profile
from oarlock.core import instruments
from oarlock.core.notices import unless_recorded
from oarlock.core.tensor import Array
from oarlock.ir import Location, OpDef
from oarlock.ir.location import user_location

MOST_EVENTS = 500_000
"""A trace stops growing here. The totals go on."""


class EventCategory(enum.StrEnum):
    STEP = "step"
    RANGE = "range"
    CALL = "compiled call"
    KERNEL = "kernel"
    EAGER = "eager operation"


class TimedEvent(NamedTuple):
    category: EventCategory
    name: str
    start: int
    nanoseconds: int
    location: Location | None = None
    runs: int = 1
    flops: int = 0
    nbytes: int = 0


@dataclasses.dataclass
class Total:
    runs: int = 0
    nanoseconds: int = 0
    flops: int = 0
    nbytes: int = 0
    shortest: float = float("inf")
    longest: float = 0


class Key(NamedTuple):
    thread: int
    category: EventCategory
    name: str
    location: Location | None


class Collection:
    """The events between `open` and `close`."""

    def __init__(self, *, record_shapes: bool = False) -> None:
        self.events: list[tuple[int, TimedEvent]] = []
        self.totals: dict[Key, Total] = {}
        self.record_shapes, self.dropped = record_shapes, 0
        self._last_native_call: dict[int, int] = {}

    def open(self) -> None:
        profile.active.append(self)  # type: ignore[arg-type]
        _open.append(self)
        instruments.install(self._timed)

    def close(self) -> None:
        instruments.remove(self._timed)
        _open.remove(self)
        profile.active.remove(self)  # type: ignore[arg-type]

    def add(self, event: TimedEvent) -> None:
        thread = threading.get_ident()
        if len(self.events) < MOST_EVENTS:
            self.events.append((thread, event))
        else:
            self.dropped += 1
        total = self.totals.setdefault(Key(thread, event.category, event.name, event.location), Total())
        total.runs += event.runs
        total.nanoseconds += event.nanoseconds
        total.flops += event.flops
        total.nbytes += event.nbytes
        total.shortest = min(total.shortest, event.nanoseconds / event.runs)
        total.longest = max(total.longest, event.nanoseconds / event.runs)

    def append(self, call: profile.CallTime) -> None:
        """Native code reports only how long each kernel took, so the kernels are laid end to end."""
        caller, start = user_location(), call.start
        self._last_native_call[call.thread] = call.start
        self.add(TimedEvent(EventCategory.CALL, call.title, call.start, call.nanoseconds, caller))
        for k in call.kernels:
            self.add(
                TimedEvent(
                    EventCategory.KERNEL, k.name, start, k.nanoseconds, k.location or caller, k.runs, k.flops, k.nbytes
                )
            )
            start += k.nanoseconds

    def _timed(self, op: OpDef, run: instruments.Runner) -> instruments.Runner:
        def timed(*arrays: Array, **attrs: object) -> object:
            start = time.perf_counter_ns()
            output = run(*arrays, **attrs)
            length = time.perf_counter_ns() - start
            if self._last_native_call.get(threading.get_ident(), 0) < start:  # else its kernels are counted already
                name = f"{op.name} {[list(array.shape) for array in arrays]}" if self.record_shapes else op.name
                moved = () if op.kind.name == "VIEW" else (*arrays, output)
                nbytes = sum(getattr(array, "nbytes", 0) for array in moved)
                self.add(TimedEvent(EventCategory.EAGER, name, start, length, user_location(), nbytes=nbytes))
            return output

        return timed

    def chrome_trace(self) -> dict[str, object]:
        origin, process = min([event.start for _, event in self.events], default=0), os.getpid()
        events = [
            {
                "name": event.name,
                "cat": event.category,
                "ph": "X",
                "pid": process,
                "tid": thread,
                "ts": (event.start - origin) / 1000,
                "dur": event.nanoseconds / 1000,
                "args": _details(event),
            }
            for thread, event in self.events
        ]
        return {"traceEvents": events, "displayTimeUnit": "ms", "otherData": {"droppedEvents": self.dropped}}

    def write_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(json.dumps(self.chrome_trace()), encoding="utf-8")


def _details(event: TimedEvent) -> dict[str, object]:
    details = {
        "line": event.location and f"{event.location.file}:{event.location.line}",
        "runs": event.runs > 1 and event.runs,
        "GFLOP/s": round(event.flops / max(event.nanoseconds, 1), 3),
        "GB/s": round(event.nbytes / max(event.nanoseconds, 1), 3),
    }
    return {name: value for name, value in details.items() if value}


_open: list[Collection] = []


class TracerEventType(enum.Enum):
    """What a marked range is part of. Any but the default is shown before the range's name."""

    PythonUserDefined = enum.auto()
    UserDefined = enum.auto()
    Dataloader = enum.auto()
    Forward = enum.auto()
    Backward = enum.auto()
    Optimization = enum.auto()
    Communication = enum.auto()
    PythonOp = enum.auto()
    ProfileStep = enum.auto()


class RecordEvent(contextlib.ContextDecorator):
    """Names a range of time, as a `with`, as a decorator, or between `begin` and `end`.

    Inside a compiled function it marks nothing, as the kernels there are fused and reordered across it.
    """

    def __init__(self, name: str, event_type: TracerEventType = TracerEventType.PythonUserDefined) -> None:
        self.name, self.event_type = name, event_type
        self._starts: list[tuple[int, Location | None]] = []

    def _recreate_cm(self) -> RecordEvent:
        return RecordEvent(self.name, self.event_type)

    def begin(self) -> None:
        if _open:
            unless_recorded(lambda: self._starts.append((time.perf_counter_ns(), user_location())))

    def end(self) -> None:
        if not self._starts:
            return
        start, location = self._starts.pop()
        is_plain = self.event_type is TracerEventType.PythonUserDefined
        name = self.name if is_plain else f"{self.event_type.name}: {self.name}"
        for collection in _open:
            collection.add(TimedEvent(EventCategory.RANGE, name, start, time.perf_counter_ns() - start, location))

    def __enter__(self) -> RecordEvent:
        self.begin()
        return self

    def __exit__(self, *error: object) -> None:
        self.end()
