"""How much arithmetic a step does, and how much memory it moves."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import cast

from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Argument, Buffer
from oarlock.ir import Dim, sizes


def operations(step: S.Step) -> Dim:
    if isinstance(step, S.Contraction):
        axes = (*step.batch, *step.rows, step.column, *step.depth)
        return operations(step.epilogue) + 2 * step.packing * sizes.product(axis.size for axis in axes)
    if isinstance(step, S.Tiled):
        return step.count * sum(map(operations, step.body.steps))
    if not isinstance(step, S.Map):
        return 0
    return step.count * (sum(bool(node.inputs) for node in step.nodes()) + sum(bool(s.combine) for s in step.stores))


def bytes_moved(step: S.Step) -> Dim:
    """At the least."""
    if isinstance(step, S.Call) and step.routine == "copy_bytes":
        return cast(Dim, 2 * step.arguments[-1])
    return sum(sizes.minimum(count, buffer.size) * buffer.dtype.itemsize for buffer, count in _touched(step))


def _touched(step: S.Step) -> Iterator[tuple[Buffer, Dim]]:
    """Each access's buffer, and how many elements it names."""
    if isinstance(step, S.Contraction):
        yield from _touched(step.epilogue)
        yield from ((view.buffer, view.numel) for view in (step.left, step.right))
    elif isinstance(step, S.Map):
        for access in [*step.loads(), *(store.access for store in step.stores)]:
            yield access.buffer, sizes.product(size for size, stride in access.pattern if stride != 0 or access.lookup)
    elif isinstance(step, S.Tiled):
        in_a_tile: list[Dim] = [0] * len(step.operands)
        for buffer, count in itertools.chain.from_iterable(map(_touched, step.body.steps)):
            if isinstance(buffer.place, Argument):
                in_a_tile[buffer.place.number] += count
        for operand, count in zip(step.operands, in_a_tile):
            yield operand.buffer, step.count * count if operand.stride else count
