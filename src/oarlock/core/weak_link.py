"""How a view shares a cell's data without keeping its tape alive.

When the cell dies, an heir takes its place: a new cell with its data and nothing else. So the views still see its last
write, each other's writes, and whatever it was a view of.
"""

from __future__ import annotations

import weakref

from oarlock.core.state import local
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Location, Value


class _Estate(weakref.ref[Tensor]):
    """What all links to one cell share."""

    __slots__ = ("fields", "first_stamp", "heir", "held", "links")

    def __init__(self, cell: Tensor, callback: object) -> None:
        self.fields, self.first_stamp, self.links = vars(cell), cell.write_stamp, 0
        self.heir: Tensor | None = None
        self.held = cell if cell.possible_aliases else None
        """The cell itself, while it alone knows what a tensor condition may have made its views share."""

    def settle(self) -> None:
        fields, self.fields = self.fields, {}
        value, stamp, view = fields.get("raw_value"), fields.get("write_stamp", 0), fields.get("view_link")
        has_news = self.links > 1 or stamp != self.first_stamp or view is not None
        if not has_news or value is None or (type(value) is Value and local.state.recording is None):
            return
        heir = wrap(value)
        heir.write_stamp, heir.view_arrangement = stamp, fields.get("view_arrangement")
        heir.view_link = view and view.with_own_gradient()
        self.heir = heir


def _estate_of(cell: Tensor) -> _Estate | None:
    for reference in weakref.getweakrefs(cell):
        if type(reference) is _Estate:
            return reference
    return None


def set_possible_aliases(cell: Tensor, aliases: tuple[tuple[weakref.ref[Tensor], Location | None], ...]) -> None:
    cell.possible_aliases = aliases
    if (estate := _estate_of(cell)) is not None:
        estate.held = cell if aliases else None


def fields_were_replaced(cell: Tensor) -> None:
    """To be called after assigning a cell's `__dict__`."""
    if cell.view_arrangement is not None and (estate := _estate_of(cell)) is not None:
        estate.fields = vars(cell)


class WeakLink:
    """One view's link. Calling it gives the cell or its heir, or None if the view already has all there is to know."""

    __slots__ = ("_estate",)

    def __init__(self, cell: Tensor) -> None:
        self._estate = _estate_of(cell) or _Estate(cell, _Estate.settle)
        self._estate.links += 1

    def __del__(self) -> None:
        self._estate.links -= 1

    def __call__(self) -> Tensor | None:
        cell = self._estate()
        return self._estate.heir if cell is None else cell

    @property
    def is_last_to_an_heir(self) -> bool:
        heir = self._estate.heir
        return heir is not None and self._estate.links == 1 and _estate_of(heir) is None
