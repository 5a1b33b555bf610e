"""Guards with which Paddle chooses between its two IRs. oarlock has one, so they change nothing."""

import contextlib


class IrGuard(contextlib.AbstractContextManager[None]):
    """Accepted for scripts that switch IRs."""

    def __exit__(self, *error: object) -> None:
        return None


OldIrGuard = DygraphPirGuard = DygraphOldIrGuard = IrGuard
