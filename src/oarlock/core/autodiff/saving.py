"""The user's hooks on what the tape saves for backward."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from oarlock.core.autodiff.tape import Node
from oarlock.core.state import grad_mode, local, thread_setting
from oarlock.core.tensor import Array, Tensor, wrap


class SavingHooks(NamedTuple):
    pack_hook: Callable[[Tensor], object]
    unpack_hook: Callable[[object], Tensor]

    def pack(self, tensor: Tensor) -> object:
        with thread_setting("saving_hooks", None), grad_mode(False):
            return self.pack_hook(tensor)

    def unpack(self, packed: object) -> Tensor:
        with thread_setting("saving_hooks", None):
            tensor = self.unpack_hook(packed)
        if not isinstance(tensor, Tensor):
            raise TypeError(f"an unpack_hook must return a Tensor, not {type(tensor).__name__}")
        return tensor

    def pack_node(self, node: Node) -> None:
        """Replace each value that a node saved by what the hook makes of it."""
        node.saved_values = [self.pack(wrap(value)) for value in node.saved_values]
        node.saving_hooks = self

    @contextlib.contextmanager
    def unpacking(self, node: Node) -> Iterator[None]:
        """Give a node its values back for the length of a `with`."""
        packed = node.saved_values
        values: list[Array] = [self.unpack(item).current_value() for item in packed]
        node.saved_values = values
        try:
            yield
        finally:
            node.saved_values = packed


def hooks_in_force() -> SavingHooks | None:
    """The hooks for what is saved here and now. Inside a graph there are none: the compiler chooses what to save."""
    state = local.state
    return state.saving_hooks if state.recording is None else None
