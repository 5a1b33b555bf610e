"""The `scan` operation: a loop over the first axis of some tensors, whose carries keep their types.

Its operands are the carries, at least one tensor to slice, then the captured values. Its region takes the carries, one
slice of each tensor and the captured values, and returns the next carries, then values that the operation stacks.

Its backward is a scan in the other direction, over what a second forward scan has stacked. The compiler merges the
two forward scans, so each loop runs once. All are ordinary operations, so this works to any order.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.autodiff.linearize import Linearization, linearize
from oarlock.core.autodiff.presence import Presence, unpack
from oarlock.core.autodiff.region_node import RegionNode
from oarlock.core.autodiff.tape import Gradients
from oarlock.core.dispatch import Op, Tensors
from oarlock.core.evaluate import evaluate
from oarlock.core.recording import trace
from oarlock.core.state import local
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Dim, Kind, Operation, TensorType, Type, Value
from oarlock.ir.liveness import pruned
from oarlock.ir.sizes import substitute
from oarlock.ir.verifier import compatible

Item = TypeVar("Item")


class Groups(NamedTuple, Generic[Item]):
    """A scan's operands, or whatever there is one of for each."""

    carries: list[Item]
    sliced: list[Item]
    captured: list[Item]

    def flat(self) -> list[Item]:
        return [*self.carries, *self.sliced, *self.captured]

    def counts(self) -> dict[str, int]:
        """The attributes that tell the groups apart."""
        return {"carries": len(self.carries), "sliced": len(self.sliced)}


def grouped(items: Sequence[Item], attrs: Mapping[str, Any]) -> Groups[Item]:
    carries, varying = attrs["carries"], attrs["carries"] + attrs["sliced"]
    return Groups(list(items[:carries]), list(items[carries:varying]), list(items[varying:]))


def slice_type(whole: TensorType) -> TensorType:
    return whole.with_shape(whole.shape[1:])


def stack_type(each: TensorType, length: Dim) -> TensorType:
    return each.with_shape((length, *each.shape))


def invariants_of(body: Block, attrs: Mapping[str, Any]) -> set[Value]:
    """The values that are the same in every iteration."""
    found = set(grouped(body.arguments, attrs).captured)
    for op in body.ops:
        if found.issuperset(op.operands) and not op.definition.communicates:
            found.update(op.results)
    return found


def emit_scan(body: Block, operands: Groups[Tensor], length: Dim, reverse: bool) -> list[Tensor]:
    """Record the operation, and put it on the tape."""
    recording, tensors = local.state.recording, operands.flat()
    assert recording is not None
    attrs = {"length": length, "reverse": reverse, **operands.counts()}
    types = scan_loop.result_types([tensor.ir_type for tensor in tensors], attrs, [body])
    op, results = recording.emit(scan_loop, tensors, attrs, types, [body])
    if local.state.grad_enabled:
        tracked = _tracked_values(op, [tensor.grad_edge is not None for tensor in tensors])
        flags = [value in tracked for value in (*body.arguments[: len(operands.carries)], *_stacked_values(op))]
        RegionNode(op, tensors, results, flags, _derive).handles_presence = False
        recording.track(results)
    return results


def _traced_scan(
    step: Callable[[list[Tensor]], Sequence[Tensor]], operands: Groups[Tensor], length: Dim, reverse: bool
) -> list[Tensor]:
    """Record a scan of a function that has the region's signature, and reads nothing else."""
    recording = local.state.recording
    assert recording is not None
    types = Groups(*[[tensor.ir_type for tensor in group] for group in operands])
    body = trace(
        lambda *arguments: step(list(arguments)),
        types._replace(sliced=list(map(slice_type, types.sliced))).flat(),
        location=recording.location,
        keeps_locations=recording.keeps_locations,
    )
    return emit_scan(pruned(body), operands, length, reverse)


def _stacked_values(op: Operation) -> Sequence[Value]:
    return op.regions[0].results[op.attrs["carries"] :]


def _tracked_values(op: Operation, tracked_operands: Sequence[bool]) -> set[Value]:
    """The region's values that carry a gradient in some iteration."""
    (body,) = op.regions
    tracked = set(itertools.compress(body.arguments, tracked_operands))
    while True:
        for inner in body.ops:
            if inner.definition is not P.detach and not tracked.isdisjoint(inner.operands):
                tracked.update(value for value in inner.results if value.type.dtype.is_inexact)
        carries = zip(body.arguments[: op.attrs["carries"]], body.results)
        reached = {argument for argument, update in carries if update in tracked}
        if reached <= tracked:
            return tracked
        tracked |= reached


