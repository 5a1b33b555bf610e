"""Writes the stub through which editors see the members that Tensor gets at import. `--check` only compares."""

import ast
import inspect
import sys
from collections.abc import Callable
from pathlib import Path

import oarlock
import oarlock.core.tensor

STUB = Path(oarlock.core.tensor.__file__).with_name("tensor_members.pyi")
HEADER = """\
# Written by tools/tensor_stub.py; run that instead of editing this.
# ruff: noqa
# fmt: off
import builtins
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.device.places import Place

class TensorMembers:
"""
_RESULTS = {name: name for name in ("Tensor", "list[Tensor]", "list[Any]", "None", "Place")} | {
    name: f"builtins.{name}"
    for name in ("bool", "int", "str")  # Tensor has methods named `bool` and `int`
}
_RESULTS["list[int]"] = "list[builtins.int]"


def _defined_in_class() -> set[str]:
    body = ast.parse(inspect.getsource(oarlock.Tensor)).body[0].body
    return {node.name for node in body if isinstance(node, ast.FunctionDef)}


def _parameters(function: Callable[..., object]) -> str:
    """The parameters after the tensor. Further arguments are allowed, as most methods take other spellings."""
    own = list(inspect.signature(function).parameters.values())[1:]
    spelled = {
        kind: [f"{p.name}: Any = ..." for p in own if p.kind is kind]
        for kind in (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    }
    positional, keywords = spelled.values()
    return ", ".join(["self", *positional, "*args: Any", *keywords, "**kwargs: Any"])


def _result(function: object) -> str:
    annotated = getattr(function, "__annotations__", {}).get("return")
    return _RESULTS.get(annotated, "Any")


def _declaration(name: str, member: object) -> str:
    if not inspect.isfunction(member):
        return f"    {name}: {_result(member.fget) if isinstance(member, property) else 'Any'}\n"
    summary = (inspect.getdoc(member) or "").partition("\n")[0]
    body = f"\n        {summary!r}" if summary else " ..."
    return f"    def {name}({_parameters(member)}) -> {_result(member)}:{body}\n"


def stub() -> str:
    members = vars(oarlock.Tensor)
    names = sorted(name for name in members.keys() - _defined_in_class() if not name.startswith("_"))
    return HEADER + "".join(_declaration(name, members[name]) for name in names)


if __name__ == "__main__":
    if "--check" not in sys.argv:
        STUB.write_text(stub(), encoding="utf-8")
    elif STUB.read_text(encoding="utf-8") != stub():
        sys.exit(f"{STUB.name} is out of date: run python tools/tensor_stub.py")
