"""Guards with which Paddle chooses between its two IRs. oarlock has one, so they only choose static mode."""

import contextlib

from oarlock.core.state import in_static_program
from oarlock.static.program import disable_static, enable_static


class IrGuard(contextlib.AbstractContextManager[None]):
    """Builds static programs for the length of a `with`, then goes back to the mode before it."""

    def __enter__(self) -> None:
        self._was_static = in_static_program()
        if not self._was_static:
            enable_static()

    def __exit__(self, *error: object) -> None:
        if not self._was_static:
            disable_static()


class DygraphPirGuard(contextlib.AbstractContextManager[None]):
    """Keeps the mode as it is."""

    def __exit__(self, *error: object) -> None:
        return None


OldIrGuard, DygraphOldIrGuard = IrGuard, DygraphPirGuard
