"""The tensors of a recording that a tensor condition may have left reachable in two ways.

One may be another name for a second tensor, or an item of a list that holds a sequence. A graph has a copy in each
case, so a write in place would not show where eager code shows it.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable

from oarlock.core.control.arm import family_of
from oarlock.core.tensor import Tensor
from oarlock.core.weak_link import set_possible_aliases
from oarlock.ir import Location

Origin = Location | None
"""Where the condition is."""


class Aliases:
    def __init__(self) -> None:
        self.last_region: Origin = None
        self.listed: dict[int, tuple[weakref.ref[Tensor], Origin]] = {}
        """By the id of each tensor's weak reference."""
        self.lists_share_items = False
        """An item of a list that holds a sequence is also somewhere else, or in it twice."""
        self._aliased: list[weakref.ref[Tensor]] = []

    def note_aliased(self, tensors: Iterable[Tensor]) -> None:
        self._aliased += map(weakref.ref, tensors)

    def note_listed(self, tensor: Tensor, origin: Origin, *, is_older: bool) -> None:
        """`is_older` says that it comes from outside the open block."""
        family = family_of(tensor)
        self.lists_share_items |= is_older or len(family) > 1 or not family.keys().isdisjoint(self.listed)
        self.listed.update((key, (reference, origin)) for key, reference in family.items())

    def inherit_listing(self, heirs: Iterable[weakref.ref[Tensor]], sources: Iterable[weakref.ref[Tensor]]) -> None:
        """An alias is forgotten when its tensor dies, but the list still has that item. So the heirs take its place."""
        found = next((self.listed[key] for key in map(id, sources) if key in self.listed), None)
        if found is not None:
            for heir in heirs:
                self.listed.setdefault(id(heir), (heir, found[1]))

    def listed_tensors(self) -> list[Tensor]:
        return _living(reference for reference, _ in self.listed.values())

    def origins(self) -> set[Origin]:
        """The conditions that are to blame for those that are still referenced."""
        pairs = [pair for tensor in _living(self._aliased) for pair in tensor.possible_aliases]
        return {origin for reference, origin in (*pairs, *self.listed.values()) if reference() is not None}

    def forget(self) -> None:
        for tensor in _living(self._aliased):
            set_possible_aliases(tensor, ())


def _living(references: Iterable[weakref.ref[Tensor]]) -> list[Tensor]:
    return [tensor for reference in references if (tensor := reference()) is not None]
