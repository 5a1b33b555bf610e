"""Rewrites statements, so that a branch or a loop's body is a function that the tracer may record.

Such a function cannot `return`, `break` or `continue` for its owner. Those set the variable `JUMP` instead,
and whatever they would skip runs only if that is still zero. Under a tensor condition it becomes a recorded
number, like any other variable that the two paths leave different.
"""

from __future__ import annotations

import ast
import copy
import enum
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.capture.rewriting.expressions import (
    TRACER,
    Expressions,
    block_parameters,
    destructured,
    hook,
    pattern_of,
    thunk,
)
from oarlock.capture.rewriting.variables import SCOPES, Liveness, Names, bound_names, names_of_closures, own_nodes

JUMP, RESULT, SITES = "__jump__", "__result__", "__sites__"
_SHARED = "__shared__"
"""Holds the value of `a = b, c = value`."""


class Jump(enum.IntEnum):
    NONE = 0
    RETURN = 1
    BREAK = 2
    CONTINUE = 3


class Site(NamedTuple):
    """Of the variables that a branch or a loop binds, those that nothing reads afterwards."""

    dead: Names
    dead_after_jump: Names
    has_jumps: bool


def jumps_in(statements: Sequence[ast.AST]) -> set[Jump]:
    """The jumps that leave these statements."""
    found: set[Jump] = set()
    for node in statements:
        if isinstance(node, ast.While | ast.For):
            found |= (jumps_in(node.body) & {Jump.RETURN}) | jumps_in(node.orelse)
        elif isinstance(node, ast.Return | ast.Break | ast.Continue):
            found.add(Jump[type(node).__name__.upper()])
        elif not isinstance(node, (*SCOPES, ast.expr)):
            found |= jumps_in(list(ast.iter_child_nodes(node)))
    return found


def _always_leaves(statements: Sequence[ast.stmt]) -> bool:
    match statements[-1] if statements else None:
        case ast.If(body=body, orelse=orelse):
            return _always_leaves(body) and _always_leaves(orelse)
        case ast.While(test=ast.Constant(value=value), body=body):
            return bool(value) and Jump.BREAK not in jumps_in(body)
        case last:
            return isinstance(last, ast.Return | ast.Break | ast.Continue | ast.Raise)


