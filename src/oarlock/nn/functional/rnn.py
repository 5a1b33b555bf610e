"""The arithmetic of one recurrent step, after its matrix products."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.composite import composite, when_large
from oarlock.core.tensor import Tensor

__all__: list[str] = []


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[-1] // count
    return [P.narrow(x, x.ndim - 1, gate * width, width) for gate in range(count)]


@composite(fuses=when_large, result_count=2)
def lstm_gates(from_input: Tensor, from_hidden: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """The next hidden state and memory."""
    admit, keep, candidate, emit = _gates(from_input + from_hidden, 4)
    memory = P.logistic(keep) * memory + P.logistic(admit) * P.tanh(candidate)
    return P.logistic(emit) * P.tanh(memory), memory


@composite(fuses=when_large)
def gru_gates(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> Tensor:
    """The next hidden state."""
    (x_reset, x_keep, x_candidate), (h_reset, h_keep, h_candidate) = _gates(from_input, 3), _gates(from_hidden, 3)
    candidate = P.tanh(x_candidate + P.logistic(x_reset + h_reset) * h_candidate)
    return (hidden - candidate) * P.logistic(x_keep + h_keep) + candidate
