"""The arithmetic of recurrent steps, and of reading back a beam search."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.composite import composite, when_large
from oarlock.core.control.scan import scan
from oarlock.core.declaration import declared
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.arguments import expect_rank, expect_shape
from oarlock.nn.functional.lookups import picked
from oarlock.tensor.keywords import with_extra_keywords

__all__ = ["gather_tree"]


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[-1] // count
    return [P.narrow(x, x.ndim - 1, gate * width, width) for gate in range(count)]


@composite(fuses=when_large, result_count=2)
def lstm_gates(from_input: Tensor, from_hidden: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """The next hidden state and memory."""
    admit, keep, candidate, emit = _gates(from_input + from_hidden, 4)
    memory = P.sigmoid(keep) * memory + P.sigmoid(admit) * P.tanh(candidate)
    return P.sigmoid(emit) * P.tanh(memory), memory


@composite(fuses=when_large)
def gru_gates(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> Tensor:
    """The next hidden state."""
    (x_reset, x_keep, x_candidate), (h_reset, h_keep, h_candidate) = _gates(from_input, 3), _gates(from_hidden, 3)
    candidate = P.tanh(x_candidate + P.sigmoid(x_reset + h_reset) * h_candidate)
    return (hidden - candidate) * P.sigmoid(x_keep + h_keep) + candidate


@with_extra_keywords
@declared()
def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """Whole sequences from a beam search's `[time, batch, beam]` tokens, and the beam that each one continued."""
    expect_rank(ids, 3, "ids")
    expect_shape(parents, ids.shape, "parents, like ids,")
    parents = P.checked_index(parents, ids.shape[2], wrap_negative=False, what="parent")

    def step(beams: list[Tensor], current: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [picked(current[1], beams[0], 1)], [picked(current[0], beams[0], 1)]

    last = P.broadcast(P.iota(size=ids.shape[2]), shape=tuple(ids.shape[1:]))
    return scan(step, [last], [ids, parents], reverse=True)[1][0]