def _with_rest_in_branches(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Moves what follows `if c: return` into its `else`, so that one region has both outcomes."""
    for position, node in enumerate(statements):
        rest = statements[position + 1 :]
        if (
            isinstance(node, ast.If)
            and rest
            and jumps_in([node])
            and _always_leaves(node.body) != _always_leaves(node.orelse)
        ):
            (node.orelse if _always_leaves(node.body) else node.body).extend(rest)
            rest = []
        parts = [] if isinstance(node, SCOPES) else [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
        for part in parts:
            for field in ("body", "orelse"):
                if hasattr(part, field):
                    setattr(part, field, _with_rest_in_branches(getattr(part, field)))
        if not rest or _always_leaves([node]):
            return statements[: position + 1]
    return statements


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _assign(name: str, value: Any, at: ast.AST) -> ast.stmt:
    node = value if isinstance(value, ast.expr) else ast.Constant(int(value))
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], node), at)


def _do(expression: ast.expr) -> ast.stmt:
    return ast.copy_location(ast.Expr(expression), expression)


def _site_at(number: int) -> ast.expr:
    return ast.Subscript(_name(SITES), ast.Constant(number), ast.Load())


def _has_not_jumped(at: ast.AST) -> ast.expr:
    return hook("has_not_jumped", _name(JUMP), at=at)


class Statements:
    def __init__(self, body: list[ast.stmt], parameters: Sequence[str], *, is_generator: bool) -> None:
        nodes = list(own_nodes(body))
        self.globals = frozenset(name for node in nodes if isinstance(node, ast.Global) for name in node.names)
        self.nonlocals = frozenset(name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names)
        self.locals = (bound_names(body) | set(parameters)) - self.globals - self.nonlocals
        # A nested function could not yield for its owner, nor could a flag do what a jump in `finally` does.
        self.makes_blocks = not is_generator and not any(jumps_in(getattr(node, "finalbody", ())) for node in nodes)
        self.expressions = Expressions(parameters[0] if parameters else None)
        self.parameters, self.sites, self.numbers = parameters, list[Site](), itertools.count()
        self.flags = [JUMP, RESULT]
        if self.makes_blocks:
            body = _with_rest_in_branches([*body, ast.copy_location(ast.Return(None), body[-1])])
        self.body, self.liveness = body, Liveness(body, names_of_closures(body))

    def converted(self) -> list[ast.stmt]:
        body, first = self.block(self.body), self.body[0]
        declarations: list[ast.stmt] = [
            kind(sorted(names)) for kind, names in ((ast.Global, self.globals), (ast.Nonlocal, self.nonlocals)) if names
        ]
        unbound = sorted(self.locals - set(self.parameters))
        declarations += [ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1) for name in unbound]
        if not self.makes_blocks:
            return declarations + body
        declarations += [_assign(name, 0 if name == JUMP else hook("irrelevant"), first) for name in self.flags]
        return [*declarations, *body, ast.copy_location(ast.Return(hook("result", _name(RESULT))), self.body[-1])]

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        runs: list[list[ast.stmt]] = [[]]
        for statement in statements:
            runs[-1].append(statement)
            if self.makes_blocks and jumps_in([statement]):
                runs.append([])
        converted = [new for old in runs[0] for new in self.statement(old)]
        for run in filter(None, runs[1:]):
            converted += self._branch(_has_not_jumped(run[0]), run, [], run[0], run[-1], skips=True)
        return converted or [ast.Pass()]

    def statement(self, node: Any) -> list[ast.stmt]:
        header = [
            part
            for part in ast.iter_child_nodes(node)
            if not isinstance(part, ast.stmt | ast.ExceptHandler | ast.match_case)
        ]
        written = bound_names([node] if isinstance(node, SCOPES) else header)
        notices = [_do(hook("writes_global", name, at=node)) for name in sorted(written & self.globals)]
        notices += [
            _do(hook("writes_closure", name, thunk(ast.copy_location(_name(name), node)), at=node))
            for name in sorted(written & self.nonlocals)
        ]
        convert = getattr(self, f"_{type(node).__name__.lower()}", lambda simple: [self.expressions.visit(simple)])
        return notices + convert(node)

    # Blocks

    def _function(self, names: Names, body: list[ast.stmt], at: ast.AST, *parameters: str) -> Any:
        declarations: list[ast.stmt] = [ast.Global(sorted(self.globals))] if self.globals else []
        declarations.append(ast.Nonlocal(sorted(names - self.globals | set(self.flags))))
        node: Any = ast.parse("def f(): pass").body[0]
        node.name, node.args, node.body = (
            f"__block{next(self.numbers)}__",
            block_parameters(*parameters),
            declarations + body,
        )
        return ast.copy_location(node, at)

    def _site(self, bound: Names, live: Names, at: ast.stmt, jumps: set[Jump], loop_live: Names | None = None) -> int:
        context = self.liveness.contexts[at]
        after_jump = context.always | context.on_break | context.on_continue | (loop_live or frozenset())
        self.sites.append(Site((bound & self.locals) - live, (bound & self.locals) - after_jump, bool(jumps)))
        return len(self.sites) - 1

    def _branch(
        self,
        test: ast.expr,
        body: Sequence[ast.stmt],
        orelse: Sequence[ast.stmt],
        at: ast.stmt,
        last: ast.stmt,
        *,
        skips: bool = False,
    ) -> list[ast.stmt]:
        bound = bound_names([*body, *orelse])
        site = self._site(
            bound, self.liveness.after[last], last, jumps_in([*body, *orelse]) | ({Jump.RETURN} if skips else set())
        )
        arms = [self._function(bound, self.block(statements), at) for statements in (body, orelse)]
        return [*arms, _do(hook("run_if", test, *[_name(arm.name) for arm in arms], _site_at(site), skips, at=test))]

    def _if(self, node: ast.If) -> list[ast.stmt]:
        test = self.expressions.test(node.test)
        if self.makes_blocks:
            return self._branch(test, node.body, node.orelse, node, node)
        return [ast.copy_location(ast.If(test, self.block(node.body), self.block(node.orelse)), node)]

    def _while(self, node: ast.While) -> list[ast.stmt]:
        bound, test = bound_names([node.test, *node.body]), self.expressions.test(node.test)
        if not self.makes_blocks:
            return [ast.copy_location(ast.While(test, self.block(node.body), self.block(node.orelse)), node)]
        condition = self._function(bound, [ast.copy_location(ast.Return(test), test)], node)
        return [condition, *self._loop(node, bound, "run_while", _name(condition.name), [])]

    def _for(self, node: ast.For) -> list[ast.stmt]:
        bound, target = bound_names([node.target, *node.body]), self.expressions.visit(node.target)
        if not self.makes_blocks:
            items = self.expressions.each(node.iter, target)
            return [ast.copy_location(ast.For(target, items, self.block(node.body), self.block(node.orelse)), node)]
        first = ast.copy_location(ast.Assign([target], destructured(_name("__item__"), target, target)), target)
        return self._loop(node, bound, "run_for", self.expressions.iterable(node.iter), [first], "__item__")

    def _loop(
        self, node: Any, bound: Names, runner: str, source: ast.expr, first: list[ast.stmt], *parameters: str
    ) -> list[ast.stmt]:
        jumps, header = jumps_in(node.body), getattr(node, "test", None) or node.iter
        site = self._site(
            bound,
            self.liveness.between_iterations[node],
            node,
            jumps - {Jump.CONTINUE},
            self.liveness.after[node] if Jump.BREAK in jumps else None,
        )

        def forget(jump: Jump, others: set[Jump]) -> list[ast.stmt]:
            rest = hook("jump_unless", _name(JUMP), int(jump)) if others else 0
            return [_assign(JUMP, rest, header)] if jump in jumps else []

        body = self._function(
            bound, first + self.block(node.body) + forget(Jump.CONTINUE, jumps - {Jump.CONTINUE}), node, *parameters
        )
        converted = [body, _do(hook(runner, source, _name(body.name), _site_at(site), at=header))]
        if not node.orelse:
            return converted + forget(Jump.BREAK, jumps & {Jump.RETURN})
        ran_out = f"__ran_out{next(self.numbers)}__"
        self.flags.append(ran_out)
        converted += [_assign(ran_out, _has_not_jumped(node), node), *forget(Jump.BREAK, jumps & {Jump.RETURN})]
        otherwise = self._branch(ast.copy_location(_name(ran_out), node), node.orelse, [], node, node)
        return [*converted, *otherwise, _assign(ran_out, hook("irrelevant"), node)]

    def _return(self, node: ast.Return) -> list[ast.stmt]:
        node = self.expressions.visit(node)
        return (
            [_assign(RESULT, node.value or ast.Constant(None), node), _assign(JUMP, Jump.RETURN, node)]
            if self.makes_blocks
            else [node]
        )

    def _break(self, node: ast.stmt) -> list[ast.stmt]:
        return [_assign(JUMP, Jump[type(node).__name__.upper()], node) if self.makes_blocks else node]

    _continue = _break

    # Statements that stay in place

    def _with(self, node: ast.With) -> list[ast.stmt]:
        for item in node.items:
            item.context_expr = self.expressions.used(item.context_expr, "managed")
            item.optional_vars = item.optional_vars and self.expressions.visit(item.optional_vars)
        node.body = self.block(node.body)
        return [node]

    def _try(self, node: Any) -> list[ast.stmt]:
        skips = self.makes_blocks and node.orelse and jumps_in(node.body)
        if skips:
            node.orelse = self._branch(_has_not_jumped(node), node.orelse, [], node, node.orelse[-1], skips=True)
        elif node.orelse:
            node.orelse = self.block(node.orelse)
        node.body, node.finalbody = self.block(node.body), node.finalbody and self.block(node.finalbody)
        for handler in node.handlers:
            handler.type = handler.type and self.expressions.visit(handler.type)
            handler.body = [_assign(JUMP, 0, handler)] * self.makes_blocks + self.block(handler.body)
        if node.handlers:
            node.body = [ast.copy_location(ast.With([ast.withitem(hook("catching", at=node))], node.body), node)]
            abandon = ast.Attribute(_name(TRACER), "ABANDON", ast.Load())
            node.handlers[:0] = [ast.ExceptHandler(abandon, None, [ast.Raise()])] * isinstance(node, ast.Try)
        return [node]

    _trystar = _try

    def _match(self, node: ast.Match) -> list[ast.stmt]:
        node.subject = self.expressions.used(node.subject, "matched")
        patterns = [part for case in node.cases for part in ast.walk(case.pattern)]
        compared = [part.value for part in patterns if isinstance(part, ast.MatchValue)]
        reads = [_do(self.expressions.used(copy.deepcopy(value), "compared")) for value in compared]
        for case in node.cases:
            case.guard, case.body = case.guard and self.expressions.test(case.guard), self.block(case.body)
        return [*reads, node]  # a pattern cannot hold a hook

    def _assign(self, node: ast.Assign) -> list[ast.stmt]:
        node = self.expressions.visit(node)
        if len(node.targets) == 1:
            node.value = destructured(node.value, node.targets[0], node.value)
        if len(node.targets) == 1 or not any(map(pattern_of, node.targets)):
            return [node]
        stores = [ast.Assign([target], destructured(_name(_SHARED), target, target)) for target in node.targets]
        return [_assign(_SHARED, node.value, node), *[ast.copy_location(store, node) for store in stores]]

    def _annassign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        return self._assign(ast.copy_location(ast.Assign([node.target], node.value), node)) if node.value else []

    def _augassign(self, node: ast.AugAssign) -> list[ast.stmt]:
        node.target, node.value = self.expressions.visit(node.target), self.expressions.used(node.value)
        if isinstance(node.target, ast.Name):
            name = node.target.id
            return [_assign(name, hook("updated", ast.copy_location(_name(name), node), at=node), node), node]
        node.target.value.args.append(ast.Constant(True))
        return [node]

    def _assert(self, node: ast.Assert) -> list[ast.stmt]:
        message = node.msg and thunk(self.expressions.visit(node.msg))
        check = _do(hook("check", self.expressions.test(node.test), message, at=node))
        return [ast.copy_location(ast.If(_name("__debug__"), [check], []), node)]

    def _raise(self, node: ast.Raise) -> list[ast.stmt]:
        return [_do(hook("raises", at=node)), self.expressions.visit(node)]

    def _global(self, node: ast.stmt) -> list[ast.stmt]:
        return []

    _nonlocal = _global

    def _importfrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        module = "." * node.level + (node.module or "")
        return [node, *[_do(hook("imported", module, alias.name, at=node)) for alias in node.names]]

    def _functiondef(self, node: ast.FunctionDef) -> list[ast.stmt]:
        node.args = self.expressions.visit(node.args)
        node.decorator_list = [self.expressions.used(decorator, "callback") for decorator in node.decorator_list]
        return [node]

    def _classdef(self, node: ast.stmt) -> list[ast.stmt]:
        return [_do(hook("unseen", "defines a class or a coroutine", at=node)), node]

    _asyncfunctiondef = _classdef
