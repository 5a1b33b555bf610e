"""Tensors whose memory another library can read and write too.

A value never changes, and such memory may. So the tensor is a view of a hidden cell, which holds a copy: the cell
compares the two whenever the tensor is read, and copies each write out.
"""

from __future__ import annotations

import sys

import numpy as np

from oarlock.core.state import local
from oarlock.core.tensor import Array, Tensor, next_stamp, wrap
from oarlock.core.views import View, arrangement_of, root_of
from oarlock.ir import Value


class _Mirror(Tensor):
    def __init__(self, memory: Array, *, is_ours: bool) -> None:
        self.memory, self.is_ours = memory, is_ours
        vars(self).update(_value=memory.copy(), _stamp=0)

    @property
    def _value(self) -> Array | Value:
        return vars(self)["_value"]  # type: ignore[no-any-return]

    @_value.setter
    def _value(self, value: Array | Value) -> None:
        vars(self)["_value"] = value
        if type(value) is not Value:
            self.memory[...] = value

    @property
    def _stamp(self) -> int:
        value = self._value
        if type(value) is np.ndarray and value.tobytes() != self.memory.tobytes():
            vars(self).update(_value=self.memory.copy(), _stamp=next_stamp())
        return vars(self)["_stamp"]  # type: ignore[no-any-return]

    @_stamp.setter
    def _stamp(self, stamp: int) -> None:
        vars(self)["_stamp"] = stamp

    @property
    def is_private(self) -> bool:
        """Whether everything that borrowed the memory is gone."""
        return self.is_ours and sys.getrefcount(self.memory) <= _UNSHARED


_UNSHARED = sys.getrefcount(vars(_probe := _Mirror(np.zeros(1), is_ours=True))["memory"])


class _SharingView(View):
    __slots__ = ()

    def refresh(self, tensor: Tensor) -> None:
        mirror = self.link()
        is_last = isinstance(mirror, _Mirror) and mirror.is_private and local.state.recording is None
        View.refresh(self, tensor)
        if is_last:
            tensor._view = None


def _link(tensor: Tensor, mirror: _Mirror) -> Tensor:
    mirror._version = tensor._version
    tensor._view = _SharingView(lambda: mirror, (), mirror._stamp, True, arrangement_of(mirror))
    return tensor


def borrowing(memory: Array) -> Tensor:
    """A tensor over an array that its owner may go on changing."""
    mirror = _Mirror(memory, is_ours=False)
    return _link(wrap(mirror._value), mirror)


def lent(tensor: Tensor) -> Array:
    """The tensor's elements as an array, such that a write to either shows in both."""
    value = tensor._array("shares a tensor's memory")
    root = root_of(tensor)
    if not isinstance(root, _Mirror):
        _link(root, _Mirror(np.array(root._array(), order="C"), is_ours=True))
    memory, mirror = _elements(tensor), root_of(tensor)
    assert isinstance(mirror, _Mirror)
    return memory if np.may_share_memory(memory, mirror.memory) else np.array(value, order="C")


def _elements(tensor: Tensor) -> Array:
    if isinstance(tensor, _Mirror):
        return tensor.memory[...]
    assert tensor._view is not None
    view = tensor._view.up_to_date()
    assert view.parent is not None
    array = _elements(view.parent)
    for definition, attrs in view.steps:
        array = definition.reference(array, **attrs)
    return array
