"""Makes the converted twin of a function: the same code, run through a tracer's methods."""

from __future__ import annotations
import __future__

import ast
import inspect
import weakref
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from oarlock.capture.report import code_log
from oarlock.capture.rewriting.expressions import BLOCK_MARK, TRACER
from oarlock.capture.rewriting.source import FunctionSource, find_source, nested_code
from oarlock.capture.rewriting.statements import SITES, Site, Statements
from oarlock.capture.rewriting.variables import read_names

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_SEE_THEIR_FRAME = ("locals", "eval", "exec", "globals", "_getframe", "currentframe")


class Conversion(NamedTuple):
    code: CodeType
    sites: list[Site]
    global_names: list[str]
    tree: ast.FunctionDef
    writes_in_place: bool

    def text(self) -> str:
        return ast.unparse(self.tree).replace("__converted__", self.code.co_name, 1)

    def bound_to(self, function: FunctionType, tracer: Any) -> FunctionType:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        cells |= {TRACER: CellType(tracer), SITES: CellType(self.sites)}
        closure = tuple([cells[name] for name in self.code.co_freevars])
        twin = FunctionType(self.code, function.__globals__, function.__name__, function.__defaults__, closure)
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin


class _Facts:
    """Kept for as long as a code object lives. Equal code objects may come from different files, hence the id."""

    def __init__(self) -> None:
        self.entries: dict[int, tuple[weakref.ref[CodeType], Any]] = {}

    def __contains__(self, code: CodeType) -> bool:
        return id(code) in self.entries

    def __getitem__(self, code: CodeType) -> Any:
        return self.entries[id(code)][1]

    def __setitem__(self, code: CodeType, fact: Any) -> None:
        key, entries = id(code), self.entries
        entries[key] = weakref.ref(code, lambda _: entries.pop(key, None)), fact


_conversions = _Facts()
_made_here = _Facts()


def is_defined_in_converted_code(code: CodeType) -> bool:
    return code in _made_here


def is_converted(code: CodeType) -> bool:
    """A part that conversion made may need no hook, as `[row for row in x]` does not."""
    is_comprehension = code.co_name in _COMPREHENSIONS and code in _made_here
    return TRACER in code.co_freevars or is_block(code) or is_comprehension


def is_block(code: CodeType) -> bool:
    """Whether conversion made this function out of a part of another, so that it is converted already."""
    return BLOCK_MARK in code.co_varnames[code.co_argcount : code.co_argcount + 1]


def conversion_of(function: FunctionType) -> Conversion | None:
    """None if the function has no source, or looks at its own frame."""
    code = function.__code__
    if code not in _conversions:
        source = find_source(code, function.__globals__, is_verified=code in _made_here)
        is_convertible = source is not None and not any(map(_sees_its_frame, ast.walk(source.node)))
        _conversions[code] = _convert(code, source) if source and is_convertible else None
        if code_log.is_on and _conversions[code]:
            code_log.write(_conversions[code].text())
    return _conversions[code]  # type: ignore[no-any-return]


def _sees_its_frame(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="vars" | "dir"), args=[]) | ast.Attribute(attr="_getframe" | "currentframe"):
            return True
    return isinstance(node, ast.Name) and node.id in _SEE_THEIR_FRAME


def _may_write_in_place(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(slice=ast.Constant(value=str())):
            return False
        case ast.Subscript(ctx=ast.Store()):
            return True
        case ast.Call(func=ast.Attribute(attr=name)):
            return name in ("set_value", "assign") or (name.endswith("_") and not name.endswith("__"))
    return False


def _convert(code: CodeType, source: FunctionSource) -> Conversion:
    node = _copied(source.node)
    if source.class_name:
        _mangle(node, source.class_name.lstrip("_"))
    body: list[ast.stmt]
    body = node.body if isinstance(node, ast.FunctionDef) else [ast.copy_location(ast.Return(node.body), node.body)]
    arguments = node.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    parameters = [
        a
        for a in (*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg)
        if a
    ]
    for parameter in parameters:
        parameter.annotation = None
    mentioned = read_names(body)
    statements = Statements(body, [p.arg for p in parameters], is_generator=bool(code.co_flags & inspect.CO_GENERATOR))
    if "__class__" not in code.co_freevars:
        statements.expressions.first_parameter = None
    module: Any = ast.parse(f"def outer({', '.join([*code.co_freevars, TRACER, SITES])}):\n def __converted__(): pass")
    twin = ast.copy_location(module.body[0].body[0], node)
    twin.args, twin.body = arguments, statements.converted()
    _place_at(twin, node)
    future_flags = code.co_flags & __future__.annotations.compiler_flag
    compiled = compile(module, code.co_filename, "exec", future_flags, dont_inherit=True)
    converted = _renamed(next(inner for inner in nested_code(compiled) if inner.co_name == "__converted__"), code)
    for inner in nested_code(converted):
        _made_here[inner] = True
    names = {name for part in (code, *nested_code(code)) for name in part.co_names}
    global_names = sorted(mentioned & names - statements.locals)
    writes_in_place = any(map(_may_write_in_place, ast.walk(source.node)))
    return Conversion(converted, statements.sites, global_names, twin, writes_in_place)


def _copied(node: Any) -> Any:
    """Much quicker than `copy.deepcopy`."""
    if type(node) is list:
        return [_copied(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    return type(node)(**{name: _copied(field) for name, field in vars(node).items()})


def _place_at(node: Any, parent: Any) -> None:
    """Give each new node its parent's first line, so that no frame reports a line that is not the user's."""
    if "lineno" in node._attributes and getattr(node, "end_lineno", None) is None:
        node.lineno = node.end_lineno = parent.lineno
        node.col_offset = node.end_col_offset = parent.col_offset
    for child in ast.iter_child_nodes(node):
        _place_at(child, node if hasattr(node, "lineno") else parent)


def _renamed(code: CodeType, original: CodeType) -> CodeType:
    constants = tuple(_renamed(c, original) if isinstance(c, CodeType) and is_block(c) else c for c in code.co_consts)
    return code.replace(co_consts=constants, co_name=original.co_name, co_qualname=original.co_qualname)


def _mangle(function: ast.AST, class_name: str) -> None:
    for node in ast.walk(function):
        field = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}.get(type(node))
        if field and (name := getattr(node, field)).startswith("__") and not name.endswith("__") and class_name:
            setattr(node, field, f"_{class_name}{name}")
