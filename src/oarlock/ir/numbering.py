"""Value numbering: values get one number if they are computed alike from the same sources."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

from oarlock.ir import sizes
from oarlock.ir.graph import Block, Operation, Value


class Numbering:
    """All unknown sizes count as one, since each recording of a `nonzero` names its own."""

    def __init__(self, attributes_of: Callable[[Operation], Hashable]) -> None:
        self._attributes_of = attributes_of
        self._numbers: dict[Hashable, int] = {}
        self._any_size = sizes.fresh_symbol()

    def of_block(self, block: Block, arguments: Sequence[Hashable]) -> Mapping[Value, Hashable]:
        """Each value's number, given what stands for each argument."""
        numbers: dict[Value, Hashable] = dict(zip(block.arguments, arguments, strict=True))
        for op in block.ops:
            regions = () if op.definition.regions_are_implied else tuple(map(self._of_region, op.regions))
            attributes = self._attributes_of(op)
            erased = sizes.substitute(attributes, dict.fromkeys(sizes.symbols_of(attributes), self._any_size))
            key = op.definition, erased, regions, *[numbers[operand] for operand in op.operands]
            number = self._numbers.setdefault(key, len(self._numbers))
            numbers.update((result, (number, position)) for position, result in enumerate(op.results))
        return numbers

    def _of_region(self, region: Block) -> tuple[Hashable, ...]:
        numbers = self.of_block(region, range(len(region.arguments)))
        return tuple(numbers[result] for result in region.results)
