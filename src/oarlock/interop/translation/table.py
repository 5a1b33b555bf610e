"""The table of stored operations. One rule serves an operation in both program formats."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from oarlock.formats.program import StoredOp

Function = TypeVar("Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    function: Callable[..., Any]
    operands: list[list[str]]
    keywords: dict[str, list[str]]
    results: list[str]
    is_structural: bool

    def operand_variable(self, op: StoredOp, position: int) -> str | None:
        """The variable that an operation has in one of PIR's positions."""
        slots: list[int | str] = [position, *self.operands[position]]
        return next((op.inputs[slot][0] for slot in slots if op.inputs.get(slot)), None)

    def result_variable(self, op: StoredOp) -> str | None:
        return next(iter(op.outputs.get(0) or op.outputs.get(self.results[0]) or []), None)


_RULES: dict[str, Rule] = {}


def rule(names: str, arguments: str = "X", results: str = "Out") -> Callable[[Function], Function]:
    """Make a function the meaning of the operations `names`. `legacy:sum` is a name in legacy programs only.

    `arguments` reads like `"X Axis/axis | keepdim=keep_dim mode"`. Before the bar come PIR's operands in order, passed
    by position, as None if absent. Each is spelled as the legacy inputs and attributes that may give it instead, the
    first that is present winning. After the bar come keywords, each with its other spellings, left out if absent.
    `results` names the legacy outputs in PIR's order. A `*` marks a legacy input or output that is a list.
    The keyword `training` is the model's mode.
    """
    operands, _, named = arguments.partition("|")
    pairs = [entry.partition("=") for entry in named.split()]
    keywords = {name: [*filter(None, others.split("/")), name] for name, _, others in pairs}

    def register(function: Function) -> Function:
        _add(names, Rule(function, [entry.split("/") for entry in operands.split()], keywords, results.split(), False))
        return function

    return register


def structural_rule(names: str) -> Callable[[Function], Function]:
    """A rule that takes the translator, the operation and the variables, and assigns its own results."""

    def register(function: Function) -> Function:
        _add(names, Rule(function, [], {}, ["Out"], True))
        return function

    return register


def _add(names: str, entry: Rule) -> None:
    for name in names.split():
        assert name not in _RULES, name
        _RULES[name] = entry


def find_rule(name: str, is_legacy: bool) -> Rule | None:
    """An in-place operation, such as `relu_`, has the rule of the plain one."""
    if is_legacy:
        return _RULES.get(f"legacy:{name}") or _RULES.get(name)
    return _RULES.get(name.removesuffix("_"))
