"""Asks a converted function what it has done."""

from __future__ import annotations

import dataclasses
from typing import Any

from oarlock.compiler.capture.report import Stats
from oarlock.jit.static_function import static_function_of


def stats(converted: Any) -> Stats:
    """The counts of `calls`, `replays`, `retraces`, `breaks` and `compilations` so far."""
    return dataclasses.replace(static_function_of(converted)._converted.report.stats)


def explain(converted: Any) -> str:
    """Each graph break, retrace and recompilation, with the line, the reason and a way out."""
    return str(static_function_of(converted)._converted.report)
