"""Rewrites expressions, so that whatever could reach outside state goes through the tracer first."""

from __future__ import annotations

import ast
from types import EllipsisType
from typing import Any

TRACER = "__oarlock__"
BLOCK_MARK = "__block__"
"""A parameter of each function that conversion makes, by which tracebacks know to fold it into its owner."""
_LAZY_ITERABLES = ("range", "enumerate", "zip", "reversed")
Pattern = tuple["Pattern | EllipsisType | None", ...]
"""The shape of a target that unpacks: `a, *b, (c, d)` is `(None, ..., (None, None))`."""


def pattern_of(target: ast.expr) -> Pattern | None:
    if not isinstance(target, ast.Tuple | ast.List):
        return None
    return tuple(... if isinstance(part, ast.Starred) else pattern_of(part) for part in target.elts)


def destructured(value: ast.expr, target: ast.expr, at: ast.AST) -> ast.expr:
    pattern = pattern_of(target)
    if pattern is None or (isinstance(value, ast.Tuple) and not any(type(part) is tuple for part in pattern)):
        return value
    return hook("destructured", value, pattern, at=at)


def hook(name: str, *arguments: Any, at: ast.AST | None = None, keywords: Any = ()) -> ast.Call:
    """A call of one of the tracer's methods. Arguments that are not nodes become constants."""
    nodes = [item if isinstance(item, ast.expr) else ast.Constant(item) for item in arguments]
    method = ast.Attribute(ast.Name(TRACER, ast.Load()), name, ast.Load())
    call = ast.Call(method, nodes, list(keywords))
    if at is not None:
        ast.copy_location(call, at)
        method.lineno = method.end_lineno = call.lineno  # a method call is reported at its attribute's last line
        method.col_offset = method.end_col_offset = call.col_offset
    return call


def block_parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], ast.arg(BLOCK_MARK), [], [], None, [])


def thunk(expression: ast.expr, *parameters: str) -> ast.Lambda:
    return ast.copy_location(ast.Lambda(block_parameters(*parameters), expression), expression)


def _can_be_deferred(node: ast.AST) -> bool:
    return not any(isinstance(part, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await) for part in ast.walk(node))


def _is_chain(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) and len(node.ops) > 1 and _can_be_deferred(node)


