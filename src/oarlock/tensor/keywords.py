"""The other ways in which Paddle lets a tensor function be called: `dim=` for `axis=`, `out=`, `zeros(2, 3)`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

import numpy as np

from oarlock.amp.policy import follows_autocast
from oarlock.core import mutation
from oarlock.core.declaration import Declaration, declaration_of
from oarlock.core.state import local
from oarlock.core.tensor import Tensor
from oarlock.device.places import as_place

Result = TypeVar("Result")

_SYNONYMS = {
    "input": ("x", "arr", "values"),
    "tensors": ("x", "inputs", "input"),
    "other": ("y",),
    "mat2": ("y",),
    "vec": ("y",),
    "vec2": ("y",),
    "tensor": ("y",),
    "A": ("x",),
    "B": ("y",),
    "boundaries": ("sorted_sequence",),
    "exponent": ("y",),
    "dim": ("axis", "axes"),
    "dim0": ("axis0",),
    "dims": ("axis", "perm", "repeat_times", "axes"),
    "dimension": ("axis",),
    "ord": ("p",),
    "keepdims": ("keepdim",),
    "size": ("shape", "shape_or_dtype"),
    "sizes": ("shape",),
    "start_dim": ("start_axis",),
    "end_dim": ("stop_axis",),
    "dim1": ("axis1",),
    "dim2": ("axis2",),
    "diagonal": ("offset",),
    "src": ("values", "value", "y"),
    "source": ("value",),
    "values": ("value",),
    "index": ("indices",),
    "indices_or_sections": ("num_or_indices",),
    "sections": ("num_or_indices",),
    "indices": ("num_or_indices",),
    "dtype": ("shape_or_dtype",),
    "end": ("stop",),
    "steps": ("num",),
    "n": ("num_rows",),
    "m": ("num_columns",),
    "device": ("place",),
    "eps": ("epsilon",),
    "lambd": ("threshold", "lam"),
    "return_indices": ("return_mask",),
    "modules": ("sublayers",),
}
"""Each extra keyword, and the parameters that it may stand for. The first that a function has is meant."""

_CATEGORIES: dict[type[Exception], str] = {ValueError: "(InvalidArgument)", TypeError: "(InvalidType)"}


def delivered(result: Any, out: Any) -> Any:
    """The result, after storing it in `out`: a tensor, or one for each of its parts."""
    if isinstance(out, Tensor):
        if out.ir_type == result.ir_type:
            return mutation.write(out, result)
        return mutation.rebind(out, result.new_cell())
    for target, part in zip(out, result, strict=True):
        delivered(part, target)
    return result


def _name_category(error: Exception) -> None:
    """Start the message with the word by which programs written for Paddle tell its errors apart."""
    category = _CATEGORIES.get(type(error))
    if category is not None and not str(error).startswith(category):
        error.args = (f"{category} {error}",)


def _is_about_a_non_tensor(error: AttributeError, arguments: list[object]) -> bool:
    """Whether one of the arguments was asked for a member of `Tensor`. Checking them first would slow every call."""
    is_argument = any(argument is error.obj for argument in arguments)
    return is_argument and not isinstance(error.obj, Tensor) and error.name in dir(Tensor)


def parameter_names(function: Callable[..., object]) -> tuple[str, ...]:
    """In order, but for `**kwargs`. On hundreds of functions, `inspect.signature` would slow the import."""
    code: CodeType = inspect.unwrap(function).__code__
    names, positional, named = code.co_varnames, code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    star = names[named : named + 1] if code.co_flags & inspect.CO_VARARGS else ()
    return names[:positional] + star + names[positional:named]


@functools.cache
def _synonyms_of(parameters: frozenset[str]) -> dict[str, str]:
    """The parameter that each extra keyword stands for."""
    meanings = {extra: [name for name in names if name in parameters] for extra, names in _SYNONYMS.items()}
    return {extra: names[0] for extra, names in meanings.items() if names}


def _recorded_form(function: Callable[..., Result], declaration: Declaration | None) -> Callable[..., Result]:
    key = inspect.unwrap(function)
    run = function if declaration is None else functools.partial(declaration.recorded, function)

    def recorded(*args: object, **kwargs: object) -> Result:
        assert local.state.recording is not None
        return local.state.recording.api_call(key, run, args, kwargs)

    return recorded


def with_extra_keywords(function: Callable[..., Result]) -> Callable[..., Result]:
    """Let a function take synonyms of its parameters, and `out`, `device`, `requires_grad` and `pin_memory`.

    This is the function as users call it, so it is also where `auto_cast` casts its operands, and where a call becomes
    the operation that it is `declared` to be.
    """
    declaration = declaration_of(function)
    function = follows_autocast(function)
    recorded = _recorded_form(function, declaration)
    own = frozenset(parameter_names(function))

    def translated(run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        extras = {key: kwargs.pop(key) for key in list(kwargs) if key not in own}
        renamed = _synonyms_of(own)
        for key in extras.keys() & renamed.keys():
            if renamed[key] in kwargs:
                raise ValueError(f"{function.__name__}: {key} is another name for {renamed[key]}; give only one")
            kwargs[renamed[key]] = extras.pop(key)
        device = extras.pop("device", None)
        if extras.pop("pin_memory", False):
            as_place("gpu_pinned")
        out, requires_grad = extras.pop("out", None), extras.pop("requires_grad", False)
        result: Any = run(*args, **kwargs, **extras)
        if device is not None:
            result = result.to(as_place(device))
        if out is not None:
            result = delivered(result, out)
        if requires_grad:
            result.stop_gradient = False
        return result

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> Any:
        run = function if local.state.recording is None else recorded
        try:
            return run(*args, **kwargs) if not kwargs or own.issuperset(kwargs) else translated(run, args, kwargs)
        except (TypeError, ValueError) as error:
            _name_category(error)
            raise
        except AttributeError as error:
            if not _is_about_a_non_tensor(error, [*args, *kwargs.values()]):
                raise
            given = type(error.obj).__name__
            raise TypeError(f"{_CATEGORIES[TypeError]} {function.__name__}: expected a Tensor, not {given}") from None

    return call


def spread(position: int) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Let the list of integers that a function takes at `position` be given as separate arguments."""

    def decorate(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> Tensor:
            # Asked of the type, since a class that names a dtype, such as `np.int32`, has the attribute too.
            if len(args) > position + 1 and hasattr(type(args[position + 1]), "__index__"):
                return function(*args[:position], args[position:], **kwargs)
            return function(*args, **kwargs)

        return call

    return decorate


def axis_may_lead(*names: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Let a function be called in PyTorch's order: if an integer follows the tensor, the arguments have these names."""

    def decorate(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> Tensor:
            if len(args) < 2 or not isinstance(args[1], int | np.integer):
                return function(*args, **kwargs)
            if len(args) > 1 + len(names):
                raise TypeError(f"{function.__name__} takes a tensor and then {', '.join(names)}, but was given more")
            return function(args[0], **dict(zip(names, args[1:])), **kwargs)

        return call

    return decorate
