"""Records one path speculatively: whatever it changes is noted, then undone."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.builder import Frame, restore
from oarlock.core.control.joining import Slot, Unjoinable
from oarlock.core.conversion import astype
from oarlock.core.errors import GraphBreak
from oarlock.core.primitives.known_values import known_array
from oarlock.core.recording import Recording
from oarlock.core.shapes import expect_equal, sizes_equal
from oarlock.core.state import grad_mode, local
from oarlock.core.symbolic import Number, SymbolicInt
from oarlock.core.tensor import Tensor, wrap
from oarlock.core.views import ancestry_of, is_input, replace_data, root_of, without_gradient
from oarlock.core.weak_link import set_possible_aliases
from oarlock.ir import Block, SequenceType, Size, TensorType, Type, Value, dtypes, sizes
from oarlock.ir.types import common_element, without_symbols

Family = dict[int, weakref.ref[Tensor]]
"""Cells, by the id of their weak reference, which stays comparable after a cell is gone."""


def family_of(value: Any) -> Family:
    """The cells whose data a value shares, or may share: its root, and the inputs on the way there."""
    if not isinstance(value, Tensor):
        return {}
    *views, root = ancestry_of(value)
    references = [*map(weakref.ref, [root, *filter(is_input, views)]), *[other for other, _ in root.possible_aliases]]
    return {id(reference): reference for reference in references}


def as_condition(test: Any, *, folds_true: bool = True) -> bool | Tensor:
    """A Python bool if the test can be decided now, else a bool scalar that the graph will compute."""
    recording = local.state.recording
    if type(test) in (Number, SymbolicInt):
        if test.is_decidable:
            return bool(test)
        test = test.as_tensor()
    if recording is None or not isinstance(test, Tensor):
        return bool(test)
    expect_equal(test.ir_type.numel, 1, f"the truth of a tensor of shape {test.shape} is ambiguous; use any() or all()")
    condition = astype(P.reshape(test, shape=()), dtypes.bool_)
    known = known_array(recording, condition)
    return condition if known is None or (known and not folds_true) else bool(known)


class Arm:
    def __init__(self, recording: Recording, slots: Sequence[Slot], path: Callable[[], Any]) -> None:
        self.recording, self.frame = recording, Frame()
        self._written: dict[int, tuple[Tensor, dict[str, Any]]] = {}
        before = [slot.get() for slot in slots]
        try:
            with self.resumed():
                self.result = path()
                self.values = [slot.get() for slot in slots]
        except RecursionError:
            raise GraphBreak("recurses under a tensor condition", "write it as a loop") from None
        except Exception as error:
            raise GraphBreak(f"raises {type(error).__name__} under a tensor condition", error=error) from None
        finally:
            for slot, value in zip(slots, before):
                slot.set(value)
        self.contents = {id(s.container): value for s, value in zip(slots, self.values) if s.container is not None}

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Record more at the end of the path, with cells as it left them."""
        frames, depth = self.recording.frames, len(self.recording.frames)
        frames.append(self.frame)
        for tensor, fields in self._written.values():
            restore(tensor, fields)
        try:
            yield
        finally:
            self._written = {key: (tensor, dict(vars(tensor))) for key, (tensor, _) in self.frame.undo.items()}
            for frame in reversed(frames[depth:]):  # Ctrl-C may have kept an inner one from closing
                frame.roll_back()
            del frames[depth:]

    def written_cells(self) -> dict[int, tuple[Tensor, bool]]:
        """Each outside cell that got a new value, by id, and whether its gradient still goes where it went."""
        cells = {}
        for key, (tensor, fields) in self._written.items():
            view, is_written = fields.get("view_link"), fields.get("write_stamp", 0) != tensor.write_stamp
            if (
                fields.get("grad_slot") is not tensor.grad_slot
                or fields.get("grad_presence") is not tensor.grad_presence
            ):
                raise GraphBreak("creates or clears a gradient under a tensor condition", "do that outside it")
            if view is not None and not view.owns_gradient and view[:2] == (tensor.view_link or ())[:2]:
                continue  # only refreshed; its parent is what changed
            if is_written:
                cells[key] = tensor, tensor.grad_edge is not None and fields.get("grad_edge") == tensor.grad_edge
            elif fields.get("grad_edge") != tensor.grad_edge:
                raise GraphBreak("changes stop_gradient under a tensor condition", "use detach() instead")
        return cells

    def outside_cells(self, family: Family) -> list[Tensor]:
        """Those that existed before the region, and still do."""
        cells = [cell for reference in family.values() if (cell := reference()) is not None]
        return [
            cell
            for cell in cells
            if type(cell.raw_value) is not Value or cell.raw_value not in self.frame.carries_gradient
        ]

    def has_made(self, value: object) -> bool:
        return isinstance(value, Tensor) and not self.outside_cells({0: weakref.ref(root_of(value))})

    def passed_on(self, value: Any) -> Tensor | None:
        """The value, if it is a tensor from before the region: an input, or no view."""
        is_whole = isinstance(value, Tensor) and (value.view_link is None or is_input(value))
        return value if is_whole and any(cell is value for cell in self.outside_cells(family_of(value))) else None

    def finish(self, results: Sequence[Tensor]) -> None:
        with self.resumed(), grad_mode(True):
            self.frame.block.results = [self.recording.operand(result) for result in results]


