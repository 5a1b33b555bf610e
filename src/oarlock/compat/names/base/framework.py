"""`paddle.base.framework`: mode tests, and older spellings of Parameter and Program."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, cast

import oarlock
from oarlock.amp.policy import Policy
from oarlock.compat.names.base.core import AmpLevel
from oarlock.core.state import local
from oarlock.device.places import Place, as_place
from oarlock.ir import as_dtype
from oarlock.support.missing import module_getattr

convert_np_dtype_to_dtype_ = as_dtype


def in_dygraph_mode() -> bool:
    """Whether operations run at once."""
    return bool(oarlock.in_dynamic_mode())


def _current_expected_place() -> Place:
    return as_place(None)


_current_expected_place_ = _current_expected_place
_no_check_dy2st_diff = _stride_in_no_check_dy2st_diff = contextlib.nullcontext
"""They switch off a check for writes that Paddle's modes treat differently. Ours treat all alike."""


class _Tracer:
    """The gradient and precision modes of the calling thread."""

    @property
    def _has_grad(self) -> bool:
        return oarlock.is_grad_enabled()

    @_has_grad.setter
    def _has_grad(self, enabled: bool) -> None:
        oarlock.set_grad_enabled(enabled)

    @property
    def _amp_level(self) -> AmpLevel:
        policy = amp_state()
        return AmpLevel[policy.level] if policy else AmpLevel.O0

    @property
    def _amp_dtype(self) -> str:
        policy = amp_state()
        return policy.dtype.label if policy else "float32"

    amp_dtype = _amp_dtype

    def _get_amp_op_list(self) -> tuple[set[str], set[str]]:
        policy = amp_state()
        return (set(policy.half_ops), set(policy.full_ops)) if policy else (set(), set())


_dygraph_tracer = amp_global_state = _Tracer


def amp_state() -> Policy | None:
    """The setting of the `auto_cast` in force, if any."""
    return cast("Policy | None", local.state.autocast)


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


__getattr__ = module_getattr(__name__, {"Block": "oarlock.pir", "Variable": "oarlock.static"})
