"""A loop over the first axis, for the library's own recurrences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.control.loop import carry
from oarlock.core.shapes import expect_at_least
from oarlock.core.state import local
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes

LONGEST_UNROLLED = 64
Step = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def scan(
    step: Step, carries: Sequence[Tensor], xs: Sequence[Tensor], reverse: bool = False
) -> tuple[list[Tensor], list[Tensor]]:
    """Run `carries, ys[t] = step(carries, xs[t])` for each `t`, and return the last carries and the stacked `ys`.

    There must be at least one step. A short, known length is unrolled, so that steps can fuse.
    """
    length = xs[0].ir_type.shape[0]
    expect_at_least(length, 1, "a recurrence needs at least one step")
    if type(length) is not int or (length > LONGEST_UNROLLED and local.state.recording is not None):
        return _recorded(step, list(carries), xs, reverse)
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


def _recorded(
    step: Step, carries: list[Tensor], xs: Sequence[Tensor], reverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    length = xs[0].ir_type.shape[0]
    count = P.size_value(size=length)

    def iteration(done: Tensor, carries: list[Tensor], outputs: list[Tensor]) -> tuple[Any, ...]:
        position = P.reshape(count - 1 - done if reverse else done, shape=(1,))
        carries, ys = step(carries, [_unstacked(P.gather(x, position, axis=0)) for x in xs])  # type: ignore[assignment]
        # Adding to zeros, rather than replacing them, leaves the gradient of `outputs` untouched by each iteration.
        written = [P.scatter(out, position, _stackable(y), axis=0, accumulate=True) for out, y in zip(outputs, ys)]
        return done + 1, list(carries), written

    _, examples = step(
        carries, [P.zeros_of(x.ir_type.with_shape(x.ir_type.shape[1:])) for x in xs]
    )  # only for their types
    outputs = [P.zeros_of(y.ir_type.with_shape((length, *y.ir_type.shape))) for y in examples]
    _, carries, outputs = carry(lambda done, *_: done < count, iteration, [P.scalar(0, dtypes.int64), carries, outputs])
    return carries, outputs