def cell_value(cell: Tensor, keeps_gradient: bool) -> Tensor:
    return without_gradient(cell) if keeps_gradient else cell.new_cell()


def set_cell(cell: Tensor, keeps_gradient: bool, value: Tensor) -> None:
    if keeps_gradient:
        replace_data(cell, value)
    else:
        cell.hold_value(value.raw_value, value.grad_edge)


def close_over(arms: Sequence[Arm], own_arguments: int = 0) -> tuple[list[Block], list[Tensor]]:
    """The arms' blocks, all taking the same captured values after their own arguments, and those values."""
    imports = [{(i.value, i.edge): i.argument for i in arm.frame.imports.values()} for arm in arms]
    captured = list(dict.fromkeys(key for found in imports for key in found))
    blocks = []
    for arm, found in zip(arms, imports):
        block = arm.frame.block
        taken = [found.get(key) or Value(key[0].type) for key in captured]
        blocks.append(Block(block.arguments[:own_arguments] + taken, block.ops, block.results))
    return blocks, [wrap(value, edge) for value, edge in captured]


def note_possible_aliases(tensors: Sequence[Tensor], others: Sequence[Sequence[Tensor]]) -> None:
    """Remember that each tensor may share data with those `others`, so that a write to either is refused."""
    assert local.state.recording is not None
    origin = local.state.recording.where()
    for tensor, partners in zip(tensors, others):
        entries = [*tensor.possible_aliases]
        for other in partners:
            if other is not tensor:
                entries += [(weakref.ref(other), origin), *other.possible_aliases]
        distinct = {(id(reference), at): (reference, at) for reference, at in entries if reference() is not tensor}
        if distinct:
            set_possible_aliases(tensor, tuple(distinct.values()))
        # Each must know the other, since the tensor through which they are related may die.
        for other in {
            id(cell): cell for reference, _ in distinct.values() if (cell := reference()) is not None
        }.values():
            living = [entry for entry in other.possible_aliases if entry[0]() is not None]
            set_possible_aliases(other, (*living, (weakref.ref(tensor), origin)))
            local.state.recording.has_possible_aliases(tensor, other)


class Generalizer:
    """Finds a type for both sides of each pair. Sizes that differ in the same way share one new symbol."""

    def __init__(self, recording: Recording, mark: Size, paths: tuple[str, str]) -> None:
        """Symbols newer than `mark` belong to the region, and cannot be named outside it."""
        self.recording, self.mark, self.paths = recording, mark, paths
        self.symbols: dict[Any, Size] = {}

    def is_hidden(self, size: Any) -> bool:
        return any(
            sizes.is_newer(name, self.mark) and name not in self.recording.hints for name in sizes.symbols_of(size)
        )

    def common(self, name: str, a: Any, b: Any) -> Type:
        if self._mixes_precisions(a, b):
            a, b = a.with_dtype(dtypes.float32), b.with_dtype(dtypes.float32)
        if type(a) is type(b) and a.dtype is b.dtype:
            if isinstance(a, SequenceType):
                try:
                    joint = SequenceType(a.dtype, common_element(a.element, b.element))
                except TypeError as error:
                    raise Unjoinable(f"{name}: {error}") from None
                hidden = frozenset(name for name in sizes.symbols_of(joint) if self.is_hidden(sizes.symbol(name)))
                return without_symbols(joint, hidden)  # type: ignore[no-any-return]
            if a.ndim == b.ndim:
                return a.with_shape(map(self._size, a.shape, b.shape))  # type: ignore[no-any-return]
        raise Unjoinable(
            f"{name} is a {a} {self.paths[0]} but a {b} {self.paths[1]}",
            "a tensor condition must keep each variable's dtype and rank; cast or reshape it first",
        )

    def _mixes_precisions(self, a: Type, b: Type) -> bool:
        """Whether `auto_cast` made one side half, and Python cannot be left to decide which side counts."""
        if local.state.autocast is None or self.recording.may_break:
            return False
        are_tensors = isinstance(a, TensorType) and isinstance(b, TensorType)
        return are_tensors and dtypes.float32 in (a.dtype, b.dtype) and (a.dtype.is_half or b.dtype.is_half)

    def _size(self, a: Any, b: Any) -> Any:
        if not self.is_hidden((a, b)) and sizes_equal(a, b):
            return a
        return self.symbols.setdefault((a, b), sizes.fresh_symbol())
