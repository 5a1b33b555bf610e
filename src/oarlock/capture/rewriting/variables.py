"""Which variables a piece of a function binds and reads, and which are read later."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

Names = frozenset[str]
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_NONE: Names = frozenset()


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[Any]:
    """Every node, but for those inside nested functions and classes."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def bound_names(roots: Iterable[ast.AST]) -> Names:
    nodes = list(own_nodes(roots))
    private = {id(part) for node in nodes if isinstance(node, ast.comprehension) for part in ast.walk(node.target)}
    names: set[Any] = set()
    for node in nodes:
        match node:
            case ast.Name(ctx=ast.Store() | ast.Del()) if id(node) not in private:
                names.add(node.id)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.MatchMapping(rest=str(name)):
                names.add(name)
            case (
                ast.FunctionDef()
                | ast.AsyncFunctionDef()
                | ast.ClassDef()
                | ast.ExceptHandler()
                | ast.MatchAs()
                | ast.MatchStar()
            ):
                names.add(node.name)
    return frozenset(names - {None})


def read_names(roots: Iterable[ast.AST | None]) -> Names:
    nodes = [node for root in roots if root is not None for node in ast.walk(root)]
    updated = [node.target for node in nodes if isinstance(node, ast.AugAssign)]
    return frozenset(
        n.id for n in nodes if isinstance(n, ast.Name) and (not isinstance(n.ctx, ast.Store) or n in updated)
    )


def names_of_closures(body: Sequence[ast.stmt]) -> Names:
    """What nested functions mention, and so may read at any time."""
    found: set[str] = set()
    for scope in own_nodes(body):
        if isinstance(scope, SCOPES):
            nodes = list(ast.walk(scope))
            shared = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
            parameters = (
                set()
                if isinstance(scope, ast.ClassDef)
                else {a.arg for a in ast.walk(scope.args) if isinstance(a, ast.arg)}
            )
            own = parameters | (bound_names(scope.body) if isinstance(scope, ast.FunctionDef) else _NONE)
            found |= read_names([scope]) - own | shared
    return frozenset(found)


class LiveOut(NamedTuple):
    """What is read later, by the way in which a statement is left."""

    on_break: Names = _NONE
    on_continue: Names = _NONE
    always: Names = _NONE
    """By closures, and by the handlers and `finally` blocks that a statement is in."""


class Liveness:
    def __init__(self, body: Sequence[ast.stmt], always: Names) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.contexts: dict[ast.stmt, LiveOut] = {}
        self.between_iterations: dict[ast.stmt, Names] = {}
        self._block(body, _NONE, LiveOut(always=always))

    def _block(self, statements: Sequence[ast.stmt], live: Names, context: LiveOut) -> Names:
        for statement in reversed(statements):
            self.after[statement], self.contexts[statement] = live | context.always, context
            live = self._statement(statement, live, context)
        return live

    def _statement(self, node: ast.stmt, live: Names, context: LiveOut) -> Names:
        match node:
            case ast.Return() | ast.Raise():
                return read_names([node])
            case ast.Break():
                return context.on_break
            case ast.Continue():
                return context.on_continue
            case ast.If():
                return (
                    read_names([node.test])
                    | self._block(node.body, live, context)
                    | self._block(node.orelse, live, context)
                )
            case ast.While() | ast.For():
                return self._loop(node, live, context)
            case ast.With():
                return read_names(node.items) | self._block(node.body, live, context) - bound_names(node.items)
            case ast.Match():
                return live.union(read_names([node]), *[self._block(case.body, live, context) for case in node.cases])
            case ast.Try() | ast.TryStar():
                live = self._block(node.finalbody, live, context)
                context = context._replace(always=context.always | read_names(node.finalbody))
                caught = _NONE.union(
                    *[read_names([h.type]) | self._block(h.body, live, context) for h in node.handlers]
                )
                inside = context._replace(always=context.always | caught)
                return caught | self._block(node.body, self._block(node.orelse, live, context), inside)
        is_certain = not any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)) and getattr(
            node, "value", True
        )
        return live - (bound_names([node]) if is_certain else _NONE) | read_names([node])

    def _loop(self, node: ast.While | ast.For, live: Names, context: LiveOut) -> Names:
        is_endless = isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and node.test.value
        tested = read_names([node.test if isinstance(node, ast.While) else node.target])
        on_exit = self._block(node.orelse, live, context)
        head = tested | (_NONE if is_endless else on_exit)
        while True:
            entered = self._block(node.body, head, context._replace(on_break=live, on_continue=head))
            entered -= bound_names([node.target]) if isinstance(node, ast.For) else _NONE
            if entered <= head:
                break
            head |= entered
        self.between_iterations[node] = head | context.always
        return head | (read_names([node.iter]) if isinstance(node, ast.For) else _NONE)
