"""Watches eager operations. The watching is built into their `EagerCall`s, so it costs nothing while it is off."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.core.devices import AnyArray, DeviceArray, on_host
from oarlock.core.settings import settings
from oarlock.core.tensor import Array
from oarlock.ir import Kind, Location, OpDef, TensorType, dtypes
from oarlock.ir.location import located, user_location

if TYPE_CHECKING:
    from oarlock.core.dispatch import Op

Runner = Callable[..., Any]
"""Takes arrays and keyword attributes. Gives an array if `result_count` is 1, and a sequence of them otherwise."""
Instrument = Callable[["Op", Runner], Runner]
"""Takes an operation and what runs it, and gives what runs it instead."""

_installed: list[Instrument] = []


def instrumented(op: Op, run: Runner) -> Runner:
    for instrument in _installed:
        run = instrument(op, run)
    return _checking_values(op, run) if settings.flags["FLAGS_check_nan_inf"] else run


def are_instrumented() -> bool:
    return bool(_installed) or settings.flags["FLAGS_check_nan_inf"]


def install(instrument: Instrument) -> None:
    _installed.append(instrument)
    _forget_eager_calls()


def remove(instrument: Instrument) -> None:
    _installed.remove(instrument)
    _forget_eager_calls()


def _forget_eager_calls() -> None:
    """Unlike a change of the settings, this leaves compiled functions as they are."""
    for op in list(OpDef.registry.values()):
        op.forget_eager_calls()


class NotFiniteError(RuntimeError):
    """What `FLAGS_check_nan_inf` and the tensor checker raise."""


def inexact_arrays(values: Sequence[object]) -> list[Array]:
    arrays = [on_host(value) for value in values if isinstance(value, np.ndarray | np.generic | DeviceArray)]
    return [array for array in arrays if dtypes.BY_NUMPY[array.dtype].is_inexact]


def fault_in(op: OpDef, operands: Sequence[object], results: Sequence[object]) -> str | None:
    """Describes a NaN in the results, or an infinity made from finite numbers. A mask of -inf is no fault."""
    if op.kind in (Kind.CREATION, Kind.VIEW):
        return None
    for result in inexact_arrays(results):
        if np.isfinite(result).all():
            continue
        sources, nans = inexact_arrays(operands), int(np.isnan(result).sum())
        if not nans and not all(np.isfinite(source).all() for source in sources):
            continue
        what = f"NaN in {nans}" if nans else f"an infinity in {int(np.isinf(result).sum())}"
        type_ = TensorType(dtypes.BY_NUMPY[result.dtype], result.shape)
        message = f"{op.name} gave {what} of the {result.size} elements of a {type_}"
        if any(np.isnan(source).any() for source in sources):
            message += "; an operand already held NaN"
        return message
    return None


def check_values(
    op: OpDef, operands: Sequence[object], results: Sequence[object], location: Location | None = None
) -> None:
    if fault := fault_in(op, operands, results):
        raise NotFiniteError(located(f"FLAGS_check_nan_inf: {fault}", location or user_location()))


def _checking_values(op: OpDef, run: Runner) -> Runner:
    def checked(*arrays: AnyArray, **attrs: object) -> Any:
        output = run(*arrays, **attrs)
        check_values(op, arrays, [output] if op.result_count == 1 else output or ())
        return output

    return checked
