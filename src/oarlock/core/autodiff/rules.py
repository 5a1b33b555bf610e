"""VJP rules, and the tape node that applies them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from oarlock.core import intrinsics
from oarlock.core.autodiff.tape import Edge, Gradients, Node, next_number
from oarlock.core.state import local
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.ir import Attributes, Kind, Value

if TYPE_CHECKING:
    from oarlock.core.dispatch import Op

Rules: TypeAlias = Mapping[str, Callable[..., "Tensor | Gradients | None"]]
"""The VJP of each differentiable operand, by the operand's name.

A rule's parameters name what it reads, and only that is saved: `grad`, `out`, an operand, `<operand>_type`,
`types` (of all operands), `position` (of this operand, among `*operands`), `memo` (a dict for what
follows from the types and attributes alone) or an attribute. With several results,
`grad` and `out` are tuples. A rule may return a gradient that is still broadcast. One that is given for several names,
such as "x y", returns a gradient for each, so that they can share their work.
"""
Getter: TypeAlias = Callable[["RuleNode", Gradients], Any]
_IN_PLACE_FROM = 1 << 12
"""The size of a tensor from which its gradient is worth updating in place."""


class SelectedRules(NamedTuple):
    """What differentiating for some of the operands takes. It is worked out once, to keep the tape quick."""

    rules: list[tuple[int, Getter, int | None]]
    """For each operand that gets a gradient: its position, its rule with the arguments filled in, and which of a
    shared rule's results is its own."""
    unruled: list[int]
    read: list[int]
    reads_results: bool


class Vjp:
    """An operation's rules, matched to the parameters of the function that defines it."""

    def __init__(self, function: Callable[..., object], rules: Rules, *, last_first: bool) -> None:
        parameters = inspect.signature(function).parameters.values()
        self.operand_names = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL)]
        self.variadic = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.by_name = {
            name: (rule, number if " " in names else None)
            for names, rule in rules.items()
            for number, name in enumerate(names.split())
        }
        if unknown := self.by_name.keys() - set(self.operand_names):
            raise ValueError(f"{function.__name__} has a VJP for {sorted(unknown)}, which are not its operands")
        self.exist, self.last_first = bool(rules), last_first
        self.select = functools.lru_cache(maxsize=256)(self._select)

    def _select(self, tracked: tuple[bool, ...]) -> SelectedRules:
        names = [self.operand_names[min(position, len(self.operand_names) - 1)] for position in range(len(tracked))]
        active = [position for position, name in enumerate(names) if tracked[position] and name in self.by_name]
        rules, mentioned, shared = [], set[str](), dict[object, Getter]()
        for position in reversed(active) if self.last_first else active:
            rule, number = self.by_name[names[position]]
            parameters = inspect.signature(rule).parameters
            applied = _applied(rule, [self._getter(name, position, len(names)) for name in parameters])
            rules.append((position, applied if number is None else shared.setdefault(rule, applied), number))
            mentioned.update(parameters)
        unruled = [position for position, name in enumerate(names) if name not in self.by_name]
        return SelectedRules(
            rules, unruled, [p for p, name in enumerate(names) if name in mentioned], "out" in mentioned
        )

    def _getter(self, name: str, position: int, count: int) -> Getter:
        operand = name.removesuffix("_type")
        if operand in self.operand_names:
            number = self.operand_names.index(operand)
            if name != operand:
                return lambda node, grads: node.template.operand_types[number]
            if name == self.variadic:
                return lambda node, grads: [
                    wrap(node.saved[later], node.sources[later]) for later in range(number, count)
                ]
            if number >= count:
                return lambda node, grads: None
            return lambda node, grads: wrap(node.saved[number], node.sources[number])
        special: dict[str, Getter] = {
            "grad": RuleNode.incoming,
            "out": RuleNode.outputs,
            "position": lambda node, grads: position,
            "memo": lambda node, grads: node.template.memo,
            "types": lambda node, grads: node.template.operand_types,
        }
        if name in special:
            return special[name]
        return lambda node, grads: node.attrs[name] if name in node.attrs else self.defaults[name]


def _applied(rule: Callable[..., object], getters: Sequence[Getter]) -> Getter:
    match getters:  # the common cases, spelled out for speed
        case [first]:
            return lambda node, grads: rule(first(node, grads))
        case [first, second]:
            return lambda node, grads: rule(first(node, grads), second(node, grads))
    return lambda node, grads: rule(*[get(node, grads) for get in getters])


