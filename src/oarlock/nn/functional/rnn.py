"""The arithmetic of recurrent networks, and of reading back a beam search."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from oarlock.core import primitives as P
from oarlock.core.composite import composite, when_large
from oarlock.core.control.scan import scan
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.declaration import declared
from oarlock.core.operators import matmul  # unlike `@`, it leaves the state its precision under `auto_cast`
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.arguments import expect_rank, expect_shape
from oarlock.nn.functional.dropouts import dropout
from oarlock.nn.functional.lookups import picked
from oarlock.nn.functional.shorthands import kept
from oarlock.tensor.keywords import with_extra_keywords

__all__ = ["gather_tree"]

Item = TypeVar("Item")
_MODES = ("LSTM", "GRU", "RNN_TANH", "RNN_RELU")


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


def projected(mode: str, x: Tensor, weight: Tensor, input_bias: Tensor, hidden_bias: Tensor) -> Tensor:
    """The part of the gates that does not depend on the state, which a whole sequence can share."""
    bias = input_bias if mode == "GRU" else input_bias + hidden_bias  # there, the reset gate scales the other
    return matmul(x, P.swap_last(weight)) + bias


def stepper(mode: str, weight: Tensor, hidden_bias: Tensor) -> Callable[..., list[Tensor]]:
    """A function from one step's projection and the states to the next states, of which the first is the output."""
    recurrent = P.swap_last(weight)

    def step(from_input: Tensor, hidden: Tensor, *memory: Tensor) -> list[Tensor]:
        from_hidden = matmul(hidden, recurrent)
        if mode == "LSTM":
            return list(lstm_gates(from_input, from_hidden, *memory))
        if mode == "GRU":
            return [gru_gates(from_input, from_hidden + hidden_bias, hidden)]
        return [(P.tanh if mode == "RNN_TANH" else P.relu)(from_input + from_hidden)]

    return step


def within_length(steps: int, lengths: Tensor) -> Tensor:
    """`[steps, batch]`: which steps belong to each sequence."""
    return P.positions((steps, 1), 0) < as_tensor(lengths, "int64")


def _direction(
    mode: str, x: Tensor, states: list[Tensor], weights: Sequence[Tensor], inside: Tensor | None, *, reverse: bool
) -> tuple[list[Tensor], Tensor]:
    """The last states and the outputs of one cell. A sequence's states stand still outside its length."""
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    advance, inputs = (
        stepper(mode, hidden_weight, hidden_bias),
        projected(mode, x, input_weight, input_bias, hidden_bias),
    )

    def step(old: list[Tensor], current: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        new = advance(current[0], *old)
        return new if inside is None else [P.where(current[1], *pair) for pair in zip(new, old)], new[:1]

    states = [astype(state, inputs.dtype) for state in states]  # in mixed precision they may be narrower
    finals, (y,) = scan(step, states, [inputs] if inside is None else [inputs, inside], reverse)
    return finals, y if inside is None else kept(inside, y)


def rnn_operands(operands: Sequence[Item], mode: str, cells: int) -> tuple[Sequence[Item], ...]:
    """What follows the input of `rnn`: the states, the weights, and the lengths if they are given."""
    first = 2 if mode == "LSTM" else 1
    return operands[:first], operands[first : first + 4 * cells], operands[first + 4 * cells :]


@composite(fuses=when_large, result_count=None, paddle_name="rnn")
def rnn(x: Tensor, *others: Tensor, mode: str, is_bidirec: bool, num_layers: int, **sizes: int) -> list[Tensor]:
    """Stacked recurrent layers over `[time, batch, size]`. It gives the outputs, then the last states.

    A state is `[cells, batch, size]`. The two weights of each cell come in turn, and then the two biases of each.
    The `sizes` follow from the weights, and are only there for a saved model.
    """
    directions = 2 if is_bidirec else 1
    cells = num_layers * directions
    states, weights, lengths = rnn_operands(others, mode, cells)
    inside = within_length(x.shape[0], *lengths)[..., None] if lengths else None
    finals = []
    for first in range(0, cells, directions):
        outputs = []
        for cell in range(first, first + directions):
            own = [*weights[2 * cell : 2 * cell + 2], *weights[2 * (cells + cell) : 2 * (cells + cell) + 2]]
            final, y = _direction(mode, x, [state[cell] for state in states], own, inside, reverse=cell > first)
            finals.append(final)
            outputs.append(y)
        x = P.concatenate(*outputs, axis=2) if is_bidirec else outputs[0]
    return [x, *[P.concatenate(*[state[None] for state in same], axis=0) for same in zip(*finals)]]


def recurrent_layers(
    x: Tensor,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    *,
    mode: str,
    is_bidirec: bool,
    dropout_prob: float,
) -> tuple[Tensor, list[Tensor]]:
    """`rnn`, with dropout between the layers."""
    directions, cells = 2 if is_bidirec else 1, len(weights) // 4
    state_count = 2 if mode == "LSTM" else 1
    if mode not in _MODES or not cells or len(weights) % (4 * directions) or len(states) != state_count:
        raise ValueError("rnn: its mode is unknown, or it has the wrong number of weights or states")
    together = directions if dropout_prob else cells
    attrs = {"mode": mode, "is_bidirec": is_bidirec, "num_layers": together // directions}
    finals = []
    for start in range(0, cells, together):
        stop, x = start + together, dropout(x, dropout_prob) if start else x
        own = [*weights[2 * start : 2 * stop], *weights[2 * (cells + start) : 2 * (cells + stop)]]
        first = states if together == cells else [state[start:stop] for state in states]
        sizes = {"input_size": own[0].shape[1], "hidden_size": own[1].shape[1]}
        x, *last = rnn(x, *first, *own, lengths, **attrs, **sizes)
        finals.append(last)
    return x, finals[0] if together == cells else [P.concatenate(*same, axis=0) for same in zip(*finals)]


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
