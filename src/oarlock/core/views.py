"""Views: a view is its parent's cell plus a chain of view operations, redone whenever the parent changes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from oarlock.core import primitives as P
from oarlock.core.primitive import Primitive
from oarlock.core.state import grad_mode, local, unrecorded
from oarlock.core.tensor import Tensor, committed, wrap
from oarlock.core.weak_link import WeakLink
from oarlock.ir import Dim, Value

Step: TypeAlias = tuple[Primitive, dict[str, Any]]
_MERGED_FROM = 4


class Arrangement:
    """A cell's elements as its views address them, until `reshape_` or its like gives the cell another."""

    successor: Arrangement | None = None
    way_back: tuple[Step, ...] = ()
    """From the successor to this one."""
    former: Tensor | None = None
    """The old contents, if the successor has other elements."""


def arrangement_of(cell: Tensor) -> Arrangement:
    if cell.view_arrangement is None:
        cell.view_arrangement = Arrangement()
    return cell.view_arrangement


class View(NamedTuple):
    link: Any
    steps: tuple[Step, ...]
    seen: int
    """The parent's stamp when the view's value was computed."""
    owns_gradient: bool
    """It shares only data, as `detach` does. Then its link is weak, so as not to keep the parent's tape alive."""
    arrangement: Arrangement
    """The parent's, to which the steps apply."""

    @property
    def parent(self) -> Tensor | None:
        return self.link() if self.owns_gradient else self.link  # type: ignore[no-any-return]

    def with_own_gradient(self) -> View:
        return self if self.owns_gradient else self._replace(link=WeakLink(self.link), owns_gradient=True)

    def up_to_date(self) -> View:
        """The same elements, found through the parent's present arrangement."""
        view, parent = self, self.parent
        while parent is not None and (old := view.arrangement) is not parent.view_arrangement and old.successor:
            if (former := old.former) is not None:
                link = (lambda cell=former: cell) if view.owns_gradient else former
                return view._replace(link=link, arrangement=arrangement_of(former))
            view = view._replace(steps=old.way_back + view.steps, arrangement=old.successor)
        return view

    def refresh(self, tensor: Tensor) -> None:
        parent = self.parent
        if parent is None:
            tensor.view_link = None
            return
        if parent.view_link is not None:
            parent.view_link.refresh(parent)
        if parent.write_stamp != self.seen:
            self._read_again(tensor, parent)
        if type(self.link) is WeakLink and self.link.is_last_to_an_heir:
            _skip_heir(tensor, parent)

    def _read_again(self, tensor: Tensor, parent: Tensor) -> None:
        if local.state.recording is None:
            parent = committed(parent)
        if parent.write_stamp == self.seen:
            return
        if (view := self.up_to_date()) is not self:
            tensor.before_change()
            tensor.view_link = view
            view.refresh(tensor)
            return
        is_real = type(parent.raw_value) is not Value and type(tensor.raw_value) is not Value
        with unrecorded() if is_real else contextlib.nullcontext():
            with grad_mode(not self.owns_gradient):
                fresh = apply_steps(parent, self.steps)
            tensor.before_change()
            tensor.view_link = self._replace(seen=parent.write_stamp)
            if self.owns_gradient:
                replace_data(tensor, fresh)
            else:
                tensor.hold_value(fresh.raw_value, fresh.grad_edge)


def _skip_heir(tensor: Tensor, heir: Tensor) -> None:
    """An heir's only view, which is up to date, takes its place."""
    view, outer = tensor.view_link and tensor.view_link.up_to_date(), heir.view_link
    if view is not None and view.parent is heir:
        tensor.view_link = outer and outer._replace(steps=_joined(outer.steps, view.steps))


def apply_steps(x: Tensor, steps: Sequence[Step]) -> Tensor:
    for definition, attrs in steps:
        x = definition(x, **attrs)
    return x if steps else x.new_cell()


def view_of(x: Tensor, *steps: Step) -> Tensor:
    """Apply view primitives, giving a tensor that shares `x`'s data: a write to either shows in both."""
    result, view = apply_steps(x, steps), _view_from(x, steps)
    if local.state.grad_enabled or view.link.grad_edge is None:
        result.view_link = view
    else:
        result.grad_edge, result.view_link = None, view.with_own_gradient()
    return result


def _view_from(x: Tensor, steps: tuple[Step, ...]) -> View:
    """A view of a view skips the one between, if both follow the parent's gradient."""
    outer = x.view_link
    if outer is None or outer.owns_gradient or is_input(x):
        return View(x, steps, x.write_stamp, False, x.view_arrangement or arrangement_of(x))
    return View(outer.link, _joined(outer.steps, steps), outer.link.write_stamp, False, outer.arrangement)


def is_input(x: Tensor) -> bool:
    """Whether a recording gets it from outside. It may be a view of something else in a later call, or of nothing."""
    return type(x.raw_value) is not Value and local.state.recording is not None


def _joined(earlier: tuple[Step, ...], later: tuple[Step, ...]) -> tuple[Step, ...]:
    """Both chains in a row. In a long one, two steps of a kind become one, so that `x = x[1:]` stays cheap."""
    if len(earlier) < _MERGED_FROM or local.state.recording is not None:
        return earlier + later
    for definition, attrs in later:
        if earlier[-1][0] is definition and definition.then is not None:
            earlier = (*earlier[:-1], (definition, definition.then(earlier[-1][1], attrs)))
        else:
            earlier = (*earlier, (definition, attrs))
    return earlier


def reshaped(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """A view with this exact shape, which has no -1."""
    return view_of(x, (P.reshape, {"shape": tuple(shape)}))


def transposed(x: Tensor, perm: Sequence[int]) -> Tensor:
    return view_of(x, (P.transpose, {"perm": tuple(perm)}))


def without_gradient(x: Tensor) -> Tensor:
    """The value alone, sharing nothing."""
    return wrap(x.current_value()) if local.state.recording is None else P.detach(x)


def detached(x: Tensor) -> Tensor:
    """A view that takes no part in `x`'s gradient."""
    result = without_gradient(x)
    view = _view_from(x, ())
    result.view_link = _past_detached(view) or view.with_own_gradient()
    return result


def _past_detached(view: View) -> View | None:
    """A view of a detached view of a detached view skips the one between, so that such chains stay short."""
    between = view.link.view_link
    first = between.parent if between is not None and between.owns_gradient else None
    if first is None or first.view_link is None or not first.view_link.owns_gradient or first.grad_edge is not None:
        return None
    if local.state.recording is not None or view.arrangement is not view.link.view_arrangement:
        return None
    return View(WeakLink(first), _joined(between.steps, view.steps), first.write_stamp, True, between.arrangement)


def root_of(x: Tensor) -> Tensor:
    """The cell whose data `x` shares."""
    *_, root = ancestry_of(x)
    return root


def ancestry_of(x: Tensor) -> Iterator[Tensor]:
    """`x`, then each cell that the one before is a view of."""
    cell: Tensor | None = x
    while cell is not None:
        yield cell
        cell = cell.view_link and cell.view_link.parent


def replace_data(cell: Tensor, new: Tensor) -> None:
    """Store a value in one cell, whose gradient keeps going where it went."""
    edge = cell.grad_edge
    if edge is None or local.state.recording is None:
        cell.hold_value(without_gradient(new).raw_value, edge)
        return
    with grad_mode(True):
        cell.hold_value(
            P.redirect_gradient(without_gradient(new), wrap(local.state.recording.value_of(cell), edge)).raw_value, edge
        )