def _derive(op: Operation, operands: list[Tensor], grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    """A second scan carries the carries' gradients and the captured values' totals, and stacks the slices'."""
    count, varying = op.attrs["carries"], op.attrs["carries"] + op.attrs["sliced"]
    # A later derivative may ask for operands that this one does not.
    tracked = [operand.grad_edge is not None for operand in operands] if local.state.grad_enabled else wanted
    linearization = _settled_linearization(op, tracked, grads)
    stacks, fixed = _saved_values(op, linearization, operands)
    seeded = [number for number, kind in enumerate(linearization.seeds) if kind is Presence.CERTAIN]
    reached = [n for n, kind in enumerate(linearization.gradients) if kind is Presence.CERTAIN and wanted[n]]
    carried, given = [n for n in seeded if n < count], [n for n in seeded if n >= count]
    of_slices, of_captured = [n for n in reached if count <= n < varying], [n for n in reached if n >= varying]
    starts = [_or_zeros(grads[n], op.results[n].type) for n in carried]
    totals = [P.zeros_of(operands[n].ir_type) for n in of_captured]
    incoming = [_or_zeros(grads[n], op.results[n].type) for n in given]
    sliced = [*incoming, *stacks.values()] or [P.shape_carrier(op.attrs["length"])]
    groups = Groups(starts + totals, sliced, list(fixed.values()))

    def step(arguments: list[Tensor]) -> list[Tensor]:
        carries, slices, captured = grouped(arguments, groups.counts())
        saved = dict(zip(stacks, slices[len(given) :])) | dict(zip(fixed, captured))
        seeds = carries[: len(carried)] + slices[: len(given)]
        outputs = evaluate(linearization.backward, [saved[source] for source in linearization.saved] + seeds)
        found = unpack(outputs, linearization.gradients)
        parts = [_or_zeros(found[n], arguments[at].ir_type) for at, n in enumerate(carried + of_captured)]
        sums = map(P.add, carries[len(carried) :], parts[len(carried) :])
        rows = [_or_zeros(found[n], op.regions[0].arguments[n].type) for n in of_slices]
        return [*parts[: len(carried)], *sums, *rows]

    results = _traced_scan(step, groups, op.attrs["length"], not op.attrs["reverse"])
    by_operand = dict(zip(carried + of_captured + of_slices, results, strict=True))
    return [by_operand.get(number) if number in reached else None for number in range(len(operands))]


def _or_zeros(grad: Tensor | None, type_: Type) -> Tensor:
    return P.zeros_of(type_) if grad is None else grad


def _settled_linearization(op: Operation, tracked_operands: Sequence[bool], grads: Gradients) -> Linearization:
    """Differentiate the region for the carries that get a gradient in some iteration, which takes a fixed point."""
    (body,), tracked = op.regions, _tracked_values(op, tracked_operands)
    flags = [argument in tracked for argument in body.arguments]
    seeds = [Presence.ABSENT if grad is None else Presence.CERTAIN for grad in grads]
    while True:
        linearization = linearize(body, flags, seeds, final=not local.state.grad_enabled)
        reached = [n for n in range(op.attrs["carries"]) if linearization.gradients[n] is Presence.CERTAIN]
        if all(seeds[number] is Presence.CERTAIN for number in reached):
            return linearization
        seeds = [Presence.CERTAIN if number in reached else kind for number, kind in enumerate(seeds)]


def _saved_values(
    op: Operation, linearization: Linearization, operands: list[Tensor]
) -> tuple[dict[int, Tensor], dict[int, Tensor]]:
    """What backward reads, by source: the stacks of the values that vary, and the values that do not."""
    forward, groups = linearization.forward, grouped(operands, op.attrs)
    every, arguments = [*forward.arguments, *forward.results], grouped(forward.arguments, op.attrs)
    invariants, slices = invariants_of(forward, op.attrs), dict(zip(arguments.sliced, groups.sliced))
    fixed = [source for source in linearization.saved if every[source] in invariants]
    varying = [source for source in linearization.saved if source not in fixed and every[source] not in slices]
    stacks = {source: slices[every[source]] for source in linearization.saved if every[source] in slices}
    if varying:
        count = len(groups.carries)
        body = pruned(forward, [*forward.results[:count], *[every[source] for source in varying]])
        stacks.update(zip(varying, emit_scan(body, groups, op.attrs["length"], op.attrs["reverse"])[count:]))
    outside = pruned(Block(arguments.captured, forward.ops), [every[source] for source in fixed], keep_failures=False)
    return stacks, dict(zip(fixed, evaluate(outside, groups.captured)))


class _Scan(Op[Tensors]):
    result_count = None
    stacks_for_backward = True

    def result_types(self, operands: Sequence[Any], attrs: Mapping[str, Any], regions: Sequence[Block]) -> list[Type]:
        (body,), types, count = regions, grouped(operands, attrs), attrs["carries"]
        expected = types._replace(sliced=list(map(slice_type, types.sliced))).flat()
        if len(body.arguments) != len(expected) or not _all_compatible(body.arguments, expected):
            raise TypeError("the region must take the carries, a slice of each sliced operand, and the captured values")
        if len(body.results) < count or not _all_compatible(body.results, types.carries):
            raise TypeError("the region must return a value for each carry")
        return [*types.carries, *[stack_type(value.tensor_type, attrs["length"]) for value in body.results[count:]]]

    def interpret(self, op: Operation, operands: Sequence[Any], run: Callable[..., list[Any]]) -> list[Any]:
        carries, sliced, captured = grouped(operands, op.attrs)
        rows, direction = [], -1 if op.attrs["reverse"] else 1
        for position in range(len(sliced[0]))[::direction]:
            results = run(op.regions[0], [*carries, *[whole[position, ...] for whole in sliced], *captured])
            carries = results[: len(carries)]
            rows.append(results[len(carries) :])
        return [*carries, *map(np.stack, zip(*rows[::direction]))]

    def replay(self, op: Operation, operands: Sequence[Tensor], sizes: Mapping[str, Any]) -> Sequence[Tensor]:
        (body,), groups = op.regions, grouped(operands, op.attrs)
        length, reverse = substitute(op.attrs["length"], sizes), op.attrs["reverse"]
        if not body.symbols():
            return emit_scan(body, groups, length, reverse)
        return _traced_scan(functools.partial(evaluate, body, sizes=sizes), groups, length, reverse)


def _all_compatible(values: Sequence[Value], types: Sequence[Type]) -> bool:
    return all(compatible(value.type, type_) for value, type_ in zip(values, types))


def _scan(*carries_sliced_and_captured: Tensor) -> None:
    """Runs its region once for each of `length` slices, which must be at least one."""


scan_loop = _Scan(_scan, Kind.CONTROL, None, "scan")
