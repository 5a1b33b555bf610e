"""Recurrent networks: cells run along sequences."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.control.scan import scan
from oarlock.core.conversion import as_tensor
from oarlock.core.notices import observe
from oarlock.core.pytree import leaves, map_leaves
from oarlock.core.tensor import Tensor
from oarlock.framework.param_attr import ParamAttrLike
from oarlock.nn.functional.arguments import expect_rank, expect_shape
from oarlock.nn.functional.dropouts import dropout
from oarlock.nn.functional.rnn import recurrent_layers, within_length
from oarlock.nn.functional.shorthands import kept
from oarlock.nn.layer.container import LayerList
from oarlock.nn.layer.decoding import BeamSearchDecoder, dynamic_decode
from oarlock.nn.layer.layers import Layer
from oarlock.nn.layer.rnn_cells import (
    GatedCell,
    GRUCell,
    LSTMCell,
    RNNCellBase,
    SimpleRNNCell,
    nested_like,
    swap_batch_and_time,
    where_rows,
)

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BeamSearchDecoder",
    "BiRNN",
    "GRUCell",
    "LSTMCell",
    "RNNCellBase",
    "SimpleRNN",
    "SimpleRNNCell",
    "dynamic_decode",
]


def _run(
    step: Callable[[Any, Any], Any],
    inputs: object,
    states: object,
    sequence_length: Tensor | None,
    reverse: bool,
    is_users: bool,
) -> Any:
    """Scan over time-major inputs. A sequence's states stand still outside its length."""
    slices = list(leaves(inputs))
    last: list[Any] = []  # the latest step's results, whose nesting the scan's results get
    if sequence_length is not None:
        expect_shape(as_tensor(sequence_length), slices[0].shape[1:2], "sequence_length")
        slices.append(within_length(slices[0].shape[0], sequence_length))

    def flat_step(carries: list[Tensor], current: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        last[:] = step(nested_like(inputs, current), nested_like(states, carries))
        updated = list(leaves(last[1]))
        if sequence_length is not None:
            updated = where_rows(current[-1], updated, carries)
        return updated, list(leaves(last[0]))

    finals, outputs = scan(flat_step, list(leaves(states)), slices, reverse=reverse, is_users=is_users)
    return nested_like(last[0], outputs), nested_like(last[1], finals)


def _is_plain(layer: Layer) -> bool:
    """Whether nothing can tell if the layer is called, or its arithmetic is run directly."""
    observe(layer)
    is_built_in = type(layer) in (SimpleRNNCell, LSTMCell, GRUCell, RNN, BiRNN) and "forward" not in vars(layer)
    return is_built_in and not layer._forward_pre_hooks and not layer._forward_post_hooks


def _run_cell(
    cell: Layer,
    inputs: Any,
    states: Any,
    sequence_length: Tensor | None,
    time_major: bool,
    reverse: bool,
    kwargs: dict[str, object],
) -> Any:
    if not time_major:
        inputs = swap_batch_and_time(inputs)
    if isinstance(cell, GatedCell) and _is_plain(cell) and not kwargs:
        step, inputs = cell.stepper(), cell.project(inputs)
        if states is not None:  # in mixed precision they may be narrower than what a step makes of them
            states = map_leaves(lambda state: as_tensor(state, inputs.dtype), states)
    else:
        step = functools.partial(cell, **kwargs)
    if states is None:
        states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=1)
    outputs, states = _run(step, inputs, states, sequence_length, reverse, is_users=not _is_plain(cell))
    return outputs if time_major else swap_batch_and_time(outputs), states


class RNN(Layer):
    """Runs any cell along a sequence, and gives its stacked outputs and final states."""

    def __init__(self, cell: Layer, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Tensor | None = None, **kwargs: object
    ) -> Any:
        return _run_cell(self.cell, inputs, initial_states, sequence_length, self.time_major, self.is_reverse, kwargs)


