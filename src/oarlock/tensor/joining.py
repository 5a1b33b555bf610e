"""Joining tensors, and cutting them into parts."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import cast

from oarlock.core import primitives as P
from oarlock.core.argument_types import IntLike, IntsLike, is_several
from oarlock.core.composite import composite
from oarlock.core.control import arrays
from oarlock.core.control.joining import sequence_in
from oarlock.core.declaration import declared
from oarlock.core.shapes import as_shape, expect_at_least, expect_equal, normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.core.traits import takes_sequences
from oarlock.core.views import reshaped
from oarlock.tensor.arguments import is_literal, tensor_list, with_common_dtype
from oarlock.tensor.lines import with_axis, without_axes
from oarlock.tensor.shaping import atleast_1d, atleast_2d, atleast_3d

__all__ = [
    "block_diag",
    "cat",
    "chunk",
    "column_stack",
    "concat",
    "concatenate",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "row_stack",
    "split",
    "split_with_sizes",
    "stack",
    "tensor_split",
    "unbind",
    "unstack",
    "vsplit",
    "vstack",
]


def _is_placeholder(part: Tensor, rank: int) -> bool:
    """An empty vector joins anything."""
    if part.ndim == 1 and rank > 1:
        expect_equal(part.shape[0], 0, f"concat: a {part.ir_type} cannot join tensors of {rank} dimensions")
        return True
    return part.ir_type.shape == (0,)


@takes_sequences
def concat(x: Sequence[Tensor], axis: IntLike = 0, name: str | None = None) -> Tensor:
    """The tensors joined along an axis that they have."""
    if (sequence := sequence_in(x)) is not None:
        return arrays.joined(sequence, cast(int, axis), stack=False)
    parts = with_common_dtype(tensor_list(x, "concat"), "concat")
    ranks = [part.ndim for part in parts]
    if 1 in ranks:
        rank = max(ranks)
        parts = [part for part in parts if not _is_placeholder(part, rank)] or parts
    if not (rank := parts[0].ndim):
        raise ValueError("concat: 0-d tensors have no axis to join along; use stack")
    return P.concatenate(*parts, axis=normalize_axis(axis, rank))


cat = concatenate = concat


@declared()
@takes_sequences
def stack(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    if (sequence := sequence_in(x)) is not None:
        return arrays.joined(sequence, axis, stack=True)
    parts = with_common_dtype(tensor_list(x, "stack"), "stack")
    axis = normalize_axis(axis, parts[0].ndim + 1)
    return P.concatenate(*[with_axis(part, axis) for part in parts], axis=axis)


def hstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The tensors joined along their second axis, or vectors end to end."""
    parts = [atleast_1d(part) for part in tensor_list(x, "hstack")]
    return concat(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The tensors joined along their first axis, with vectors as rows."""
    return concat([atleast_2d(part) for part in tensor_list(x, "vstack")], 0)


row_stack = vstack


def dstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The tensors joined along their third axis."""
    return concat([atleast_3d(part) for part in tensor_list(x, "dstack")], 2)


def column_stack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The tensors joined along their second axis, with vectors as columns."""
    return concat([p if p.ndim > 1 else reshaped(p, (p.size, 1)) for p in tensor_list(x, "column_stack")], 1)


def block_diag(inputs: Sequence[Tensor], name: str | None = None) -> Tensor:
    """A matrix with the inputs along its diagonal and zeros elsewhere."""
    blocks = [atleast_2d(block) for block in tensor_list(inputs, "block_diag")]
    if any(block.ndim > 2 for block in blocks):
        raise ValueError(f"block_diag takes at most two axes, not shapes {[block.shape for block in blocks]}")
    edges = [0, *itertools.accumulate(block.shape[1] for block in blocks)]
    return concat([P.pad(b, [(0, 0), (left, edges[-1] - right)]) for b, left, right in zip(blocks, edges, edges[1:])])


@composite({"x": lambda grad, axis: P.concatenate(*grad, axis=axis)}, result_count=None, paddle_name="split")
def _split(x: Tensor, *, axis: int, sections: tuple[int, ...]) -> list[Tensor]:
    starts = itertools.accumulate(sections, initial=0)
    return [P.narrow(x, axis, start, size) for start, size in zip(starts, sections)]


def _sliced_axis(x: Tensor, axis: IntLike, function: str) -> int:
    if not x.ndim:
        raise ValueError(f"{function}: a 0-d tensor has no axis to cut")
    return normalize_axis(axis, x.ndim)


def split(x: Tensor, num_or_sections: IntsLike, axis: IntLike = 0, name: str | None = None) -> list[Tensor]:
    """`x` cut into a number of equal parts, or into parts of listed sizes, of which one may be -1."""
    axis = _sliced_axis(x, axis, "split")
    size = x.shape[axis]
    if is_several(num_or_sections):
        sections = list(as_shape(num_or_sections))
        problem = f"split: sections {sections} do not add up to axis {axis} of shape {x.shape}"
        rest = size - sum(n for n in sections if not is_literal(n, -1))
        if sum(is_literal(n, -1) for n in sections) == 1:
            sections, rest = [rest if is_literal(n, -1) else n for n in sections], 0
        expect_equal(rest, 0, problem)
        for section in sections:
            expect_at_least(section, 0, problem)
    else:
        count = operator.index(num_or_sections)
        problem = f"split: axis {axis} of shape {x.shape} cannot be cut into {count} equal parts"
        expect_at_least(count, 1, problem)
        expect_equal(size % count, 0, problem)
        sections = [size // count] * count
    return list(_split(x, axis=axis, sections=tuple(sections)))


def split_with_sizes(x: Tensor, split_sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    """`x` cut into parts of listed sizes."""
    return split(x, list(split_sizes), dim)


def chunk(x: Tensor, chunks: int, axis: IntLike = 0, name: str | None = None) -> list[Tensor]:
    """`x` cut into `chunks` equal parts."""
    return split(x, chunks, axis)


def tensor_split(x: Tensor, num_or_indices: IntsLike, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """Views of `x`, cut into a number of nearly equal parts or at listed positions."""
    axis = _sliced_axis(x, axis, "tensor_split")
    size = x.shape[axis]
    if isinstance(num_or_indices, list | tuple):
        edges = [0, *num_or_indices, None]
    else:
        count = operator.index(cast(IntLike, num_or_indices))
        expect_at_least(count, 1, f"tensor_split: the number of parts must be positive, not {count}")
        lengths = [(size + count - 1 - part) // count for part in range(count)]
        edges = list(itertools.accumulate(lengths, initial=0))
    return [x[(*[slice(None)] * axis, slice(start, stop))] for start, stop in itertools.pairwise(edges)]


def _split_of_rank(x: Tensor, num_or_indices: IntsLike, axis: int, rank: int, function: str) -> list[Tensor]:
    if x.ndim < rank:
        raise ValueError(f"{function} needs at least {rank} axes, not shape {x.shape}")
    return tensor_split(x, num_or_indices, axis)


def hsplit(x: Tensor, num_or_indices: IntsLike, name: str | None = None) -> list[Tensor]:
    """`tensor_split` along the second axis, or along a vector."""
    return _split_of_rank(x, num_or_indices, int(x.ndim > 1), 1, "hsplit")


def vsplit(x: Tensor, num_or_indices: IntsLike, name: str | None = None) -> list[Tensor]:
    """`tensor_split` along the first of at least two axes."""
    return _split_of_rank(x, num_or_indices, 0, 2, "vsplit")


def dsplit(x: Tensor, num_or_indices: IntsLike, name: str | None = None) -> list[Tensor]:
    """`tensor_split` along the third axis."""
    return _split_of_rank(x, num_or_indices, 2, 3, "dsplit")


def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """A view of each slice along an axis, without that axis."""
    axis = _sliced_axis(input, axis, "unbind")
    return [input[(*[slice(None)] * axis, position)] for position in range(input.shape[axis])]


def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """A copy of each slice along an axis, without that axis. `num` is how many there must be."""
    axis, shape = _sliced_axis(x, axis, "unstack"), x.shape
    count = int(shape[axis]) if num is None else num
    expect_equal(shape[axis], count, f"unstack: axis {axis} of shape {shape} does not have {count} slices")
    parts = _split(x, axis=axis, sections=(1,) * count) if count else ()
    return [without_axes(part, [axis]) for part in parts]
