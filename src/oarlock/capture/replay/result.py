"""What a call leaves behind: its result, and all that it stored in outside tensors and objects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeGuard

from oarlock.capture.guards import BY_VALUE, SINGLETONS, contents_of
from oarlock.capture.purity import is_plain_mapping, is_plain_object
from oarlock.capture.recording import Capture
from oarlock.capture.restarts import DIFFERS
from oarlock.capture.sharing import Sharing, share
from oarlock.core import pytree
from oarlock.core.control import arrays
from oarlock.core.control.joining import sequence_in
from oarlock.core.errors import warn
from oarlock.core.symbolic import is_placeholder
from oarlock.core.tensor import CLEARED, Tensor
from oarlock.core.tensor_shape import ElementCount
from oarlock.core.views import root_of
from oarlock.ir import Value

_MAY_BE_A_COPY = "a tensor condition decides whether a result shares its data with another tensor"


class Result:
    """A call's result, taken apart into what the graph must compute and the Python that puts it together."""

    def __init__(self, capture: Capture, result: Any) -> None:
        self.capture = capture
        self.tensors: dict[int, Tensor] = {}
        self.lists: dict[int, tuple[list[Any], tuple[Tensor, Tensor]]] = {}
        self.numbers: dict[int, Tensor] = {}
        self.is_transparent = True
        """Nothing in it could hide a recorded tensor."""
        self._seen: set[int] = set()
        self._visit(result)
        for item in (*capture.written_cells(), *capture.tracer.writes.values()):
            self._visit(item)
        self._check_lists()
        self.shares, self.doubts = self._find_sharing()
        for found in self.shares:
            self._visit(found.applies)
        for doubt in self.doubts:
            self._visit(doubt.applies)
        self._cut_private_views()
        # Reading a view from outside, after a write to its parent, has just made it a written cell too.
        self.tensors.update((id(cell), cell) for cell in capture.written_cells() if is_recorded(cell))

    def _check_lists(self) -> None:
        """A list that holds a sequence leaves the graph as copies of its items."""
        capture = self.capture
        if self.lists:
            copies = {id(tensor) for _, flat in self.lists.values() for tensor in flat}
            roots = {id(root_of(tensor)) for key, tensor in self.tensors.items() if key not in copies}
            is_seen = any(id(t) in roots or capture.tracer.is_outside(t) for t in capture.aliases.listed_tensors())
            is_beside_carry = any(id(result) in roots for result in capture.possible_sharing.results())
            if capture.aliases.lists_share_items or is_seen or is_beside_carry:
                capture.differs_from_eager("returns a list that a tensor condition extends, whose items may be shared")

    def _find_sharing(self) -> Sharing:
        capture, possible = self.capture, self.capture.possible_sharing
        is_all_known = capture.is_replayable and self.is_transparent
        tensors = [*self.tensors.values(), *(() if is_all_known else possible.living())]
        sharing = possible.among(
            list(filter(capture.can_use, tensors)),
            lambda tensor: tensor in capture.guards or getattr(tensor, "persistable", False),
        )
        if is_all_known and all(capture.assume(~doubt.applies, _MAY_BE_A_COPY) for doubt in sharing.doubts):
            return sharing._replace(doubts=[])
        return sharing

    def settle(self) -> None:
        """Finish what the graph left, once the tensors have their data."""
        for found in self.shares:
            share(*found)
        # Until the graph had run, the recording kept its inputs alive, though the caller may not reach them.
        warn_of_copy(*[doubt.applies for doubt in self.doubts if doubt.other() is not None])

    def _visit(self, item: Any) -> None:
        if id(item) in self._seen or is_constant(item):
            return
        self._seen.add(id(item))
        parts: Any = ()
        if is_placeholder(item):
            parts = [self.numbers.setdefault(id(item), item.as_tensor())]
        elif sequence_in(item) is not None:
            parts = self.lists.setdefault(id(item), (item, arrays.flattened(item[0])))[1]
        elif isinstance(item, Tensor):
            parts = getattr(item, "_parts", None) or (item.grad_presence, item.grad_slot)
            if is_recorded(item):
                self.tensors[id(item)] = item
                if item not in self.capture.guards:
                    parts = [*parts, *item.user_attributes().values()]
        elif not self.capture.tracer.is_outside(item):
            parts = _parts_of(item)
            self.is_transparent &= parts is not None
        for part in parts or ():
            self._visit(part)

    def _cut_private_views(self) -> None:
        """A view of something that nobody else can reach is as good as a tensor of its own, and is cheaper."""
        if not self.is_transparent or not self.capture.is_replayable:
            return
        views = [tensor for tensor in self.tensors.values() if tensor.view_link is not None]
        holders = Counter(id(root_of(tensor)) for tensor in self.tensors.values())
        holders.update(id(doubt.other()) for doubt in self.doubts)  # another result may hold it too
        for tensor in views:
            tensor.current_value()
            root = root_of(tensor)
            if type(root.raw_value) is Value and holders[id(root)] == 1 and id(root) not in self.capture.frame.undo:
                tensor.view_link = None
            while is_recorded(parent := tensor.view_link and tensor.view_link.parent):
                tensor = self.tensors.setdefault(id(parent), parent)


def warn_of_copy(*flags: Tensor) -> None:
    if any(flag.raw_value for flag in flags):
        warn(f"{DIFFERS}: {_MAY_BE_A_COPY}, and the caller gets a copy", RuntimeWarning)


def _parts_of(item: Any) -> Sequence[Any] | None:
    """All that an object holds, or None if that cannot be known."""
    if is_plain_object(item) or is_plain_mapping(item):
        return [*vars(item).values(), *(contents_of(item) if isinstance(item, dict) else ())]
    return contents_of(item) if type(item) is dict else pytree.children(item)


def is_constant(item: object) -> bool:
    return type(item) in (*BY_VALUE, *SINGLETONS, float, ElementCount) or item is CLEARED


def is_recorded(item: Any) -> TypeGuard[Tensor]:
    """Whether it is a dense tensor that has no data yet."""
    return isinstance(item, Tensor) and "_parts" not in vars(item) and type(item.raw_value) is Value
