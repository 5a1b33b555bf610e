"""Exports a block as a stored program in which some operations already are ONNX's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from oarlock.core.tensor import Tensor
from oarlock.interop.export.builder import StoredValue
from oarlock.interop.export.exporter import Exporter
from oarlock.ir import Kind, Operation, TensorType

NODE_PREFIX = "onnx."
"""Before the name of a stored operation that is a node as it stands."""

Rule = Callable[..., StoredValue | Sequence[StoredValue] | None]
Function = TypeVar("Function", bound=Rule)
Lowering = TypeVar("Lowering", bound=Callable[..., Tensor | Sequence[Tensor]])
_RULES: dict[str, Rule] = {}

_WRITTEN_AS_FOR_PADDLE = """avg_pool batch_norm_inference conv conv_transpose embedding gelu hardsigmoid hardswish
    layer_norm leaky_relu linear max_pool random_normal random_uniform relu6 roi_align silu softmax"""
"""The composites whose Paddle operations `operators` can spell. Any other is expanded, unless it has a rule here."""


def onnx_rule(names: str) -> Callable[[Function], Function]:
    """Like `export_rule`, before which it is tried. Its operands are never widened."""

    def register(function: Function) -> Function:
        _RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def written_with_tensors(name: str) -> Callable[[Lowering], Lowering]:
    """Write an operation as what a function of tensors does with its operands and attributes."""

    def register(function: Lowering) -> Lowering:
        _RULES[name] = lambda out, *operands, **attrs: out.traced_many(functools.partial(function, **attrs), *operands)
        return function

    return register


def _rounds_up_as_onnx_does(op: Operation) -> bool:
    """ONNX drops a last window that starts in the padding, and runtimes differ on what an inclusive one counts."""
    axes = zip(op.attrs["window"], op.attrs["strides"], op.attrs["padding"])
    starts_inside = all(type(after) is int and after + stride <= window for window, stride, (_, after) in axes)
    return starts_inside and op.attrs.get("exclusive", True)


def _is_expanded(op: Operation) -> bool:
    if op.definition.kind is not Kind.COMPOSITE:
        return False
    if op.name not in _WRITTEN_AS_FOR_PADDLE.split() or op.attrs.get("padding_idx") is not None:
        return True
    return bool(op.attrs.get("ceil_mode")) and not _rounds_up_as_onnx_does(op)


class OnnxExporter(Exporter):
    pads_float32 = True

    def __init__(self) -> None:
        super().__init__(_is_expanded)
        self.levels: dict[str, StoredValue] = {}
        """The int8 variable that a floating-point one is a cast of."""

    def node(self, kind: str, operands: Sequence[StoredValue | None], type_: TensorType, **attrs: Any) -> StoredValue:
        return self.emit(NODE_PREFIX + kind, operands, type_, **attrs)

    def node_results(
        self, kind: str, operands: Sequence[StoredValue | None], types: Sequence[TensorType], **attrs: Any
    ) -> list[StoredValue]:
        return self.emit_many(NODE_PREFIX + kind, operands, types, **attrs)

    def _export(self, op: Operation, operands: list[StoredValue]) -> list[StoredValue]:
        if op.name in _RULES:
            outer = vars(self).get("op"), vars(self).get("types")
            self.op, self.types = op, [value.type for value in op.results]
            results = _RULES[op.name](self, *operands, **op.attrs)
            self.op, self.types = outer  # type: ignore[assignment]
            if results is not None:
                return [results] if isinstance(results, StoredValue) else list(results)
        return super()._export(op, operands)
