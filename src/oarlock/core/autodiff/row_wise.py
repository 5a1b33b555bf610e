"""Tells whether each row of a result depends on only the same row of an input, as a batch's samples usually do."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from oarlock.core.autodiff.region_node import RegionNode
from oarlock.core.autodiff.rules import RuleNode
from oarlock.core.autodiff.tape import Edge, Node, Relay, reachable
from oarlock.core.primitive import Primitive
from oarlock.core.primitives.rules import of_one_rank
from oarlock.ir import Attributes, Block, Kind, OpDef, TensorType, Type


def nodes_between(source: Edge, roots: Sequence[Edge]) -> dict[Node, list[int]]:
    """The nodes on the paths from `source` to the roots, inputs first, each with the positions of those edges."""
    found: dict[Node, list[int]] = {}
    for node in reachable(roots, stop=lambda node: node.number <= source[0].number):
        if positions := [n for n, edge in enumerate(node.edges) if edge and _is_behind(edge, source, found)]:
            found[node] = positions
    return found


def _is_behind(edge: Edge, source: Edge, found: Mapping[Node, list[int]]) -> bool:
    node, output = edge
    return edge == source or (node in found and (type(node) is not Relay or output in found[node]))


def is_row_wise(source: Edge, roots: Sequence[Edge]) -> bool:
    """False also if a hook, or anything else that the library's rules do not know of, could change a gradient."""
    nodes = nodes_between(source, roots)
    if any(node.hooks or node.released for node in (source[0], *nodes)):
        return False
    return all(type(node) is Relay or _node_keeps_rows(node, positions) for node, positions in nodes.items())


def signature_of(node: Node) -> tuple[OpDef, Sequence[Type], Sequence[Type]] | None:
    """The operation of a node, with the types of its operands and results."""
    if type(node) is RuleNode:
        return node.template.op, node.template.operand_types, node.template.result_types
    if type(node) is RegionNode:
        op = node.op
        return op.definition, [value.type for value in op.operands], [value.type for value in op.results]
    return None


def _node_keeps_rows(node: Node, varying: Collection[int]) -> bool:
    signature = signature_of(node)
    if signature is None or not signature[0].is_built_in:
        return False
    definition, operands, results = signature
    if isinstance(node, RegionNode):
        return definition.kind is Kind.COMPOSITE and _block_keeps_rows(node.op.regions[0], varying)
    assert isinstance(node, RuleNode)
    if definition.kind is Kind.COMPOSITE:
        return _block_keeps_rows(definition.implied_regions(operands, node.attrs)[0], varying)
    return _keeps_rows(definition, node.attrs, operands, results, varying)


def _block_keeps_rows(block: Block, varying: Collection[int]) -> bool:
    values = {block.arguments[position] for position in varying}
    for op in block.ops:
        positions = [n for n, value in enumerate(op.operands) if value in values]
        if not positions:
            continue
        values.update(op.results)
        if op.definition.kind is Kind.COMPOSITE:
            keeps = _block_keeps_rows(op.regions[0], positions)
        else:
            operands, results = ([value.type for value in group] for group in (op.operands, op.results))
            keeps = _keeps_rows(op.definition, op.attrs, operands, results, positions)
        if not keeps:
            return False
    return True


def _keeps_rows(
    definition: OpDef,
    attrs: Attributes,
    operands: Sequence[Type],
    results: Sequence[Type],
    varying: Collection[int],
) -> bool:
    types = [*results, *[operands[position] for position in varying]]
    shapes = [type_.shape if isinstance(type_, TensorType) else () for type_ in types]
    if not isinstance(definition, Primitive) or () in shapes or len({shape[0] for shape in shapes}) > 1:
        return False
    rule = of_one_rank if definition.kind is Kind.ELEMENTWISE else definition.keeps_rows
    if rule is not None:
        return rule(len(shapes[0]), dict(zip(varying, map(len, shapes[len(results) :]))), attrs)
    if definition.kind is Kind.REDUCTION:
        return 0 not in attrs.get("axes", (0,))
    return definition.kind is Kind.MOVEMENT and attrs.get("axis", 0) != 0
