"""The fused `rnn` operation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock import tensor as T
from oarlock.core import primitives as P
from oarlock.core.control.scan import scan
from oarlock.core.conversion import as_tensor
from oarlock.core.tensor import Tensor
from oarlock.interop.translation.table import rule
from oarlock.nn import functional as F
from oarlock.nn.functional.rnn import gru_gates, lstm_gates

_CELLS: dict[str, Callable[..., Any]] = {
    "LSTM": lambda from_input, from_hidden, hidden, memory: lstm_gates(from_input, from_hidden, memory),
    "GRU": lambda from_input, from_hidden, hidden: [gru_gates(from_input, from_hidden, hidden)],
    "RNN_TANH": lambda from_input, from_hidden, hidden: [P.tanh(from_input + from_hidden)],
    "RNN_RELU": lambda from_input, from_hidden, hidden: [F.relu(from_input + from_hidden)],
}


def _direction(
    mode: str, x: Tensor, states: list[Tensor], weights: list[Tensor], inside: Tensor | None, reverse: bool
) -> tuple[list[Tensor], Tensor]:
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    recurrence = P.swap_last(hidden_weight)

    def step(old: list[Tensor], current: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        new = list(_CELLS[mode](current[0], old[0] @ recurrence + hidden_bias, *old))
        return new if inside is None else [P.where(current[1], *pair) for pair in zip(new, old)], new[:1]

    projected = x @ P.swap_last(input_weight) + input_bias
    finals, (y,) = scan(step, states, [projected] if inside is None else [projected, inside], reverse)
    return finals, y if inside is None else P.where(inside, y, P.scalar(0, y.dtype))


@rule(
    "rnn",
    "Input PreState* WeightList* SequenceLength | mode is_bidirec dropout_prob training",
    "Out DropoutState State*",
)
def _rnn(
    x: Tensor,
    states: list[Tensor],
    weights: list[Tensor],
    lengths: Tensor | None,
    mode: str,
    training: bool,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
) -> tuple[Tensor, None, list[Tensor]]:
    """Time-major. The weights of every layer and direction come first, then all the biases."""
    directions, count = 1 + is_bidirec, len(weights) // 4
    if mode not in _CELLS or not count or len(weights) % (4 * directions):
        raise ValueError("its mode is unknown, or it has the wrong number of weights")
    inside = None if lengths is None else (P.positions((x.shape[0], 1), 0) < as_tensor(lengths, "int64"))[..., None]
    finals = []
    for first in range(0, count, directions):
        if first:  # dropout comes between layers
            x = F.dropout(x, dropout_prob, training=training)
        outputs = []
        for cell in range(first, first + directions):
            own = weights[2 * cell : 2 * cell + 2] + weights[2 * (count + cell) : 2 * (count + cell) + 2]
            final, y = _direction(mode, x, [state[cell] for state in states], own, inside, reverse=cell > first)
            finals.append(final)
            outputs.append(y)
        x = T.concat(outputs, -1)
    return x, None, [T.stack(list(same)) for same in zip(*finals)]
