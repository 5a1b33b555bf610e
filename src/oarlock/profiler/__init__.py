"""Measures where the time goes: each kernel, eager operation and marked range, with the user's line."""

from oarlock.profiler.collection import RecordEvent, TracerEventType
from oarlock.profiler.profiler import (
    Profiler,
    ProfilerTarget,
    export_chrome_tracing,
    export_protobuf,
    load_profiler_result,
)
from oarlock.profiler.scheduling import ProfilerState, make_scheduler
from oarlock.profiler.tables import SortedKeys, SummaryView
from oarlock.support.missing import module_getattr

__all__ = [
    "Profiler",
    "ProfilerState",
    "ProfilerTarget",
    "RecordEvent",
    "SortedKeys",
    "SummaryView",
    "TracerEventType",
    "export_chrome_tracing",
    "export_protobuf",
    "load_profiler_result",
    "make_scheduler",
]

__getattr__ = module_getattr(__name__)
