"""In-place writes. Each stores a new value in a cell, and in the cells that it is a view of."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.autodiff.tape import Leaf
from oarlock.core.devices import DeviceArray, placed_like
from oarlock.core.errors import CaptureError
from oarlock.core.notices import initialize
from oarlock.core.settings import settings
from oarlock.core.shapes import expect_equal
from oarlock.core.state import grad_mode, in_static_program, local, thread_setting
from oarlock.core.tensor import Tensor, wrap
from oarlock.core.views import Arrangement, Step, arrangement_of, replace_data, root_of, without_gradient
from oarlock.ir.location import user_location


def write(target: Tensor, value: Tensor) -> Tensor:
    """`target[...] = value`, as an in-place operation that the tape sees. The types must match."""
    _check_same_type(target, value)
    value = value.new_cell()
    modify(target, (), lambda part: value)
    return target


def store(target: Tensor, value: Tensor) -> None:
    """Replace the data of `target` behind the tape's back, as optimizers and running statistics do."""
    _check_same_type(target, value)
    value = without_gradient(value)
    _check_unambiguous(target)
    with grad_mode(False):
        _modify(target, (), lambda part: value)


def load(target: Tensor, value: Tensor) -> None:
    """`store`, for data from outside the model. A static program's variable gets it once, not on each run."""
    _check_same_type(target, value)
    recording = local.state.recording
    if recording is None or not recording.load_now(target, value):
        store(target, value)


class _LoadedInGraph(CaptureError, ValueError):
    """Paddle raises ValueError for it."""


def expect_loading_at_once(problem: str) -> None:
    """Raise where `load` would become a part of a graph, and so happen on each of its calls."""
    if local.state.recording is not None and not in_static_program():
        raise _LoadedInGraph(problem, user_location(), "load it before the call")


def laid_out_like(target: Tensor, value: Tensor) -> Tensor:
    """`value`, with its axes in the order in which `target` keeps them in memory. A graph chooses its own layouts."""
    if local.state.recording is not None or value.ir_type != target.ir_type:
        return value
    old, new = target.host_array(), value.host_array()
    if old.strides == new.strides or 0 in old.strides:
        return wrap(new)
    result = np.empty_like(old)
    result[...] = new
    return wrap(result)


def reinitialize(target: Tensor, make: Callable[[], Tensor]) -> None:
    """`store` a new first value, which may be drawn. A static program's variable gets it in the startup program."""
    if in_static_program():
        initialize(target, make, draws=True)
    else:
        store(target, make())


def rebind(target: Tensor, value: Tensor) -> Tensor:
    """Make `target` another tensor, of any type, as `reshape_` does. It stays a view if `value` is one."""
    view, current = value.view_link, value.current_value()
    keeps_gradient = not local.state.grad_enabled and target.grad_edge is not None
    if not keeps_gradient:
        _check_not_leaf(target)
    stamp, is_own_view = target.write_stamp, view is not None and view.parent is target
    if target.view_arrangement is not None and (is_own_view or target.ir_type != value.ir_type):
        _rearrange(target, view.steps if view and is_own_view else None)
    target.hold_value(current, target.grad_edge if keeps_gradient else value.grad_edge)
    if is_own_view:  # the same elements, which its own views need not read again
        assert view is not None
        outer = target.view_link and target.view_link.up_to_date()
        target.write_stamp, target.view_link = stamp, outer and outer._replace(steps=outer.steps + view.steps)
    else:
        target.view_link = view
    return target


def _rearrange(cell: Tensor, steps: Sequence[Step] | None) -> None:
    """Tell a cell's views where their elements go: through these steps, or out of the cell."""
    cell.before_change()
    old, shape = arrangement_of(cell), cell.ir_type.shape
    old.way_back, old.former = (), None
    if steps is not None and all(definition in (P.reshape, P.assumed_squeeze) for definition, _ in steps):
        old.way_back = ((P.reshape, {"shape": shape}),)
    elif steps is not None and [definition for definition, _ in steps] == [P.transpose]:
        old.way_back = ((P.transpose, {"perm": P.inverse_permutation(steps[0][1]["perm"])}),)
    else:
        old.former = cell.new_cell()
        old.former.write_stamp = cell.write_stamp
    cell.view_arrangement = old.successor = Arrangement()


def modify(target: Tensor, steps: Sequence[Step], change: Callable[[Tensor], Tensor]) -> None:
    """Replace a view of `target` by `change(view)`, which must use its argument at most once.

    Eager code does this in place when nobody else holds the data.
    """
    _check_unambiguous(target)
    if local.state.grad_enabled:
        owner = target
        while owner.view_link is not None and not owner.view_link.owns_gradient:
            owner = owner.view_link.link
        _check_not_leaf(owner)
    _modify(target, tuple(steps), change)
    counter = target.version_counter()
    counter[0] += 1
    if (recording := local.state.recording) is not None:
        recording.wrote(target)


