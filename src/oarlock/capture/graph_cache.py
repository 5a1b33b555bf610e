"""Finds the compiled graph for a recording by its structure, so that running Python again compiles nothing.

Constants are left out of the structure. One that is large, or is seen to vary, becomes an input.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock.capture.late_writes import Cells, LateWrites
from oarlock.core import primitives as P
from oarlock.core.builder import attribute_key
from oarlock.core.graph import Graph
from oarlock.core.locks import Lock
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Block, OpenBlock, Operation, Value, sizes

_MOST_GRAPHS = 64
_LARGEST_BUILT_IN_CONSTANT = 64


class TapeFacts(NamedTuple):
    """What the recording's own tape said, so that the graph's one node acts alike. `Graph` explains the fields."""

    differentiable: tuple[bool, ...]
    watched: tuple[int, ...]
    entangled: tuple[int, ...]
    cells: Cells | None
    """For its `path_check`."""


class _Family:
    """Graphs that differ only in their constants."""

    def __init__(self, constants: Sequence[Operation]) -> None:
        arrays = [op.attrs["value"] for op in constants]
        self.built_in = {
            n: array.tobytes() for n, array in enumerate(arrays) if array.size <= _LARGEST_BUILT_IN_CONSTANT
        }
        self.graph: Graph | None = None


class GraphCache:
    def __init__(self, title: str, on_compile: Callable[[], None]) -> None:
        self.title, self.on_compile = title, on_compile
        self._families: OrderedDict[Any, _Family] = OrderedDict()
        self._lock = Lock()

    def graph_for(
        self, block: Block, donations: Mapping[int, int], tape: TapeFacts
    ) -> tuple[Graph, list[Tensor], bool]:
        """The graph, the constants that it takes after the block's arguments, and whether it is new."""
        constants = [op for op in block.ops if op.definition is P.constant]
        names = sizes.canonical_names(block.symbols()) if _has_symbols(block) else {}
        key = _structure(block, names, is_root=True), tuple(donations.items()), tape
        with self._lock:
            family = self._families.get(key) or self._families.setdefault(key, _Family(constants))
            self._families.move_to_end(key)
            if len(self._families) > _MOST_GRAPHS:
                self._families.popitem(last=False)
            same = {n: data for n, data in family.built_in.items() if constants[n].attrs["value"].tobytes() == data}
            lifted = [op for number, op in enumerate(constants) if number not in same]
            is_new = family.graph is None or len(same) < len(family.built_in)
            if is_new:
                count, block = len(block.arguments), _with_inputs(block, lifted)
                family.built_in = same
                family.graph = Graph(
                    block,
                    self.title,
                    donations=donations,
                    differentiable=tape.differentiable,
                    entangled=tape.entangled,
                    watched=[*tape.watched[:count], *[False] * len(lifted), *tape.watched[count:]],
                    path_check=tape.cells and LateWrites(block, tape.cells),
                    on_compile=self.on_compile,
                )
            assert family.graph is not None
            return family.graph, [wrap(op.attrs["value"]) for op in lifted], is_new


def _has_symbols(block: Block) -> bool:
    return bool(sizes.symbols_of(tuple(value.type for value in block.arguments))) or any(
        op.definition.defines_sizes for op in block.ops
    )


def _structure(block: Block, names: Mapping[str, Any], *, is_root: bool = False) -> Any:
    numbers = {value: number for number, value in enumerate(block.arguments)}
    parts: list[Any] = [sizes.substitute(tuple(value.type for value in block.arguments), names)]
    for op in block.ops:
        definition = op.definition
        if definition is P.constant:
            parts.append(op.result.type if is_root else (op.result.type, op.attrs["value"].tobytes()))
        else:
            attrs = attribute_key(op.attrs)
            parts += (
                definition,
                sizes.substitute(attrs, names) if names else attrs,
                *[numbers[value] for value in op.operands],
            )
            if definition.defines_sizes:
                parts.append(sizes.substitute(tuple(value.type for value in op.results), names))
            if op.regions:
                parts += (
                    op.regions
                    if definition.regions_are_implied and not names
                    else [_structure(r, names) for r in op.regions]
                )
            if op.can_fail:
                parts.append(op.location)  # which its error names
        for value in op.results:
            numbers[value] = len(numbers)
    return (*parts, tuple([numbers[value] for value in block.results]))


def _with_inputs(block: Block, lifted: Sequence[Operation]) -> Block:
    if not lifted:
        return block
    copies = {value: Value(value.type) for value in (*block.arguments, *[op.result for op in lifted])}
    result = OpenBlock(list(copies.values()))
    for op in block.ops:
        if not op.results or op.results[0] not in copies:
            result.add_copy(op, copies)
    return result.closed(copies[value] for value in block.results)
