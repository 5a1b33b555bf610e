"""Does a Fourier transform as products with constant matrices, where a cost model says that it pays.

That is so where few frequencies are read or few inputs are not zero, as a product need only have those rows and
columns, and for short lengths with a large prime factor. Any transform skips the lines that are zero or never read.
"""

from __future__ import annotations

import math
import string
from collections.abc import Sequence

import numpy as np

from oarlock.compiler.passes import parts
from oarlock.compiler.passes.memory_orders import likely_orders
from oarlock.compiler.passes.parts import Runs
from oarlock.core import primitives as P
from oarlock.core.primitives.fourier import TRANSFORMS, axes_of, multiplicities, roots_of_unity, small_factors
from oarlock.core.primitives.rules import replaced
from oarlock.core.recording import trace
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Block, Dim, OpenBlock, Operation, Rewriter, RuleSet, Value, sizes

_COST_OF_A_BUTTERFLY = 3
"""In entries of a product's matrix: what an FFT spends on one element for each doubling of its length."""
_LARGEST_MATRIX = 1 << 15

_by_axis, _by_products = RuleSet(), RuleSet()


def fourier_products(block: Block) -> Block:
    if not any(op.definition in TRANSFORMS for op in block.walk()):
        return block
    return _by_products(_annotated(_by_axis(block)))


@_by_axis.rewrite(P.fourier)
def one_axis_at_a_time(op: Operation, rewriter: Rewriter) -> Value | None:
    (x,), axes = op.operands, op.attrs["axes"]
    if len(axes) == 1:
        return None
    for axis in reversed(axes):
        x = rewriter.emit(P.fourier, x, axes=(axis,), inverse=op.attrs["inverse"])
    return x


def _annotated(source: Block) -> Block:
    """Each transform gains attributes: the parts of its operand and result that matter, and their order in memory."""
    nonzero, read, block = parts.nonzero_parts(source), parts.read_parts(source), OpenBlock()
    orders = likely_orders(source)
    copies = {value: block.add_argument(value.type) for value in source.arguments}
    for op in source.ops:
        copy = block.add_copy(op, copies)
        if op.definition in TRANSFORMS and op.result in read:
            copy.attrs = {**op.attrs, "parts": (nonzero[op.operands[0]], read[op.result]), "order": orders[op.result]}
    return block.closed(copies[value] for value in source.results)


@_by_products.rewrite(*TRANSFORMS)
def transform_what_matters(op: Operation, rewriter: Rewriter) -> Sequence[Value] | None:
    (x,), (axis,), attrs = op.operands, axes_of(op), dict(op.attrs)
    nonzero, read = attrs.pop("parts", (parts.whole(x), parts.whole(x)))
    order = attrs.pop("order", range(x.tensor_type.ndim))
    shapes = x.tensor_type.shape, op.result.tensor_type.shape
    lines = [parts.runs_of(a & b, size) for a, b, size in zip(nonzero, read, shapes[0])]
    sources, targets = (parts.runs_of(part[axis], shape[axis]) for part, shape in zip((nonzero, read), shapes))
    length = attrs.get("size", shapes[0][axis])
    is_known = not sizes.symbols_of((length, shapes[0][axis]))
    pays = is_known and _pays(length, _count(sources) * _count(targets))
    if not pays and "parts" not in op.attrs:
        return None

    def lowering(x: Tensor) -> list[Tensor]:
        others = [other for other in range(x.ndim) if other != axis]
        for other in others:
            x = _selected(x, other, lines[other])
        if pays:
            matrix = _matrix(op, length, sources, targets)
            y = _multiplied(_selected(x, axis, sources), axis, matrix, order, op.result.type.dtype.is_complex)
            y = _spread(y, axis, targets, shapes[1][axis])
        else:
            y = op.definition(x, **attrs)  # type: ignore[operator]
        for other in others:
            y = _spread(y, other, lines[other], shapes[1][other])
        return [y]

    return rewriter.inline(trace(lowering, [x.type], [False], trusts_sizes=True, is_final=True), [x])


def _count(runs: Runs) -> int:
    return sum(sizes.estimate(length) for _, length in runs)


def _positions(runs: Runs) -> Array:
    return np.concatenate([start + np.arange(sizes.estimate(length)) for start, length in runs])


