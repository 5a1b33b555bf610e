"""Guards: the checks under which running a function again would record the same graph.

Each outside object that the function reaches gets a variable in one flat Python function, which reads it by
the same path. Numbers and containers are checked by value, and other objects through the attributes that
were read, so an equal object passes too. What has no path is pinned by identity, weakly where possible.
"""

from __future__ import annotations

import builtins
import enum
import functools
import keyword
import operator
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from oarlock.capture import patches, purity
from oarlock.capture.unread_entries import UnreadEntries
from oarlock.core.tensor import Tensor
from oarlock.core.tensor_shape import ElementCount, TensorShape
from oarlock.ir import DType
from oarlock.ir.location import is_library_file

if TYPE_CHECKING:
    from oarlock.sparse.storage import SparseTensor

BY_VALUE = (int, str, bytes, complex, range)
SINGLETONS = (type(None), bool, type(...), type(NotImplemented), DType)
_BY_IDENTITY = (
    type,
    types.ModuleType,
    enum.Enum,
    np.dtype,
    np.ufunc,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)
_NO_ITEMS: dict[object, object] = {}
_DICT_VIEWS = (type(_NO_ITEMS.keys()), type(_NO_ITEMS.values()), type(_NO_ITEMS.items()))
_SCALARS = frozenset({*BY_VALUE, *SINGLETONS, float})
_MOST_ITEMS = 1024
_MOST_ARRAY_BYTES = 1 << 20
MISSING = object()
Reader = Callable[[Any, str], Any]
"""`getattr`, or a more direct way to an attribute."""


