"""Finds the Paddle names that source code uses, and says which of them oarlock lacks."""

from __future__ import annotations

import ast
import functools
from types import ModuleType
from typing import Any, NamedTuple

from oarlock.compat import layout
from oarlock.support.missing import nearest_name


class Gap(NamedTuple):
    name: str
    """The shortest part of the name that is missing."""
    nearest: str | None


def _has(owner: Any, name: str) -> bool:
    try:
        return hasattr(owner, name)
    except ModuleNotFoundError:  # a package that is imported on first use
        return False


@functools.cache
def gap_in(name: str) -> Gap | None:
    """What is missing of a dotted name that starts with `paddle`. Only modules and classes are looked into."""
    layout.attach()
    found: Any = layout.module_for("paddle")
    path, *parts = name.split(".")
    for part in parts:
        if layout.exists(path) and not isinstance(found, ModuleType) and not _has(found, part):
            found = layout.module_for(path)  # a function has the name of its module
        if not isinstance(found, ModuleType | type):
            break
        path = f"{path}.{part}"
        if _has(found, part):
            found = getattr(found, part)
        elif isinstance(found, ModuleType) and layout.exists(path):
            found = layout.module_for(path)
        else:
            return Gap(path, nearest_name(found.__name__, part) if isinstance(found, ModuleType) else None)
    return None


def _is_paddle(name: str) -> bool:
    return name.partition(".")[0] == "paddle"


class _Uses(ast.NodeVisitor):
    def __init__(self) -> None:
        self.imported: dict[str, str] = {}
        self.lines: dict[str, int] = {}
        self.assigned: set[str] = set()

    def bind(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                full = alias.name
                local, meaning = (alias.asname, full) if alias.asname else (full.partition(".")[0],) * 2
            else:
                full = meaning = "." * node.level + f"{node.module}.{alias.name}"
                local = alias.asname or alias.name
            if _is_paddle(full):
                self.imported[local] = meaning
                self.lines.setdefault(full.removesuffix(".*"), node.lineno)
            else:
                self.imported.pop(local, None)

    visit_Import = visit_ImportFrom = bind

    def visit_function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> None:
        """Arguments and local variables hide imported names."""
        inner = list(ast.walk(node))
        hidden = {item.arg for item in inner if isinstance(item, ast.arg)}
        hidden |= {item.id for item in inner if isinstance(item, ast.Name) and isinstance(item.ctx, ast.Store)}
        outer, self.imported = self.imported, {k: v for k, v in self.imported.items() if k not in hidden}
        self.generic_visit(node)
        self.imported = outer

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = visit_function

    def visit_Attribute(self, node: ast.Attribute) -> None:
        parts: list[str] = []
        root: ast.expr = node
        while isinstance(root, ast.Attribute):
            parts.insert(0, root.attr)
            root = root.value
        if not (isinstance(root, ast.Name) and root.id in self.imported):
            self.visit(root)
            return
        name = ".".join([self.imported[root.id], *parts])
        if isinstance(node.ctx, ast.Store):
            self.assigned.add(name)
        else:
            self.lines.setdefault(name, node.lineno)


def used_names(source: str | bytes) -> dict[str, int]:
    """Each Paddle name that the source reads or imports, with its first line. Names that it sets are left out."""
    tree, uses = ast.parse(source), _Uses()
    for statement in tree.body:  # a function may use an import that comes after it
        if isinstance(statement, ast.Import | ast.ImportFrom):
            uses.bind(statement)
    uses.visit(tree)
    return {name: line for name, line in uses.lines.items() if name not in uses.assigned}
