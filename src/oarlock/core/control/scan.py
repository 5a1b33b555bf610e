"""A loop over the first axis, for the library's own recurrences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.autodiff.tape import versions_of
from oarlock.core.autodiff.walk import watched_by_backward
from oarlock.core.control.arm import Arm, close_over
from oarlock.core.control.loop import carry
from oarlock.core.control.scan_op import Groups, emit_scan, scan_loop, slice_type, stack_type
from oarlock.core.errors import GraphBreak
from oarlock.core.recording import Recording
from oarlock.core.shapes import expect_at_least, sizes_equal
from oarlock.core.state import local
from oarlock.core.tensor import Tensor
from oarlock.ir import Kind, Operation, TensorType, dtypes

_ALWAYS_UNROLLED = 2
LONGEST_UNROLLED = 64
"""For a step that the `scan` operation cannot hold, or whose Python may have effects."""
Step = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
Scanned = tuple[list[Tensor], list[Tensor]]


def scan(
    step: Step, carries: Sequence[Tensor], xs: Sequence[Tensor], reverse: bool = False, *, is_users: bool = False
) -> Scanned:
    """Run `carries, ys[t] = step(carries, xs[t])` for each `t`, and return the last carries and the stacked `ys`.

    There must be at least one step. If the step `is_users` code, Python runs each iteration of a short, known length.
    """
    length, recording = xs[0].ir_type.shape[0], local.state.recording
    expect_at_least(length, 1, "a recurrence needs at least one step")
    if recording is None or (type(length) is int and length <= (LONGEST_UNROLLED if is_users else _ALWAYS_UNROLLED)):
        return _unrolled(step, carries, xs, reverse)
    return _as_scan(recording, step, carries, xs, reverse) or without_scan(step, carries, xs, reverse)


def without_scan(step: Step, carries: Sequence[Tensor], xs: Sequence[Tensor], reverse: bool) -> Scanned:
    """`scan` in other operations: unrolled, or as a `while`."""
    length = xs[0].ir_type.shape[0]
    if type(length) is int and length <= LONGEST_UNROLLED:
        return _unrolled(step, carries, xs, reverse)
    return _as_while(step, list(carries), xs, reverse)


def _as_scan(
    recording: Recording, step: Step, carries: Sequence[Tensor], xs: Sequence[Tensor], reverse: bool
) -> Scanned | None:
    """None if the step writes to a cell, changes a carry's type, or has control flow of its own."""
    types = [*[start.ir_type for start in carries], *[slice_type(x.ir_type) for x in xs]]

    def iteration() -> list[Tensor]:
        arguments = [recording.frame.argument(type_, tracked=type_.dtype.is_inexact) for type_ in types]
        updates, ys = step(arguments[: len(carries)], arguments[len(carries) :])
        return [*updates, *ys]

    try:
        arm = Arm(recording, (), iteration)
        if arm.written_cells():
            return None
    except GraphBreak:
        return None
    keeps_types = all(_is_same(start.ir_type, update.ir_type) for start, update in zip(carries, arm.result))
    if not keeps_types or not all(map(_fits_in_scan, arm.frame.block.walk())):
        return None
    arm.finish(arm.result)
    (body,), captured = close_over([arm], len(types))
    results = emit_scan(body, Groups(list(carries), list(xs), captured), xs[0].ir_type.shape[0], reverse)
    _watch_saved(arm, results)
    return results[: len(carries)], results[len(carries) :]


def _watch_saved(arm: Arm, results: Sequence[Tensor]) -> None:
    """Let a scan's node refuse a changed tensor from outside, as the nodes of its steps would."""
    outside = [found.tensor for found in arm.frame.imports.values()]
    saved = [tensor for tensor, is_read in zip(outside, watched_by_backward(arm.result, outside)) if is_read]
    for node in {result.grad_edge[0] for result in results if result.grad_edge}:
        node.versions = versions_of(saved)


def _is_same(a: TensorType, b: TensorType) -> bool:
    return a.dtype is b.dtype and a.ndim == b.ndim and all(map(sizes_equal, a.shape, b.shape))


def _fits_in_scan(op: Operation) -> bool:
    """Whether its results can be stacked, and its gradient is either there in every iteration or in none."""
    definition = op.definition
    if definition.kind in (Kind.CONTROL, Kind.SEQUENCE):
        return definition in (P.require_size, scan_loop)
    return not definition.defines_sizes


def _unrolled(step: Step, carries: Sequence[Tensor], xs: Sequence[Tensor], reverse: bool) -> Scanned:
    length = len(xs[0])
    rows = [P.split_by_lengths(x, axis=0, lengths=(1,) * length) for x in xs]
    outputs: list[Any] = [None] * length
    for position in reversed(range(length)) if reverse else range(length):
        carries, ys = step(list(carries), [_unstacked(parts[position]) for parts in rows])
        outputs[position] = [_stackable(y) for y in ys]
    return list(carries), [P.concatenate(*parts, axis=0) for parts in zip(*outputs)]


def _unstacked(row: Tensor) -> Any:
    return P.reshape(row, shape=row.ir_type.shape[1:])


def _stackable(y: Tensor) -> Any:
    return P.reshape(y, shape=(1, *y.ir_type.shape))


def _as_while(step: Step, carries: list[Tensor], xs: Sequence[Tensor], reverse: bool) -> Scanned:
    length = xs[0].ir_type.shape[0]
    count = P.size_value(size=length)

    def iteration(done: Tensor, carries: list[Tensor], outputs: list[Tensor]) -> tuple[Any, ...]:
        position = P.reshape(count - 1 - done if reverse else done, shape=(1,))
        carries, ys = step(carries, [_unstacked(P.gather(x, position, axis=0)) for x in xs])  # type: ignore[assignment]
        # Adding to zeros, rather than replacing them, leaves the gradient of `outputs` untouched by each iteration.
        written = [P.scatter(out, position, _stackable(y), axis=0, accumulate=True) for out, y in zip(outputs, ys)]
        return done + 1, list(carries), written

    _, examples = step(carries, [P.zeros_of(slice_type(x.ir_type)) for x in xs])  # only for their types
    outputs = [P.zeros_of(stack_type(y.ir_type, length)) for y in examples]
    _, carries, outputs = carry(lambda done, *_: done < count, iteration, [P.scalar(0, dtypes.int64), carries, outputs])
    return carries, outputs
