"""What each converted function has done, and why."""

from __future__ import annotations

import dataclasses
import enum
import linecache
import sys
from collections import Counter, deque
from typing import NamedTuple

from oarlock.ir import Location

_MOST_EVENTS = 100


class EventKind(enum.Enum):
    BREAK = "graph break"
    RETRACE = "retrace"
    RECOMPILATION = "recompilation"
    EAGER = "runs eagerly"


class ReportEntry(NamedTuple):
    kind: EventKind
    reason: str
    location: Location | None
    hint: str | None

    @property
    def heading(self) -> str:
        return f"{self.kind.value} at {self.location}" if self.location else self.kind.value


@dataclasses.dataclass
class Stats:
    """Counts since the function was converted. They can be read as attributes or by name."""

    calls: int = 0
    replays: int = 0
    """Calls that went straight to compiled code."""
    retraces: int = 0
    """Calls that ran the function's Python, and left nothing that a later call could replay."""
    breaks: int = 0
    compilations: int = 0
    """Programs that went through the passes and the code generator. A backward program counts as one."""

    def __getitem__(self, name: str) -> int:
        return dataclasses.asdict(self)[name]  # type: ignore[no-any-return]

    def keys(self) -> list[str]:
        return [field.name for field in dataclasses.fields(self)]


@dataclasses.dataclass
class Log:
    """Something that the user may ask to be told as it happens."""

    is_on: bool = False
    also_to_stdout: bool = False

    def write(self, text: str) -> None:
        for stream in [sys.stderr, *[sys.stdout] * self.also_to_stdout]:
            print(text, file=stream)


event_log, code_log = Log(), Log()


class Report:
    def __init__(self, name: str) -> None:
        self.name, self.stats = name, Stats()
        self.events: Counter[ReportEntry] = Counter()
        self.eager_calls = 0

    def note(self, kind: EventKind, reason: str, location: Location | None, hint: str | None = None) -> None:
        self.stats.breaks += kind is EventKind.BREAK
        event = ReportEntry(kind, reason, location, hint)
        if event_log.is_on:
            event_log.write(f"{self.name}: {event.heading}: {reason}")
        if event in self.events or len(self.events) < _MOST_EVENTS:
            self.events[event] += 1

    def count_compilation(self) -> None:
        self.stats.compilations += 1

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in dataclasses.asdict(self.stats).items())
        lines = [f"{self.name}: {counts}" + (f", {self.eager_calls} eager calls" if self.eager_calls else "")]
        for event, count in self.events.items():
            how_often = f" ({count} times)" if count > 1 else ""
            lines.append(f"  {event.heading}{how_often}: {event.reason}")
            if source := event.location and linecache.getline(event.location.file, event.location.line).strip():
                lines.append(f"      {source}")
            if event.hint:
                lines.append(f"    hint: {event.hint}")
        return "\n".join(lines)


recent_reports: deque[Report] = deque(maxlen=1000)
"""Of the functions that were called, for `oarlock run --explain`. A report keeps no model alive."""


def print_recent_reports() -> None:
    print("\n".join(map(str, recent_reports)) or "No function under to_static was called.", file=sys.stderr)
