"""Removes what nothing needs: operations, a branch's results, a loop's carries and captured values."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core.control.branch import if_else
from oarlock.core.control.loop import while_loop
from oarlock.ir import Block, OpenBlock, Operation, Value
from oarlock.ir.liveness import pruned
from oarlock.ir.sizes import symbols_of


def remove_dead_code(block: Block) -> Block:
    if not any(op.regions for op in block.ops):  # then no operation changes, and the new block can share them
        return pruned(block)
    return _Sweep(block, block.results).block(range(len(block.arguments)))


class _Sweep:
    """One backward pass over a block, for some of its results."""

    def __init__(self, source: Block, results: Sequence[Value]) -> None:
        self.source, self.results = source, results
        self.live = set(results)
        self.definers = {
            n: v for n, v in source.symbol_sources().items() if v.op is None or v.op.definition.defines_sizes
        }
        self.kept: list[tuple[Operation, list[int], list[int], list[Block]]] = []
        for op in reversed(source.ops):
            wanted = [number for number, value in enumerate(op.results) if value in self.live]
            if wanted or op.can_fail:
                self._keep(op, wanted)

    def _keep(self, op: Operation, wanted: list[int]) -> None:
        operands, regions = list(range(len(op.operands))), list(op.regions)
        if op.definition is if_else:
            sweeps = [_Sweep(region, [region.results[number] for number in wanted]) for region in regions]
            used = sorted({position for sweep in sweeps for position in sweep.used_arguments()})
            operands, regions = [0, *(position + 1 for position in used)], [sweep.block(used) for sweep in sweeps]
        elif op.definition is while_loop:
            (body,) = regions
            while True:
                sweep = _Sweep(body, [body.results[0], *(body.results[number + 1] for number in wanted)])
                used = sorted({*sweep.used_arguments(), *wanted})
                if (carried := [position for position in used if position < len(op.results)]) == wanted:
                    break
                wanted = carried
            operands, regions = [0, *(position + 1 for position in used)], [sweep.block(used)]
        else:
            wanted = list(range(len(op.results)))
        self.kept.append((op, operands, wanted, regions))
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
        for op, operands, wanted, regions in reversed(self.kept):
            given, results = [copies[op.operands[position]] for position in operands], [op.results[n] for n in wanted]
            block.ops.append(Operation(op.definition, given, op.attrs, [r.type for r in results], regions, op.location))
            copies.update(zip(results, block.ops[-1].results))
        return block.closed(copies[value] for value in self.results)
