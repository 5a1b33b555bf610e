"""Shows that a long compilation is moving."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from typing import TypeVar

T = TypeVar("T")
_FEWEST_ITEMS = 20
_SECONDS_BEFORE_SHOWING = 1.0


def slow(items: Collection[T], title: str) -> Iterable[T]:
    """The items, with a progress bar if standard error is a terminal and they take a while."""
    if len(items) < _FEWEST_ITEMS or sys.stderr is None or not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, title, delay=_SECONDS_BEFORE_SHOWING, leave=False, unit="kernel")  # type: ignore[no-any-return]
