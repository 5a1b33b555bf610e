"""Asks a converted function what it has done."""

from __future__ import annotations

import dataclasses
from typing import Any

from oarlock.capture import hot_layers
from oarlock.capture.report import Log, Report, Stats, code_log, event_log
from oarlock.jit.static_function import StaticFunction, static_function_of
from oarlock.nn.layer.layers import Layer

_reports_its_effects = False  # it uses the counts of other functions


def _report_of(converted: Any) -> Report:
    """For a result of `to_static`, or a layer that was converted by itself."""
    found = hot_layers.converted_for(converted)
    if found is None or isinstance(converted.forward, StaticFunction):
        found = static_function_of(converted)._converted
    return found.report


def stats(converted: Any) -> Stats:
    """The counts of `calls`, `replays`, `retraces`, `breaks` and `compilations` so far."""
    return dataclasses.replace(_report_of(converted).stats)


def explain(converted: Any) -> str:
    """Each graph break, retrace and recompilation, with the line, the reason and a way out.

    The reports of sublayers that were converted by themselves follow.
    """
    sublayers = converted.sublayers() if isinstance(converted, Layer) else ()
    others = [found.report for found in map(hot_layers.converted_for, sublayers) if found and found.report.stats.calls]
    return "\n".join(map(str, [_report_of(converted), *others]))


def _switch(log: Log, level: int | None, also_to_stdout: bool) -> None:
    if not isinstance(level, int | None):
        raise TypeError(f"level must be an int, not {type(level).__name__}")
    log.is_on, log.also_to_stdout = (level or 0) > 0, bool(also_to_stdout)


def set_verbosity(level: int | None = 0, also_to_stdout: bool = False) -> None:
    """At any level above 0, print each graph break, retrace and recompilation to stderr as it happens."""
    _switch(event_log, level, also_to_stdout)


def set_code_level(level: int | None = 100, also_to_stdout: bool = False) -> None:
    """At any level above 0, print each function to stderr when it is converted. Conversion has only one stage."""
    _switch(code_log, level, also_to_stdout)