def _modify(cell: Tensor, steps: tuple[Step, ...], change: Callable[[Tensor], Tensor]) -> None:
    view = cell.view_link and cell.view_link.up_to_date()
    if view is not None and not view.owns_gradient:
        if local.state.recording is None and type(cell.raw_value) is np.ndarray:
            # Let go of the data, so that the parent can be written in place.
            cell.raw_value = P.broadcast.reference(np.zeros((), cell.raw_value.dtype), shape=cell.raw_value.shape)
            cell.view_link = view._replace(seen=-1)
        _modify(view.link, view.steps + steps, change)
        return
    cell.current_value()
    may_overwrite = local.state.recording is None and cell.view_link is None and not shared_cells([cell])
    with thread_setting("donated", cell.raw_value if may_overwrite else None):
        whole = _changed(cell.new_cell(), steps, change)
    if settings.uses_devices and local.state.recording is None:
        whole = wrap(placed_like(whole.current_value(), cell.raw_value), whole.grad_edge)
    if local.state.grad_enabled:
        cell.hold_value(whole.current_value(), whole.grad_edge)
        cell.parked_edge = None
    else:
        replace_data(cell, whole)
    view = cell.view_link and cell.view_link.up_to_date()
    if view is not None and (parent := view.parent) is not None:
        data = without_gradient(whole)
        with grad_mode(False):
            _modify(parent, view.steps, lambda part: data)
        cell.view_link = view._replace(seen=parent.write_stamp)


def _changed(whole: Tensor, steps: tuple[Step, ...], change: Callable[[Tensor], Tensor]) -> Tensor:
    parts = [whole]
    for definition, attrs in steps:
        parts.append(definition(parts[-1], **attrs))
    result = change(parts.pop())
    for definition, attrs in reversed(steps):
        assert definition.write_back is not None
        result = definition.write_back(parts.pop(), result, **attrs)
    return result


def _holders(cell: Tensor) -> tuple[int, int]:
    return sys.getrefcount(cell.raw_value), sys.getrefcount(cell.raw_value.base)


_SOLE_HOLDERS, _SOLE_HOLDERS_OF_BASE = _holders(wrap(np.zeros(2)[1:]))


def shared_cells(cells: Iterable[Tensor]) -> list[Tensor]:
    """Those whose arrays may not be overwritten, as another tensor, view or saved value can see them."""
    shared, holders = [], sys.getrefcount
    for cell in cells:
        # An array is counted as `_holders` does it, before any variable holds it.
        if holders(cell.raw_value) > _SOLE_HOLDERS or (
            type(array := cell.raw_value) is not DeviceArray
            and (
                type(array) is not np.ndarray
                or not array.flags.writeable
                or (type(array.base) is np.ndarray and holders(array.base) > _SOLE_HOLDERS_OF_BASE)
            )
        ):
            shared.append(cell)
    return shared


def _check_same_type(target: Tensor, value: Tensor) -> None:
    old, new = target.ir_type, value.ir_type
    if old != new:
        problem = f"a {new} cannot be written in place to a {old}"
        if old.dtype is not new.dtype:
            raise TypeError(problem)
        for a, b in [(old.ndim, new.ndim), *zip(old.shape, new.shape)]:
            expect_equal(a, b, problem)


def _check_not_leaf(cell: Tensor) -> None:
    if not cell.dtype.is_inexact:  # scripts mark whole feeds as needing gradients, with the counters among them
        return
    recording = local.state.recording
    if not cell.stop_gradient and cell.is_leaf and cell.grad_edge and (recording is None or recording.checks_writes):
        node = cell.grad_edge[0]
        if isinstance(node, Leaf) and node.tensor() is cell:
            raise ValueError(
                "a leaf tensor with stop_gradient=False cannot be changed in place;"
                " do it under no_grad(), or on a clone()"
            )


def _check_unambiguous(target: Tensor) -> None:
    recording = local.state.recording
    if recording is not None and recording.checks_writes:
        recording.check_unlisted(root_of(target))
        for other, origin in root_of(target).possible_aliases:
            if other() is not None:
                recording.ambiguous_write(origin)


def prefer_layout(tensor: Tensor, order: Sequence[int]) -> None:
    """Keep a parameter's data with its axes in this order in memory, outermost first. Its value is unchanged."""
    array = tensor.raw_value
    is_stored_leaf = type(array) is np.ndarray and tensor.view_link is None and getattr(tensor, "persistable", False)
    if is_stored_leaf and not array.transpose(order).flags.c_contiguous:
        tensor.raw_value = np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))
