"""Mixed precision in static programs, which `amp.auto_cast` provides as it does elsewhere."""

import contextlib
from collections.abc import Iterator

__all__ = ["fp16_guard"]


@contextlib.contextmanager
def fp16_guard() -> Iterator[None]:
    """Marks operations that a conversion of the whole program to float16 may cast. By itself it casts nothing."""
    yield
