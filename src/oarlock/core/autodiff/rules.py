"""VJP rules, and the tape node that applies them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from oarlock.core.autodiff.tape import Edge, Gradients, Node
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Value

Rules: TypeAlias = Mapping[str, Callable[..., Any]]
"""The VJP of each differentiable operand, by the operand's name.

A rule's parameters name what it reads, and only that is saved: `grad`, `out`, an operand, `<operand>_type`,
`types` (of all operands), `position` (of this operand, among `*operands`) or an attribute. With several
results, `grad` and `out` are tuples. A rule may return a gradient that is still broadcast.
"""
Getter: TypeAlias = Callable[["RuleNode", Gradients], Any]


class Usage(NamedTuple):
    """What differentiating for some of the operands takes. It is worked out once, to keep the tape quick."""

    rules: list[tuple[int, Callable[..., Any], list[Getter]]]
    """For each operand that gets a gradient: its position, its rule, and how to get that rule's arguments."""
    unruled: list[int]
    read: list[int]
    reads_results: bool


class Vjp:
    """An operation's rules, matched to the parameters of the function that defines it."""

    def __init__(self, function: Callable[..., Any], rules: Rules, *, last_first: bool) -> None:
        parameters = inspect.signature(function).parameters.values()
        self.operand_names = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL)]
        self.variadic = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        if unknown := rules.keys() - set(self.operand_names):
            raise ValueError(f"{function.__name__} has a VJP for {sorted(unknown)}, which are not its operands")
        self.exist, self.last_first = bool(rules), last_first
        self.by_name = {name: (rule, tuple(inspect.signature(rule).parameters)) for name, rule in rules.items()}
        self.usage = functools.lru_cache(maxsize=256)(self._usage)

    def _usage(self, tracked: tuple[bool, ...]) -> Usage:
        names = [self.operand_names[min(position, len(self.operand_names) - 1)] for position in range(len(tracked))]
        active = [position for position, name in enumerate(names) if tracked[position] and name in self.by_name]
        rules, mentioned = [], set[str]()
        for position in reversed(active) if self.last_first else active:
            rule, parameters = self.by_name[names[position]]
            rules.append((position, rule, [self._getter(name, position, len(names)) for name in parameters]))
            mentioned.update(parameters)
        unruled = [position for position, name in enumerate(names) if name not in self.by_name]
        return Usage(rules, unruled, [p for p, name in enumerate(names) if name in mentioned], "out" in mentioned)

    def _getter(self, name: str, position: int, count: int) -> Getter:
        operand = name.removesuffix("_type")
        if operand in self.operand_names:
            number = self.operand_names.index(operand)
            if name != operand:
                return lambda node, grads: node.operand_types[number]
            if name == self.variadic:
                return lambda node, grads: [wrap(*node.saved[later]) for later in range(number, count)]
            return (lambda node, grads: wrap(*node.saved[number])) if number < count else (lambda node, grads: None)
        special: dict[str, Getter] = {
            "grad": RuleNode.incoming,
            "out": RuleNode.outputs,
            "position": lambda node, grads: position,
            "types": lambda node, grads: node.operand_types,
        }
        if name in special:
            return special[name]
        return lambda node, grads: node.attrs[name] if name in node.attrs else self.defaults[name]


class RuleNode(Node):
    """One application of an operation that has VJP rules."""

    op: Any
    usage: Usage
    attrs: Mapping[str, Any]
    operand_types: Sequence[Any]
    result_types: Sequence[Any]
    saved: Any = None
    """The value and the edge of each operand that a rule reads, by position."""
    saved_results: Sequence[Any] = ()

    def output_edge(self, number: int) -> Edge | None:
        limit = self.op.differentiable_results
        return (self, number) if self.result_types[number].dtype.is_inexact and number < (limit or number + 1) else None

    def release(self) -> None:
        self.released, self.saved, self.saved_results = True, None, ()

    def backward(self, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
        results: list[Tensor | None] = [None] * len(wanted)
        for position, rule, getters in self.usage.rules:
            if wanted[position]:
                gradient = rule(*[get(self, grads) for get in getters])
                if gradient is not None and self.op.broadcasts:
                    value, shape = gradient._value, self.operand_types[position].shape
                    if (value.type.shape if type(value) is Value else value.shape) != shape:
                        gradient = _primitives().sum_to(gradient, shape)
                results[position] = gradient
        return results

    def incoming(self, grads: Gradients) -> Any:
        if self.op.result_count == 1 or self.op.differentiable_results == 1:
            return grads[0]
        zeros_of = _primitives().zeros_of
        return tuple(zeros_of(type_) if grad is None else grad for grad, type_ in zip(grads, self.result_types))

    def outputs(self, grads: Gradients) -> Any:
        if self.op.result_count == 1:
            return wrap(self.saved_results[0], (self, 0))
        return tuple(wrap(value, self.output_edge(number)) for number, value in enumerate(self.saved_results))


@functools.cache
def _primitives() -> Any:
    from oarlock.core import primitives  # they are defined with the dispatcher, which needs this module

    return primitives
