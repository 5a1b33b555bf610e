"""Names that do not repeat, such as `linear_0`. Optimizer checkpoints are keyed by them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from oarlock.core.notices import effect

__all__ = ["generate", "guard", "switch"]


class UniqueNameGenerator:
    """Numbers each key from zero."""

    def __init__(self, prefix: str | None = None) -> None:
        self.prefix = prefix or ""
        self.ids: dict[str, int] = {}

    def __call__(self, key: str) -> str:
        number = self.ids.get(key, 0)
        self.ids[key] = number + 1
        return f"{self.prefix}{key}_{number}"


generator = UniqueNameGenerator()


def generate(key: str) -> str:
    """`key_0`, then `key_1`, and so on."""
    effect("generates a unique name")
    return generator(key)


def switch(new_generator: UniqueNameGenerator | None = None) -> UniqueNameGenerator:
    """Take names from another generator, by default a fresh one, and return the one that was in use."""
    global generator
    effect("switches the generator of names")
    old, generator = generator, new_generator or UniqueNameGenerator()
    return old


@contextlib.contextmanager
def guard(new_generator: UniqueNameGenerator | str | bytes | None = None) -> Iterator[None]:
    """Count afresh inside a `with`. A string becomes the prefix of every name."""
    if isinstance(new_generator, bytes):
        new_generator = new_generator.decode()
    old = switch(UniqueNameGenerator(new_generator) if isinstance(new_generator, str) else new_generator)
    try:
        yield
    finally:
        switch(old)