class BiRNN(Layer):
    """Runs one cell forwards and another backwards, and joins their outputs on the last axis."""

    def __init__(self, cell_fw: Layer, cell_bw: Layer, time_major: bool = False) -> None:
        super().__init__()
        if cell_fw.input_size != cell_bw.input_size:
            raise ValueError(f"the cells' input sizes differ: {cell_fw.input_size} and {cell_bw.input_size}")
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Tensor | None = None, **kwargs: object
    ) -> Any:
        if initial_states is not None and len(initial_states) != 2:
            raise ValueError("initial_states must hold the states of the forward and the backward cell")
        first, second = (None, None) if initial_states is None else initial_states
        ahead, first = _run_cell(self.cell_fw, inputs, first, sequence_length, self.time_major, False, kwargs)
        back, second = _run_cell(self.cell_bw, inputs, second, sequence_length, self.time_major, True, kwargs)
        joined = [P.concatenate(a, b, axis=a.ndim - 1) for a, b in zip(leaves(ahead), leaves(back), strict=True)]
        return nested_like(ahead, joined), (first, second)


class RNNBase(LayerList):
    """A stack of recurrent layers. Its states are `[num_layers * directions, batch, size]`."""

    state_components = 1

    def __init__(
        self,
        make_cell: Callable[[int], GatedCell],
        input_size: int,
        hidden_size: int,
        num_layers: int,
        direction: str,
        time_major: bool,
        dropout: float,
        proj_size: int = 0,
    ) -> None:
        super().__init__()
        if direction not in ("forward", "bidirect", "bidirectional"):
            raise ValueError(f"direction must be 'forward', 'bidirect' or 'bidirectional', not {direction!r}")
        if num_layers < 1:
            raise ValueError(f"num_layers must be positive, not {num_layers}")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.time_major, self.dropout, self.proj_size = time_major, dropout, proj_size
        self.num_directions = 1 if direction == "forward" else 2
        for depth in range(num_layers):
            width = self.num_directions * (proj_size or hidden_size) if depth else input_size
            cells = [make_cell(width) for _ in range(self.num_directions)]
            self.append(RNN(cells[0], False, time_major) if len(cells) == 1 else BiRNN(cells[0], cells[1], time_major))
            for cell, suffix in zip(cells, ("", "_reverse")):
                for role in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
                    setattr(self, f"{role}_l{depth}{suffix}", getattr(cell, role))

    def flatten_parameters(self) -> None:
        """Nothing to do: the kernels lay out weights for themselves."""

    def _checked_states(self, initial_states: Any, batch: int) -> list[Tensor]:
        parts = list(leaves(initial_states))
        if len(parts) != self.state_components:
            wanted = "one tensor" if self.state_components == 1 else "a (hidden, memory) pair"
            raise ValueError(f"the initial states of {type(self).__name__} must be {wanted}")
        for part, size in zip(parts, (self.proj_size or self.hidden_size, self.hidden_size)):
            expect_shape(part, [self.num_layers * self.num_directions, batch, size], "an initial state")
        return parts

    def _plain_cells(self) -> list[GatedCell] | None:
        """The cells, if the whole stack is one `rnn` operation."""
        if self.proj_size or not all(map(_is_plain, self)):
            return None
        cells = [cell for layer in self for cell in layer.children()]
        return cells if all(map(_is_plain, cells)) and len({cell.mode for cell in cells}) == 1 else None

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        expect_rank(inputs, 3, "the input of a recurrent layer")
        expect_shape(inputs, [*inputs.shape[:2], self.input_size], "the input of a recurrent layer")
        batch = inputs.shape[1 if self.time_major else 0]
        states = None if initial_states is None else self._checked_states(initial_states, batch)
        if sequence_length is not None:
            sequence_length = as_tensor(sequence_length)
            expect_shape(sequence_length, [batch], "sequence_length")
        if cells := self._plain_cells():
            outputs, states = self._run_together(cells, inputs, states, sequence_length)
        else:
            outputs, states = self._run_each_layer(inputs, states, sequence_length)
        return outputs, states[0] if len(states) == 1 else tuple(states)

    def _run_together(
        self, cells: list[GatedCell], inputs: Tensor, states: list[Tensor] | None, lengths: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        x = inputs if self.time_major else swap_batch_and_time(inputs)
        states = states or [P.filled((len(cells), x.shape[1], self.hidden_size), 0, x.dtype)] * self.state_components
        weights = [weight for cell in cells for weight in (cell.weight_ih, cell.weight_hh)]
        weights += [bias for cell in cells for bias in (cell.bias_ih, cell.bias_hh)]
        outputs, states = recurrent_layers(
            x,
            states,
            weights,
            lengths,
            mode=cells[0].mode,
            is_bidirec=self.num_directions == 2,
            dropout_prob=self.dropout if self.training else 0,
        )
        return outputs if self.time_major else swap_batch_and_time(outputs), states

    def _run_each_layer(
        self, inputs: Tensor, initial: list[Tensor] | None, sequence_length: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        count, time_axis = self.num_layers * self.num_directions, 0 if self.time_major else 1
        states: list[Any] = [None] * count
        if initial is not None:
            stacked = initial[0] if len(initial) == 1 else tuple(initial)
            states = [map_leaves(operator.itemgetter(number), stacked) for number in range(count)]
        for depth, layer in enumerate(self):
            if depth:
                inputs = dropout(inputs, self.dropout, training=self.training)
            if self.num_directions == 1:
                inputs, states[depth] = layer(inputs, states[depth], sequence_length)
            else:
                pair = slice(2 * depth, 2 * depth + 2)
                inputs, states[pair] = layer(inputs, states[pair], sequence_length)
        if sequence_length is not None:
            inside = within_length(inputs.shape[time_axis], sequence_length)
            inputs = kept(P.move_axis(inside[..., None], 0, time_axis), inputs)
        return inputs, [P.concatenate(*[state[None] for state in same], axis=0) for same in zip(*map(leaves, states))]

    def extra_repr(self) -> str:
        defaults = {"num_layers": 1, "time_major": False, "dropout": 0}
        changed = [f"{key}={getattr(self, key)}" for key, default in defaults.items() if getattr(self, key) != default]
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *changed])


