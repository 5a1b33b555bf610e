"""Tuples, lists and dicts, taken apart and put together again."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock.core.tensor_shape import TensorShape

SEQUENCES = (list, tuple, TensorShape)
"""Exactly these types: a subclass may hold more than its items."""


def is_named_tuple(item: object) -> bool:
    return is_named_tuple_type(type(item))


def is_named_tuple_type(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_make")


def children(item: Any) -> Sequence[Any] | None:
    """What a container holds, or None if this is no container."""
    if type(item) in SEQUENCES or is_named_tuple(item):
        return item  # type: ignore[no-any-return]
    return list(item.values()) if type(item) in (dict, OrderedDict) else None


def outline(item: Any) -> tuple[type, Any]:
    """What `rebuild` needs besides the children."""
    return type(item), tuple(item) if isinstance(item, dict) else len(item)


def correspond(a: object, b: object) -> bool:
    """Whether two containers have one outline. A shape counts as a list."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b)
    return outline(a) == outline(b)


def rebuild(shape: tuple[Any, Any], parts: Sequence[object]) -> Any:
    kind, keys = shape
    if issubclass(kind, dict):
        return kind(zip(keys, parts))
    return kind(parts) if kind in SEQUENCES else kind._make(parts)


def map_leaves(function: Callable[[Any], Any], tree: object) -> Any:
    parts = children(tree)
    return function(tree) if parts is None else rebuild(outline(tree), [map_leaves(function, part) for part in parts])


def leaves(tree: object) -> Iterator[Any]:
    parts = children(tree)
    if parts is None:
        yield tree
    else:
        for part in parts:
            yield from leaves(part)
