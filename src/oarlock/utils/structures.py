"""Nested lists, tuples and dicts. As in Paddle, a dict's values come in the order of its sorted keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock.core import pytree


def _sorted_dicts(nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: _sorted_dicts(nest[key]) for key in sorted(nest)}
    parts = pytree.children(nest)
    return nest if parts is None else [_sorted_dicts(part) for part in parts]


def _filled(nest: Any, items: Iterator[Any]) -> Any:
    if isinstance(nest, dict):
        values = {key: _filled(nest[key], items) for key in sorted(nest)}
        return pytree.rebuild(pytree.outline(nest), [values[key] for key in nest])
    parts = pytree.children(nest)
    return next(items) if parts is None else pytree.rebuild(pytree.outline(nest), [_filled(p, items) for p in parts])


def flatten(nest: Any) -> list[Any]:
    """Everything in a structure that is not itself a container."""
    return list(pytree.leaves(_sorted_dicts(nest)))


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """The reverse of `flatten`."""
    if (count := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(f"the structure has {count} places, but there are {len(flat_sequence)} items")
    return _filled(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """A structure like the first, of `func` applied to the corresponding items of all."""
    return pack_sequence_as(structure[0], [func(*items) for items in zip(*map(flatten, structure), strict=True)])
