"""Choosing how the tape keeps what backward needs."""

from __future__ import annotations

from collections.abc import Callable

from oarlock.core.autodiff.saving import SavingHooks
from oarlock.core.notices import forbid_in_graphs
from oarlock.core.state import thread_setting
from oarlock.core.tensor import Tensor


class saved_tensors_hooks(thread_setting):
    """Within it, the tape keeps `pack_hook(tensor)` for each tensor, and backward asks `unpack_hook` for it again.

    Around a call of a converted function, the hooks get what the compiler chose to save.
    """

    def __init__(self, pack_hook: Callable[[Tensor], object], unpack_hook: Callable[[object], Tensor]) -> None:
        super().__init__("saving_hooks", SavingHooks(pack_hook, unpack_hook))

    def __enter__(self) -> None:
        forbid_in_graphs(
            "saved_tensors_hooks cannot be used inside a graph, where the compiler chooses what to save",
            "put the `with` around the call of the converted function",
        )
        super().__enter__()
