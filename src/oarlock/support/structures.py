"""Nested lists, tuples and dicts. As in Paddle, a dict's values come in the order of its sorted keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock.core import pytree


def _sorted_dicts(nest: object) -> object:
    if isinstance(nest, dict):
        return {key: _sorted_dicts(nest[key]) for key in sorted(nest)}
    parts = pytree.children(nest)
    return nest if parts is None else [_sorted_dicts(part) for part in parts]


def _filled(nest: object, items: Iterator[object]) -> object:
    if isinstance(nest, dict):
        values = {key: _filled(nest[key], items) for key in sorted(nest)}
        return pytree.rebuild(pytree.outline(nest), [values[key] for key in nest])
    parts = pytree.children(nest)
    return next(items) if parts is None else pytree.rebuild(pytree.outline(nest), [_filled(p, items) for p in parts])


def is_sequence(seq: object) -> bool:
    """Whether this is a dict, or a sequence other than a string."""
    return isinstance(seq, dict | Sequence) and not isinstance(seq, str)


def to_sequence(nest: object) -> object:
    """A container as it is, and anything else in a list."""
    return nest if is_sequence(nest) else [nest]


def assert_same_structure(nest1: object, nest2: object, check_types: bool = True) -> None:
    """Raise unless two structures nest alike and, with `check_types`, in containers of the same types."""
    first, second = (pytree.children(nest) for nest in (nest1, nest2))
    if first is None and second is None:
        return
    if first is None or second is None or len(first) != len(second):
        raise ValueError(f"the structures differ: {nest1!r} and {nest2!r}")
    if check_types and type(nest1) is not type(nest2):
        raise TypeError(f"the structures differ: a {type(nest1).__name__} and a {type(nest2).__name__}")
    if isinstance(nest1, dict) and isinstance(nest2, dict):
        if nest1.keys() != nest2.keys():
            raise ValueError(f"the structures differ: dicts with the keys {list(nest1)} and {list(nest2)}")
        second = [nest2[key] for key in nest1]
    for parts in zip(first, second):
        assert_same_structure(*parts, check_types)


def flatten(nest: object) -> list[Any]:
    """Everything in a structure that is not itself a container."""
    return list(pytree.leaves(_sorted_dicts(nest)))


def pack_sequence_as(structure: object, flat_sequence: Sequence[object]) -> Any:
    """The reverse of `flatten`."""
    if (count := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(f"the structure has {count} places, but there are {len(flat_sequence)} items")
    return _filled(structure, iter(flat_sequence))


def map_structure(func: Callable[..., object], *structure: object) -> Any:
    """A structure like the first, of `func` applied to the corresponding items of all."""
    return pack_sequence_as(structure[0], [func(*items) for items in zip(*map(flatten, structure), strict=True)])
