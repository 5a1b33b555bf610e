"""Every argument of the API is read, or is in the manual's list of those that change nothing."""

import ast
import re
import textwrap
from collections import defaultdict
from pathlib import Path

import pytest

import oarlock

MANUAL = Path(__file__).parents[2] / "docs" / "ignored-arguments.md"
INTERNAL = ("capture/", "cli/", "comm/", "compiler/", "core/", "formats/", "interop/", "ir/")
INTERNAL += ("compat/alias", "compat/layout", "optimizer/rules")
PRIVATE_NAMES_ARE_USED = "compat/names/"
CALLED_BY_US = ("_Export", "_Reparametrization", "_block", "BlockView", "OpenRecording", "count_parameters")
CALLED_BY_US += ("training_choice", "_TorchFinder", "_Group", "_Nowhere", "rnn")
"""Like a callback's `on_...` methods, these get their arguments from the library, not from the user."""
ONLY_SHOW = ("extra_repr", "__repr__", "__str__")


def definitions(node, owners=()):
    """Each function, with the classes and functions around it."""
    for child in () if isinstance(node, ast.expr) else ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef):
            yield child, owners
        is_scope = isinstance(child, ast.FunctionDef | ast.ClassDef)
        yield from definitions(child, (*owners, child) if is_scope else owners)


def is_on_self(node):
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self"


class Attributes:
    """Which attributes are read for more than a `repr`, and by which classes."""

    def __init__(self, trees):
        self.bases, self.readers, self.read_from_outside = defaultdict(set), defaultdict(set), set()
        for tree in trees:
            self.visit(tree, None)

    def visit(self, node, owner):
        if isinstance(node, ast.ClassDef):
            owner = node.name
            self.bases[owner] |= {ast.unparse(base).rpartition(".")[2] for base in node.bases}
        elif isinstance(node, ast.FunctionDef) and node.name in ONLY_SHOW:
            return
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            self.readers[node.attr].add(owner) if is_on_self(node) else self.read_from_outside.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):  # it may be for `getattr`
            self.readers[node.value].add(owner)
        for child in ast.iter_child_nodes(node):
            self.visit(child, owner)

    def lineage(self, name):
        found, pending = set(), {name}
        while pending:
            found |= pending
            pending = {base for child in pending for base in self.bases[child]} - found
        return found

    def is_read(self, owner, attribute):
        related = (r in self.lineage(owner) or owner in self.lineage(r) for r in self.readers[attribute])
        return attribute in self.read_from_outside or any(related)


def stores(function):
    """Each `self.attribute = name`, as the attribute and the name's node."""
    for node in ast.walk(function):
        for target in node.targets if isinstance(node, ast.Assign) else ():
            is_many = isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple)
            pairs = zip(target.elts, node.value.elts) if is_many else [(target, node.value)]
            yield from ((left.attr, right) for left, right in pairs if is_on_self(left))


def is_declaration(function):
    is_marked = any(re.search("abstract|overload", ast.unparse(mark)) for mark in function.decorator_list)
    last = function.body[-1]
    is_stub = isinstance(last, ast.Expr) and getattr(last.value, "value", None) is ...
    return is_marked or is_stub or (isinstance(last, ast.Raise) and len(function.body) <= 2)


def unread_parameters(function, owner, attributes):
    unused = {node for attribute, node in stores(function) if not attributes.is_read(owner, attribute)}
    nodes = [node for statement in function.body for node in ast.walk(statement) if node not in unused]
    read = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    names = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    return [] if "locals" in read else [name for name in names if name not in {*read, "self", "cls", "name"}]


def is_api(path, function, owners):
    if function.name in ("__init__", "__call__"):
        return True
    if owners and isinstance(owners[-1], ast.FunctionDef):  # what a factory makes for the user has a docstring
        return bool(ast.get_docstring(function))
    return not function.name.startswith("__" if path.startswith(PRIVATE_NAMES_ARE_USED) else "_")


def unread_arguments(sources):
    """Each as the names of the function and of what encloses it, and the parameter."""
    trees = {path: ast.parse(source) for path, source in sources.items() if not path.startswith(INTERNAL)}
    attributes = Attributes(trees.values())
    for path, tree in trees.items():
        for function, owners in definitions(tree):
            if is_api(path, function, owners) and not is_declaration(function):
                scope = [owner.name for owner in owners]
                for parameter in unread_parameters(function, scope[-1] if scope else None, attributes):
                    yield (*scope, function.name), parameter


def listed():
    """The manual's rows, each as its arguments and the names of what takes them."""
    rows = [line.split("|")[1:3] for line in MANUAL.read_text().splitlines() if line.startswith("| `")]
    return [[re.findall(r"`(.+?)`", cell) for cell in row] for row in rows]


def is_named(path, names):
    return any(f".{name}." in f".{'.'.join(path)}." for name in names)


@pytest.fixture(scope="module")
def unread():
    package = Path(oarlock.__file__).parent
    sources = {path.relative_to(package).as_posix(): path.read_text() for path in package.rglob("*.py")}
    found = unread_arguments(sources)
    return [(path, name) for path, name in found if not (path[-1].startswith("on_") or is_named(path, CALLED_BY_US))]


def test_each_argument_is_read_or_listed(unread):
    rows = listed()
    unlisted = [
        f"{'.'.join(path)}({name})"
        for path, name in unread
        if not any(name in arguments and is_named(path, owners) for arguments, owners in rows)
    ]
    assert not unlisted, f"implement these, refuse them, or say in {MANUAL.name} why they cannot change a result"


def test_the_list_has_nothing_that_is_read(unread):
    for arguments, owners in listed():
        found = [(path, name) for path, name in unread if name in arguments and is_named(path, owners)]
        assert {name for _, name in found} == set(arguments)
        assert [owner for owner in owners if not any(is_named(path, [owner]) for path, _ in found)] == []


def test_the_scan_finds_each_way_to_drop_an_argument():
    source = """
        def function(used, dropped, name=None, **swallowed):
            return used

        class Base:
            def forward(self):
                return self._inherited

        class Layer(Base):
            def __init__(self, inherited, stored, shown):
                self._inherited, self._stored, self._shown = inherited, stored, shown

            def extra_repr(self):
                return self._shown

        class Unrelated:
            def forward(self):
                return self._stored
    """
    found = {name for _, name in unread_arguments({"api.py": textwrap.dedent(source)})}
    assert found == {"dropped", "swallowed", "stored", "shown"}
