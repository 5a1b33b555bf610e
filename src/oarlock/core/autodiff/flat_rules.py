"""A primitive's VJP as one flat function of arrays, for eager code that keeps using it on the same types.

It runs the very kernels that the rules would, in the same order, but without a tensor and a dispatch for each.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.autodiff.rules import RuleNode
from oarlock.core.primitive import Primitive, primitive_of
from oarlock.core.recording import trace
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Block, Kind

FlatRules = Callable[[Any, Any, Sequence[Any]], list[Any]]
"""From the gradient's array, the saved operands and the saved results to a tensor or None for each operand."""

_PLAIN_KINDS = (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.VIEW, Kind.CONTRACTION)


def flattened(node: RuleNode, wanted: Sequence[bool]) -> FlatRules | None:
    """None unless the rules are known to do nothing but call primitives."""
    template, op = node.template, node.template.op
    if not (isinstance(op, Primitive) and op.kind in _PLAIN_KINDS and op.result_count == 1 and op.is_built_in):
        return None
    positions: list[int] = []

    def backward(grad: Tensor, *saved: Tensor) -> list[Tensor]:
        stand_in, values = copy.copy(node), [tensor.raw_value for tensor in saved]
        stand_in.saved, stand_in.saved_results = dict(zip(template.read, values)), values[len(template.read) :]
        with grad_mode(False):
            gradients = stand_in.apply_rules([grad], wanted)
        positions.extend(position for position, gradient in enumerate(gradients) if gradient is not None)
        return [gradient for gradient in gradients if gradient is not None]

    sources = {f"saved[{position}]": template.operand_types[position] for position in template.read}
    sources = {"grad": template.result_types[0], **sources}
    if template.reads_results:
        sources["results[0]"] = template.result_types[0]
    block = trace(backward, list(sources.values()), [False] * len(sources), is_final=True)
    if not all(isinstance(inner.definition, Primitive) and len(inner.results) == 1 for inner in block.ops):
        return None
    return _as_python(block, list(sources), positions, len(wanted))


def _as_python(block: Block, arguments: Sequence[str], positions: Sequence[int], operand_count: int) -> FlatRules:
    names, lines = dict(zip(block.arguments, arguments)), []
    namespace: dict[str, Any] = {"asarray": np.asarray, "wrap": wrap}
    for number, op in enumerate(block.ops):
        name = names[op.result] = f"v{number}"
        if op.definition is P.constant:
            namespace[name] = op.attrs["value"]
            continue
        types = [value.type for value in op.operands]
        namespace[f"run{number}"] = primitive_of(op).runner(types, dict(op.attrs), [op.result.type])
        namespace |= {f"{key}{number}": item for key, item in op.attrs.items()}
        given = [*[names[value] for value in op.operands], *[f"{key}={key}{number}" for key in op.attrs]]
        call = f"run{number}({', '.join(given)})"
        lines.append(f"{name} = {call}" if op.result.tensor_type.shape else f"{name} = asarray({call})")
    gradients = {position: f"wrap({names[value]})" for position, value in zip(positions, block.results)}
    lines.append(f"return [{', '.join(gradients.get(position, 'None') for position in range(operand_count))}]")
    exec(compile("def backward(grad, saved, results):\n    " + "\n    ".join(lines), __file__, "exec"), namespace)
    return namespace.pop("backward")  # type: ignore[no-any-return]
