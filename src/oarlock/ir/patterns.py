"""Walks through memory, and whether one can be seen in another shape without a copy."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TypeAlias

from oarlock.ir import sizes
from oarlock.ir.sizes import Dim, Shape

Pattern: TypeAlias = tuple[tuple[Dim, Dim], ...]
"""(size, stride) pairs, outermost first, with neighbours merged where they can be."""


def coalesce(axes: Iterable[tuple[Dim, Dim]]) -> Pattern:
    merged: list[tuple[Dim, Dim]] = []
    for size, stride in axes:
        if size == 1:
            continue
        if merged and merged[-1][1] == size * stride:
            merged[-1] = merged[-1][0] * size, stride
        else:
            merged.append((size, stride))
    return tuple(merged)


@functools.lru_cache(maxsize=1024)
def strides_on(pattern: Pattern, shape: Shape) -> Shape | None:
    """The pattern's strides along axes that subdivide it, or None if these do not."""
    rest = list(pattern)
    strides: list[Dim] = []
    for size in reversed(shape):
        if size == 1:
            strides.append(0)
            continue
        if not rest:
            return None
        whole, stride = rest.pop()
        left = sizes.exact_quotient(whole, size)
        if left is None:
            return None
        strides.append(stride)
        if left != 1:
            rest.append((left, stride * size))
    return None if rest else tuple(reversed(strides))
