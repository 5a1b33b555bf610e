"""The signatures of Paddle's operations, which `signatures.txt` lists in Python's notation:

    sum(x, axis: Operand[list[int64]] = [], dtype: dtype = None, keepdim: bool = False) -> out

A parameter without a type is a tensor; the other tensors are `Optional`, `Tensors` and `OptionalTensors`. The rest are
attributes, of which Paddle stores an `Operand[...]` as a tensor, so that a program may compute it. A result in brackets
is a list, and one with a leading underscore only serves Paddle's gradient kernels. A line that starts with `3.0` tells
how that version differs: it has no signature if the operation is newer.
"""

from __future__ import annotations

import ast
import functools
from pathlib import Path
from typing import NamedTuple

from oarlock.ir import as_dtype

TABLE = Path(__file__).with_suffix(".txt")
REQUIRED = ...
"""The default of a parameter that has none."""
_TENSOR_TYPES = ("Tensor", "Optional", "Tensors", "OptionalTensors")


class OpParameter(NamedTuple):
    name: str
    type: str
    """Without `Operand`: `Tensor`, `int64`, `list[float]` and so on."""
    is_operand: bool
    default: object

    @property
    def is_tensor(self) -> bool:
        return self.type in _TENSOR_TYPES

    @property
    def is_list(self) -> bool:
        return self.type.endswith(("Tensors", "IntArray", "]"))


class OpResult(NamedTuple):
    name: str
    is_list: bool
    is_hidden: bool


class Signature(NamedTuple):
    name: str
    parameters: tuple[OpParameter, ...]
    """In the order in which `_C_ops` takes them."""
    results: tuple[OpResult, ...]

    @property
    def operands(self) -> list[OpParameter]:
        """In the order in which a program stores them."""
        return [parameter for parameter in self.parameters if parameter.is_operand]

    @property
    def tensors(self) -> list[OpParameter]:
        return [parameter for parameter in self.parameters if parameter.is_tensor]

    @property
    def attributes(self) -> list[OpParameter]:
        return [parameter for parameter in self.parameters if not parameter.is_tensor]

    @property
    def defaults(self) -> dict[str, object]:
        return {each.name: each.default for each in self.attributes if each.default is not REQUIRED}


@functools.cache
def _lines() -> dict[str, str]:
    lines = TABLE.read_text(encoding="utf-8").splitlines()
    return {line.partition("(")[0]: line for line in lines if not line.startswith("#")}


def _parameter(argument: ast.arg, default: object) -> OpParameter:
    name = argument.arg.removesuffix("_")  # which keeps `in` and `lambda` from being keywords
    type_ = ast.unparse(argument.annotation) if argument.annotation else "Tensor"
    if type_ == "dtype" and isinstance(default, str):
        default = as_dtype(default)
    if type_.startswith("Operand["):
        return OpParameter(name, type_[len("Operand[") : -1], True, default)
    return OpParameter(name, type_, type_ in _TENSOR_TYPES, default)


def _result(node: ast.expr) -> OpResult:
    text = ast.unparse(node)
    return OpResult(text.strip("[]").removeprefix("_"), text.startswith("["), text.startswith("_"))


def _parsed(line: str) -> Signature:
    (function,) = ast.parse(f"def {line}: ...").body
    assert isinstance(function, ast.FunctionDef) and function.returns is not None
    arguments, given = function.args.args, [ast.literal_eval(default) for default in function.args.defaults]
    defaults = [REQUIRED] * (len(arguments) - len(given)) + given
    results = function.returns.elts if isinstance(function.returns, ast.Tuple) else [function.returns]
    return Signature(function.name, tuple(map(_parameter, arguments, defaults)), tuple(map(_result, results)))


def has_signature(name: str) -> bool:
    return name in _lines()


@functools.cache
def signature_of(name: str) -> Signature:
    """That of Paddle 3.3. `name` has no `pd_op.` before it, and no `_` after it."""
    return _parsed(_lines()[name])


@functools.cache
def oldest_signature_of(name: str) -> Signature | None:
    """That of Paddle 3.0, the first to read PIR files, or None if it lacks the operation."""
    line = _lines().get(f"3.0 {name}")
    if line is None:
        return signature_of(name)
    return _parsed(line.removeprefix("3.0 ")) if "(" in line else None
