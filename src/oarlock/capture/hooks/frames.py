"""The stack as eager code would have it, for tracebacks and for functions that ask who called them."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from types import FrameType, FunctionType, TracebackType

from oarlock.capture.rewriting.conversion import is_block
from oarlock.ir.location import PACKAGE_FOLDER

_MACHINERY = tuple(
    os.path.normpath(PACKAGE_FOLDER + part)
    for part in (
        "capture",
        "compiler",
        "core/control",
        "core/recording",
        "core/graph",
        "core/state",
        "core/notices",
        "jit",
    )
)
_DEEPEST_STACKLEVEL = 8
_RELAY = (lambda call: call()).__code__


def _is_machinery(frame: FrameType) -> bool:
    filename = frame.f_code.co_filename
    return filename.startswith(_MACHINERY) or filename.endswith("contextlib.py")


def users_traceback(traceback: TracebackType | None) -> TracebackType | None:
    """The frames that eager code would have shown: none of capture's, and one for each of the user's functions."""
    kept: list[TracebackType] = []
    while traceback is not None:
        code = traceback.tb_frame.f_code
        if is_block(code):
            while kept and kept.pop().tb_frame.f_code.co_filename != code.co_filename:
                pass
        if not _is_machinery(traceback.tb_frame):
            kept.append(traceback)
        traceback = traceback.tb_next
    result = None
    for entry in reversed(kept):
        result = TracebackType(result, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return result


def _callers() -> Iterator[FrameType]:
    """Innermost first. Of the blocks that conversion cut a function into, only the innermost counts."""
    frame: FrameType | None = sys._getframe()
    is_inside_function = False
    while frame is not None:
        if not _is_machinery(frame):
            if not is_inside_function:
                yield frame
            is_inside_function = is_block(frame.f_code)
        frame = frame.f_back


def call_as_user(function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    """Call from under frames that bear the user's files and lines, which warnings and log records then name."""
    call = functools.partial(function, *args, **kwargs)
    for frame in islice(_callers(), _DEEPEST_STACKLEVEL):
        code = frame.f_code
        relay = _RELAY.replace(co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=frame.f_lineno)
        call = functools.partial(FunctionType(relay, frame.f_globals), call)
    return call()