def _pays(length: int, entries: int) -> bool:
    fast = _COST_OF_A_BUTTERFLY * length * math.log2(2 * length)
    return entries <= _LARGEST_MATRIX and (entries <= fast or small_factors(length) is None)


def _matrix(op: Operation, length: int, sources: Runs, targets: Runs) -> Array:
    """The real matrix from the sources' real parts, then their imaginary ones, to the same of the targets."""
    rows, columns = _positions(sources), _positions(targets)
    is_inverse = op.attrs.get("inverse", op.definition is P.real_signal)
    roots = roots_of_unity(np.outer(rows, columns if is_inverse else -columns), length)
    if op.definition is P.real_signal:
        weighted = roots * multiplicities(length)[rows, None]
        return np.vstack([weighted.real, -weighted.imag])
    from_real = np.hstack([roots.real, roots.imag])
    if op.definition is P.half_spectrum:
        return from_real
    return np.vstack([from_real, np.hstack([-roots.imag, roots.real])])


def _multiplied(x: Tensor, axis: int, matrix: Array, order: Sequence[int], gives_complex: bool) -> Tensor:
    if x.dtype.is_complex:
        x = P.concatenate(P.real(x), P.imag(x), axis=axis)
    labels, factor = string.ascii_lowercase[: x.ndim], P.from_array(matrix.astype(x.dtype.numpy))
    stored = "".join("K" if each == axis else labels[each] for each in order)
    y = P.contract(x, factor, x_axes=labels, y_axes=labels[axis] + "K", out_axes=stored)
    y = P.transpose(y, perm=P.inverse_permutation(order))
    half = matrix.shape[1] // 2
    return P.make_complex(P.narrow(y, axis, 0, half), P.narrow(y, axis, half, half)) if gives_complex else y


def _selected(x: Tensor, axis: int, runs: Runs) -> Tensor:
    return P.concatenate(*[P.narrow(x, axis, start, length) for start, length in runs], axis=axis)


def _spread(x: Tensor, axis: int, runs: Runs, size: Dim) -> Tensor:
    """Undoes `_selected`, with zeros for the rest."""
    if runs == ((0, size),):
        return x
    out, done = P.filled(replaced(x.ir_type.shape, axis, size), 0, x.dtype), 0
    for start, length in runs:
        starts = replaced((0,) * x.ndim, axis, start)
        out = P.update_slice(out, P.narrow(x, axis, done, length), starts=starts, steps=(1,) * x.ndim)
        done += length  # type: ignore[assignment]
    return out


# What reads a part takes it from where it was computed, so that the whole with its zeros is never made.


@_by_products.rewrite(P.strided_slice)
def slice_before_scaling(op: Operation, rewriter: Rewriter) -> Value | None:
    scaling = op.operands[0].op
    if scaling is None or not op.result.type.dtype.is_complex or not parts.is_scaling(scaling):
        return None
    x, factor = scaling.operands
    sides = factor.tensor_type.shape
    if sides:
        ends = [op.attrs[name][-len(sides) :] for name in ("starts", "shape", "steps")]
        starts, shape, steps = zip(*[(0, 1, 1) if size == 1 else own for size, own in zip(sides, zip(*ends))])
        factor = rewriter.emit(P.strided_slice, factor, starts=starts, shape=shape, steps=steps)
    return rewriter.emit(scaling.definition, rewriter.emit(P.strided_slice, x, **op.attrs), factor)


@_by_products.rewrite(P.strided_slice)
def slice_past_update(op: Operation, rewriter: Rewriter) -> Value | None:
    update = op.operands[0].produced_by(P.update_slice)
    if update is None or {*op.attrs["steps"], *update.attrs["steps"]} != {1}:
        return None
    base, written = update.operands
    offsets = tuple(own - theirs for own, theirs in zip(op.attrs["starts"], update.attrs["starts"]))
    along = list(zip(offsets, op.attrs["shape"], written.tensor_type.shape))
    if all(sizes.is_nonnegative(at) and sizes.is_nonnegative(room - at - size) for at, size, room in along):
        return rewriter.emit(P.strided_slice, written, **{**op.attrs, "starts": offsets})
    if any(sizes.is_nonnegative(at - room) or sizes.is_nonnegative(-at - size) for at, size, room in along):
        return rewriter.emit(P.strided_slice, base, **op.attrs)
    return None
