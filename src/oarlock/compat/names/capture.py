"""Private names of `paddle.jit`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from oarlock.jit import enable_to_static

Marked = TypeVar("Marked", bound=Callable[..., object])


def unified(fn: Marked | None = None, *, for_sot: bool = True, for_ast: bool = True) -> Marked | Callable[..., object]:
    """Says that a function or layer needs no conversion, as it works in every mode. Converting it does no harm."""
    return unified if fn is None else fn


class ProgramTranslator:
    """The older switch for `to_static`."""

    @classmethod
    def get_instance(cls) -> ProgramTranslator:
        return cls()

    def enable(self, enable_to_static_bool: bool) -> None:
        enable_to_static(enable_to_static_bool)
