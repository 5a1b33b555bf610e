"""`if`: two regions, of which only the chosen one runs."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.autodiff.presence import FLAG, with_presence
from oarlock.core.autodiff.region_node import RegionNode
from oarlock.core.autodiff.tape import Gradients
from oarlock.core.autodiff.walk import pull_back
from oarlock.core.control.arm import (
    Arm,
    Generalizer,
    as_condition,
    cell_value,
    close_over,
    family_of,
    note_possible_aliases,
    set_cell,
)
from oarlock.core.control.joining import Box, Join, Pair, Slot, adapted_tensor, in_dtype_of, own_tensor
from oarlock.core.dispatch import Op, Tensors
from oarlock.core.evaluate import evaluate
from oarlock.core.recording import Recording, RegionOutput
from oarlock.core.state import grad_mode, local
from oarlock.core.symbolic import Number
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Kind, Operation, Type, sizes
from oarlock.ir.verifier import compatible

_PATHS = ("if the condition holds", "otherwise")


def branch(
    test: Any, on_true: Callable[[], Any], on_false: Callable[[], Any], slots: Callable[[], Sequence[Slot]] = tuple
) -> Any:
    """`on_true() if test else on_false()`, recorded as a region if the graph must decide.

    `slots` lists the Python state that the two may change, which is then merged like their results.
    """
    condition, recording = as_condition(test), local.state.recording
    if isinstance(condition, Tensor) and recording is not None:
        outcome = Box("the result")
        if recording.attempt(lambda: outcome.set(_record(recording, condition, (on_true, on_false), slots()))):
            return outcome.get()
    return on_true() if condition else on_false()


def _record(recording: Recording, condition: Tensor, paths: Sequence[Callable[[], Any]], slots: Sequence[Slot]) -> Any:
    generalizer = Generalizer(recording, sizes.fresh_symbol(), _PATHS)
    arms = [Arm(recording, slots, path) for path in paths]
    join = Join([arm.contents for arm in arms], paths=_PATHS, widens_numbers=not recording.may_break)
    builders = [join.join(slot.name, a, b) for slot, a, b in zip(slots, arms[0].values, arms[1].values)]
    build_result = join.join("the result", arms[0].result, arms[1].result)
    written = [arm.written_cells() for arm in arms]
    cells = [
        (cell, all(found[key][1] for found in written if key in found))
        for key, (cell, _) in (written[0] | written[1]).items()
    ]
    sides: list[list[Any]] = []
    for side, arm in enumerate(arms):
        with arm.resumed():
            sides.append([own_tensor(pair, side) for pair in join.pairs] + [cell_value(*cell) for cell in cells])
    for side, arm in enumerate(arms):
        with arm.resumed():
            for number, pair in enumerate(join.pairs):
                if sides[side][number] is None:
                    like = sides[1 - side][number].ir_type
                    sides[side][number] = adapted_tensor(pair.name, pair.sides[side], like, generalizer.is_hidden)
    names = [pair.name for pair in join.pairs] + ["a tensor that is changed in place"] * len(cells)
    types = [generalizer.common(name, a.ir_type, b.ir_type) for name, a, b in zip(names, *sides)]
    for arm, tensors in zip(arms, sides):
        with arm.resumed(), grad_mode(True):
            tensors[:] = map(in_dtype_of, tensors, types)
        arm.finish(tensors)
    regions, captured = close_over(arms)
    with grad_mode(True):
        op, results = recording.emit(if_else, [condition, *captured], {}, types, regions)
    tracked = [bool(a.grad_edge or b.grad_edge) for a, b in zip(*sides)]
    node = RegionNode(op, [condition, *captured], results, tracked, _derive)
    recording.track(results)
    recording.joined(op, node, _outputs(arms, [pair.sides for pair in join.pairs], sides, results))
    for (cell, keeps_gradient), result in zip(cells, results[len(join.pairs) :]):
        set_cell(cell, keeps_gradient, result)
    for slot, build in zip(slots, builders):
        slot.set(build(results))
    if recording.checks_writes and not recording.trusts_sizes:
        _note_aliases(condition, arms, join.pairs, results)
    return build_result(results)


def _outputs(
    arms: Sequence[Arm], sources: Sequence[Sequence[object]], sides: Sequence[Sequence[Tensor]], results: list[Tensor]
) -> list[RegionOutput]:
    """The written cells come last. They have no sources, since they stay the tensors that they were."""
    return [
        RegionOutput(result, pair, list(map(Arm.has_made, arms, pair)), [a.grad_edge, b.grad_edge])
        for result, pair, a, b in zip(results, chain(sources, repeat((None, None))), *sides)
    ]


def _note_aliases(condition: Tensor, arms: Sequence[Arm], pairs: Sequence[Pair], results: Sequence[Tensor]) -> None:
    partners: list[list[Tensor]] = [[] for _ in pairs]
    for side, arm in enumerate(arms):
        families = [family_of(pair.sides[side]) for pair in pairs]
        for number, family in enumerate(families):
            arm.recording.inherit_listing([weakref.ref(results[number])], family.values())
            siblings = [result for result, other in zip(results, families[:number]) if other.keys() & family]
            if found := arm.outside_cells(family) + siblings:
                partners[number] += found
                arm.recording.passes_on(results[number], condition, side == 0, arm.passed_on(pairs[number].sides[side]))
    for result, pair in zip(results, pairs):
        arms[0].recording.comes_from(result, pair.sides)
    note_possible_aliases(results, partners)


def _derive(op: Operation, operands: list[Tensor], grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    """The backward of a branch is a branch, each arm of which runs its forward again."""
    condition, *captured = operands

    def arm(region: Block) -> list[tuple[Tensor, Any]]:
        found = pull_back(functools.partial(evaluate, region), captured, wanted[1:], grads)
        return [
            (P.zeros_of(operand.ir_type), False)
            if grad is None
            else (grad, True if grad.grad_presence is None else Number(grad.grad_presence))
            for operand, grad, is_wanted in zip(captured, found, wanted[1:])
            if is_wanted
        ]

    on_true, on_false = (functools.partial(arm, region) for region in op.regions)
    rest = iter(branch(condition, on_true, on_false))
    found: list[Any] = [next(rest) if is_wanted else (None, False) for is_wanted in wanted]
    return [
        None if flag is False else with_presence(grad, None if flag is True else flag.tensor) for grad, flag in found
    ]


class _IfElse(Op[Tensors]):
    defines_sizes = True
    result_count = None

    def result_types(self, operands: Sequence[Any], attrs: Mapping[str, Any], regions: Sequence[Block]) -> list[Type]:
        check_region_signatures(operands, regions, count=2)
        first, second = ([value.type for value in region.results] for region in regions)
        if [type_.dtype for type_ in first] != [type_.dtype for type_ in second]:
            raise TypeError(f"one region returns {first} and the other {second}")
        return first

    def interpret(self, op: Operation, operands: Sequence[Any], run: Callable[..., list[Any]]) -> list[Any]:
        return run(op.regions[0 if operands[0] else 1], operands[1:])

    def replay(self, op: Operation, operands: Sequence[Tensor], sizes: Mapping[str, Any]) -> Sequence[Tensor]:
        on_true, on_false = (functools.partial(evaluate, region, operands[1:], sizes) for region in op.regions)
        return branch(operands[0], on_true, on_false)  # type: ignore[no-any-return]


def check_region_signatures(operands: Sequence[Any], regions: Sequence[Block], *, count: int) -> None:
    if len(regions) != count or not operands or operands[0] != FLAG:
        raise TypeError(f"expected a bool scalar as the first operand, and {count} regions")
    for region in regions:
        if len(region.arguments) != len(operands) - 1 or not all(
            map(compatible, (v.type for v in region.arguments), operands[1:])
        ):
            raise TypeError("a region's arguments must match the operands after the condition")


def _if_else(condition: Tensor, *captured: Tensor) -> None:
    """Runs the first region on the captured values if the condition holds, else the second."""


if_else = _IfElse(_if_else, Kind.CONTROL, None, "if_else")