class SimpleRNN(RNNBase):
    """Stacked Elman networks."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: ParamAttrLike = None,
        weight_hh_attr: ParamAttrLike = None,
        bias_ih_attr: ParamAttrLike = None,
        bias_hh_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        def make_cell(width: int) -> GatedCell:
            attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
            return SimpleRNNCell(width, hidden_size, activation, *attrs)

        super().__init__(make_cell, input_size, hidden_size, num_layers, direction, time_major, dropout)
        self.activation = activation


class LSTM(RNNBase):
    """Stacked long short-term memory networks. The states are `(hidden, memory)`."""

    state_components = 2

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: ParamAttrLike = None,
        weight_hh_attr: ParamAttrLike = None,
        bias_ih_attr: ParamAttrLike = None,
        bias_hh_attr: ParamAttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        def make_cell(width: int) -> GatedCell:
            attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
            return LSTMCell(width, hidden_size, *attrs, proj_size)

        super().__init__(make_cell, input_size, hidden_size, num_layers, direction, time_major, dropout, proj_size)


class GRU(RNNBase):
    """Stacked gated recurrent units."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: ParamAttrLike = None,
        weight_hh_attr: ParamAttrLike = None,
        bias_ih_attr: ParamAttrLike = None,
        bias_hh_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        def make_cell(width: int) -> GatedCell:
            attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
            return GRUCell(width, hidden_size, *attrs)

        super().__init__(make_cell, input_size, hidden_size, num_layers, direction, time_major, dropout)