class NodeTemplate:
    """All that nodes share if they apply one operation to operands of the same types, tracked alike."""

    def __init__(
        self, op: Op, selection: SelectedRules, operand_types: Sequence[Any], result_types: Sequence[Any]
    ) -> None:
        self.op, self.operand_types, self.result_types = op, operand_types, result_types
        self.rules, self.unruled, self.read, self.reads_results = selection
        self.has_one_gradient = op.result_count == 1 or op.differentiable_results == 1
        is_partial = op.overwrite is not None or op.add_vjp_to is not None
        numel = getattr(operand_types[0], "numel", 0) if is_partial else 0
        self.touches_a_part = type(numel) is int and numel >= _IN_PLACE_FROM
        self.memo: dict[str, object] = {}
        self.result_has_gradient = [self._has_gradient(number) for number in range(len(result_types))]
        has_kernel = op.kind is not Kind.HOST or getattr(op, "prefers_native", None) is not None
        self.is_recordable = op.is_built_in and has_kernel and not op.communicates
        """Whether the rules are known to do nothing but call operations that have native code."""

    def _has_gradient(self, result: int) -> bool:
        """An integer has one only if it comes from integers that do. Rounding a float passes none."""
        limit, dtype = self.op.differentiable_results, self.result_types[result].dtype
        if limit and result >= limit:
            return False
        sources = (self.operand_types[position].dtype for position, _, _ in self.rules)
        return dtype.is_inexact or (dtype.is_integer and all(source.is_integer for source in sources))

    def attach(
        self, operands: Sequence[Tensor], values: Sequence[Any], attrs: Attributes, results: Sequence[Tensor]
    ) -> RuleNode:
        node, edges = RuleNode(), []
        for operand in operands:  # quicker than a comprehension, for so few
            edges.append(operand.grad_edge)
        node.template, node.edges, node.number = self, edges, next_number()
        if attrs:
            node.attrs = attrs
        if self.read or self.reads_results:
            saved, versions = {}, []
            for position in self.read:
                saved[position] = values[position]
                versions.append((counter := operands[position].version_counter(), counter[0]))
            if self.reads_results:
                node.saved_results = saved_results = []
                for result in results:
                    saved_results.append(result.raw_value)
                    versions.append((counter := result.version_counter(), counter[0]))
            node.saved, node.sources, node.versions = saved, edges, versions
            if (hooks := local.state.saving_hooks) is not None and local.state.recording is None:
                hooks.pack_node(node)
        if self.touches_a_part:
            node.touches_a_part = True
        if self.unruled:
            node.edges = [None if position in self.unruled else edge for position, edge in enumerate(edges)]
        if len(results) == 1:
            results[0].grad_edge = node, 0
        else:
            node.output_count = len(results)
            for number, result in enumerate(results):
                result.grad_edge = node.output_edge(number)
        return node


class RuleNode(Node):
    """One application of an operation that has VJP rules."""

    template: NodeTemplate
    attrs: Attributes = MappingProxyType({})
    saved: Any = None
    """The value of each operand that a rule reads, by position."""
    sources: Sequence[Edge | None] = ()
    """Every operand's edge, even where `edges` has None for want of a rule."""
    saved_results: Sequence[Any] = ()

    @property
    def saved_values(self) -> Sequence[Any]:
        return [*(self.saved or {}).values(), *self.saved_results]

    @saved_values.setter
    def saved_values(self, values: Sequence[Any]) -> None:
        self.saved, self.saved_results = dict(zip(self.saved, values)), values[len(self.saved) :]

    def output_edge(self, number: int) -> Edge | None:
        return (self, number) if self.template.result_has_gradient[number] else None

    def release(self) -> None:
        self.released, self.saved, self.sources, self.saved_results, self.versions = True, None, (), (), ()

    discard = release

    def form(self) -> NodeTemplate | None:
        return self.template if self.template.is_recordable else None

    def operands(self, *, create_graph: bool) -> Sequence[tuple[Array, Edge | None]]:
        if self.saved is None:
            return ()
        if not create_graph:
            return [(array, None) for array in (*self.saved.values(), *self.saved_results)]
        results = [(array, self.output_edge(number)) for number, array in enumerate(self.saved_results)]
        return [*[(array, self.sources[position]) for position, array in self.saved.items()], *results]

    def stand_in(self, operands: Sequence[Tensor]) -> Node:
        return _StandIn(self, operands)

    def backward(self, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
        template = self.template
        results: list[Tensor | None] = [None] * len(wanted)
        shared: dict[Getter, Sequence[Tensor]] = {}
        for position, rule, number in template.rules:
            if wanted[position]:
                if number is not None and rule not in shared:
                    shared[rule] = rule(self, grads)
                gradient = rule(self, grads) if number is None else shared[rule][number]
                if gradient is not None and template.op.broadcasts:
                    value, shape = gradient.raw_value, template.operand_types[position].shape
                    if (value.tensor_type.shape if type(value) is Value else value.shape) != shape:
                        gradient = intrinsics.primitives.sum_to(gradient, shape)
                results[position] = gradient
        return results

    def incoming(self, grads: Gradients) -> Tensor | Gradients | None:
        if self.template.has_one_gradient:
            return grads[0]
        zeros_of, types = intrinsics.primitives.zeros_of, self.template.result_types
        return tuple(zeros_of(type_) if grad is None else grad for grad, type_ in zip(grads, types))

    def outputs(self, grads: Gradients) -> Tensor | Gradients | None:
        results = tuple([wrap(value, self.output_edge(number)) for number, value in enumerate(self.saved_results)])
        return results[0] if self.template.op.result_count == 1 else results


class _StandIn(RuleNode):
    def __init__(self, node: RuleNode, operands: Sequence[Tensor]) -> None:
        self.template, self.attrs, self.output_count = node.template, node.attrs, node.output_count
        read, results = dict(zip(node.template.read, operands)), operands[len(node.template.read) :]
        self.saved = {position: operand.raw_value for position, operand in read.items()}
        self.sources = [read[n].grad_edge if n in read else None for n in range(len(node.edges))]
        self.saved_results = [result.raw_value for result in results]
        self._result_edges = [result.grad_edge for result in results]

    def output_edge(self, number: int) -> Edge | None:
        return self._result_edges[number]
