"""Sorts a contraction's loops into batch, row, column and depth, which is all that its kernel knows."""

from __future__ import annotations

from collections.abc import Iterable

from oarlock.compiler.schedule.memory import BufferView, dense_strides
from oarlock.compiler.schedule.steps import Axis
from oarlock.core import primitives as P
from oarlock.ir import Dim, Operation, sizes
from oarlock.ir.sizes import estimate

Axes = tuple[Axis, ...]
FEW_ROWS = 32
"""With no more rows than this, rearranging the right operand costs about as much as multiplying by it."""
_DEPTH_PER_SPLIT = 384
_USUAL_SPLITS = 8
_DEPTH_PER_FURTHER_SPLIT = 2048
"""Storing and adding the result of so long a sum costs next to nothing."""
_MOST_PARTIAL_RESULTS = 1 << 20
_SMALL_RESULT = 1 << 15
_WIDE_RESULT = 256
"""So many columns can be shared out instead, unless the sum is very long."""


def classify_axes(op: Operation, x: BufferView, y: BufferView) -> tuple[BufferView, BufferView, Axes, Axes, Axis, Axes]:
    """The left and right operands, then the batch, row, column and depth axes. The result is contiguous.

    In `bmk,bkn->bmn`, `b` moves both operands and is a batch, `m` moves only the left and is a row, `n` is the column,
    and `k`, which the result lacks, is a depth. In `bmk,kn->bmn`, `b` is a row too, and merges with `m` if it can.
    """
    shape = op.result.tensor_type.shape
    if op.definition is P.matmul:
        leading = "".join(chr(ord("A") + axis) for axis in range(len(shape) - 2))
        x_axes, y_axes, out_axes = leading + "mk", leading + "kn", leading + "mn"
    else:
        x_axes, y_axes, out_axes = op.attrs["x_axes"], op.attrs["y_axes"], op.attrs["out_axes"]
    size_of = dict(zip(y_axes + x_axes + out_axes, (*y.shape, *x.shape, *shape)))
    strides = [_strides(x_axes, x), _strides(y_axes, y), dict(zip(out_axes, dense_strides(shape, range(len(shape)))))]
    axes = {
        label: Axis(size, *(found.get(label, 0) for found in strides)) for label, size in size_of.items() if size != 1
    }
    outer = [axes[label] for label in out_axes if label in axes]
    depth = [axis for label, axis in axes.items() if label not in out_axes]
    if outer and outer[-1].left != 0 and outer[-1].right == 0:  # vectors run along the result's innermost axis
        x, y = y, x
        outer, depth = ([a._replace(left=a.right, right=a.left) for a in group] for group in (outer, depth))
    column = outer.pop() if outer and outer[-1].left == 0 else Axis(1, 0, 0, 1)
    # The right operand is packed along its innermost axis, if that is a depth; otherwise the left sets the order.
    depth.sort(key=lambda axis: -abs(estimate(axis.right if column.right != 1 else axis.left)))
    batch, rows = (merged_axes(axis for axis in outer if (axis.right != 0) is flag) for flag in (True, False))
    return x, y, batch, rows, column, merged_axes(depth)


def _strides(labels: str, view: BufferView) -> dict[str, Dim]:
    return {label: stride for label, size, stride in zip(labels, view.shape, view.strides) if size != 1}


def merged_axes(axes: Iterable[Axis]) -> Axes:
    merged: list[Axis] = []
    for axis in axes:
        if merged and merged[-1][1:] == tuple(axis.size * stride for stride in axis[1:]):
            merged[-1] = axis._replace(size=merged[-1].size * axis.size)
        else:
            merged.append(axis)
    return tuple(merged)


def depth_splits(batch: Axes, rows: Axes, column: Axis, depth: Axes) -> int:
    """A small result with a long sum, such as a weight's gradient, can only be shared out along the sum."""
    results, length = (estimate(sizes.product(a.size for a in axes)) for axes in ((*batch, *rows, column), depth))
    is_wide = estimate(column.size) >= _WIDE_RESULT and length < _USUAL_SPLITS * _DEPTH_PER_SPLIT
    if results > _SMALL_RESULT or results * length < 1 << 20 or is_wide:
        return 1
    usual = min(_USUAL_SPLITS, length // _DEPTH_PER_SPLIT)
    further = min(length // _DEPTH_PER_FURTHER_SPLIT, _MOST_PARTIAL_RESULTS // results)
    return 1 << (max(1, usual, further).bit_length() - 1)
