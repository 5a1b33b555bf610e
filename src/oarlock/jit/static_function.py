"""`to_static`, and the objects that it makes."""

from __future__ import annotations

import copy
import functools
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oarlock.capture import hot_layers
from oarlock.capture.function import Converted
from oarlock.capture.hooks import calls
from oarlock.capture.rewriting.conversion import conversion_of
from oarlock.core import pytree
from oarlock.jit.arguments import Arguments, bound, declared, described, matched
from oarlock.nn.layer.layers import Layer

INSTANCE_PREFIX = "_converted_"
"""An instance keeps its own copy of a class's converted method under a name that starts with this."""
_is_enabled = True


class StaticFunction:
    """A converted function. As a class's attribute it gives each instance a converted method of its own."""

    def __init__(self, function: Callable[..., Any], input_spec: Sequence[Any] | None, full_graph: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._input_spec, self._full_graph = None if input_spec is None else declared(input_spec), full_graph
        self._last_recorded: Arguments | None = None
        self._shown: tuple[object, Any] | None = None
        name = getattr(function, "__qualname__", type(function).__name__)
        self._converted = Converted(
            function, name, hot_layers.run_forward, full_graph=full_graph, declare=self._declare
        )

    @property
    def dygraph_function(self) -> Callable[..., Any]:
        """The function as it was written."""
        return self._converted.function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._converted(args, kwargs) if _is_enabled else self._converted.function(*args, **kwargs)

    def _inlined(self, tracer: Any, args: Any, kwargs: Any) -> Any:
        return tracer.call(tracer.attribute(self, "dygraph_function"), *args, **kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = f"{INSTANCE_PREFIX}{owner.__qualname__}_{name}"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        function = self.dygraph_function
        if instance is None or isinstance(function, types.MethodType):
            return self
        fields = getattr(instance, "__dict__", {})
        key = getattr(self, "_attribute", f"{INSTANCE_PREFIX}{self.__qualname__}")  # type: ignore[attr-defined]
        if key not in fields or fields[key].dygraph_function.__self__ is not instance:  # copy.copy brings another's
            fields[key] = StaticFunction(types.MethodType(function, instance), self._input_spec, self._full_graph)
        return fields[key]

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticFunction:
        return StaticFunction(copy.deepcopy(self.dygraph_function, memo), self._input_spec, self._full_graph)

    def __reduce__(self) -> Any:
        function = self.dygraph_function
        if isinstance(function, types.MethodType):
            return _rebuilt_method, (function.__self__, function.__name__, self._input_spec, self._full_graph)
        return self.__qualname__  # type: ignore[attr-defined]

    def _declare(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[int, Sequence[int]]:
        given = bound(self.dygraph_function, args, kwargs)
        takes_layer = any(isinstance(leaf, Layer) for leaf in pytree.leaves(given))  # which must not be kept alive
        self._last_recorded = None if takes_layer else described(given)
        unknown: dict[int, Sequence[int]] = {}
        for spec, tensor in matched(self._input_spec or [], given.args):
            sizes_fit = all(size in (-1, own) for size, own in zip(spec.shape, tensor.shape))
            if tensor.ndim != len(spec.shape) or not sizes_fit:
                raise ValueError(f"an input of shape {tensor.shape} does not match {spec}")
            if tensor.dtype is not spec.dtype:
                raise TypeError(f"a {tensor.dtype.label} input does not match {spec}")
            unknown[id(tensor)] = [axis for axis, size in enumerate(spec.shape) if size == -1]
        return unknown

    def rollback(self) -> Callable[..., Any]:
        """Undo the conversion, for the layer's sublayers too, and return the original function."""
        function = self.dygraph_function
        owner = getattr(function, "__self__", None)
        if owner is not None:
            vars(owner)[function.__name__] = function
        for layer in owner.sublayers() if isinstance(owner, Layer) else ():
            if isinstance(layer.forward, StaticFunction):
                layer.forward.rollback()
        return function

    @property
    def code(self) -> str:
        """The function's source after conversion."""
        function = getattr(self.dygraph_function, "__func__", self.dygraph_function)
        conversion = conversion_of(function) if isinstance(function, types.FunctionType) else None
        if conversion is None:
            raise RuntimeError(f"{self._converted.report.name} has no source to convert")
        return conversion.text()

    def get_concrete_program(self, *args: Any, **kwargs: Any) -> tuple[Any, None]:
        """The program for these tensors or `InputSpec`s, first in a pair as in Paddle."""
        from oarlock.jit.recorded import concrete_program

        return concrete_program(self, described(bound(self.dygraph_function, args, kwargs))), None

    def concrete_program_specify_input_spec(self, input_spec: Sequence[Any] | None = None) -> Any:
        """The program for these inputs: by default those of `input_spec`, or else of the last recorded call."""
        from oarlock.jit.recorded import arguments_for, concrete_program

        return concrete_program(self, arguments_for(self, input_spec))

    @property
    def concrete_program(self) -> Any:
        """It is kept until the inputs or the layer's mode change, so that its parts belong together."""
        from oarlock.jit.recorded import arguments_for

        owner = getattr(self.dygraph_function, "__self__", None)
        modes = [layer._fingerprint for layer in owner.sublayers(True)] if isinstance(owner, Layer) else None
        key = repr(arguments_for(self, None)), modes
        if self._shown is None or self._shown[0] != key:
            self._shown = key, self.concrete_program_specify_input_spec()
        return self._shown[1]

    @property
    def main_program(self) -> Any:
        return self.concrete_program.main_program

    @property
    def inputs(self) -> list[Any]:
        return self.concrete_program.inputs  # type: ignore[no-any-return]

    @property
    def outputs(self) -> list[Any]:
        return self.concrete_program.outputs  # type: ignore[no-any-return]

    def get_traced_count(self) -> int:
        """How many recordings a call can replay."""
        return len(self._converted.replays)


def _rebuilt_method(instance: Any, name: str, input_spec: Any, full_graph: bool) -> StaticFunction:
    function = getattr(type(instance), name)
    return StaticFunction(
        types.MethodType(getattr(function, "dygraph_function", function), instance), input_spec, full_graph
    )


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: Any = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = None,
    property: bool = False,
) -> Any:
    """Compile a function, or a layer's `forward`. Usable as a decorator, with or without arguments.

    With `full_graph=True`, whatever would break the graph is an error instead. `build_strategy` and `backend`
    choose among Paddle's optimizers; ours is always on.
    """
    if backend not in (None, "CINN"):
        raise ValueError(f"backend must be None or 'CINN', not {backend!r}")
    if property:
        raise NotImplementedError("to_static does not export properties")

    def convert(target: Any) -> Any:
        if not callable(target):
            raise TypeError(f"to_static takes a function or a Layer, not {type(target).__name__}")
        original = target.forward if isinstance(target, Layer) else target
        converted = StaticFunction(getattr(original, "dygraph_function", original), input_spec, bool(full_graph))
        if not isinstance(target, Layer):
            return converted
        vars(target)["forward"] = converted
        return target

    return convert if function is None else convert(function)


def not_to_static(func: Any = None) -> Any:
    """Leave a function's control flow to Python. Its tensor operations are still recorded."""
    if func is None:
        return not_to_static
    setattr(getattr(func, "__func__", func), calls.NOT_CONVERTED, True)
    return func


def ignore_module(modules: Iterable[types.ModuleType]) -> None:
    """Leave every function of these modules unconverted. Its tensor operations are recorded on every call."""
    calls.ignored_modules.update(module.__name__ for module in modules)


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, converted functions run eagerly."""
    global _is_enabled
    if not isinstance(enable_to_static_bool, bool):
        raise TypeError(f"enable_to_static takes a bool, not {type(enable_to_static_bool).__name__}")
    _is_enabled = enable_to_static_bool


def static_function_of(converted: Any) -> StaticFunction:
    function = converted.forward if isinstance(converted, Layer) else converted
    if not isinstance(function, StaticFunction):
        raise TypeError(f"expected the result of to_static, not {type(converted).__name__}")
    return function
