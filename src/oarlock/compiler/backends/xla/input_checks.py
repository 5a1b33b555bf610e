"""Checks that the host can make ahead of a call, so that it need not wait for the device to hear of them.

Most checks are of labels and token ids, which have just come from the host.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from oarlock.compiler.backends.reference import run_reference
from oarlock.core import primitives as P
from oarlock.core.devices import DeviceArray
from oarlock.core.tensor import Array
from oarlock.ir import Block, Kind, Operation, TensorType, Value
from oarlock.ir.liveness import needed_ops

MOST_KEPT_ON_HOST = 1 << 16
"""In elements. A check of more takes NumPy longer than a round trip to the device."""

_QUICK_KINDS = (Kind.CREATION, Kind.ELEMENTWISE, Kind.VIEW)
_NONE: frozenset[Operation] = frozenset()


def _is_small_and_exact(value: Value) -> bool:
    if not isinstance(value.type, TensorType) or value.type.dtype.is_inexact:
        return False
    return isinstance(value.type.numel, int) and value.type.numel <= MOST_KEPT_ON_HOST


def _host_copy(value: Array | DeviceArray) -> Array | None:
    if not isinstance(value, DeviceArray):
        return value
    return value.data if type(value.data) is np.ndarray else value.host_copy


class InputChecks:
    def __init__(self, block: Block, overwritten: Collection[Value]) -> None:
        known = {value for value in block.arguments if _is_small_and_exact(value) and value not in overwritten}
        checks = []
        for op in block.ops:
            is_quick = op.definition.kind in _QUICK_KINDS and all(map(_is_small_and_exact, op.results))
            if is_quick and known.issuperset(op.operands) and not op.symbols():
                known.update(op.results)
                if op.definition is P.require:
                    checks.append(op)
        self._checks = frozenset(checks)
        self._ops = needed_ops(block, [op.result for op in checks], keep_failures=False)
        read = {value for op in self._ops for value in op.operands}
        self._inputs = {position: value for position, value in enumerate(block.arguments) if value in read}

    def make(self, values: Sequence[Array | DeviceArray]) -> frozenset[Operation]:
        """Raise if a check fails. Returns those that were made: none, if only the device has one of their inputs."""
        if not self._checks:
            return _NONE
        data = {}
        for position, argument in self._inputs.items():
            data[argument] = _host_copy(values[position])
            if data[argument] is None:
                return _NONE
        with np.errstate(all="ignore"):
            for op in self._ops:
                data.update(zip(op.results, run_reference(op, [data[value] for value in op.operands], {})))
        return self._checks
