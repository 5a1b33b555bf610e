"""Turns a block into a schedule, choosing each value's layout in memory.

Views cost nothing: they only change strides. An elementwise result takes the layout of its largest operand,
and a convolution's result is channels-last, so a network stays channels-last from its first convolution on
although its shapes say NCHW.

`builder` walks the block and has the steps that all rules share. The other modules each hold a family of rules.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from oarlock.compiler.lowering import contractions, control, lines, sequences, tensors  # noqa: F401 - for their rules
from oarlock.compiler.lowering.builder import ScheduleBuilder
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Layout, Strided, argument_view
from oarlock.ir import Block, sizes


def lower(block: Block, layouts: Sequence[Layout], donations: Mapping[int, int]) -> S.Schedule:
    """`layouts` are the inputs'.

    A result must fill a buffer. A donated one needs its own, in the order of the input that it will overwrite.
    """
    inputs = [
        argument_view(value.tensor_type, layout, number)
        for number, (value, layout) in enumerate(zip(block.arguments, layouts, strict=True))
    ]
    unreturnable = {inputs[number].buffer for number in donations.values()}
    unreturnable.update(view.buffer for view, layout in zip(inputs, layouts) if isinstance(layout, Strided))
    builder = ScheduleBuilder(set(sizes.symbols_of(tuple(value.type for value in block.arguments))))
    results, overwritten = builder.block(block, inputs), {}
    for number, view in enumerate(results):
        if number in donations:
            target = inputs[donations[number]]
            if view != target:
                view = builder.owned(view, target.order(), unless=[result.buffer for result in results[:number]])
                overwritten[view.buffer] = target.buffer
        elif not view.fills_buffer(view.order()) or view.buffer in unreturnable:
            view = builder.copy(view, view.order())
        results[number] = view
    # A result that shares a buffer with one that overwrites an input would change with that input.
    results = [
        builder.copy(view, view.order()) if view.buffer in overwritten and number not in donations else view
        for number, view in enumerate(results)
    ]
    return S.Schedule(inputs, S.Body(builder.steps), results, overwritten)