class Guards:
    def __init__(self, give_up: Callable[[str], None]) -> None:
        """`give_up` is told when something cannot be checked."""
        self.give_up = give_up
        self.lines: list[tuple[str, str]] = []
        """Each statement, with what to say if it fails."""
        self.constants: dict[str, Any] = {"MISSING": MISSING}
        self._constant_names: dict[int, str] = {}
        self.pinned: list[weakref.ref[Any]] = []
        self.paths: dict[int, str] = {}
        """How the user would name each object."""
        self._variables: dict[int, str] = {}
        self._alive: list[Any] = []
        self.state_reads = 0
        """How often something was read that could change without any code being replaced."""
        self._identified: dict[str, None] = {}
        self._done: set[Any] = set()
        self.snapshots: dict[int, tuple[Any, Any]] = {}
        """Each watched container and array, with what it held, by id."""
        self.stored_values: Callable[[], Iterable[object]] = tuple
        """What the function has put in outside objects. A guard would not find it there, as it runs first."""
        self.on_class: Callable[[type], None] = lambda kind: None
        """Is told of each class that the call uses."""
        self._classes: dict[int, type] = {}
        self.unread = UnreadEntries()

    def __contains__(self, item: Any) -> bool:
        """Whether this is a known outside object."""
        return id(item) in self._variables

    def name_of(self, item: Any) -> str:
        return self.paths.get(id(item), f"a {type(item).__name__}")

    def constant(self, value: Any) -> str:
        if value is None or type(value) is bool:
            return repr(value)
        name = self._constant_names.setdefault(id(value), f"c{len(self.constants)}")
        self.constants[name] = value
        return name

    def require(self, condition: str, what: str) -> None:
        self.lines.append((f"if not ({condition}): return {len(self.lines)}", what))

    def define(self, name: str, expression: str, what: str) -> None:
        self.lines.append((f"{name} = {expression}", what))

    def is_new(self, *key: Any) -> bool:
        is_new = key not in self._done
        self._done.add(key)
        return is_new

    def _bind(self, item: Any, expression: str, path: str) -> str:
        name = self._variables[id(item)] = f"v{len(self._variables)}"
        self.paths[id(item)] = path
        self._alive.append(item)
        if not isinstance(item, types.ModuleType):
            self.watch_class(item if isinstance(item, type) else type(item))
        self.define(name, expression, path)
        return name

    def _reference(self, item: Any) -> str:
        if _is_permanent(item):
            return self.constant(item)
        try:
            self.pinned.append(weakref.ref(item))
        except TypeError:
            return self.constant(item)
        return f"{self.constant(self.pinned[-1])}()"

    def variable(self, item: Any) -> str:
        """The name of an outside object in the guard function. One that no path has reached gets pinned."""
        if item not in self:
            label = getattr(item, "__name__", None) if isinstance(item, types.FunctionType | type) else None
            self._bind(item, self._reference(item), label or f"a {type(item).__name__}")
        return self._variables[id(item)]

    def adopt(self, stand_in: Any, original: Any) -> None:
        self._bind(stand_in, self.variable(original), self.paths[id(original)])

    def pin(self, item: Any) -> None:
        """Require this very object, where an equal one would otherwise do."""
        if item in self and self.is_new("pin", id(item)):
            self.require(f"{self.variable(item)} is {self._reference(item)}", self.paths[id(item)])

    def watch(self, item: Any, expression: str, path: str) -> None:
        """Require that an expression gives something equivalent to `item`."""
        kind = type(item)
        if kind in SINGLETONS or item is MISSING:
            self.require(f"{expression} is {self.constant(item)}", path)
        elif kind in BY_VALUE or (kind is float and item and item == item):
            self.require(f"type(t := {expression}) is {kind.__name__} and t == {self.constant(item)}", path)
        elif kind is float or isinstance(item, np.generic):  # zeros and NaN, which == does not tell apart
            self.require(f"type(t := {expression}) is {self.constant(kind)} and repr(t) == {repr(item)!r}", path)
        elif kind is ElementCount:
            self.require(
                f"type(t := {expression}) is {self.constant(kind)} and t.shape == {self.constant(item.shape)}", path
            )
        elif item in self:
            self.require(f"{expression} is {self.variable(item)}", path)
            if item in self.unread:  # whoever has it by this path may read it unseen
                self.unread.expose(item)
        elif any(item is stored for stored in self.stored_values()):
            self.give_up(f"stores a value, and reads it back as {path}")
        else:
            self._watch_object(item, self._bind(item, expression, path), path)

    def watch_argument(self, item: Any, expression: str, path: str) -> None:
        """Like `watch`, but a dict's entries are guarded only once they are read."""
        is_record = type(item) is dict and len(item) <= _MOST_ITEMS // 2 and all(type(key) is str for key in item)
        if not is_record or item in self:
            self.watch(item, expression, path)
            return
        name = self._bind(item, expression, path)
        self.snapshots[id(item)] = item, contents_of(item)
        self.require(f"type({name}) is dict", path)
        self.require(f"[*{name}] == {self.constant(list(item))}", f"the keys of {path}")
        for key, value in item.items():
            self.unread.put_off(item, key, functools.partial(self.watch, value, f"{name}[{key!r}]", f"{path}[{key!r}]"))

    def _watch_object(self, item: Any, name: str, path: str) -> None:
        is_builtin = isinstance(item, types.BuiltinFunctionType) and isinstance(item.__self__, types.ModuleType | None)
        is_library = isinstance(item, types.FunctionType) and is_library_file(item.__code__.co_filename)
        if isinstance(item, _BY_IDENTITY) or is_builtin or is_library or hasattr(type(item), "_fingerprint"):
            self.pin(item)
            return
        self.require(f"type({name}) is {self._reference(type(item))}", path)
        if isinstance(item, types.MethodType):
            self._watch_fields(item, name, path, "__func__", "__self__")
        elif isinstance(item, types.BuiltinMethodType | types.MethodWrapperType):
            self._watch_fields(item, name, path, "__name__", "__self__")
        elif isinstance(item, functools.partial):
            self._watch_fields(item, name, path, "func", "args", "keywords")
        elif isinstance(item, slice):
            self._watch_fields(item, name, path, "start", "stop", "step")
        elif isinstance(item, Tensor) and hasattr(type(item), "_with_parts"):
            sparse = cast("SparseTensor", item)
            self.watch(sparse._parts, f"{name}._parts", path)
            self.require(f"{name}._layout == {self.constant(sparse._layout)}", path)
        elif type(item) is np.ndarray:
            self._watch_array(item, name, path)
        elif isinstance(item, list | tuple | deque | dict | set | frozenset):
            self._watch_container(item, name, path)
        elif isinstance(item, _DICT_VIEWS):
            self.watch(dict(item.mapping), f"dict({name}.mapping)", path)
        elif isinstance(item, types.MappingProxyType):
            self.watch(dict(item), f"dict({name})", path)
        elif purity.is_transparent(item):
            if not isinstance(item, Tensor) and purity.is_library_value(item):
                self.watch_attribute(item, "__dict__", vars(item))  # the library's own reads are not seen
        elif isinstance(item, purity.IMMUTABLE) or callable(item) or hasattr(type(item), "__next__"):
            self.pin(item)  # calling it or advancing it is judged by itself
        else:
            self.give_up(f"reads {path}, a {type(item).__name__} whose contents cannot be checked")

    def _watch_fields(self, item: Any, name: str, path: str, *fields: str) -> None:
        for field in fields:
            self.watch(getattr(item, field), f"{name}.{field}", path)

    def _watch_array(self, item: Any, name: str, path: str) -> None:
        if item.nbytes > _MOST_ARRAY_BYTES or item.dtype.hasobject:
            self.give_up(f"reads the array {path}, which is too large to compare on each call")
            return
        self.snapshots[id(item)] = item, contents_of(item)
        self.require(f"({name}.dtype, {name}.shape, {name}.tobytes()) == {self.constant(contents_of(item))}", path)

    def _watch_container(self, item: Any, name: str, path: str) -> None:
        base = self.constant(_base_of(item))
        contents = contents_of(item)
        if len(contents) > _MOST_ITEMS:
            self.give_up(f"reads {path}, which is too long to compare on each call")
            return
        self.snapshots[id(item)] = item, contents
        if isinstance(item, dict | set | frozenset):
            self._watch_keyed(item, contents, name, path)
            return
        if isinstance(item, deque):
            self._watch_fields(item, name, path, "maxlen")
        is_exact = type(item) in (list, tuple)
        self.require(f"{'len' if is_exact else base + '.__len__'}({name}) == {len(contents)}", f"the length of {path}")
        for position, value in enumerate(contents):
            self.watch(
                value,
                f"{name}[{position}]" if is_exact else f"{base}.__getitem__({name}, {position})",
                f"{path}[{position}]",
            )

    def _watch_keyed(self, item: Any, contents: list[Any], name: str, path: str) -> None:
        keys, values = (contents[::2], contents[1::2]) if isinstance(item, dict) else (contents, [])
        found, what = f"{name}_keys", f"the keys of {path}"
        self.define(found, f"[*{self.constant(_base_of(item))}.__iter__({name})]", what)
        if all(type(key) is str for key in keys):
            self.require(f"{found} == {self.constant(keys)}", what)
        else:
            self.require(f"len({found}) == {len(keys)}", what)
            for position, key in enumerate(keys):
                self.watch(key, f"{found}[{position}]", f"a key of {path}")
                self.identify(key)
        for position, (key, value) in enumerate(zip(keys, values)):
            label = f"{path}[{key!r}]" if type(key) in BY_VALUE else path
            read = f"{name}[{key!r}]" if type(item) is dict and type(key) is str else None
            self.watch(value, read or f"dict.__getitem__({name}, {found}[{position}])", label)

    def identify(self, item: Any) -> None:
        """It may be hashed by identity, so it must stay apart from the others that are."""
        if type(item) in (tuple, frozenset):
            for part in item:
                self.identify(part)
        elif item in self:
            self._identified[self.variable(item)] = None

    def watch_answer(self, function: Callable[..., object], *arguments: object) -> None:
        """Ask again on each call, for a function without effects whose result no other guard would cover."""
        if self.is_new("answer", function, *map(id, arguments)):
            names = ", ".join(self.variable(item) if item in self else self.constant(item) for item in arguments)
            self.watch(function(*arguments), f"{self.constant(function)}({names})", f"what {function.__name__}() gives")

    def watch_attribute(
        self, owner: Any, name: str, value: Any, read: Reader = getattr, *, is_state: bool = True
    ) -> None:
        if is_state and not purity.is_fixed_module(owner):
            self.note_read(value)
        if not self.is_new("attribute", id(owner), name):
            return
        variable = self.variable(owner)
        if read is not getattr:
            expression = f"{self.constant(_read_or_missing)}({self.constant(read)}, {variable}, {name!r})"
        elif value is not MISSING and name.isidentifier() and not keyword.iskeyword(name):
            expression = f"{variable}.{name}"
        else:
            expression = f"getattr({variable}, {name!r}, MISSING)"
        self.watch(value, expression, f"{self.paths[id(owner)]}.{name}")

    def watch_class(self, kind: type) -> None:
        """Require that a class neither gains, loses nor replaces a method, an operator or a descriptor."""
        if id(kind) not in self._classes and purity.can_change(kind):
            self._classes[id(kind)] = kind
            self.on_class(kind)

    def _require_no_patches(self) -> None:
        patches.watch_modules()
        self.constant(patches.module_patches())  # so that their ids stay theirs
        unchanged = f"{self.constant(patches.replacements)}() == {self.constant(dict(patches.replacements()))}"
        self.require(unchanged, "an attribute of one of the library's modules")
        self.require(f"{self.constant(patches.ClassGuard(self._classes.values()).holds)}()", "a member of a class")

    def watch_code(self, function: types.FunctionType) -> None:
        """Require that a function keeps its code and its defaults."""
        if self.is_new("code", id(function)):
            variable, name, code = self.variable(function), function.__name__, function.__code__
            self.require(f"{variable}.__code__ is {self.constant(code)}", name)
            for field, count in (("__defaults__", code.co_argcount), ("__kwdefaults__", code.co_kwonlyargcount)):
                if count:
                    self.watch(getattr(function, field), f"{variable}.{field}", f"a default of {name}")

    def watch_library_code(self, function: object) -> None:
        """Like `watch_code`, through decorators. The library's own defaults are constants."""
        while isinstance(function, types.FunctionType):
            is_lasting = function in self or _is_permanent(function)  # a closure may have been made by this call
            if is_lasting and self.is_new("library code", id(function)):
                name = self._reference(function)
                checks = [f"{name}.__code__ is {self.constant(function.__code__)}"]
                if function.__defaults__:
                    checks.append(f"{name}.__defaults__ is {self.constant(function.__defaults__)}")
                if function.__kwdefaults__:
                    checks.append(f"{name}.__kwdefaults__ == {self.constant(dict(function.__kwdefaults__))}")
                self.require(" and ".join(checks), f"the code or a default of {function.__qualname__}")
            function = getattr(function, "__wrapped__", None)

    def watch_global(self, function: types.FunctionType, name: str) -> None:
        namespace, fallback = function.__globals__, vars(builtins)
        value = namespace.get(name, fallback.get(name, MISSING))
        self.note_read(value)
        if self.is_new("global", id(namespace), name):
            default = "MISSING" if name in namespace else f"{self.constant(fallback)}.get({name!r}, MISSING)"
            self.watch(value, f"{self.constant(namespace)}.get({name!r}, {default})", name)

    def note_read(self, value: Any) -> None:
        is_code = callable(value) or isinstance(value, types.ModuleType | property | DType) or value is MISSING
        self.state_reads += not is_code

    def watch_fields_of(self, owner: Any) -> None:
        """Guard the plain attributes that the library's own code may read from an object."""
        plain, others = {}, {}
        for name, value in vars(owner).items():
            if type(value) in _SCALARS or (type(value) in (list, tuple, TensorShape) and _is_flat(value)):
                plain[name] = list(value) if isinstance(value, list) else value
            elif type(value) in (list, tuple, dict, np.ndarray):
                others[name] = value
        fields = operator.itemgetter(*plain)  # most are numbers and short lists of sizes, which one comparison covers
        self.require(
            f"{self.constant(fields)}({self.variable(owner)}.__dict__) == {self.constant(fields(plain))}",
            f"an attribute of {self.paths[id(owner)]}",
        )
        for name, value in others.items():
            self.watch_attribute(owner, name, value)

    def was_read(self, owner: Any, name: str) -> bool:
        return ("attribute", id(owner), name) in self._done

    def ignore_attribute(self, owner: Any, name: str) -> None:
        """The function has set it, so later reads say nothing about the state in which it was called."""
        self._done.add(("attribute", id(owner), name))

    def require_distinct(self, item: Any) -> None:
        """Require that no path which led to another object leads to this one, whose changes it would then show."""
        alike = [other for other in self._alive if type(other) is type(item) and other is not item and other in self]
        if alike and ("pin", id(item)) not in self._done:
            conditions = [f"{self.variable(item)} is not {self.variable(other)}" for other in alike]
            self.require(" and ".join(conditions), self.paths[id(item)])

    def changed_containers(self) -> list[Any]:
        """The watched containers that no longer hold what they did, by whatever means."""
        return [item for item, before in self.snapshots.values() if not _holds(item, before)]

    def compile(self, outputs: str) -> Callable[..., Any]:
        """The function of (args, kwargs). It returns `outputs`, or the number of the line that failed."""
        self._require_no_patches()
        if len(self._identified) > 1:
            identities = ", ".join(f"id({name})" for name in self._identified)
            self.require(f"len({{{identities}}}) == {len(self._identified)}", "which objects are the same")
        body = "\n".join(f"    {line}" for line, _ in self.lines)
        namespace = dict(self.constants)
        exec(compile(f"def guards(args, kwargs):\n{body}\n    return {outputs}", "<guards>", "exec"), namespace)
        return namespace.pop("guards")  # type: ignore[no-any-return]