class Expressions(ast.NodeTransformer):
    """Nested functions are left as they are, and converted when they are called."""

    def __init__(self, first_parameter: str | None) -> None:
        self.first_parameter = first_parameter

    def used(self, node: ast.expr, how: str = "operand") -> Any:
        return node if isinstance(node, ast.Constant) else hook(how, self.visit(node), at=node)

    def test(self, node: ast.expr) -> Any:
        """An expression of which only the truth matters."""
        if _is_chain(node):
            return self._chain(node, is_test=True)
        if isinstance(node, ast.BoolOp) and _can_be_deferred(node):
            return hook(
                "all_hold" if isinstance(node.op, ast.And) else "any_holds",
                *[thunk(self.test(v)) for v in node.values],
                at=node,
            )
        return self.used(node, "truth")

    def iterable(self, node: ast.expr) -> Any:
        """What a `for` loops over. A range, or a zip of sequences, stays something that a counter can index."""
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _LAZY_ITERABLES:
            keywords = [self.visit(keyword) for keyword in node.keywords]
            return hook("call_for_loop", node.func, *map(self.iterable, node.args), at=node, keywords=keywords)
        return self.visit(node)

    def each(self, node: ast.expr, target: ast.expr) -> Any:
        """What a loop that stays Python's takes its items from."""
        if (pattern := pattern_of(target)) is None:
            return self.used(node, "iterated")
        return hook("each_destructured", self.visit(node), pattern, at=node)

    def _chain(self, node: Any, *, is_test: bool) -> Any:
        links: list[ast.expr] = []
        for operator, operand in zip(node.ops, node.comparators):
            left, right = (ast.copy_location(ast.Name(name, ast.Load()), node) for name in "ab")
            comparison = self.visit(ast.copy_location(ast.Compare(left, [operator], [right]), node))
            links += thunk(comparison, "a", "b"), thunk(self.visit(operand))
        return hook("chain", is_test, self.visit(node.left), *links, at=node)

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        node.args = self.visit(node.args)
        return node

    def visit_arg(self, node: ast.arg) -> Any:
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args and self.first_parameter:
            node.args = [ast.Name("__class__", ast.Load()), ast.Name(self.first_parameter, ast.Load())]
        self.generic_visit(node)
        return hook("call", node.func, *node.args, at=node, keywords=node.keywords)

    def visit_keyword(self, node: ast.keyword) -> Any:
        node.value = self.visit(node.value) if node.arg else self.used(node.value, "unpacked")
        return node

    def visit_Starred(self, node: ast.Starred) -> Any:
        node.value = self.used(node.value, "unpacked") if isinstance(node.ctx, ast.Load) else self.visit(node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if isinstance(node.ctx, ast.Load):
            return hook("attribute", self.visit(node.value), node.attr, at=node)
        owner = hook("attributes_of", self.visit(node.value), at=node)
        return ast.copy_location(ast.Subscript(owner, ast.Constant(node.attr), node.ctx), node)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        node.value = hook("items_of", node.value, at=node)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        node.left = self.used(node.left, "extended" if isinstance(node.op, ast.Add) else "operand")
        node.right = self.used(node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return hook("negation", self.test(node.operand), at=node)
        node.operand = self.used(node.operand)
        return node

    def visit_Compare(self, node: ast.Compare) -> Any:
        if _is_chain(node):
            return self._chain(node, is_test=False)
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.Is | ast.IsNot):
            same = hook("is_same", self.visit(node.left), self.visit(node.comparators[0]), at=node)
            return same if isinstance(node.ops[0], ast.Is) else ast.copy_location(ast.UnaryOp(ast.Not(), same), node)
        node.left = self.used(node.left, "compared")
        is_search = len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn)
        node.comparators = [self.used(side, "searched" if is_search else "compared") for side in node.comparators]
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if not _can_be_deferred(node):
            node.values = [self.used(value) for value in node.values]
            return node
        return hook(
            "short_circuit", isinstance(node.op, ast.And), *[thunk(self.visit(v)) for v in node.values], at=node
        )

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if _can_be_deferred(node.body) and _can_be_deferred(node.orelse):
            return hook(
                "choose", self.test(node.test), thunk(self.visit(node.body)), thunk(self.visit(node.orelse)), at=node
            )
        node.test, node.body, node.orelse = self.test(node.test), self.visit(node.body), self.visit(node.orelse)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> Any:
        node.target, node.iter = self.visit(node.target), self.each(node.iter, node.target)
        node.ifs = [self.test(condition) for condition in node.ifs]
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        node.value = self.used(node.value, "formatted")
        node.format_spec = node.format_spec and self.visit(node.format_spec)
        return node

    def visit_YieldFrom(self, node: ast.YieldFrom) -> Any:
        node.value = self.used(node.value, "iterated")
        return node

    def visit_Set(self, node: ast.Set) -> Any:
        node.elts = [self.visit(e) if isinstance(e, ast.Starred) else self.used(e, "compared") for e in node.elts]
        return node

    def visit_SetComp(self, node: ast.SetComp) -> Any:
        self.generic_visit(node)
        node.elt = hook("compared", node.elt, at=node.elt)
        return node

    def visit_DictComp(self, node: ast.DictComp) -> Any:
        self.generic_visit(node)
        node.key = hook("compared", node.key, at=node.key)
        return node

    def visit_Dict(self, node: ast.Dict) -> Any:
        node.values = [self.visit(v) if key else self.used(v, "unpacked") for key, v in zip(node.keys, node.values)]
        node.keys = [key and self.used(key, "compared") for key in node.keys]
        return node
