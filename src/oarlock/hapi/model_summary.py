"""What a network holds and costs, found by running it once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock import nn
from oarlock.core import primitives as P
from oarlock.core import pytree
from oarlock.core.settings import settings
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.ir import as_dtype


class _LayerCall(NamedTuple):
    layer: nn.Layer
    inputs: tuple[Any, ...]
    output: Any


def _made_up_inputs(input_size: Any, dtypes: Any) -> list[Tensor]:
    """Zeros for a shape or an InputSpec, or for a list of them. Unknown sizes become 1."""
    if isinstance(input_size, int):
        input_size = [input_size]
    is_one = not isinstance(input_size, list | tuple) or all(n is None or isinstance(n, int) for n in input_size)
    specs = [input_size] if is_one else input_size
    dtypes = dtypes if isinstance(dtypes, list | tuple) else [dtypes] * len(specs)
    return [
        P.filled(
            tuple(1 if size in (None, -1) else size for size in getattr(spec, "shape", spec)),
            0,
            as_dtype(dtype or getattr(spec, "dtype", settings.default_dtype)),
        )
        for spec, dtype in zip(specs, dtypes, strict=True)
    ]


def _calls(net: nn.Layer, inputs: Sequence[object], is_listed: Callable[[nn.Layer], bool]) -> list[_LayerCall]:
    """Run in evaluation mode, which leaves running statistics alone, and restore each layer's mode."""
    calls: list[_LayerCall] = []
    layers = net.sublayers(include_self=True)
    modes = [layer.training for layer in layers]
    hooks = [
        layer.register_forward_post_hook(lambda *call: calls.append(_LayerCall(*call)))
        for layer in filter(is_listed, layers)
    ]
    try:
        net.eval()
        with grad_mode(False):
            net(*inputs)
    finally:
        for hook in hooks:
            hook.remove()
        for layer, mode in zip(layers, modes):
            layer.training = mode
    return calls


def _is_leaf(layer: nn.Layer) -> bool:
    return not layer.sublayers() or bool(layer.parameters(include_sublayers=False))


def element_count(params: Sequence[Tensor]) -> int:
    return sum(math.prod(param.shape) for param in params)


def _shapes(tree: object) -> str:
    return " ".join(str(leaf.shape) for leaf in pytree.leaves(tree) if isinstance(leaf, Tensor))


def _print_table(calls: Sequence[_LayerCall], **extra: Sequence[int]) -> None:
    rows = [["Layer", "Input shape", "Output shape", "Parameters", *extra]]
    for number, (layer, inputs, output) in enumerate(calls):
        counts = [
            element_count(layer.parameters(include_sublayers=False)),
            *[column[number] for column in extra.values()],
        ]
        rows.append(
            [f"{type(layer).__name__}-{number + 1}", _shapes(inputs), _shapes(output), *map("{:,}".format, counts)]
        )
    print_rows(rows)


def print_rows(rows: Sequence[Sequence[str]]) -> None:
    """Headings, and below them rows of a name, two shapes and counts."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        print("  ".join(f"{cell:{'<' if n < 3 else '>'}{width}}" for n, (cell, width) in enumerate(zip(row, widths))))


def summary(net: nn.Layer, input_size: Any = None, dtypes: Any = None, input: Any = None) -> dict[str, int]:
    """Print each layer's shapes and parameters, for a real `input` or one of `input_size`. Returns the totals."""
    if input is not None:
        inputs = [input]
    elif input_size is not None:
        inputs = _made_up_inputs(input_size, dtypes)
    else:
        raise ValueError("summary needs an input or an input_size")
    _print_table(_calls(net, inputs, _is_leaf))
    total = element_count(net.parameters())
    trainable = element_count([param for param in net.parameters() if not param.stop_gradient])
    print(f"Total params: {total:,}\nTrainable params: {trainable:,}\nNon-trainable params: {total - trainable:,}")
    return {"total_params": total, "trainable_params": trainable}


def _bias_additions(layer: nn.Layer) -> int:
    return 0 if layer.bias is None else 1


def _convolution(layer: nn.Layer, x: Tensor, y: Tensor) -> int:
    flops: int = y.size * (math.prod(layer.weight.shape[1:]) + _bias_additions(layer))
    return flops


def _transposed_convolution(layer: nn.Layer, x: Tensor, y: Tensor) -> int:
    inputs, _, *window = layer.weight.shape
    flops: int = y.size * (inputs // layer._groups * math.prod(window) + _bias_additions(layer))
    return flops


COSTS: dict[str, Callable[[nn.Layer, Tensor, Tensor], int]] = {
    **{f"Conv{rank}D": _convolution for rank in "123"},
    **{f"Conv{rank}DTranspose": _transposed_convolution for rank in "123"},
    **{f"BatchNorm{rank}": lambda layer, x, y: 2 * x.size for rank in ("", "1D", "2D", "3D")},
    **{f"AvgPool{rank}D": lambda layer, x, y: y.size for rank in "123"},
    **{f"AdaptiveAvgPool{rank}D": lambda layer, x, y: (x.size // y.size + 1) * y.size for rank in "123"},
    "LeakyReLU": lambda layer, x, y: x.size,
    "Linear": lambda layer, x, y: layer.weight.shape[0] * y.size,
}


def _cost(call: _LayerCall, custom: Mapping[type, Callable[..., None]]) -> int:
    layer = call.layer
    if type(layer) in custom:  # as in Paddle, the function adds to `layer.total_ops`
        layer.total_ops = 0
        custom[type(layer)](*call)
        return int(layer.total_ops)
    rule = next((COSTS[kind.__name__] for kind in type(layer).__mro__ if kind.__name__ in COSTS), None)
    return 0 if rule is None else rule(layer, call.inputs[0], call.output)


def flops(
    net: nn.Layer,
    input_size: Sequence[int],
    custom_ops: Mapping[type, Callable[..., None]] | None = None,
    print_detail: bool = False,
) -> int:
    """The multiply-adds of one forward pass, counted as Paddle does: convolutions, Linear, batch norms and averages."""
    custom = custom_ops or {}
    calls = _calls(net, _made_up_inputs(input_size, None), lambda layer: _is_leaf(layer) or type(layer) in custom)
    costs = [_cost(call, custom) for call in calls]
    if print_detail:
        _print_table(calls, Flops=costs)
    print(f"Total Flops: {sum(costs)}     Total Params: {element_count(net.parameters())}")
    return sum(costs)
