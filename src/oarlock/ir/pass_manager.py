"""Runs passes in order, showing each stage to observers."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from oarlock.ir.graph import Block
from oarlock.ir.verifier import VerificationError, verify

Observer = Callable[[str, Any], None]


@contextlib.contextmanager
def collector_paused(*, is_for_good: bool = False) -> Iterator[None]:
    """Building a program makes many objects that stay alive, which the cycle collector would scan again and again.

    What `is_for_good`, as an import's objects are, goes to the oldest generation without being scanned at all.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if is_for_good and not gc.get_freeze_count():  # what the user has frozen must stay so
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


class Pass(NamedTuple):
    name: str
    run: Callable[[Any], Any]


class PassManager:
    def __init__(self, passes: Iterable[Pass] = (), *, verify_each: bool = False) -> None:
        self.passes = list(passes)
        self.verify_each = verify_each
        self.observers: list[Observer] = []

    def run(self, program: Any) -> Any:
        with collector_paused():
            for name, run in self.passes:
                program = run(program)
                self.show(name, program)
        return program

    def show(self, stage: str, program: object) -> None:
        for observer in self.observers:
            observer(stage, program)
        if self.verify_each and isinstance(program, Block):
            try:
                verify(program)
            except VerificationError as error:
                raise VerificationError(f"after {stage}: {error}") from error
