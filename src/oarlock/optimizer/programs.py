"""What `minimize` needs of a static program, to which it appends the backward part and the updates."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, cast

from oarlock.core.state import in_static_program, local
from oarlock.core.tensor import Tensor


class OpenProgram(Protocol):
    """The recording of a static program. `static/` has the class, and lies above this package."""

    startup: OpenProgram

    def append_backward(
        self, loss: Tensor, parameters: Iterable[Tensor | str] | None, no_grad_set: Iterable[Tensor | str] | None
    ) -> list[tuple[Tensor, Tensor]]: ...

    def add_optimizer(self, optimizer: Any) -> None: ...

    def updates_of(self, variables: Iterable[Tensor]) -> list[Any]: ...


def open_program() -> OpenProgram | None:
    return cast(OpenProgram, local.state.recording) if in_static_program() else None


@contextlib.contextmanager
def initializing_in(startup_program: Any) -> Iterator[None]:
    """Give new slots their first values in this program rather than the default one."""
    if startup_program is None or (program := open_program()) is None:
        yield
        return
    default, program.startup = program.startup, startup_program.recording
    try:
        yield
    finally:
        program.startup = default
