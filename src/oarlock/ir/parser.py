"""Reads the text form back into a block."""

from __future__ import annotations

import ast
import math
import operator
import textwrap
from collections import defaultdict
from typing import Any

import numpy as np

from oarlock.ir import dtypes, sizes
from oarlock.ir.graph import Block, OpDef, OpenBlock, Operation, Value
from oarlock.ir.location import Location
from oarlock.ir.types import SequenceType, TensorType, Type

_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_NAMED_CONSTANTS = {"inf": math.inf, "nan": math.nan, **dtypes.BY_LABEL}


class ParseError(ValueError):
    """The text is not a block."""


def parse(text: str) -> Block:
    try:
        statements = ast.parse(textwrap.dedent(text)).body
    except SyntaxError as error:
        raise ParseError(f"line {error.lineno}: {error.msg}") from None
    match statements:
        case [ast.FunctionDef() as function]:
            return _Parser().block(function)
    raise ParseError("expected exactly one `def`")


def _refuse(node: ast.stmt | ast.expr, reason: str) -> ParseError:
    return ParseError(f"line {node.lineno}: {reason}: {ast.unparse(node)}")


class _Parser:
    def __init__(self) -> None:
        self.symbols: dict[str, sizes.Size] = defaultdict(sizes.fresh_symbol)

    def block(self, function: ast.FunctionDef) -> Block:
        block, returned = OpenBlock(), []
        values = {arg.arg: block.add_argument(self.attribute(arg.annotation)) for arg in function.args.args}
        declared: dict[str, Type] = {}
        regions: dict[str, Block] = {}

        def use(node: ast.expr) -> Value:
            if not isinstance(node, ast.Name) or node.id not in values:
                raise _refuse(node, "not a value of this block")
            return values[node.id]

        def define(names: list[str], call: ast.expr) -> None:
            if not isinstance(call, ast.Call) or ast.unparse(call.func) not in OpDef.registry:
                raise _refuse(call, "unknown operation")
            if not declared.keys() >= set(names):
                raise _refuse(call, "a result has no declared type")
            definition, operands = OpDef.registry[ast.unparse(call.func)], [use(arg) for arg in call.args]
            keywords: dict[Any, Any] = {keyword.arg: keyword.value for keyword in call.keywords}
            listed = keywords.pop("regions").elts if "regions" in keywords else ()
            if not all(ast.unparse(name) in regions for name in listed):
                raise _refuse(call, "not a region of this block")
            owned = tuple(regions[name.id] for name in listed)
            attrs = {key: self.attribute(node) for key, node in keywords.items()}
            owned = owned or definition.implied_regions([value.type for value in operands], attrs)
            location = Location("<ir>", call.lineno, function.name)
            block.ops.append(Operation(definition, operands, attrs, [declared[n] for n in names], owned, location))
            values.update(zip(names, block.ops[-1].results))

        for statement in function.body:
            match statement:
                case ast.FunctionDef():
                    regions[statement.name] = self.block(statement)
                case ast.AnnAssign(target=ast.Name(id=name), annotation=annotation, value=call):
                    declared[name] = self.attribute(annotation)
                    if call is not None:
                        define([name], call)
                case ast.Assign(targets=[ast.Tuple(elts=targets)], value=call):
                    define([ast.unparse(target) for target in targets], call)
                case ast.Expr(value=call):
                    define([], call)
                case ast.Return(value=ast.Tuple(elts=results)):
                    returned = [use(result) for result in results]
                case ast.Return(value=result):
                    returned = [use(result)] if result else []
                case _:
                    raise _refuse(statement, "not an operation")
        return block.closed(returned)

    def attribute(self, node: Any) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return tuple(map(self.attribute, items))
            case ast.Name(id=name):
                return _NAMED_CONSTANTS[name] if name in _NAMED_CONSTANTS else self.symbols[name]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self.attribute(operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self.attribute(left), self.attribute(right))
            case ast.Subscript(value=ast.Name(id="sequence"), slice=inner):
                element = self.attribute(inner)
                known = not isinstance(element, dtypes.DType)
                return SequenceType(element.dtype, element) if known else SequenceType(element, None)
            case ast.Subscript(value=ast.Name(id=name), slice=inner) if name in dtypes.BY_LABEL:
                shape = self.attribute(inner)
                return TensorType(dtypes.BY_LABEL[name], shape if isinstance(shape, tuple) else (shape,))
            case ast.Call(func=ast.Name(id="array"), args=[_, _, _] as arguments):
                flat, dtype, shape = map(self.attribute, arguments)
                parts = np.array(flat, dtypes.real_part_of(dtype).numpy)
                return parts.view(dtype.numpy).reshape(shape)
            case ast.Call(func=ast.Name(id=name), args=[a, b]) if name in sizes.FUNCTIONS:
                return sizes.FUNCTIONS[name](self.attribute(a), self.attribute(b))
        raise _refuse(node, "not a type or an attribute")
