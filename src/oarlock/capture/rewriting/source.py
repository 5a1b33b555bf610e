"""Finds the syntax tree of a code object."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from oarlock.core.locks import cached_property

FunctionNode = ast.FunctionDef | ast.Lambda
_STARTED = time.time()


class FunctionSource(NamedTuple):
    node: FunctionNode
    class_name: str | None
    """Of the innermost enclosing class, with which private names are mangled."""


class _File:
    def __init__(self, text: str, filename: str) -> None:
        self.tree, self.filename = ast.parse(text, filename), filename
        self.functions: dict[tuple[int, str], list[FunctionSource]] = defaultdict(list)
        pending: list[tuple[ast.AST, str | None]] = [(self.tree, None)]
        while pending:
            node, class_name = pending.pop()
            if isinstance(node, ast.FunctionDef):
                first_line = (node.decorator_list[0] if node.decorator_list else node).lineno
                self.functions[first_line, node.name].append(FunctionSource(node, class_name))
            elif isinstance(node, ast.Lambda):
                self.functions[node.lineno, "<lambda>"].append(FunctionSource(node, class_name))
            inner = node.name if isinstance(node, ast.ClassDef) else class_name
            pending += [(child, inner) for child in ast.iter_child_nodes(node)]

    @cached_property
    def bodies(self) -> set[Any]:
        return {_body_of(code) for code in nested_code(compile(self.tree, self.filename, "exec", dont_inherit=True))}


def nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def _body_of(code: CodeType) -> Any:
    constants = tuple(repr(item) for item in code.co_consts if not isinstance(item, CodeType))
    return code.co_firstlineno, code.co_code, code.co_names, constants


@functools.lru_cache(maxsize=64)
def _parsed(text: str, filename: str) -> _File | None:
    try:
        return _File(text, filename)
    except (SyntaxError, ValueError):
        return None


def _may_have_been_edited(filename: str) -> bool:
    try:
        return os.stat(filename).st_mtime > _STARTED
    except OSError:  # a notebook's cell, whose text is kept in `linecache`
        return False


def find_source(code: CodeType, module_globals: dict[str, Any], *, is_verified: bool = False) -> FunctionSource | None:
    """None if there is no source, or if the file no longer says what the code does."""
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return None
    was_edited = not is_verified and _may_have_been_edited(code.co_filename)
    if was_edited:
        linecache.checkcache(code.co_filename)
    file = _parsed("".join(linecache.getlines(code.co_filename, module_globals)), code.co_filename)
    if file is None or (was_edited and _body_of(code) not in file.bodies):
        return None
    candidates = file.functions.get((code.co_firstlineno, code.co_name), [])
    if len(candidates) > 1:  # lambdas on one line: take the innermost whose body holds all of the code
        spans: list[Any] = [span for span in code.co_positions() if span[3] and span[2] is not None]
        candidates = [found for found in candidates if spans and all(_holds(found.node.body, span) for span in spans)]
        candidates.sort(key=lambda found: -found.node.col_offset)
    return candidates[0] if candidates else None


def _holds(body: Any, span: tuple[int, int, int, int]) -> bool:
    return (body.lineno, body.col_offset) <= (span[0], span[2]) and (span[1], span[3]) <= (
        body.end_lineno,
        body.end_col_offset,
    )
