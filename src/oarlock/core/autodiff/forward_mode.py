"""Takes a recorded derivative by a coordinate in forward mode, where that saves passes through a network.

A coordinate is a column with one number for each sample. If each sample's results depend on only its own coordinate,
pushing ones forward gives the same derivative as pulling the seeds back. A reverse pass doubles with each order and
serves one output. A forward pass serves all outputs, and each order adds one.

An operation's tangent is the transpose of its VJP, so there are no rules to write. That leaves dead operations behind,
which is why eager code stays in reverse mode.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

from oarlock.core import primitives as P
from oarlock.core.autodiff.row_wise import is_row_wise, nodes_between, signature_of
from oarlock.core.autodiff.rules import RuleNode
from oarlock.core.autodiff.tape import Edge, Node, Relay, reachable
from oarlock.core.autodiff.walk import walk
from oarlock.core.recording import Recording
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import TensorType, Value, sizes


class _Held(NamedTuple):
    """A recorded tensor without its cell, which the recording would have to give data when it ends."""

    value: Value
    edge: Edge | None

    def tensor(self) -> Tensor:
        return wrap(self.value, self.edge)


class Coordinate(NamedTuple):
    edge: Edge
    type: TensorType


class _Derivative(NamedTuple):
    roots: Sequence[Edge]
    seeds: Sequence[_Held]
    by: Coordinate


class _IgnoresGradient(Exception):
    """A rule gives zeros whatever it gets. Only reverse mode knows what such a derivative counts as depending on."""


def coordinates_of(inputs: Sequence[Tensor | Edge | None]) -> list[Coordinate] | None:
    """None unless every input is one."""
    found = []
    for x in inputs:
        if not isinstance(x, Tensor) or x.stop_gradient or x.grad_edge is None or not isinstance(x.ir_type, TensorType):
            return None
        if not x.dtype.is_floating_point or x.ir_type.shape[:1] != (x.ir_type.numel,):
            return None
        found.append(Coordinate(x.grad_edge, x.ir_type))
    return found


class ForwardMode:
    """The derivatives that one block has taken, and the tangents that later ones can share."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._derivatives: dict[Edge | None, _Derivative | None] = {}
        """Those that were taken in reverse mode can be taken again, as the start of a higher one."""
        self._tangents: dict[Edge, dict[Edge, _Held | None]] = {}
        """By the edge of a coordinate, then that of a value."""

    @staticmethod
    def of(recording: Recording) -> ForwardMode:
        mode: ForwardMode = recording.frame.shared.setdefault(ForwardMode, ForwardMode(recording))
        return mode

    def gradients(
        self, roots: Sequence[Edge], seeds: Sequence[Tensor], coordinates: Sequence[Coordinate]
    ) -> list[Tensor | None]:
        """What `walk` gives with `create_graph`, in whichever mode suits."""
        held = [self._held(seed) for seed in seeds]
        derivatives = [_Derivative(roots, held, coordinate) for coordinate in coordinates]
        if self._pays(roots, len(coordinates)) and all(map(_is_possible, derivatives)):
            with contextlib.suppress(_IgnoresGradient), grad_mode(True):
                results = list(map(self._forward, derivatives))
                self._derivatives |= {result.grad_edge: None for result in results if result is not None}
                return results
        results = walk(roots, seeds, [by.edge for by in coordinates], create_graph=True, retain_graph=True)
        self._derivatives |= {result.grad_edge: own for result, own in zip(results, derivatives) if result is not None}
        return results

    def _pays(self, roots: Sequence[Edge], count: int) -> bool:
        """For one of several outputs, and for a higher derivative by one coordinate."""
        if len(roots) == 1 and _sibling_count(roots[0]) >= max(2, count):
            return True
        edges = filter(None, [*roots, *[edge for node in reachable(roots) for edge in node.edges]])
        return count == 1 and not self._derivatives.keys().isdisjoint(edges)

    def _held(self, tensor: Tensor) -> _Held:
        tensor.current_value()  # a view may be out of date
        return _Held(self._recording.value_of(tensor), tensor.grad_edge)

    def _forward(self, derivative: _Derivative) -> Tensor | None:
        by, terms = derivative.by, []
        for root, seed in zip(derivative.roots, derivative.seeds):
            if (tangent := self._tangent(root, by)) is not None:
                product = P.multiply(tangent.tensor(), seed.tensor())
                total = P.reduce_sum(product, axes=tuple(range(1, product.ndim))) if product.ndim > 1 else product
                terms.append(P.cast(P.reshape(total, shape=by.type.shape), dtype=by.type.dtype))
        return functools.reduce(P.add, terms) if terms else None

    def _tangent(self, root: Edge, by: Coordinate) -> _Held | None:
        if by.edge not in self._tangents:
            self._tangents[by.edge] = {by.edge: self._held(P.filled(by.type.shape, 1, by.type.dtype))}
        tangents, between, pending = self._tangents[by.edge], nodes_between(by.edge, [root]), [root]
        while pending:
            if (edge := pending.pop()) in tangents:
                continue
            node, earlier = edge[0], self._derivatives.get(edge)
            inputs = [node.edges[position] for position in between.get(node, ())]
            if not inputs:
                tangents[edge] = None
            elif earlier is not None and _is_possible(earlier):
                tangents[edge] = self._tangent_of_derivative(edge, earlier, by)
            elif missing := [each for each in inputs if each and each not in tangents]:
                pending += [edge, *missing]
            else:
                given = {each: tangent for each in inputs if each and (tangent := tangents[each])}
                for output, tangent in enumerate(self._pushed(node, given)):
                    tangents.setdefault((node, output), tangent)
        return tangents[root]

    def _tangent_of_derivative(self, edge: Edge, derivative: _Derivative, by: Coordinate) -> _Held | None:
        """Takes it again in forward mode, rather than pushing a tangent through its reverse pass."""
        self._derivatives[edge] = None  # the derivative of `x * y` by `x` is `y` itself, which must not recur
        again = self._forward(derivative)
        tangent = None if again is None or again.grad_edge is None else self._tangent(again.grad_edge, by)
        self._derivatives[edge] = derivative
        return tangent

    def _pushed(self, node: Node, given: dict[Edge, _Held]) -> list[_Held | None]:
        """The tangents of a node's outputs. Its VJP is linear in their gradients, so any will do to transpose it."""
        if not given:
            return [None] * node.output_count
        if type(node) is Relay:
            return [given.get(edge) if edge else None for edge in node.edges]
        signature, relay = signature_of(node), Relay([None] * node.output_count)
        assert signature is not None
        *_, result_types = signature
        types = {n: type_ for n, type_ in enumerate(result_types[: node.output_count]) if type_.dtype.is_inexact}
        any_grads = [wrap(P.zeros_of(type_).raw_value, (relay, n)) for n, type_ in types.items()]
        roots, targets = [(node, n) for n in types], [(relay, n) for n in range(node.output_count)]
        pulled = walk(roots, any_grads, list(given), create_graph=True, retain_graph=True, floor=node.number - 0.5)
        pairs = [(grad.grad_edge, held) for grad, held in zip(pulled, given.values()) if grad is not None]
        roots, seeds = [edge for edge, _ in pairs if edge], [held.tensor() for _, held in pairs]
        if len(roots) < len(seeds):
            raise _IgnoresGradient
        pushed = walk(roots, seeds, targets, create_graph=True, retain_graph=True)
        return [None if tangent is None else self._held(tangent) for tangent in pushed]


def _is_possible(derivative: _Derivative) -> bool:
    types = [seed.value.type for seed in derivative.seeds]
    return all(type_.dtype.is_floating_point for type_ in types) and is_row_wise(derivative.by.edge, derivative.roots)


def _sibling_count(root: Edge) -> int:
    """Of how many like it the root is a part, as one of a network's outputs is. The others are likely to follow."""
    node = root[0]
    while isinstance(node, RuleNode) and node.template.op is P.reshape and node.edges[0]:
        node = node.edges[0][0]
    if isinstance(node, RuleNode) and node.template.op is P.strided_slice:
        whole, part = node.template.operand_types[0], node.template.result_types[0]
        return sizes.estimate(whole.numel) // max(1, sizes.estimate(part.numel))
    return node.output_count
