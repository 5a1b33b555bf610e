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
        vars(self).update(raw_value=memory.copy(), write_stamp=0)

    @property
    def raw_value(self) -> Array | Value:
        return vars(self)["raw_value"]  # type: ignore[no-any-return]

    @raw_value.setter
    def raw_value(self, value: Array | Value) -> None:
        vars(self)["raw_value"] = value
        if type(value) is not Value:
            self.memory[...] = value

    @property
    def write_stamp(self) -> int:
        value = self.raw_value
        if type(value) is np.ndarray and value.tobytes() != self.memory.tobytes():
            vars(self).update(raw_value=self.memory.copy(), write_stamp=next_stamp())
        return vars(self)["write_stamp"]  # type: ignore[no-any-return]

    @write_stamp.setter
    def write_stamp(self, stamp: int) -> None:
        vars(self)["write_stamp"] = stamp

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
            tensor.view_link = None


def _link(tensor: Tensor, mirror: _Mirror) -> Tensor:
    mirror._version = tensor._version
    tensor.view_link = _SharingView(lambda: mirror, (), mirror.write_stamp, True, arrangement_of(mirror))
    return tensor


def borrowing(memory: Array) -> Tensor:
    """A tensor over an array that its owner may go on changing."""
    mirror = _Mirror(memory, is_ours=False)
    return _link(wrap(mirror.raw_value), mirror)


def lent(tensor: Tensor) -> Array:
    """The tensor's elements as an array, such that a write to either shows in both."""
    value = tensor.host_array("shares a tensor's memory")
    root = root_of(tensor)
    if not isinstance(root, _Mirror):
        _link(root, _Mirror(np.array(root.host_array(), order="C"), is_ours=True))
    memory, mirror = _elements(tensor), root_of(tensor)
    assert isinstance(mirror, _Mirror)
    return memory if np.may_share_memory(memory, mirror.memory) else np.array(value, order="C")


def _elements(tensor: Tensor) -> Array:
    if isinstance(tensor, _Mirror):
        return tensor.memory[...]
    assert tensor.view_link is not None
    view = tensor.view_link.up_to_date()
    assert view.parent is not None
    array = _elements(view.parent)
    for definition, attrs in view.steps:
        array = definition.reference(array, **attrs)
    return array
