"""Guesses, before lowering decides it, in which order the axes of a tensor will lie in memory.

A product's result is dense in the order of its axes, and a convolution is a product between two transposes. So the
transposes around a stretch of elementwise operations tell its order. A wrong guess only costs time.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from oarlock.core import primitives as P
from oarlock.core.primitives.fourier import TRANSFORMS
from oarlock.ir import Block, Kind, TensorType, Value
from oarlock.ir.sizes import estimate

Order = tuple[int, ...]
"""Axes, outermost first."""
_SHORTEST_ROW = 8
"""A shorter innermost axis would leave most of a vector idle."""


def likely_orders(block: Block) -> dict[Value, Order]:
    """For each result of a Fourier transform, the order that most real tensors around it have."""
    links: dict[Value, list[Value]] = defaultdict(list)
    evidence: dict[Value, list[Order]] = defaultdict(list)
    for op in block.ops:
        if op.definition is P.transpose and not op.result.type.dtype.is_complex:
            evidence[op.operands[0]].append(op.attrs["perm"])
            evidence[op.result].append(P.inverse_permutation(op.attrs["perm"]))
        elif op.definition.kind is Kind.ELEMENTWISE or op.definition in TRANSFORMS:
            for value in op.operands:
                if op.definition in TRANSFORMS or value.tensor_type.shape == op.result.tensor_type.shape:
                    links[value].append(op.result)
                    links[op.result].append(value)
    orders: dict[Value, Order] = {}
    for op in block.ops:
        if op.definition in TRANSFORMS and op.result not in orders:
            stretch = _connected(op.result, links)
            votes = Counter(order for value in stretch for order in evidence[value] if _suits(order, value.tensor_type))
            chosen = max(votes, key=votes.__getitem__, default=tuple(range(op.result.tensor_type.ndim)))
            orders.update(dict.fromkeys(stretch, chosen))
    return orders


def _connected(start: Value, links: dict[Value, list[Value]]) -> dict[Value, None]:
    found, pending = {start: None}, [start]
    while pending:
        new = dict.fromkeys(value for value in links[pending.pop()] if value not in found)
        found |= new
        pending += new
    return found


def _suits(order: Order, type_: TensorType) -> bool:
    return estimate(type_.shape[order[-1]]) >= _SHORTEST_ROW
