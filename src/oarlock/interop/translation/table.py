"""The table of stored operations. One rule serves an operation in both program formats.

A function that is `declared` needs no rule, unless legacy programs spell it differently or the operation can do more.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from oarlock.core.declaration import DECLARATIONS, Declaration
from oarlock.core.signatures import OpParameter
from oarlock.formats.program import StoredOp
from oarlock.interop.translation.arguments import dtype_of, number, numbers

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

    def apply(self, argument: Callable[[Sequence[int | str]], Any], *, training: bool) -> list[Any]:
        """The results. `argument` gives the value in the first of some slots that has one, or None."""
        operands = [argument([position, *spellings]) for position, spellings in enumerate(self.operands)]
        keywords = {key: training if key == "training" else argument(names) for key, names in self.keywords.items()}
        results = self.function(*operands, **{key: item for key, item in keywords.items() if item is not None})
        return list(results) if len(self.results) > 1 else [results]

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
    if is_legacy and f"legacy:{name}" in _RULES:
        return _RULES[f"legacy:{name}"]
    name = name if is_legacy else name.removesuffix("_")
    return _RULES.get(name) or (_rule_of(DECLARATIONS[name]) if name in DECLARATIONS else None)


def operation_names() -> set[str]:
    return _RULES.keys() | DECLARATIONS.keys()


def _legacy_name(name: str) -> str:
    return name.title().replace("_", "")


def _as_argument(parameter: OpParameter, value: Any) -> Any:
    if parameter.type == "dtype":
        return dtype_of(value)
    if parameter.is_tensor or not parameter.is_operand:
        return value
    return numbers(value) if parameter.is_list else number(value)


@functools.cache
def _rule_of(declaration: Declaration) -> Rule:
    """The rule that follows from a declaration.

    In a legacy program, `prior_dist` is the input `PriorDist`, and the first may also be `X` or `Input`.
    """
    signature = declaration.paddle_signature
    parameters = {parameter.name: parameter for parameter in signature.parameters}

    def function(*operands: Any, **attrs: Any) -> Any:
        given = dict(zip([parameter.name for parameter in signature.operands], operands)) | attrs
        values = {name: _as_argument(parameters[name], value) for name, value in given.items() if value is not None}
        return declaration.apply(values)

    operands = [[_legacy_name(each.name) + "*" * (each.type == "Tensors"), each.name] for each in signature.operands]
    operands[0] += ["X", "Input"]
    keywords = {each.name: [each.name] for each in signature.attributes if not each.is_operand}
    results = [_legacy_name(result.name) for result in signature.results]
    return Rule(function, operands, keywords, results if declaration.packs else results[:1], False)
