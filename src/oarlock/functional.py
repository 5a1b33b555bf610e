"""Functions under the names that PyTorch's `functional` gives them."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock import atleast_1d, atleast_2d, atleast_3d, broadcast_shapes, einsum, meshgrid, norm, unique_consecutive
from oarlock.core.shapes import expect_at_least, normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.tensor import manipulation

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_shapes",
    "einsum",
    "meshgrid",
    "norm",
    "split",
    "unique_consecutive",
]

_reports_its_effects = True


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Parts of the given lengths, or all of one length but for a shorter last one."""
    if isinstance(split_size_or_sections, Sequence):
        lengths = list(split_size_or_sections)
        for length in lengths:
            expect_at_least(length, 0, f"split: the parts' lengths must not be negative, but are {lengths}")
    elif split_size_or_sections <= 0:
        raise ValueError(f"split: the parts' length must be greater than 0, not {split_size_or_sections}")
    else:
        count, rest = divmod(int(tensor.shape[normalize_axis(dim, tensor.ndim)]), split_size_or_sections)
        lengths = [split_size_or_sections] * count
        if rest or not count:
            lengths.append(rest)
    return tuple(manipulation.split(tensor, lengths, dim))
