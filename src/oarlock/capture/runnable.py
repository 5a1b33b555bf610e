"""A recording that can run what it holds so far, give its tensors their data, and go on."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oarlock.capture.input_types import InputTypes
from oarlock.capture.overwrites import Overwrites
from oarlock.capture.segment import Segment, relink, resolve_presence
from oarlock.core.autodiff.tape import Node, next_number
from oarlock.core.builder import Frame, restore
from oarlock.core.control import arrays
from oarlock.core.control.joining import sequence_in
from oarlock.core.recording import Recording, RegionOutput
from oarlock.core.size_history import SizeHistory
from oarlock.core.state import unrecorded
from oarlock.core.tensor import Tensor
from oarlock.core.views import root_of
from oarlock.ir import Operation, TensorType, Value, sizes


class Runnable(Recording):
    def __init__(self, history: SizeHistory, compile_segment: Callable[[Segment], None]) -> None:
        super().__init__()
        self._compile, self.can_restart = compile_segment, True
        self.stand_ins: dict[int, tuple[Tensor, Tensor]] = {}
        self.versions: dict[int, int] = {}
        """Each written cell's count of in-place operations before the call."""
        self.inputs = InputTypes(history, self.hints)
        self.started = next_number()
        self.overwrites = Overwrites()
        self._tensors: list[weakref.ref[Tensor]] = []
        self._lists: dict[int, list[Any]] = {}
        self._may_fail = False
        """An operation that has not run yet can fail."""

    def made(self, tensor: Tensor) -> None:
        self._tensors.append(weakref.ref(tensor))

    def holds_sequence(self, items: list[Any]) -> None:
        self._lists[id(items)] = items

    def before_write(self, tensor: Tensor) -> None:
        if type(tensor.raw_value) is not Value:
            self.versions.setdefault(id(tensor), tensor.version_counter()[0])
        super().before_write(tensor)

    def saves(self, operation: Operation, operands_and_results: Sequence[Tensor]) -> None:
        self.overwrites.cells[operation] = [tensor.version_counter() for tensor in operands_and_results]

    def wrote(self, tensor: Tensor) -> None:
        super().wrote(tensor)
        self.overwrites.note_write(tensor.version_counter(), self.depth_of(root_of(tensor)))

    def depth_of(self, cell: Tensor) -> int:
        """Inside how many regions a cell was made, or -1 if it is from outside the segment."""
        value = cell.raw_value
        for depth, frame in reversed(list(enumerate(self.frames))):
            if id(cell) in frame.undo:
                value = frame.undo[id(cell)][1].get("raw_value")
            elif type(value) is Value and value in frame.carries_gradient:
                return depth
        return -1

    def joined(self, op: Operation, node: Node, outputs: Sequence[RegionOutput], started: int | None = None) -> None:
        self.overwrites.note_region(op, node, outputs, started, len(self.frames) - 1)

    def append(self, operation: Operation) -> Operation:
        if not self.is_speculative and operation.can_fail:
            self._may_fail = True
        return super().append(operation)

    def recorded(self, tensors: Iterable[Tensor | None]) -> list[Tensor]:
        """Those that hold a value of the outermost block."""
        own = self.frames[0].carries_gradient
        return [t for t in tensors if t is not None and type(t.raw_value) is Value and t.raw_value in own]

    def living_tensors(self) -> list[Tensor]:
        return self.recorded([*(reference() for reference in self._tensors), *self.written_cells()])

    def written_cells(self) -> list[Tensor]:
        return [tensor for tensor, _ in self.frames[0].undo.values()]

    def run_all(self) -> None:
        """Give every recorded tensor that is still referenced its data."""
        held = [items for items in _still_referenced(self._lists) if self.recorded([sequence_in(items)])]
        lists = [(items, arrays.flattened(items[0])) for items in held]
        self._lists.clear()
        _refresh_detached(self.living_tensors())  # first, as that records the views between too
        tensors = [t for t in self.living_tensors() if isinstance(t.raw_value.type, TensorType)]
        self.run(
            self.segment(tensors, learns_sizes=True), [tensor for tensor in tensors if tensor.view_link is not None]
        )
        with unrecorded():
            for items, flat in lists:
                items[:] = arrays.unflattened(*flat)

    def segment(self, tensors: Sequence[Tensor], *, learns_sizes: bool) -> Segment:
        """Views that follow their parent's gradient are left out, to be derived from it again."""
        _refresh_detached(tensors)
        outputs = [tensor for tensor in tensors if tensor.view_link is None or tensor.view_link.owns_gradient]
        return Segment(self.frames[0], self.hints, self.started, outputs, self.overwrites, learns_sizes=learns_sizes)

    def run(self, segment: Segment, views: Sequence[Tensor]) -> None:
        types = [
            (tensor, tensor.raw_value.type) for tensor in (*segment.tensors, *views) if self.hints or segment.learned
        ]
        written = self.written_cells()
        try:
            if segment.block.results or segment.block.ops:
                self._compile(segment)
            segment.run()
        except BaseException:  # Ctrl-C may come before the segment has put the cells back
            for tensor, fields in self.frames[0].undo.values():
                if type(tensor.raw_value) is Value:
                    restore(tensor, fields)
            raise
        finally:
            self.frames[0], self._tensors, self._may_fail, self.started = Frame(), [], False, next_number()
            self.overwrites = Overwrites()
        self.can_restart = False
        for tensor, type_ in types:
            if sizes.symbols_of(type_):
                self.inputs.declare(tensor, type_)
        with unrecorded():
            relink(views, self.hints)
            resolve_presence([*written, *segment.tensors])
        for shared, proxy in self.stand_ins.values():
            shared.raw_value = proxy.raw_value

    def abandon(self) -> None:
        """Put the outside cells back as they were before the operations that have not run."""
        for frame in reversed(self.frames[1:]):  # which Ctrl-C kept from closing
            frame.roll_back()
        del self.frames[1:]
        for tensor, fields in self.frames[0].undo.values():
            restore(tensor, fields)
            if id(tensor) in self.versions and self.can_restart:
                tensor.version_counter()[0] = self.versions[id(tensor)]


def _refresh_detached(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if tensor.view_link is not None and tensor.view_link.owns_gradient:
            tensor.current_value()


def _still_referenced(lists: dict[int, list[Any]]) -> list[list[Any]]:
    """Lists cannot be referenced weakly, so compare each one's count with that of one that only the dict holds."""
    lists[0] = []
    return [lists[key] for key in lists if sys.getrefcount(lists[key]) > sys.getrefcount(lists[0])]
