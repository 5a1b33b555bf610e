"""`LSTM`, `GRU` and `RNN`: one node for each layer, with both its directions."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from oarlock import tensor as T
from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.interop.export.builder import StoredValue, is_literal
from oarlock.interop.onnx.exporter import OnnxExporter, onnx_rule
from oarlock.ir import dtypes
from oarlock.nn.functional.rnn import rnn_operands


class _Cell(NamedTuple):
    kind: str
    gates: tuple[int, ...]
    """Paddle's gates in ONNX's order."""
    activation: str | None = None
    attrs: Mapping[str, int] = {}


_CELLS = {
    "LSTM": _Cell("LSTM", (0, 3, 1, 2)),
    "GRU": _Cell("GRU", (1, 0, 2), attrs={"linear_before_reset": 1}),
    "RNN_TANH": _Cell("RNN", (0,), "Tanh"),
    "RNN_RELU": _Cell("RNN", (0,), "Relu"),
}


def _packed(*weights: Tensor, gates: Sequence[int]) -> list[Tensor]:
    """ONNX's three operands, from each direction's two weights and then each one's two biases."""
    parts = [T.split(weight, len(gates)) for weight in weights]
    ordered = [T.concat([own[gate] for gate in gates]) for own in parts]
    matrices, biases = ordered[: len(weights) // 2], ordered[len(weights) // 2 :]
    return [T.stack(matrices[::2]), T.stack(matrices[1::2]), T.concat(biases).reshape([len(biases) // 2, -1])]


def _layer(
    out: OnnxExporter,
    cell: _Cell,
    x: StoredValue,
    states: Sequence[StoredValue],
    weights: Sequence[StoredValue],
    lengths: StoredValue | None,
) -> list[StoredValue]:
    """The outputs, then the last states."""
    directions, batch, width = states[0].shape
    attrs = {"direction": "bidirectional" if directions == 2 else "forward", "hidden_size": width, **cell.attrs}
    if cell.activation:
        attrs["activations"] = [cell.activation] * directions
    operands = [x, *out.traced_many(functools.partial(_packed, gates=cell.gates), *weights), lengths, *states]
    types = [x.type.with_shape((x.shape[0], directions, batch, width)), *[state.type for state in states]]
    y, *finals = out.node_results(cell.kind, operands, types, **attrs)
    if lengths:  # a runtime may give zeros for an empty sequence
        finals = [
            out.traced(lambda n, *two: P.where(n[:, None] > 0, *two), lengths, *two) for two in zip(finals, states)
        ]
    return [out.traced(lambda y: y.transpose([0, 2, 1, 3]).flatten(2), y), *finals]


@onnx_rule("rnn")
def _rnn(
    out: OnnxExporter, x: StoredValue, *others: StoredValue, mode: str, is_bidirec: bool, num_layers: int, **sizes: int
) -> list[StoredValue] | None:
    directions = 2 if is_bidirec else 1
    cells = num_layers * directions
    states, weights, given = rnn_operands(others, mode, cells)
    if any(operand.dtype is not dtypes.float32 for operand in (x, *states, *weights)):
        return None
    if not is_literal(states[0].shape[2]):
        return None
    lengths = out.traced(lambda n, x: n.clip(0, x.shape[0]).astype("int32"), given[0], x) if given else None
    finals = []
    for start in range(0, cells, directions):
        stop = start + directions
        own = [*weights[2 * start : 2 * stop], *weights[2 * (cells + start) : 2 * (cells + stop)]]
        first = [out.traced(P.narrow, state, axis=0, start=start, size=directions) for state in states]
        x, *last = _layer(out, _CELLS[mode], x, first, own, lengths)
        finals.append(last)
    return [x, *[out.traced(P.concatenate, *same, axis=0) for same in zip(*finals)]]
