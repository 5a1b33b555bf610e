"""`paddle.base.framework`: mode tests, and older spellings of Parameter and Program."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import oarlock
from oarlock.core.state import local
from oarlock.device.places import Place, as_place
from oarlock.ir import as_dtype

convert_np_dtype_to_dtype_ = as_dtype


def in_dygraph_mode() -> bool:
    """Whether operations run at once."""
    return bool(oarlock.in_dynamic_mode())


def _current_expected_place() -> Place:
    return as_place(None)


def non_static_only(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function refuse to run while a static program is being built."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        recording = local.state.recording
        if recording is not None and not recording.ends:
            raise AssertionError(f"{function.__name__} cannot be used in a static program")
        return function(*args, **kwargs)

    return call


dygraph_only = non_static_only
