"""Removes what nothing needs: operations, a branch's results, a loop's carries and captured values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from oarlock.core.control.branch import if_else
from oarlock.core.control.loop import while_loop
from oarlock.core.control.scan_op import Groups, grouped, scan_loop
from oarlock.ir import Block, OpenBlock, Operation, Value
from oarlock.ir.liveness import pruned
from oarlock.ir.sizes import symbols_of


def remove_dead_code(block: Block) -> Block:
    if not any(op.regions for op in block.ops):  # then no operation changes, and the new block can share them
        return pruned(block)
    return _Sweep(block, block.results).block(range(len(block.arguments)))


class _Kept(NamedTuple):
    op: Operation
    operands: list[int]
    attrs: Mapping[str, object]
    results: list[int]
    regions: list[Block]


class _Sweep:
    """One backward pass over a block, for some of its results."""

    def __init__(self, source: Block, results: Sequence[Value]) -> None:
        self.source, self.results = source, results
        self.live = set(results)
        sources = source.symbol_sources().items()
        self.definers = {name: value for name, value in sources if not value.op or value.op.definition.defines_sizes}
        self.kept: list[_Kept] = []
        for op in reversed(source.ops):
            wanted = [number for number, value in enumerate(op.results) if value in self.live]
            if wanted or op.can_fail:
                self._keep(op, wanted)

    def _keep(self, op: Operation, wanted: list[int]) -> None:
        """Keep it for the `wanted` results. One with regions loses its other results, and what only those read."""
        operands, regions, attrs = list(range(len(op.operands))), list(op.regions), op.attrs
        if op.definition is if_else:
            sweeps = [_Sweep(region, [region.results[number] for number in wanted]) for region in regions]
            used = sorted({position for sweep in sweeps for position in sweep.used_arguments()})
            operands, regions = [0, *(position + 1 for position in used)], [sweep.block(used) for sweep in sweeps]
        elif op.definition is while_loop:
            (body,) = regions
            sweep, used, wanted = _loop_sweep(body, body.results[:1], len(op.results), wanted)
            operands, regions = [0, *(position + 1 for position in used)], [sweep.block(used)]
        elif op.definition is scan_loop:
            sweep, used, wanted = _loop_sweep(regions[0], (), attrs["carries"], wanted)
            every = grouped(operands, attrs)
            kept = Groups(*[[position for position in group if position in used] for group in every])
            kept = kept._replace(sliced=kept.sliced or every.sliced[:1])
            operands, regions, attrs = kept.flat(), [sweep.block(kept.flat())], {**attrs, **kept.counts()}
        else:
            wanted = list(range(len(op.results)))
        self.kept.append(_Kept(op, operands, attrs, wanted, regions))
        self.live.update(op.operands[position] for position in operands)
        if self.definers:
            names = symbols_of((*op.attrs.values(), *[op.results[number].type for number in wanted]))
            names = names.union(*[region.symbols() for region in regions])
            self.live.update(self.definers[name] for name in names if name in self.definers)

    def used_arguments(self) -> list[int]:
        return [position for position, value in enumerate(self.source.arguments) if value in self.live]

    def block(self, arguments: Sequence[int]) -> Block:
        block = OpenBlock()
        taken = [self.source.arguments[position] for position in arguments]
        copies = {value: block.add_argument(value.type) for value in taken}
        for op, operands, attrs, wanted, regions in reversed(self.kept):
            given, results = [copies[op.operands[position]] for position in operands], [op.results[n] for n in wanted]
            block.ops.append(Operation(op.definition, given, attrs, [r.type for r in results], regions, op.location))
            copies.update(zip(results, block.ops[-1].results))
        return block.closed(copies[value] for value in self.results)


def _loop_sweep(
    body: Block, leading: Sequence[Value], carries: int, wanted: list[int]
) -> tuple[_Sweep, list[int], list[int]]:
    """The sweep of a loop's body, its arguments and the loop's results that stay, with each carry that those need.

    `leading` are the body's results that come before the carries, and always stay.
    """
    while True:
        sweep = _Sweep(body, [*leading, *(body.results[len(leading) + number] for number in wanted)])
        used = sorted({*sweep.used_arguments(), *(number for number in wanted if number < carries)})
        needed = sorted({*wanted, *(position for position in used if position < carries)})
        if needed == wanted:
            return sweep, used, wanted
        wanted = needed