def _is_permanent(item: object) -> bool:
    """Whether holding it keeps nothing of the user's alive."""
    if isinstance(item, type):
        return not purity.can_change(item) or item is Tensor
    return isinstance(item, types.FunctionType) and purity.is_library(item) and not _is_local(item)


def _is_local(function: types.FunctionType) -> bool:
    return "<locals>" in function.__code__.co_qualname


def _read_or_missing(read: Reader, owner: object, name: str) -> object:
    try:
        return read(owner, name)
    except AttributeError:
        return MISSING


def _is_flat(items: Iterable[object]) -> bool:
    return all(type(item) in _SCALARS for item in items)


def _base_of(container: Any) -> Any:
    return next(kind for kind in (list, tuple, deque, OrderedDict, dict, set, frozenset) if isinstance(container, kind))


def contents_of(item: Any) -> Any:
    """A shallow copy, made without running any of a subclass's code."""
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, item.tobytes()
    keys = list(_base_of(item).__iter__(item))
    return [part for key in keys for part in (key, dict.__getitem__(item, key))] if isinstance(item, dict) else keys


def _holds(item: Any, contents: Any) -> bool:
    now = contents_of(item)
    if isinstance(item, np.ndarray):
        return bool(now == contents)
    return len(now) == len(contents) and all(map(operator.is_, now, contents))


def refill(item: Any, contents: Any) -> None:
    """The opposite of `contents_of`. No subclass takes it for a change."""
    if isinstance(item, np.ndarray):
        dtype, shape, data = contents
        item[...] = np.frombuffer(data, dtype).reshape(shape)
        return
    base = _base_of(item)
    base.clear(item)
    if isinstance(item, dict):
        for key, value in zip(contents[::2], contents[1::2]):
            base.__setitem__(item, key, value)
    else:
        (set.update if base is set else base.extend)(item, contents)
